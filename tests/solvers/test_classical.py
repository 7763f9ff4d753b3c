"""The greedy, genetic and chords baselines."""

import numpy as np
import pytest
from PIL import Image
from skimage import data

import gapgen
from gapgen.solvers.classical.genetic import apply_partially_mapped_crossover
from tests.support.factories import create_image


def evaluate_solver(solver, puzzles):
    return gapgen.evaluate(puzzles, gapgen.solve(puzzles, solver, workers=1))


@pytest.mark.parametrize(("solver", "grid", "min_aa"), [("greedy", 4, 95), ("genetic", 3, 40)])
def test_tile_solvers_solve_square_pieces(build_dataset, solver, grid, min_aa):
    dataset = build_dataset(shapes="square", grid=grid, piece_size=30)
    predictions = gapgen.solve(dataset, solver, split="train", workers=1)
    assert gapgen.evaluate(dataset, predictions, split="train").aa >= min_aa


@pytest.mark.parametrize("solver", ["greedy", "genetic"])
def test_tile_solvers_score_at_chance_on_eroded_pieces(solver):
    images = map(create_image, range(12))
    puzzles = [gapgen.cut(image, grid=3, piece_size=32, erosion=2) for image in images]
    evaluation = evaluate_solver(solver, puzzles)
    assert evaluation.estimates["sra"].low < evaluation.chance["sra"] + 3


@pytest.mark.parametrize("grid", [(2, 5), (4, 3)])
def test_greedy_solves_rectangular_grids(grid):
    puzzle = gapgen.cut(create_image(3, (400, 400)), grid=grid, piece_size=32, shapes="square")
    predictions = gapgen.solve([puzzle], "greedy", workers=1)["predictions"]
    np.testing.assert_array_equal(predictions, [puzzle.positions])


def test_partially_mapped_crossover_follows_replacement_chains():
    first_parents = np.arange(9)[None]
    second_parents = np.array([[8, 2, 6, 7, 1, 5, 4, 0, 3]])
    is_from_first = np.isin(first_parents, [3, 4, 5, 6])
    children = apply_partially_mapped_crossover(first_parents, second_parents, is_from_first)
    # Gene 6 is replaced by 4 and then by 1. Gene 3 is replaced by 7.
    assert children.tolist() == [[8, 2, 1, 3, 4, 5, 6, 0, 7]]


def test_chords_scores_above_chance():
    image = Image.fromarray(data.astronaut())
    settings = {"cut": "fracture", "rotate": "free", "grid": 2, "erosion": 2}
    puzzles = [gapgen.cut(image, seed=seed, **settings) for seed in range(8)]
    scores = evaluate_solver("chords", puzzles).to_dict()
    assert scores["q_pos"] > 1.5 * scores["chance"]["q_pos"]
