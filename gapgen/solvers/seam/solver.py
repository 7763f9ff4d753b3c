"""The seam solver's training and inference entry points."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from diffusers.configuration_utils import register_to_config

from gapgen.puzzle import Puzzle
from gapgen.solvers.interface import Solution, Task, create_solution_from_layout
from gapgen.solvers.learned import LearnedSolver
from gapgen.solvers.muon import Muon, compute_trapezoidal_schedule
from gapgen.solvers.seam.features import compute_piece_features
from gapgen.solvers.seam.loss import compute_rotated_loss, compute_upright_loss
from gapgen.solvers.seam.network import Logits, SeamNetwork
from gapgen.solvers.seam.probabilities import (
    compute_cell_log_probs,
    compute_neighbour_log_probs,
    compute_side_log_probs,
    compute_view_log_probs,
)
from gapgen.solvers.seam.search import LayoutScores, find_best_layout
from gapgen.solvers.settings import TrainingSettings
from gapgen.spec import Spec
from gapgen.utils.training.devices import convert_to_channels_last

# Weights of the terms in a layout's score. Seams have weight 1.
_CELL_SCORE_WEIGHT = 0.3
_BORDER_SCORE_WEIGHT = 0.5

# The constructor arguments for each `network_size`.
_NETWORK_SIZES: dict[str, dict[str, int]] = {
    "small": {"width": 20, "token": 64, "layers": 1},
    "base": {},
    "large": {"width": 80, "token": 256, "layers": 4},
}

_WORN_SETTINGS = {"erosion": 2, "wear": 0.3}
_INCOMPLETE_SETTINGS = {"erosion": 3, "wear": 0.5, "missing": 2, "distractors": 2}


class Seam(LearnedSolver):
    """Solves grid puzzles by a beam search over learned scores for seams and cells."""

    defaults = TrainingSettings(
        steps=12_000, batch=3, learning_rate=1.8e-3, weight_decay=0.1, network_size="base"
    )
    shipped = Path(__file__).parent / "weights"
    mix = (
        *[{"grid": 5}] * 9,
        *[{"grid": 3}] * 6,
        {"grid": 7, "piece_size": 80},
        {"grid": 4, "shapes": "square"},
        *[{"grid": 5, **_WORN_SETTINGS}] * 5,
        {"grid": 4, **_INCOMPLETE_SETTINGS},
        {"grid": 4, "missing": 2, "distractors": 2},
        *[{"grid": 4, "rotate": "quarter"}] * 2,
        {"grid": 3, "rotate": "quarter", **_WORN_SETTINGS},
        {"grid": 5, "rotate": "quarter", **_INCOMPLETE_SETTINGS},
    )

    @register_to_config
    def __init__(self, width: int = 40, token: int = 128, layers: int = 2) -> None:
        """Create a model with random weights.

        Args:
            width: Number of channels in the first convolution of the side encoder.
            token: Number of features in a piece's token.
            layers: Number of transformer layers.
        """
        super().__init__()
        self.network = SeamNetwork(strip_width=width, token_width=token, layer_count=layers)
        convert_to_channels_last(self)

    @classmethod
    def untrained(cls, spec: Spec, training: TrainingSettings) -> Self:
        """Return a model of `training.network_size` with random weights."""
        return cls(**_NETWORK_SIZES[training.network_size or "base"])

    @classmethod
    def upgrade(cls, config: dict[str, Any], weights: dict[str, torch.Tensor]) -> None:
        """Add the rotation embedding, which older models lack."""
        weights.setdefault("network.turned", torch.zeros(config["token"]))

    def optimiser(self, weight_decay: float) -> torch.optim.Optimizer:
        return Muon(self.parameters(), weight_decay)

    def schedule(self, progress: float) -> float:
        return compute_trapezoidal_schedule(progress)

    def loss(self, puzzles: Sequence[Puzzle]) -> torch.Tensor:
        grid_shape = puzzles[0].shape
        column_count = grid_shape[1]
        positions = np.stack([puzzle.positions for puzzle in puzzles])
        rotation_degrees = np.stack([puzzle.rotations for puzzle in puzzles])
        targets = torch.tensor(positions, device=self.device)
        is_rotated = bool(rotation_degrees.any())
        logits = self._compute_logits([puzzle.pieces for puzzle in puzzles], grid_shape, is_rotated)
        if not is_rotated:
            return compute_upright_loss(logits, targets, column_count)
        quarter_rotations = (torch.tensor(rotation_degrees, device=self.device) / 90).round().long()
        return compute_rotated_loss(logits, targets, quarter_rotations, column_count)

    @torch.inference_mode()
    def solve(self, task: Task, rng: np.random.Generator) -> Solution:
        piece_count = len(task.pieces)
        if task.rotate == "none":
            layout = find_best_layout(self._score_upright_pieces(task)).ravel()
            return create_solution_from_layout(layout, piece_count)

        scores = self._score_rotated_pieces(task)
        layout = find_best_layout(scores).ravel()
        view_count = 4 * piece_count
        # A piece that is not in the layout takes the orientation with the highest cell score.
        best_cell_scores = scores.cell_scores.max((0, 1))[:view_count]
        upright_rotations = best_cell_scores.reshape(-1, 4).argmax(1)
        placed_views = layout[layout < view_count]
        upright_rotations[placed_views // 4] = placed_views % 4
        positions = create_solution_from_layout(scores.piece_indices[layout], piece_count).positions
        return Solution(positions, rotations=-upright_rotations % 4 * 90)

    def _score_upright_pieces(self, task: Task) -> LayoutScores:
        """Return the scores of the pieces, averaged over the four mirror images of the puzzle.

        Cell scores depend on which way is up, so they omit the two vertically flipped images.
        """
        outputs = []
        for grid_axes in ((), (1,), (0,), (0, 1)):
            flipped_pieces = np.flip(task.pieces, tuple(axis + 1 for axis in grid_axes))
            flipped_logits = self._compute_logits([flipped_pieces], task.shape, is_rotated=False)
            outputs.append(_flip_logits(flipped_logits, grid_axes, task.shape))
        logits = Logits(
            seams=torch.stack([output.seams for output in outputs]).mean(0),
            borders=torch.stack([output.borders for output in outputs]).mean(0),
            cells=torch.stack([output.cells for output in outputs[:2]]).mean(0),
        )
        neighbour_log_probs = compute_neighbour_log_probs(logits, _estimate_border_count(task))
        cell_log_probs = compute_cell_log_probs(logits)
        return _create_layout_scores(
            neighbour_log_probs[0].cpu().numpy(), cell_log_probs[0].cpu().numpy(), task
        )

    def _score_rotated_pieces(self, task: Task) -> LayoutScores:
        """Return the scores of all views, averaged over the puzzle and its horizontal mirror."""
        view_count = 4 * len(task.pieces)
        side_log_probs, cell_log_probs = self._predict_views(task, task.pieces)
        mirrored_sides, mirrored_cells = self._predict_views(task, task.pieces[:, :, ::-1])

        # Mirroring reverses the columns of the grid, and maps a rotation by r to one by -r.
        mirror_order = _rotate_view_indices(view_count, -2 * np.arange(view_count))
        mirrored_sides = mirrored_sides[mirror_order][:, mirror_order]
        mirrored_cells = mirrored_cells[mirror_order[:-1]].reshape(view_count, *task.shape)
        mirrored_cells = mirrored_cells[..., ::-1].reshape(view_count, -1)
        side_log_probs = np.mean([side_log_probs, mirrored_sides], 0)
        cell_log_probs = np.mean([cell_log_probs, mirrored_cells], 0)

        neighbour_log_probs = []
        for axis in (0, 1):
            trailing_sides = _rotate_view_indices(view_count, -axis)
            leading_sides = _rotate_view_indices(view_count, 2 - axis)
            neighbour_log_probs.append(side_log_probs[trailing_sides][:, leading_sides])
        return _create_layout_scores(np.stack(neighbour_log_probs), cell_log_probs, task)

    def _predict_views(self, task: Task, pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the side log-probabilities and the view log-probabilities of rotated `pieces`."""
        logits = self._compute_logits([pieces], task.shape, is_rotated=True)
        side_log_probs = compute_side_log_probs(logits, 4 * _estimate_border_count(task))
        return side_log_probs[0].cpu().numpy(), compute_view_log_probs(logits)[0].cpu().numpy()

    def _compute_logits(
        self, pieces_by_puzzle: Sequence[np.ndarray], grid_shape: tuple[int, int], is_rotated: bool
    ) -> Logits:
        with torch.autocast("cpu", enabled=False):
            batch = [compute_piece_features(pieces) for pieces in pieces_by_puzzle]
        device = self.device
        dtype = torch.bfloat16 if torch.is_autocast_enabled(device.type) else torch.float32
        # Stack the maps with the channels last, which is the memory format of the convolutions.
        feature_maps = torch.stack(
            [features.feature_maps.permute(0, 2, 3, 1).to(device, dtype) for features in batch]
        ).permute(0, 1, 4, 2, 3)
        colour_maps = torch.stack([features.colour_maps for features in batch]).to(device)
        return self.network(feature_maps, colour_maps, grid_shape, is_rotated)


def _estimate_border_count(task: Task) -> float:
    """Return the expected number of pieces that have no neighbour in one given direction."""
    grid_size = sum(task.shape) / 2
    return grid_size + task.distractors + task.missing * (1 - 2 / grid_size)


def _flip_logits(logits: Logits, grid_axes: tuple[int, ...], grid_shape: tuple[int, int]) -> Logits:
    """Return the logits of the puzzle that is mirrored along `grid_axes`."""
    seams = list(logits.seams.unbind(1))
    borders = list(logits.borders.unbind(1))
    cells = logits.cells.unflatten(-1, grid_shape)
    for axis in grid_axes:
        seams[axis] = seams[axis].mT
        borders[axis] = borders[axis].flip(1)
        cells = cells.flip(axis - 2)
    return Logits(torch.stack(seams, 1), torch.stack(borders, 1), cells.flatten(-2))


def _rotate_view_indices(view_count: int, quarter_rotations: int | np.ndarray) -> np.ndarray:
    """Return the index of each view after `quarter_rotations`, then the "no neighbour" index."""
    views = np.arange(view_count)
    return np.append(views // 4 * 4 + (views + quarter_rotations) % 4, view_count)


def _create_layout_scores(
    neighbour_log_probs: np.ndarray, cell_log_probs: np.ndarray, task: Task
) -> LayoutScores:
    """Return the scores of N pieces or views, followed by a placeholder for each missing piece.

    The neighbours of a placeholder are scored as if they were at the border of the grid.

    Args:
        neighbour_log_probs: (axis, N + 1, N + 1), where index N means "no neighbour". It is
            modified in place.
        cell_log_probs: (N, cells).
        task: The puzzle.
    """
    view_count, cell_count = cell_log_probs.shape
    piece_count = len(task.pieces)
    neighbour_log_probs[:, -1] *= _BORDER_SCORE_WEIGHT
    neighbour_log_probs[:, :, -1] *= _BORDER_SCORE_WEIGHT
    neighbour_log_probs[:, -1, -1] = 0
    matrix_indices = np.arange(view_count + task.missing).clip(max=view_count)
    seam_scores = neighbour_log_probs[:, matrix_indices[:, None], matrix_indices]
    leading_border_scores = neighbour_log_probs[:, -1, matrix_indices]
    trailing_border_scores = neighbour_log_probs[:, matrix_indices, -1]

    cell_log_probs = np.pad(
        cell_log_probs, ((0, task.missing), (0, 0)), constant_values=-np.log(cell_count)
    )
    cell_scores = _CELL_SCORE_WEIGHT * cell_log_probs.T
    if task.distractors:
        # A piece in the layout forfeits its score as a distractor, which has four borders.
        cell_scores -= (leading_border_scores + trailing_border_scores).sum(0)
    cell_scores = cell_scores.reshape(*task.shape, -1)
    cell_scores[0] += leading_border_scores[0]
    cell_scores[-1] += trailing_border_scores[0]
    cell_scores[:, 0] += leading_border_scores[1]
    cell_scores[:, -1] += trailing_border_scores[1]

    views_per_piece = view_count // piece_count
    piece_indices = np.concatenate(
        [np.arange(view_count) // views_per_piece, piece_count + np.arange(task.missing)]
    )
    return LayoutScores(np.ascontiguousarray(seam_scores), cell_scores, piece_indices)
