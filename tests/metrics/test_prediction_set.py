"""Matching predictions to puzzles: by ID, by pixel hash, and in the intended direction."""

import numpy as np
import pytest

import gapgen
from gapgen.metrics.prediction_set import load_predictions
from tests.support.factories import create_image_directory


@pytest.fixture(scope="module")
def build_two_puzzles(build_dataset, tmp_path_factory):
    image_directory = create_image_directory(tmp_path_factory.mktemp("images"), 2)
    return lambda **settings: build_dataset(source=image_directory, splits="test", **settings)


def test_every_puzzle_must_appear_exactly_once(tiny_dataset, ground_truth):
    def evaluate_ids(puzzle_ids):
        positions = ground_truth["predictions"][: len(puzzle_ids)]
        gapgen.evaluate(tiny_dataset, {"ids": puzzle_ids, "predictions": positions})

    first_id, *other_ids = ground_truth["ids"].tolist()
    with pytest.raises(gapgen.GapgenError, match=f"missing 1 of .* row 0, {first_id}"):
        evaluate_ids(other_ids)
    with pytest.raises(gapgen.GapgenError, match=r"row 1: duplicate ID .* also at .*row 0"):
        evaluate_ids([first_id, first_id])
    with pytest.raises(gapgen.GapgenError, match="row 0: the split has no puzzle 'other'"):
        evaluate_ids(["other", *other_ids])


def test_invalid_prediction_is_reported_with_its_row(tiny_dataset, ground_truth):
    positions = ground_truth["predictions"].copy()
    positions[3] = 0
    with pytest.raises(gapgen.GapgenError, match="row 3: predictions must be unique"):
        gapgen.evaluate(tiny_dataset, {"predictions": positions})


def test_predictions_for_another_build_are_rejected(build_two_puzzles, read_ground_truth):
    dataset = build_two_puzzles()
    all_predictions = [gapgen.solve(dataset, "greedy"), read_ground_truth(dataset)]
    for settings in ({"erosion": 2}, {"seed": 1}, {"wear": 0.1}):
        other_dataset = build_two_puzzles(**settings)
        for predictions in all_predictions:
            with pytest.raises(gapgen.GapgenError, match="made on other pixels"):
                gapgen.evaluate(other_dataset, predictions)


def test_pixel_hashes_are_checked_if_ids_contain_none(released_dataset):
    predictions = gapgen.solve(released_dataset, "greedy")
    assert gapgen.evaluate(released_dataset, predictions).puzzles == 2
    predictions["pixels"] = predictions["pixels"][::-1]
    with pytest.raises(gapgen.GapgenError, match="made on other pixels"):
        gapgen.evaluate(released_dataset, predictions)


def test_much_more_accurate_opposite_direction_gives_a_warning(tiny_dataset, ground_truth):
    positions = ground_truth["predictions"]
    assert gapgen.evaluate(tiny_dataset, {"predictions": positions}).warnings == []
    report = str(gapgen.evaluate(tiny_dataset, {"predictions": positions.argsort()}))
    assert "put 100.0% of the pieces" in report
    assert "--direction cell-to-piece" in report
    report = str(gapgen.evaluate(tiny_dataset, positions, direction="cell-to-piece"))
    assert "--direction piece-to-cell" in report


def test_arrays_round_trip_through_prediction_set(tiny_dataset, ground_truth):
    class PoseSolver:
        def solve(self, task, rng):
            return gapgen.Solution(rng.permutation(9), rng.random(9), rng.random((9, 2)))

    arrays = gapgen.solve(tiny_dataset, PoseSolver, limit=2)
    assert arrays["ids"].tolist() == ground_truth["ids"][:2].tolist()
    assert (arrays["centers"].shape, arrays["centers"].dtype) == ((2, 9, 2), np.float32)
    np.testing.assert_equal(
        load_predictions(tiny_dataset, arrays, "test", direction=None).to_arrays(), arrays
    )
