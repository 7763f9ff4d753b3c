"""Train a small model that predicts each piece's cell, with Lightning."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader

import gapgen
from gapgen.metrics import GridMetrics

GRID = 3
SETTINGS = {"source": "sample", "grid": GRID, "piece_size": 32, "per_image": 4}


class CellClassifier(lightning.LightningModule):
    """Classifies each piece independently of the others."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(4, 16, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(3))
        self.head = nn.Linear(16 * 3 * 3, GRID**2)
        self.metrics = GridMetrics(GRID)

    def forward(self, pieces: torch.Tensor) -> torch.Tensor:
        features = self.encoder(pieces.flatten(0, 1) / 255).flatten(1)
        return self.head(features).unflatten(0, pieces.shape[:2])  # (batch, pieces, cells)

    def on_train_epoch_start(self) -> None:  # Required in a distributed or resumed run.
        self.trainer.train_dataloader.dataset.set_epoch(self.current_epoch)

    def training_step(self, batch: dict) -> torch.Tensor:
        logits = self(batch["pieces"]).transpose(1, 2)
        return nn.functional.cross_entropy(logits, batch["positions"], ignore_index=-1)

    def validation_step(self, batch: dict) -> None:
        self.metrics.update(self(batch["pieces"]), batch["positions"])

    def on_validation_epoch_end(self) -> None:
        self.log_dict({f"val_{name}": value for name, value in self.metrics.compute().items()})
        self.metrics.reset()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


def train_model(epochs: int = 20, output_directory: str = "runs/lightning") -> dict[str, float]:
    """Train for `epochs` passes, and return the last validation metrics."""
    train = gapgen.EndlessPuzzles(split="train", augment=True, **SETTINGS)
    validation = gapgen.EndlessPuzzles(split="validation", **SETTINGS)
    train_loader = DataLoader(train, batch_size=16, shuffle=True)
    trainer = lightning.Trainer(max_epochs=epochs, default_root_dir=output_directory)
    trainer.fit(CellClassifier(), train_loader, DataLoader(validation, batch_size=16))
    return {name: float(value) for name, value in trainer.callback_metrics.items()}


if __name__ == "__main__":
    print(train_model())
