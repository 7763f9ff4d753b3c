"""Train a small model that predicts each piece's cell, with Hugging Face Trainer."""

import torch
from torch import nn
from transformers import EvalPrediction, Trainer, TrainerCallback, TrainingArguments

import gapgen
from gapgen.metrics import GridMetrics

GRID = 3
SETTINGS = {"source": "sample", "grid": GRID, "piece_size": 32, "per_image": 4}


class CellClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(4, 16, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(3))
        self.head = nn.Linear(16 * 3 * 3, GRID**2)

    def forward(self, pieces: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        features = self.encoder(pieces.flatten(0, 1)).flatten(1)
        logits = self.head(features).unflatten(0, pieces.shape[:2])  # (batch, pieces, cells)
        loss = nn.functional.cross_entropy(logits.transpose(1, 2), labels, ignore_index=-1)
        return {"loss": loss, "logits": logits}


class SetEpochCallback(TrainerCallback):  # Required with more than one process.
    def on_epoch_begin(self, args, state, control, train_dataloader, **kwargs) -> None:  # noqa: ANN001, ANN003
        train_dataloader.dataset.set_epoch(int(state.epoch))


def _create_inputs(item: dict) -> dict[str, torch.Tensor]:
    return {"pieces": item["pieces"] / 255, "labels": item["positions"]}


def _compute_metrics(output: EvalPrediction) -> dict[str, float]:
    metrics = GridMetrics(GRID, sync_on_compute=False)  # Trainer has gathered all ranks.
    metrics.update(torch.as_tensor(output.predictions), torch.as_tensor(output.label_ids))
    return {name: float(value) for name, value in metrics.compute().items()}


def train_model(epochs: int = 20, output_directory: str = "runs/trainer") -> dict[str, float]:
    """Train for `epochs` passes, and return the last validation metrics."""
    options = SETTINGS | {"transform": _create_inputs}
    trainer = Trainer(
        CellClassifier(),
        TrainingArguments(output_directory, num_train_epochs=epochs, learning_rate=1e-3),
        train_dataset=gapgen.EndlessPuzzles(split="train", augment=True, **options),
        eval_dataset=gapgen.EndlessPuzzles(split="validation", **options),
        compute_metrics=_compute_metrics,
        callbacks=[SetEpochCallback()],
    )
    trainer.train()
    return trainer.evaluate()


if __name__ == "__main__":
    print(train_model())
