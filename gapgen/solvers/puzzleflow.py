"""PuzzleFlow (Shahar, Elkin and Ben-Shahar, 2026): flow matching over permutations."""

import inspect
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any, Self

import numpy as np
import torch
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn
from torch.nn import functional

from gapgen.errors import GapgenError, UsageError
from gapgen.puzzle import Puzzle
from gapgen.solvers.interface import Solution, Task
from gapgen.solvers.learned import LearnedSolver
from gapgen.solvers.settings import TrainingSettings
from gapgen.spec import Spec

_BACKBONE_ALIASES = {"base": "google/vit-base-patch16-224", "small": "facebook/dinov2-small"}
# Entries of a backbone's config that a model does not store: a local path, and class labels.
_OMITTED_CONFIG_KEYS = ("_name_or_path", "id2label", "label2id")
_SAMPLING_STEP_COUNT = 20
_LAYER_COUNT = 4
_DROPOUT = 0.1
_MAX_TIME_PERIOD = 10_000


class PuzzleFlow(LearnedSolver):
    """Encodes each piece with a vision transformer, and iteratively reassigns pieces to cells."""

    defaults = TrainingSettings(
        epochs=30, batch=8, learning_rate=1e-5, weight_decay=0.01, backbone="base", resolution=224
    )

    @register_to_config
    def __init__(
        self,
        grid: int,
        vision: dict[str, Any],
        resolution: int,
        rows: int = 0,
        activation: str = "relu",
        head_width: int = 0,
        time_width: int = 0,
        time_scale: float = 1,
    ) -> None:
        """Create a model with random weights.

        The defaults give the authors' architecture. Models from release 0.1.0 need other values.

        Args:
            grid: Number of columns of cells.
            vision: The backbone's transformers config. It also sets the later layers' width.
            resolution: Size in pixels to which each piece is resized.
            rows: Number of rows of cells, or 0 for a square grid.
            activation: Activation function of the transformer layers after the backbone.
            head_width: Hidden width of the output head, or 0 for four times the backbone's width.
            time_width: Width of the sinusoidal time encoding, or 0 for a quarter of the backbone's.
            time_scale: Factor applied to the time before it is encoded.
        """
        super().__init__()
        transformers = _import_transformers()
        backbone_config = transformers.AutoConfig.for_model(**vision)
        self.backbone = transformers.AutoModel.from_config(backbone_config).float()
        self.backbone.pooler = None
        width = backbone_config.hidden_size
        head_width = head_width or 4 * width
        self.time_width = time_width or width // 4
        self.grid_shape = (rows or grid, grid)
        self.cell_count = math.prod(self.grid_shape)

        self.to_rgb = nn.Conv2d(4, 3, 1)
        self.cell = nn.Embedding(self.cell_count + 1, width)  # the last is for an unplaced piece
        self.time = nn.Sequential(
            nn.Linear(self.time_width, width), nn.SiLU(), nn.Linear(width, width)
        )
        encoder_layers = [
            nn.TransformerEncoderLayer(
                d_model=width,
                nhead=backbone_config.num_attention_heads,
                dim_feedforward=4 * width,
                dropout=_DROPOUT,
                activation=activation,
                batch_first=True,
                norm_first=True,
            )
            for _ in range(_LAYER_COUNT)
        ]
        self.layers = nn.Sequential(*encoder_layers, nn.LayerNorm(width))
        self.head = nn.Sequential(
            nn.Linear(width, head_width), nn.GELU(), nn.Linear(head_width, self.cell_count)
        )

    @classmethod
    def upgrade(cls, config: dict[str, Any], weights: dict[str, Tensor]) -> None:
        """Add the architecture of release 0.1.0 to a config that does not name one."""
        if "activation" not in config:
            config |= {
                "activation": "gelu",
                "head_width": config["vision"]["hidden_size"],
                "time_width": 192,
                "time_scale": 1000,
            }

    @classmethod
    def untrained(cls, spec: Spec, training: TrainingSettings) -> Self:
        """Return a model with the pretrained `training.backbone`, and random later layers."""
        resolution = training.resolution or 0
        pretrained = _load_backbone(str(training.backbone), resolution)
        backbone_config = {
            key: value
            for key, value in pretrained.config.to_dict().items()
            if key not in _OMITTED_CONFIG_KEYS
        }
        model = cls(spec.grid, backbone_config, resolution, spec.rows)
        pretrained.pooler = None
        model.backbone.load_state_dict(pretrained.state_dict())
        # Without activation checkpointing, the default batch needs over 15 GB on a 5 x 5 grid.
        if model.backbone.supports_gradient_checkpointing:
            model.backbone.activation_checkpointing_enable({"use_reentrant": False})
        return model

    def encode_pieces(self, pieces: np.ndarray) -> Tensor:
        """Return the (..., width) CLS features of (..., size, size, 4) uint8 `pieces`."""
        pixels = torch.tensor(pieces, device=self.device).flatten(0, -4).permute(0, 3, 1, 2)
        images = functional.interpolate(
            self.to_rgb(pixels / 127.5 - 1), self.config["resolution"], mode="bilinear"
        )
        options = {}
        if "interpolate_pos_encoding" in inspect.signature(self.backbone.forward).parameters:
            options["interpolate_pos_encoding"] = True
        features = self.backbone(images, **options).last_hidden_state[:, 0]
        return features.unflatten(0, pieces.shape[:-3])

    def forward(self, features: Tensor, positions: Tensor, time: Tensor) -> Tensor:
        """Return (batch, pieces, cells) logits of each piece's correct cell.

        Args:
            features: (batch, pieces, width), from `encode_pieces`.
            positions: (batch, pieces) current cells. An unplaced piece has -1 or the cell count.
            time: (batch,) flow time, from 0 for a random assignment to 1 for the ground truth.
        """
        frequencies = torch.linspace(
            0, -math.log(_MAX_TIME_PERIOD), self.time_width // 2, device=time.device
        ).exp()
        angles = self.config["time_scale"] * time[:, None, None] * frequencies
        tokens = features + self.cell(positions % self.cell.num_embeddings)
        tokens = tokens + self.time(torch.cat([angles.sin(), angles.cos()], -1))
        hidden = self.head[:2](self.layers(tokens))
        return self.head[2](functional.dropout(hidden, _DROPOUT, self.training))

    def loss(self, puzzles: Sequence[Puzzle]) -> Tensor:
        self._validate_grid_shape(puzzles[0].shape)
        targets = torch.from_numpy(np.stack([puzzle.positions for puzzle in puzzles])).long()
        batch_size, piece_count = targets.shape
        time = torch.rand(batch_size)
        permutations = torch.rand(batch_size, max(piece_count, self.cell_count)).argsort(1)
        random_positions = permutations[:, :piece_count].clamp(max=self.cell_count)
        is_revealed = torch.rand(targets.shape) < time[:, None]
        positions = torch.where(is_revealed, targets, random_positions)

        features = self.encode_pieces(np.stack([puzzle.pieces for puzzle in puzzles]))
        logits = self(features, positions.to(self.device), time.to(self.device)).float()
        return functional.cross_entropy(logits.mT, targets.to(self.device), ignore_index=-1)

    @torch.inference_mode()
    def solve(self, task: Task, rng: np.random.Generator) -> Solution:
        self._validate_grid_shape(task.shape)
        piece_count = len(task.pieces)
        # The features depend on neither the positions nor the time, so they are computed once.
        features = self.encode_pieces(task.pieces)[None]
        permutation = rng.permutation(max(piece_count, self.cell_count))
        positions = permutation[:piece_count].clip(max=self.cell_count)
        for step in range(_SAMPLING_STEP_COUNT):
            time = torch.tensor([(step + 1) / _SAMPLING_STEP_COUNT], device=self.device)
            logits = self(features, torch.from_numpy(positions[None]).to(self.device), time)
            log_probs = logits[0].log_softmax(-1).cpu().numpy()
            positions = assign_cells_greedily(log_probs, piece_count - task.distractors)
        return Solution(positions)

    def _validate_grid_shape(self, grid_shape: tuple[int, int]) -> None:
        if grid_shape != self.grid_shape:
            expected = "{}x{}".format(*self.grid_shape)
            actual = "{}x{}".format(*grid_shape)
            raise UsageError(
                f"These PuzzleFlow weights require grid={expected}, got grid={actual}. "
                "Train a separate model for each grid."
            )


def assign_cells_greedily(log_probs: np.ndarray, placed_count: int) -> np.ndarray:
    """Return the cell of each piece, or -1, from (pieces, cells) `log_probs`.

    The `placed_count` most confident pieces each take their best free cell, in index order.
    """
    log_probs = log_probs.copy()
    positions = np.full(len(log_probs), -1)
    placed_pieces = np.argsort(-log_probs.max(1), kind="stable")[:placed_count]
    for piece in np.sort(placed_pieces):
        positions[piece] = log_probs[piece].argmax()
        log_probs[:, positions[piece]] = -np.inf
    return positions


def _load_backbone(backbone: str, resolution: int) -> Any:
    """Return the pretrained model `backbone`, which must be a ViT that accepts `resolution`."""
    model_name = _BACKBONE_ALIASES.get(backbone, backbone)
    try:
        model = _import_transformers().AutoModel.from_pretrained(model_name, use_safetensors=True)
    except (OSError, ValueError) as error:
        raise GapgenError(f"Cannot load the backbone {model_name}: {error}") from None
    patch_size = getattr(model.config, "patch_size", None)
    if not (isinstance(patch_size, int) and hasattr(model.config, "num_attention_heads")):
        raise UsageError(
            f"backbone must be a vision transformer, got {model_name}, "
            f"which is a {type(model).__name__}."
        )
    if resolution < patch_size:
        raise UsageError(
            f"resolution must be at least {patch_size}, the patch size of {model_name}, "
            f"got {resolution}."
        )
    return model


def _import_transformers() -> ModuleType:
    try:
        import transformers
    except ImportError:
        raise GapgenError('PuzzleFlow needs transformers: pip install "gapgen[solvers]"') from None
    return transformers
