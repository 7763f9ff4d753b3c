"""Determining the spec of puzzles that have no manifest, from their `spec` or their labels."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gapgen.artwork import METADATA_COLUMNS
from gapgen.dataset.schema import normalise_column_name
from gapgen.errors import UsageError
from gapgen.puzzle import Puzzle
from gapgen.spec import Rotation, Spec
from gapgen.utils.settings import validate_settings

_ROTATION_MODES: tuple[Rotation, ...] = ("none", "quarter", "free")
"""Each mode allows all the angles of the modes before it."""


class _Layout(NamedTuple):
    """The properties that all puzzles of a dataset must share."""

    rows: int
    grid: int
    has_adjacency: bool
    cell_size: int
    """In pixels; 0 for loose puzzles, whose pieces may have any size."""

    def __str__(self) -> str:
        if not self.grid:
            return "loose pieces"
        labels = "with" if self.has_adjacency else "without"
        return f"{self.rows} x {self.grid} cells of {self.cell_size} px {labels} adjacency"


def infer_spec(puzzles: Iterable[Puzzle]) -> Spec:
    """Return the narrowest spec that all `puzzles` satisfy.

    They may differ in their piece counts and rotations, and loose puzzles also in their image size.
    """
    layouts: set[_Layout] = set()
    frame_sizes: set[int] = set()
    piece_counts: set[int] = set()
    distractor_counts: set[int] = set()
    rotation_modes: set[Rotation] = set()
    text_columns: set[str] = set()
    piece_sizes: list[int] = []
    for puzzle in puzzles:
        layouts.add(_get_layout(puzzle))
        frame_sizes.add(puzzle.pieces.shape[1])
        piece_counts.add(len(puzzle.pieces))
        distractor_counts.add(puzzle.distractors)
        rotation_modes.add(_infer_rotation_mode(puzzle.rotations))
        text_columns.update(map(normalise_column_name, puzzle.metadata))
        piece_sizes.append(puzzle.piece_size)
    if not layouts:
        raise UsageError("There are no puzzles.")
    if len(layouts) > 1:
        first_layout, second_layout, *_ = sorted(layouts)
        raise UsageError(
            "The puzzles differ in their grid, cell size or labels, which must be the same in all "
            f"of them: got {first_layout} and {second_layout}."
        )
    (layout,) = layouts
    fields = {
        "grid": layout.grid,
        "rows": layout.rows,
        "piece_size": int(np.median(piece_sizes)),
        "frame_size": _get_only_value(frame_sizes),
        "piece_count": _get_only_value(piece_counts),
        "distractors": _get_only_value(distractor_counts),
        "rotate": max(rotation_modes, key=_ROTATION_MODES.index),
        "mating": layout.has_adjacency,
        "extra_text": tuple(sorted(text_columns - set(METADATA_COLUMNS))),
    }
    return validate_settings(Spec, fields)


def get_matching_spec(puzzle: Puzzle) -> Spec | None:
    """Return `puzzle.spec`, or None if the puzzle's layout or image size no longer matches it."""
    spec = puzzle.spec
    if spec is None:
        return None
    is_matching = (
        (spec.rows, spec.grid) == puzzle.shape
        and spec.mating == (puzzle.adjacency is not None)
        and spec.frame_size in (None, puzzle.pieces.shape[1])
    )
    return spec if is_matching else None


def resolve_spec(puzzles: Sequence[Puzzle]) -> Spec:
    """Return the fields on which the specs of all `puzzles` agree, and infer the other fields.

    The labels take precedence where they contradict those specs, as after a user's augmentation.
    """
    inferred = infer_spec(puzzles)
    specs = set(map(get_matching_spec, puzzles))
    known_specs = [spec for spec in specs if spec is not None]
    if len(known_specs) < len(specs):
        return inferred
    shared_fields = {
        name: value
        for name, value in known_specs[0]
        if all(getattr(spec, name) == value for spec in known_specs)
    }
    for name in ("piece_count", "distractors"):
        if shared_fields.get(name) is not None:
            shared_fields[name] = getattr(inferred, name)
    rotation_modes = [spec.rotate for spec in (inferred, *known_specs)]
    shared_fields["rotate"] = max(rotation_modes, key=_ROTATION_MODES.index)
    return inferred.model_copy(update=shared_fields)


def _get_layout(puzzle: Puzzle) -> _Layout:
    return _Layout(
        rows=puzzle.rows,
        grid=puzzle.grid,
        has_adjacency=puzzle.adjacency is not None,
        cell_size=puzzle.piece_size if puzzle.grid else 0,
    )


def _infer_rotation_mode(rotation_degrees: np.ndarray) -> Rotation:
    if (rotation_degrees % 90).any():
        return "free"
    return "quarter" if rotation_degrees.any() else "none"


def _get_only_value(values: set[int]) -> int | None:
    """Return the single member of `values`, or None if there are several."""
    return next(iter(values)) if len(values) == 1 else None
