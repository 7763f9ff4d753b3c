"""The seam solver's beam search, losses and shipped weights."""

from itertools import permutations

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

import gapgen
from gapgen.solvers.contamination import TRAINING_ARTWORKS_FILENAME
from gapgen.solvers.seam.search import LayoutScores, find_best_layout
from gapgen.solvers.seam.solver import Seam
from tests.support.factories import create_image


@pytest.fixture(scope="module")
def photographs():
    loaders = (data.astronaut, data.chelsea, data.coffee, data.rocket)
    return [Image.fromarray(load_pixels()) for load_pixels in loaders]


def cut_photographs(photographs, **settings):
    distractor_source = Image.fromarray(data.coins())
    return [gapgen.cut(image, others=[distractor_source], **settings) for image in photographs]


def test_search_matches_exhaustive_search():
    rng = np.random.default_rng(0)
    all_layouts = np.array(list(permutations(range(6), 4))).reshape(-1, 2, 2)
    for _ in range(10):
        scores = LayoutScores(
            seam_scores=rng.normal(0, 100, (2, 6, 6)),
            cell_scores=rng.normal(0, 100, (2, 2, 6)),
            piece_indices=np.arange(6),
        )
        expected = all_layouts[scores.score_layouts(all_layouts).argmax()]
        np.testing.assert_array_equal(find_best_layout(scores), expected)


def test_search_selects_one_view_of_each_piece():
    rng = np.random.default_rng(0)
    scores = LayoutScores(
        seam_scores=rng.normal(0, 9, (2, 16, 16)),
        cell_scores=rng.normal(0, 9, (2, 2, 16)),
        piece_indices=np.arange(16) // 4,
    )
    assert sorted(find_best_layout(scores).ravel() // 4) == [0, 1, 2, 3]


@pytest.mark.parametrize("grid_shape", [(2, 5), (4, 3)])
def test_search_recovers_rectangular_layout_from_seam_scores(grid_shape):
    piece_count = np.prod(grid_shape)
    expected = np.random.default_rng(0).permutation(piece_count).reshape(grid_shape)
    seam_scores = np.zeros((2, piece_count, piece_count), np.float32)
    seam_scores[0, expected[:-1], expected[1:]] = 1
    seam_scores[1, expected[:, :-1], expected[:, 1:]] = 1
    cell_scores = np.zeros((*grid_shape, piece_count), np.float32)
    scores = LayoutScores(seam_scores, cell_scores, np.arange(piece_count))
    np.testing.assert_array_equal(find_best_layout(scores), expected)


@pytest.mark.parametrize("rotate", ["none", "quarter"])
def test_minimising_the_loss_solves_the_training_puzzle(rotate):
    puzzle = gapgen.cut(create_image(0), grid="2x3", piece_size=32, rotate=rotate)
    torch.manual_seed(0)
    model = Seam(width=8, token=32, layers=1)
    optimiser = model.optimiser(weight_decay=0)
    optimiser.param_groups[0]["lr"] = 3e-3
    for _ in range(15):
        optimiser.zero_grad()
        model.loss([puzzle]).backward()
        optimiser.step()

    task = gapgen.Task(puzzle.pieces, grid=3, rows=2, rotate=rotate)
    solution = model.eval().solve(task, np.random.default_rng(0))
    assert gapgen.score(puzzle, solution)["pa"] == 100


@pytest.mark.parametrize(
    ("settings", "min_sra"),
    [({"grid": 3}, 72), ({"grid": 5}, 60), ({"grid": 3, "missing": 1, "distractors": 1}, 50)],
)
def test_shipped_weights_solve_photographs_without_warnings(photographs, settings, min_sra, capsys):
    puzzles = cut_photographs(photographs, **settings)
    predictions = gapgen.solve(puzzles, workers=1)
    assert "Warning" not in capsys.readouterr().err
    assert gapgen.evaluate(puzzles, predictions).sra > min_sra


def test_shipped_weights_recover_quarter_rotations(photographs):
    puzzles = cut_photographs(photographs, grid=3, rotate="quarter")
    evaluation = gapgen.evaluate(puzzles, gapgen.solve(puzzles, workers=1))
    assert evaluation.variants["any_way_up"].aa > 55
    assert evaluation.variants["any_way_up"].chance["aa"] == pytest.approx(10, abs=4)


def test_shipped_model_is_under_10_megabytes_and_lists_its_training_artworks():
    assert sum(path.stat().st_size for path in Seam.shipped.iterdir()) < 10_000_000
    with np.load(Seam.shipped / TRAINING_ARTWORKS_FILENAME) as artworks:
        assert len(artworks["source_ids"]) == len(artworks["fingerprints"]) > 900


def test_solve_warns_about_resized_training_artworks_of_shipped_weights(
    real_data, build_dataset, tmp_path, capsys
):
    with np.load(Seam.shipped / TRAINING_ARTWORKS_FILENAME) as artworks:
        filenames = artworks["source_ids"][:12].tolist()
    for filename in filenames:
        image = Image.open(real_data / "met" / "images" / filename)
        image.resize((image.width * 2, image.height * 2)).save(tmp_path / f"resized-{filename}")
    gapgen.solve(build_dataset(source=tmp_path), split="train")
    assert "These weights were trained on" in capsys.readouterr().err
