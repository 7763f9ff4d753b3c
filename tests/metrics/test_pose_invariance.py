"""Property tests: pose metrics depend on neither the coordinate frame nor the piece order."""

from dataclasses import replace

import numpy as np
import pytest

import gapgen
from gapgen.dataset.puzzle_set import open_puzzles

# Rounding may move single pixels into or out of the rasterised overlap that Q_pos measures.
SCORE_TOLERANCE = 0.05


@pytest.fixture(scope="module")
def puzzles(fractured_dataset):
    """Eroded and freely rotated fractures, with missing pieces and distractors."""
    return open_puzzles(fractured_dataset, "train")


@pytest.fixture(params=range(10))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def puzzle(puzzles, rng):
    *_, last_puzzle = puzzles.select_first(int(rng.integers(1, 10))).read_puzzles()
    return last_puzzle


@pytest.fixture
def solution(puzzle, rng):
    """The ground truth with pose errors of about the tolerances, and one random piece left out."""
    piece_count = len(puzzle.pieces)
    rotations = puzzle.rotations + rng.normal(0, 5, piece_count)
    centers = puzzle.centers + rng.normal(0, 1.5, (piece_count, 2))
    centers[rng.integers(piece_count)] = -1
    return gapgen.Solution(rotations=rotations, centers=centers)


def test_metrics_are_invariant_under_rigid_motion(puzzles, puzzle, solution, rng):
    angle_degrees = rng.uniform(-360, 360)
    translation = complex(*rng.uniform(-1000, 1000, 2))
    points = solution.centers @ [1, 1j] * np.exp(1j * np.radians(angle_degrees)) + translation
    centers = np.stack([points.real, points.imag], axis=-1)
    centers[(solution.centers == -1).all(axis=1)] = -1
    moved = gapgen.Solution(rotations=solution.rotations + angle_degrees, centers=centers)

    expected = gapgen.score(puzzle, solution, puzzles.spec)
    assert 0 < expected["q_pos"] < 100
    assert gapgen.score(puzzle, moved, puzzles.spec) == pytest.approx(expected, abs=SCORE_TOLERANCE)


def test_metrics_are_invariant_under_piece_order(puzzles, puzzle, solution, rng):
    order = rng.permutation(len(puzzle.pieces))
    per_piece_fields = ("pieces", "positions", "rotations", "centers", "blank")
    reordered_puzzle = replace(
        puzzle,
        adjacency=puzzle.adjacency[np.ix_(order, order)],
        **{name: getattr(puzzle, name)[order] for name in per_piece_fields},
    )
    reordered_solution = gapgen.Solution(
        rotations=solution.rotations[order], centers=solution.centers[order]
    )

    expected = gapgen.score(puzzle, solution, puzzles.spec)
    actual = gapgen.score(reordered_puzzle, reordered_solution, puzzles.spec)
    assert actual == pytest.approx(expected)
