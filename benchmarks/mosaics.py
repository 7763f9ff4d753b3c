"""The scores of the shipped solvers on mosaics, whose pieces have unrelated flat colours.

A score above chance on a grid, or above the control on a fracture, means that colour leaks from one
piece into another.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import gapgen
from benchmarks.harness import TableRow, print_table
from tests.support.mosaics import cut_cell_mosaic, cut_piece_mosaic, flatten_colours


class GridCase(NamedTuple):
    source_size: int
    rotate: str
    is_jpeg: bool


GRID_PUZZLE_COUNT = 100
GRID_CASES = (
    GridCase(source_size=160, rotate="none", is_jpeg=False),
    GridCase(source_size=480, rotate="none", is_jpeg=False),
    GridCase(source_size=480, rotate="none", is_jpeg=True),
    GridCase(source_size=480, rotate="quarter", is_jpeg=True),
    GridCase(source_size=2400, rotate="none", is_jpeg=True),
)
FRACTURE_PUZZLE_COUNT = 48
FRACTURE_SOURCE_SIZE = 288


def score_mosaics(_scratch_directory: Path) -> None:
    grid_headings = ("Source, px", "Rotation", "JPEG", "PA", "AA", "Chance AA")
    print_table(*grid_headings, rows=_iterate_grid_rows())
    fracture_headings = ("Erosion", "Q_pos", "Q_pos with exactly flat pieces")
    print_table(*fracture_headings, rows=_iterate_fracture_rows())


def _iterate_grid_rows() -> Iterator[TableRow]:
    for case in GRID_CASES:
        puzzles = [
            cut_cell_mosaic(seed, case.source_size, is_jpeg=case.is_jpeg, rotate=case.rotate)
            for seed in range(GRID_PUZZLE_COUNT)
        ]
        evaluation = gapgen.evaluate(puzzles, gapgen.solve(puzzles, "seam", workers=1))
        yield *case, evaluation.pa, evaluation.aa, evaluation.chance["aa"]


def _iterate_fracture_rows() -> Iterator[TableRow]:
    for erosion in (0, 3):
        settings = {"grid": 3, "cut": "fracture", "rotate": "free", "erosion": erosion}
        puzzles = [
            cut_piece_mosaic(seed, FRACTURE_SOURCE_SIZE, **settings)
            for seed in range(FRACTURE_PUZZLE_COUNT)
        ]
        controls = [flatten_colours(puzzle) for puzzle in puzzles]
        yield erosion, _score_mend(puzzles), _score_mend(controls)


def _score_mend(puzzles: list[gapgen.Puzzle]) -> float:
    evaluation = gapgen.evaluate(puzzles, gapgen.solve(puzzles, "mend", workers=1))
    return evaluation.estimates["q_pos"].value
