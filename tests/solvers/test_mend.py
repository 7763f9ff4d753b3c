"""The mend solver's shipped weights, input limits and fine-tuning."""

import numpy as np
import pytest
from PIL import Image
from skimage import data

import gapgen
from gapgen.solvers.mend.solver import Mend
from gapgen.solvers.seam.solver import Seam

FRACTURE_SETTINGS = {"cut": "fracture", "rotate": "free"}


def cut_photograph(**settings):
    return gapgen.cut(
        Image.fromarray(data.astronaut()),
        others=[Image.fromarray(data.coffee())],
        **FRACTURE_SETTINGS | settings,
    )


def score_solver(puzzle, weights=None):
    predictions = gapgen.solve([puzzle], weights=weights, workers=1)
    return gapgen.evaluate([puzzle], predictions).to_dict()


def create_single_pixel_task(piece_count):
    pieces = np.zeros((piece_count, 16, 16, 4), np.uint8)
    pieces[:, 8, 8] = 255
    return gapgen.Task(pieces, grid=0, rotate="free")


@pytest.mark.parametrize(
    "settings",
    [{"grid": 3}, {"grid": 3, "piece_size": 200, "rotate": "none"}, {"grid": 3, "distractors": 2}],
)
def test_shipped_weights_reassemble_a_photograph(settings):
    scores = score_solver(cut_photograph(**settings))
    assert scores["q_pos"] > 90
    if "distractors" in settings:
        assert scores["distractors_left_out"] == 100


def test_single_pixel_pieces_get_finite_poses():
    solution = Mend.load(Mend.shipped).solve(create_single_pixel_task(3), np.random.default_rng(0))
    assert np.isfinite(solution.centers).all()


def test_solve_rejects_more_than_60_pieces():
    with pytest.raises(gapgen.UsageError, match="up to 60 pieces, got 61"):
        Mend().solve(create_single_pixel_task(61), np.random.default_rng(0))


def test_loss_rejects_grid_cut_puzzles():
    puzzle = cut_photograph(cut="grid", rotate="none", grid=2, piece_size=32, shapes="square")
    with pytest.raises(gapgen.UsageError, match="Use --cut fracture"):
        Mend().loss([puzzle])


def test_fine_tuning_inherits_weights_and_training_artworks(image_directory, tmp_path):
    model_directory = tmp_path / "model"
    gapgen.train_solver(
        "mend",
        model_directory,
        weights=Mend.shipped,
        steps=2,
        batch=1,
        reuse=2,
        learning_rate=1e-5,
        source=image_directory,
        pieces="2-3",
        piece_size=48,
        **FRACTURE_SETTINGS,
    )
    assert score_solver(cut_photograph(grid=2), model_directory)["q_pos"] > 90
    with np.load(model_directory / "artworks.npz") as artworks:
        assert len(artworks["photos"]) > 1000


def test_shipped_models_total_under_25_megabytes():
    paths = [*Seam.shipped.iterdir(), *Mend.shipped.iterdir()]
    assert sum(path.stat().st_size for path in paths) < 25_000_000
