"""Validated predictions for a split, each matched to its puzzle."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import numpy as np

from gapgen.dataset.puzzle_set import PuzzleSet, open_puzzles
from gapgen.errors import GapgenError, UsageError
from gapgen.metrics.conventions import get_convention_warnings
from gapgen.metrics.prediction_files import RawRecord, convert_arrays_to_records, read_records
from gapgen.metrics.provenance import Provenance
from gapgen.prediction import Direction, Solution, parse_prediction
from gapgen.puzzle import Puzzle
from gapgen.utils.hashing import parse_puzzle_id
from gapgen.utils.progress import logger

PredictionSource = Path | str | Mapping[str, Any] | np.ndarray
"""A prediction file, the arrays of an .npz file by key, or a bare `predictions` array."""

# The gain in accuracy, in percentage points, from which the other direction is suggested.
_DIRECTION_WARNING_MARGIN = 10


@dataclass(frozen=True)
class PredictionSet:
    """One validated solution for each puzzle.

    Attributes:
        puzzles: The split, or only its first puzzles if the provenance has a `limit`.
        solutions: The solutions, in the order of `puzzles`.
        provenance: How the predictions were produced, if that is known.
        has_rotations: Whether rotations were predicted for any puzzle, and not left to default.
        has_centers: The same for centers.
        warnings: Messages to report with the scores.
    """

    puzzles: PuzzleSet
    solutions: list[Solution]
    provenance: Provenance | None
    has_rotations: bool
    has_centers: bool
    warnings: list[str] = field(default_factory=list)

    @property
    def has_positions(self) -> bool:
        """Whether cells were predicted for every puzzle."""
        return all(solution.positions is not None for solution in self.solutions)

    @property
    def solver_name(self) -> str:
        """The solver that the provenance names, or an empty string."""
        return self.provenance.solver if self.provenance else ""

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays of an .npz prediction file, which `gapgen.solve` documents."""
        provenance = self.provenance or Provenance.from_puzzles(self.puzzles)
        arrays = {
            "ids": np.array([puzzle.id for puzzle in self.puzzles.ground_truths]),
            "pixels": np.array(self.puzzles.resolve_pixel_hashes()),
            "provenance": np.array(provenance.model_dump_json()),
            "grid_size": np.array(self.puzzles.spec.grid),
        }
        if self.has_positions:
            arrays["predictions"] = _stack_rows([solution.positions for solution in self.solutions])
        if self.has_rotations:
            arrays["rotations"] = _stack_rows(
                [solution.rotations.astype(np.float32) for solution in self.solutions]
            )
        if self.has_centers:
            arrays["centers"] = _stack_rows(
                [solution.centers.astype(np.float32) for solution in self.solutions]
            )
        return arrays


def load_predictions(
    dataset: Any, predictions: PredictionSource, split: str, direction: Direction | None
) -> PredictionSet:
    """Match `predictions` to the puzzles of a split, and validate them.

    The arguments are those of `gapgen.evaluate`.

    Raises:
        GapgenError: A puzzle's prediction is missing, repeated or malformed, or was made on
            other pixels.
    """
    if direction not in (None, *get_args(Direction)):
        raise UsageError(
            f"direction must be {' or '.join(get_args(Direction))}, got {direction!r}."
        )
    puzzles = open_puzzles(dataset, split)
    if isinstance(predictions, Path | str):
        source_name = str(predictions)
        records = read_records(Path(predictions).expanduser(), puzzles.spec, direction)
    else:
        source_name = "predictions"
        records = convert_arrays_to_records(predictions, source_name, puzzles.spec, direction)

    provenance = _find_provenance(records)
    if provenance:
        puzzles = puzzles.select_first(provenance.limit)
    records = _match_records(records, puzzles, source_name)
    _validate_pixel_hashes(records, puzzles)
    _reject_unknown_piece_data(records, puzzles.ground_truths)

    direction = direction or "piece-to-cell"
    solutions = [
        parse_prediction(record.fields, puzzle, record.location, direction)
        for record, puzzle in zip(records, puzzles.ground_truths, strict=True)
    ]
    has_rotations = ["rotations" in record.fields for record in records]
    if puzzles.spec.rotate != "none" and not all(has_rotations):
        logger.warning(
            "The pieces are rotated, but the predictions have no rotations: 0 degrees is assumed."
        )
    has_centers = any("centers" in record.fields for record in records)
    return PredictionSet(
        puzzles=puzzles,
        solutions=solutions,
        provenance=provenance,
        has_rotations=any(has_rotations),
        has_centers=has_centers,
        warnings=[
            *_get_direction_warnings(records, solutions, puzzles.ground_truths, direction),
            *get_convention_warnings(puzzles, solutions, has_centers),
        ],
    )


def _stack_rows(rows: list[np.ndarray]) -> np.ndarray:
    """Stack `rows`, into an array of dtype object if they differ in length."""
    if len({len(row) for row in rows}) == 1:
        return np.stack(rows)
    return np.fromiter(rows, object)


def _find_provenance(records: Sequence[RawRecord]) -> Provenance | None:
    """Parse the provenance of the first record that has one."""
    for record in records:
        value = record.fields.get("provenance")
        if value is None:
            continue
        try:
            return Provenance.model_validate(json.loads(value) if isinstance(value, str) else value)
        except ValueError:
            raise GapgenError(
                f"{record.location}: provenance must be the JSON object that `gapgen solve` "
                f"writes, got {value!r:.60}."
            ) from None
    return None


def _match_records(
    records: list[RawRecord], puzzles: PuzzleSet, source_name: str
) -> list[RawRecord]:
    """Return the record of each puzzle: by ID if the records have IDs, or else by row order."""
    puzzle_ids = [puzzle.id for puzzle in puzzles.ground_truths]
    if records and records[0].puzzle_id is None:
        if len(records) != len(puzzle_ids):
            raise GapgenError(
                f"{source_name} has {len(records):,} rows, but the split has "
                f"{len(puzzle_ids):,} puzzles. Check --split."
            )
        return records

    records_by_id = _index_records(records, puzzles)
    missing_rows = [
        row_index
        for row_index, puzzle_id in enumerate(puzzle_ids)
        if puzzle_id not in records_by_id
    ]
    if missing_rows:
        raise GapgenError(
            f"{source_name} is missing {len(missing_rows):,} of the split's {len(puzzle_ids):,} "
            f"puzzles. The first is row {missing_rows[0]}, {puzzle_ids[missing_rows[0]]}."
        )
    return [records_by_id[puzzle_id] for puzzle_id in puzzle_ids]


def _index_records(records: Sequence[RawRecord], puzzles: PuzzleSet) -> dict[str, RawRecord]:
    """Index `records` by puzzle ID, and reject duplicate and unknown IDs."""
    known_ids = {puzzle.id for puzzle in puzzles.ground_truths}
    known_names = {parse_puzzle_id(puzzle_id)[0] for puzzle_id in known_ids}
    records_by_id: dict[str, RawRecord] = {}
    for record in records:
        puzzle_id = record.puzzle_id or ""
        if puzzle_id not in known_ids:
            puzzle_name, _ = parse_puzzle_id(puzzle_id)
            if puzzle_name in known_names:
                raise _create_pixel_mismatch_error(record)
            # Puzzles in memory may be a filtered split, for which extra records are expected.
            if puzzles.stored:
                raise GapgenError(
                    f"{record.location}: the split has no puzzle {puzzle_id!r}. Check --split."
                )
        if puzzle_id in records_by_id:
            raise GapgenError(
                f"{record.location}: duplicate ID {puzzle_id}, which is also at "
                f"{records_by_id[puzzle_id].location}."
            )
        records_by_id[puzzle_id] = record
    return records_by_id


def _validate_pixel_hashes(records: Sequence[RawRecord], puzzles: PuzzleSet) -> None:
    if not any("pixels" in record.fields for record in records):
        return  # resolving the hashes may read the whole split
    for record, pixel_hash in zip(records, puzzles.resolve_pixel_hashes(), strict=True):
        if "pixels" in record.fields and str(record.fields["pixels"]) != pixel_hash:
            raise _create_pixel_mismatch_error(record)


def _reject_unknown_piece_data(records: Sequence[RawRecord], puzzles: Sequence[Puzzle]) -> None:
    """Raise if an unknown key has a value for each piece, since it may be part of the solution."""
    for record, puzzle in zip(records, puzzles, strict=True):
        for key, value in record.unknown_fields.items():
            if _is_piece_data(value, len(puzzle.pieces)):
                raise GapgenError(
                    f"{record.location}: {key!r:.60} has values for each piece, but is not "
                    "recognised, so it would not be scored. Rename it to predictions, rotations "
                    "or centers (x and y in a table with one row per piece), or remove it."
                )


def _is_piece_data(value: Any, piece_count: int) -> bool:
    """Return whether `value` has an axis over the pieces, or is flattened points or poses."""
    lengths = [piece_count * values_per_piece for values_per_piece in (1, 2, 3)]
    if hasattr(value, "shape"):
        return any(length in lengths for length in value.shape)
    if isinstance(value, Mapping):
        is_indexed_by_piece = set(map(str, value)) == set(map(str, range(piece_count)))
        return is_indexed_by_piece or any(
            _is_piece_data(item, piece_count) for item in value.values()
        )
    if isinstance(value, list | tuple):
        return len(value) in lengths or any(_is_piece_data(item, piece_count) for item in value)
    return False


def _create_pixel_mismatch_error(record: RawRecord) -> GapgenError:
    return GapgenError(
        f"{record.location}: the pixel hash differs from the dataset's, so the prediction was made "
        "on other pixels, such as a build with another seed, damage setting or version. "
        "Run the solver on this dataset."
    )


def _get_direction_warnings(
    records: Sequence[RawRecord],
    solutions: Sequence[Solution],
    puzzles: Sequence[Puzzle],
    direction: Direction,
) -> list[str]:
    """Return a warning if the predictions are far more accurate in the opposite direction."""
    if not all("predictions" in record.fields for record in records):
        return []
    (opposite,) = set(get_args(Direction)) - {direction}
    try:
        inverse_solutions = [
            parse_prediction(
                {"predictions": record.fields["predictions"]}, puzzle, record.location, opposite
            )
            for record, puzzle in zip(records, puzzles, strict=True)
        ]
    except GapgenError:
        return []  # the predictions are valid in one direction only
    accuracy = _compute_cell_accuracy(solutions, puzzles)
    inverse_accuracy = _compute_cell_accuracy(inverse_solutions, puzzles)
    if inverse_accuracy < accuracy + _DIRECTION_WARNING_MARGIN:
        return []
    return [
        f"Read as {opposite}, these predictions put {inverse_accuracy:.1f}% of the pieces in the "
        f"right cell, and not {accuracy:.1f}%. If that is what they mean, give --direction "
        f"{opposite}."
    ]


def _compute_cell_accuracy(solutions: Sequence[Solution], puzzles: Sequence[Puzzle]) -> float:
    """Return the percentage of pieces whose position is correct, regardless of rotation."""
    predicted_positions = np.concatenate([solution.positions for solution in solutions])
    true_positions = np.concatenate([puzzle.positions for puzzle in puzzles])
    return float(100 * np.mean(predicted_positions == true_positions))
