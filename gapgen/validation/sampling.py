"""The seeded sample of puzzles on which the shape statistics and the probes are computed."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from gapgen.images.fragments import fit_mask
from gapgen.images.masks import resize_mask
from gapgen.puzzle import Puzzle
from gapgen.spec import Spec
from gapgen.validation.shapes.assemblies import measure_assembly
from gapgen.validation.shapes.features import MASK_SIZE, measure_features
from gapgen.validation.shortcuts.cues import compute_cues

SEED = 0
"""The seed of every random draw in a validation."""

_TARGET_PIECE_COUNT = 5000
_ASSUMED_PIECES_PER_PUZZLE = 10  # for datasets whose puzzles differ in piece count
_LATTICE_PIXEL_BUDGET = 80 * 640**2  # 80 canvases of the default size
_MIN_LATTICE_PUZZLES = 8


@dataclass(frozen=True)
class RowSelection:
    """The indices of the rows that get the expensive analyses."""

    shape_rows: frozenset[int] = frozenset()
    """The rows whose shapes and cues are measured."""
    lattice_rows: frozenset[int] = frozenset()
    """The rows that are analysed for resampling and compression artifacts."""

    def slice_rows(self, start: int, stop: int) -> RowSelection:
        """Return the selected rows in `range(start, stop)`, as offsets from `start`."""
        return RowSelection(
            shape_rows=frozenset(row - start for row in self.shape_rows if start <= row < stop),
            lattice_rows=frozenset(row - start for row in self.lattice_rows if start <= row < stop),
        )


def select_rows(row_count: int, spec: Spec) -> RowSelection:
    """Draw a seeded sample from a dataset of `row_count` rows, counted across all its shards."""
    row_count = max(0, row_count)  # a corrupt manifest can have negative counts
    pieces_per_puzzle = spec.piece_count or _ASSUMED_PIECES_PER_PUZZLE
    sample_size = min(row_count, math.ceil(_TARGET_PIECE_COUNT / pieces_per_puzzle))
    rows = np.random.default_rng(SEED).choice(row_count, sample_size, replace=False).tolist()
    lattice_row_count = max(_MIN_LATTICE_PUZZLES, _LATTICE_PIXEL_BUDGET // spec.canvas_pixels)
    return RowSelection(
        shape_rows=frozenset(rows), lattice_rows=frozenset(rows[:lattice_row_count])
    )


@dataclass(frozen=True)
class SampledPuzzle:
    """The measurements of one sampled puzzle. Each per-piece array has one row for each piece."""

    id: str
    split: str
    positions: np.ndarray
    """The result of `get_position_labels`."""
    rotations: np.ndarray
    packed_masks: np.ndarray
    """The masks at `MASK_SIZE`, with eight pixels in each byte."""
    features: np.ndarray
    cues: dict[str, np.ndarray]
    """The result of `compute_cues`."""
    assembly_measurements: np.ndarray | None
    """The result of `measure_assembly`, or None if the pieces do not mate."""

    @classmethod
    def from_puzzle(cls, puzzle: Puzzle, split: str, spec: Spec) -> Self:
        masks = [_scale_mask(mask, spec) for mask in puzzle.pieces[..., 3] > 0]
        features = np.array([measure_features(mask) for mask in masks])
        return cls(
            id=puzzle.id,
            split=split,
            positions=get_position_labels(puzzle),
            rotations=puzzle.rotations,
            packed_masks=np.packbits(masks, axis=-1),
            features=features,
            cues=compute_cues(puzzle.pieces, features, is_rotated=spec.rotate != "none"),
            assembly_measurements=measure_assembly(puzzle) if spec.mating else None,
        )

    def get_mask(self, piece_index: int) -> np.ndarray:
        return np.unpackbits(self.packed_masks[piece_index], axis=-1).view(bool)


@dataclass(frozen=True)
class PieceSample:
    """The pieces of the sampled puzzles, shuffled so that every prefix is a random sample too."""

    puzzles: list[SampledPuzzle]

    def __len__(self) -> int:
        return len(self._shuffled_pieces)

    @cached_property
    def features(self) -> np.ndarray:
        """The shape features, with one row for each piece."""
        return np.array([puzzle.features[index] for puzzle, index in self._shuffled_pieces])

    def get_mask(self, sample_index: int) -> np.ndarray:
        puzzle, piece_index = self._shuffled_pieces[sample_index]
        return puzzle.get_mask(piece_index)

    @cached_property
    def _shuffled_pieces(self) -> list[tuple[SampledPuzzle, int]]:
        pieces = [
            (puzzle, piece_index)
            for puzzle in self.puzzles
            for piece_index in range(len(puzzle.features))
        ]
        order = np.random.default_rng(SEED).permutation(len(pieces))
        return [pieces[index] for index in order]


def get_position_labels(puzzle: Puzzle) -> np.ndarray:
    """Return each piece's cell as int16, or -1 for a distractor.

    A loose puzzle has no cells, so all its other pieces get 0.
    """
    positions = puzzle.positions if puzzle.grid else np.where(puzzle.is_target_piece, 0, -1)
    return positions.astype(np.int16)


def _scale_mask(mask: np.ndarray, spec: Spec) -> np.ndarray:
    """Scale a piece's mask to `MASK_SIZE`.

    A grid piece is scaled with its whole cell, because stretching its bounding box would hide any
    loss of area.
    """
    if spec.mating:
        return fit_mask(mask, MASK_SIZE)
    if len(mask) == MASK_SIZE:
        return mask
    return resize_mask(mask, MASK_SIZE, MASK_SIZE)
