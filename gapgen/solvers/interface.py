"""The solver protocol: a `Task` in, a `Solution` out. This module does not import torch."""

import math
from dataclasses import dataclass
from typing import Literal, Protocol, Self, runtime_checkable

import numpy as np

from gapgen.errors import UsageError
from gapgen.prediction import Solution as Solution
from gapgen.puzzle import Puzzle, are_fields_equal
from gapgen.spec import Rotation, Spec

BUILTIN_SOLVERS = {
    "greedy": "gapgen.solvers.classical.greedy:Greedy",
    "chords": "gapgen.solvers.classical.chords:Chords",
    "genetic": "gapgen.solvers.classical.genetic:Genetic",
    "mend": "gapgen.solvers.mend.solver:Mend",
    "puzzleflow": "gapgen.solvers.puzzleflow:PuzzleFlow",
    "seam": "gapgen.solvers.seam.solver:Seam",
}


@dataclass(frozen=True)
class Task:
    """A solver's input: one puzzle without its ground truth or its ID.

    Attributes:
        pieces: The shuffled RGBA images, with dtype uint8 and shape (N, S, S, 4).
        grid: The number of columns, or 0 for a loose puzzle.
        distractors: The number of pieces that do not belong to the puzzle.
        rows: The number of rows. 0 means the same as `grid`.
        rotate: How the pieces are rotated: `none`, `quarter` (by multiples of 90 degrees) or
            `free`.
        mating: Whether the pieces share fracture edges. If so, a solution may have `centers` and
            `rotations` instead of `positions`.
        piece_size: The size of a cell in pixels or, in a loose puzzle, of a typical piece. 0 if
            it is unknown.
        mm_per_pixel: The physical scale of the images, or None if it is unknown.
    """

    pieces: np.ndarray
    grid: int
    distractors: int = 0
    rows: int = 0
    rotate: Rotation = "none"
    mating: bool = False
    piece_size: int = 0
    mm_per_pixel: float | None = None

    def __eq__(self, other: object) -> bool:
        return are_fields_equal(self, other)

    @classmethod
    def from_puzzle(cls, puzzle: Puzzle, spec: Spec) -> Self:
        """Create the task for a puzzle.

        Args:
            puzzle: The puzzle to solve.
            spec: The spec of its dataset.

        Returns:
            A task with a copy of the pieces, which the solver may modify.
        """
        return cls(
            pieces=puzzle.pieces.copy(),
            grid=spec.grid,
            distractors=puzzle.distractors,
            rows=spec.rows,
            rotate=spec.rotate,
            mating=spec.mating,
            piece_size=spec.piece_size,
            mm_per_pixel=spec.mm_per_pixel,
        )

    @property
    def cut(self) -> Literal["grid", "fracture"]:
        """The type of cut: `fracture` for mating pieces, and `grid` for one mask per cell."""
        return "fracture" if self.mating else "grid"

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns.

        Raises:
            UsageError: The puzzle is loose.
        """
        if not self.grid:
            raise UsageError(
                "This solver needs a grid, but the puzzles are loose (grid=0). "
                "Use a solver that predicts poses, such as mend."
            )
        return self.rows or self.grid, self.grid

    @property
    def missing(self) -> int:
        """The number of cells that have no piece; 0 for a loose puzzle, which has no cells."""
        if not self.grid:
            return 0
        return math.prod(self.shape) - len(self.pieces) + self.distractors


@runtime_checkable
class Solver(Protocol):
    """The protocol of the solvers that `solve` and `sweep` run. Subclassing it is optional.

    Examples:
        >>> import gapgen
        >>> class RandomSolver:
        ...     def solve(self, task, rng):
        ...         return gapgen.Solution(rng.permutation(len(task.pieces)))
        >>> isinstance(RandomSolver(), gapgen.Solver)
        True
    """

    def solve(self, task: Task, rng: np.random.Generator) -> Solution:
        """Solve one puzzle.

        Args:
            task: The pieces, and the properties of the puzzle.
            rng: A generator that is seeded for this puzzle. Results are reproducible if all
                randomness comes from it.

        Returns:
            The placement of each piece, in the order of `task.pieces`.
        """
        ...


def create_solution_from_layout(layout: np.ndarray, piece_count: int) -> Solution:
    """Invert `layout`, which lists the piece in each cell.

    Values of `piece_count` and above mark empty cells. Pieces that are not listed are left out.
    """
    positions = np.full(piece_count, -1)
    filled_cells = np.flatnonzero(layout < piece_count)
    positions[layout[filled_cells]] = filled_cells
    return Solution(positions)
