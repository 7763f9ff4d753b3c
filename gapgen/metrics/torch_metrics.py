"""The metrics of `evaluate` as torchmetrics classes, for validation during training."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torchmetrics import Metric

from gapgen.dataset.spec_inference import get_matching_spec
from gapgen.dataset.stored_puzzles import split_batch
from gapgen.errors import UsageError
from gapgen.metrics.counts import Count, Counts, compute_metric_values
from gapgen.metrics.grid import GRID_METRICS, count_grid_metrics
from gapgen.metrics.logits import decode_logits
from gapgen.metrics.scorer import STRICT_RULE, PuzzleScorer
from gapgen.prediction import Solution, validate_solution
from gapgen.puzzle import Puzzle, create_placeholder_pieces
from gapgen.recipe import create_recipe
from gapgen.spec import SPEC_COLUMN, Spec

_POSE_METRICS = (
    "q_pos",
    "q_pos_best_anchor",
    "pieces_right",
    "joins_right",
    "translation_error",
    "translation_error_mm",
    "rotation_error",
    "neighbour_precision",
    "neighbour_recall",
    "neighbour_f1",
    "distractors_left_out",
)


class _PooledMetrics(Metric):
    """Sums each metric's numerator and denominator over puzzles and ranks."""

    is_differentiable = False
    full_state_update = False
    counts: torch.Tensor

    def __init__(self, metric_names: Sequence[str], dtype: torch.dtype, **options: Any) -> None:
        super().__init__(**options)
        self._metric_names = metric_names
        zeros = torch.zeros(len(metric_names), len(Count._fields), dtype=dtype)
        self.add_state("counts", zeros, dist_reduce_fx="sum")

    def compute(self) -> dict[str, torch.Tensor]:
        """Return a scalar for each metric that is defined for the puzzles so far."""
        counts = map(Count._make, self.counts.tolist())
        values = compute_metric_values(dict(zip(self._metric_names, counts, strict=True)))
        dtype = torch.float32 if self.device.type == "mps" else torch.float64  # MPS has no float64.
        return {
            name: torch.tensor(value, dtype=dtype, device=self.device)
            for name, value in values.items()
        }

    def _add_counts(self, puzzle_counts: Sequence[Counts]) -> None:
        values = [[counts[name] for name in self._metric_names] for counts in puzzle_counts]
        self.counts += torch.tensor(values, dtype=torch.float64).sum(dim=0).to(self.counts)


class GridMetrics(_PooledMetrics):
    """PA, AA and SRA as a torchmetrics `Metric`, with the values that `evaluate` reports.

    `compute()` returns a dict with the scalar tensors `pa`, `aa` and `sra`, in percent, pooled over
    all updates and ranks.

    Args:
        grid: The number of cells per side, or rows x columns as "4x6" or (4, 6).
        **options: Arguments of `torchmetrics.Metric`, such as `sync_on_compute`.

    Raises:
        UsageError: `grid` is invalid.

    Examples:
        >>> import torch
        >>> from gapgen.metrics import GridMetrics
        >>> metrics = GridMetrics(grid=2)
        >>> metrics.update(torch.tensor([[1, 0, 2, 3]]), torch.tensor([[0, 1, 2, 3]]))
        >>> {name: float(value) for name, value in metrics.compute().items()}
        {'pa': 0.0, 'aa': 50.0, 'sra': 25.0}
    """

    higher_is_better = True

    def __init__(self, grid: int | str | tuple[int, int], **options: Any) -> None:
        super().__init__(GRID_METRICS, torch.int64, **options)
        recipe = create_recipe(grid=grid)
        self.rows = recipe.rows
        self.columns = recipe.columns

    def update(
        self,
        preds: torch.Tensor,
        target: torch.Tensor,
        *,
        rotations: torch.Tensor | None = None,
        target_rotations: torch.Tensor | None = None,
        mask: torch.Tensor | None = None,
    ) -> None:
        """Add a batch of B puzzles of P pieces.

        Args:
            preds: (B, P) cells, with -1 for a piece that is left out, or (B, P, cells) logits.
                Logits are decoded to the most likely one-to-one assignment that leaves out as many
                pieces as the puzzle has distractors. They may have an extra last class for
                "distractor".
            target: (B, P) true cells, which are the batch's `positions`; -1 for a distractor.
            rotations: (B, P) predicted counter-clockwise degrees. The default is 0.
            target_rotations: (B, P) true degrees, which are the batch's `rotations`. Without
                them, only the cells are scored.
            mask: (B, P) bool, False for padding, as `gapgen.collate` returns. Without it, padding
                counts as distractors.

        Raises:
            UsageError: A shape is invalid, a logit is NaN, or `rotations` is passed without
                `target_rotations`.
            GapgenError: A cell is out of range, or is assigned to two pieces.
        """
        if rotations is not None and target_rotations is None:
            raise UsageError("rotations requires target_rotations, which are the true angles.")
        shape = tuple(target.shape)
        if len(shape) != 2 or preds.ndim > 3 or tuple(preds.shape[:2]) != shape:
            raise UsageError(
                "target must have shape (batch, pieces), and preds (batch, pieces) or "
                f"(batch, pieces, cells), got {shape} and {tuple(preds.shape)}."
            )
        puzzle_arrays = zip(
            _convert_to_array("preds", preds, tuple(preds.shape)),
            _convert_to_array("target", target, shape),
            _convert_to_array("rotations", rotations, shape),
            _convert_to_array("target_rotations", target_rotations, shape),
            _convert_to_array("mask", mask, shape, default=1).astype(bool),
            strict=True,
        )
        self._add_counts(
            [
                self._count_metrics(*(array[is_piece] for array in arrays))
                for *arrays, is_piece in puzzle_arrays
            ]
        )

    def _count_metrics(
        self,
        predictions: np.ndarray,
        positions: np.ndarray,
        rotations: np.ndarray,
        true_rotations: np.ndarray,
    ) -> Counts:
        pieces = create_placeholder_pieces(len(positions), 1)
        puzzle = Puzzle(pieces, positions, true_rotations, grid=self.columns, rows=self.rows)
        ground_truth = validate_solution(
            Solution(positions, puzzle.rotations),
            puzzle,
            f"target does not fit a {self.rows} x {self.columns} grid",
        )
        if predictions.ndim == 2:
            predictions = decode_logits(predictions, self.rows * self.columns, puzzle.distractors)
        solution = validate_solution(
            Solution(predictions, rotations), puzzle, "preds must be logits or one-to-one cells"
        )
        return count_grid_metrics(solution, ground_truth, puzzle.shape)


class PoseMetrics(_PooledMetrics):
    """The pose metrics of mating pieces as a torchmetrics `Metric`, as `evaluate` reports them.

    `compute()` returns a dict of scalar tensors, pooled over all updates and ranks: `q_pos`,
    `q_pos_best_anchor`, `pieces_right`, `joins_right`, `neighbour_precision`, `neighbour_recall`,
    `neighbour_f1` and `distractors_left_out` in percent, `translation_error` in pixels,
    `translation_error_mm`, and `rotation_error` in degrees. Undefined metrics are omitted.

    Args:
        spec: The dataset's spec. The default is the one in each batch's `gapgen_spec`.
        **options: Arguments of `torchmetrics.Metric`, such as `sync_on_compute`.

    Examples:
        >>> import gapgen
        >>> from gapgen.metrics import PoseMetrics
        >>> puzzles = gapgen.EndlessPuzzles(source="sample", cut="fracture", grid=2, piece_size=32)
        >>> batch = gapgen.collate([puzzles[0], puzzles[1]])
        >>> metrics = PoseMetrics()
        >>> metrics.update(batch["centers"], batch, rotations=batch["rotations"])
        >>> float(metrics.compute()["q_pos"])
        100.0
    """

    def __init__(self, spec: Spec | None = None, **options: Any) -> None:
        super().__init__(_POSE_METRICS, torch.float64, **options)
        self.spec = spec

    def update(
        self,
        preds: torch.Tensor,
        target: Mapping[str, Any],
        *,
        rotations: torch.Tensor | None = None,
    ) -> None:
        """Add a batch of B puzzles of P pieces.

        Args:
            preds: (B, P, 2) predicted (x, y) canvas pixels of the centre of each piece's image.
                (-1, -1) leaves a piece out as a distractor.
            target: The batch, from `gapgen.collate` or torch's default collation, with its uint8
                `pieces`. Padding is ignored.
            rotations: (B, P) predicted counter-clockwise degrees. The default is 0.

        Raises:
            UsageError: A shape is invalid, the pieces do not mate, or their spec is unknown.
            GapgenError: A prediction is not finite.
        """
        puzzles = split_batch(target)
        shape = tuple(target["pieces"].shape[:2])
        puzzle_counts = []
        for puzzle, centers, degrees in zip(
            puzzles,
            _convert_to_array("preds", preds, (*shape, 2)),
            _convert_to_array("rotations", rotations, shape),
            strict=True,
        ):
            scorer = PuzzleScorer(puzzle, self._get_spec(puzzle))
            piece_count = len(puzzle.pieces)
            solution = Solution(None, degrees[:piece_count], centers[:piece_count])
            counts_by_rule = scorer.count_metrics(validate_solution(solution, puzzle, "preds"))
            puzzle_counts.append(counts_by_rule[STRICT_RULE])
        self._add_counts(puzzle_counts)

    def _get_spec(self, puzzle: Puzzle) -> Spec:
        if puzzle.adjacency is None:
            raise UsageError(
                "PoseMetrics requires mating pieces, but target has no adjacency. Use GridMetrics."
            )
        spec = self.spec or get_matching_spec(puzzle)
        if spec is None:
            raise UsageError(
                f"target has no {SPEC_COLUMN} that matches its pieces. Pass PoseMetrics(spec=...)."
            )
        return spec


def _convert_to_array(
    name: str, values: torch.Tensor | None, shape: tuple[int, ...], default: float = 0
) -> np.ndarray:
    """Return the argument `name` as a float64 array of `shape`, filled with `default` if None."""
    if values is None:
        return np.full(shape, default, np.float64)
    if tuple(values.shape) != shape:
        raise UsageError(f"{name} must have shape {shape}, got {tuple(values.shape)}.")
    return torch.as_tensor(values).detach().cpu().double().numpy()
