"""Predictions in another convention get a warning, and those under an unknown key an error."""

import json
from dataclasses import replace

import numpy as np
import pytest

import gapgen
from gapgen.metrics.prediction_set import load_predictions
from tests.support.factories import create_image


@pytest.fixture(scope="module")
def puzzle():
    settings = {"grid": 3, "piece_size": 24, "cut": "fracture", "rotate": "free"}
    return replace(gapgen.cut(create_image(0), **settings), id="puzzle")


def get_warnings(puzzle, **fields):
    arrays = {key: [values] for key, values in fields.items()}
    return load_predictions([puzzle], arrays, "test", None).warnings


@pytest.mark.parametrize(
    ("angle_factor", "axes", "axis_signs", "expected"),
    [
        (np.pi / 180, [0, 1], (1, 1), "rotations in radians"),
        (-1, [0, 1], (1, 1), "the opposite rotation sign"),
        (1, [1, 0], (1, 1), "x and y swapped"),
        (1, [0, 1], (1, -1), "y pointing up"),
        (
            -np.pi / 180,
            [0, 1],
            (1, -1),
            "rotations in radians and the opposite rotation sign and y pointing up",
        ),
    ],
)
def test_warning_names_the_convention(puzzle, angle_factor, axes, axis_signs, expected):
    centers = puzzle.centers[:, axes] * axis_signs
    (warning,) = get_warnings(puzzle, rotations=puzzle.rotations * angle_factor, centers=centers)
    assert warning.startswith(f"Read with {expected}, these predictions have 100.0% of the joins")


def test_radians_are_detected_without_centers(puzzle):
    rotations = np.radians(puzzle.rotations)
    (warning,) = get_warnings(puzzle, predictions=puzzle.positions, rotations=rotations)
    assert warning.startswith("Read with rotations in radians,")


def test_correct_and_random_poses_get_no_warning(puzzle):
    assert get_warnings(puzzle, rotations=puzzle.rotations, centers=puzzle.centers) == []
    rng = np.random.default_rng(0)
    for _ in range(10):
        rotations = rng.uniform(0, 360, 9)
        assert (
            get_warnings(puzzle, rotations=rotations, centers=rng.permutation(puzzle.centers)) == []
        )


def write_predictions(path, puzzle, key, values):
    """Write the true positions, and `values` under `key`, in the format that `path` names."""
    positions = puzzle.positions.tolist()
    if path.suffix == ".npz":
        np.savez(path, predictions=[positions], targets=[positions], grid_size=3, **{key: [values]})
    elif path.suffix == ".jsonl":
        path.write_text(json.dumps({"id": "puzzle", "predictions": positions, key: values}))
    elif path.stem == "puzzles":
        path.write_text(f'id,predictions,{key}\npuzzle,"{positions}","{values}"\n')
    else:
        cells = values if isinstance(values, list) else [values] * 9
        lines = [f'puzzle,{index},{positions[index]},"{cells[index]}"' for index in range(9)]
        path.write_text("\n".join([f"id,piece,position,{key}", *lines]))


@pytest.mark.parametrize("filename", ["a.npz", "a.jsonl", "puzzles.csv", "pieces.csv"])
def test_unknown_key_is_an_error_only_for_per_piece_data(puzzle, tmp_path, filename):
    path = tmp_path / filename
    write_predictions(path, puzzle, "xy", puzzle.centers.tolist())
    with pytest.raises(gapgen.GapgenError, match="'xy' has values for each piece"):
        load_predictions([puzzle], path, "test", None)

    write_predictions(path, puzzle, "seconds", 1.5)
    (solution,) = load_predictions([puzzle], path, "test", None).solutions
    assert solution.positions.tolist() == puzzle.positions.tolist()
