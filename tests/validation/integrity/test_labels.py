import numpy as np
import pytest

from gapgen.dataset.manifest import read_manifest
from gapgen.validation.integrity.labels import find_label_error
from tests.validation.corruption import read_split_rows
from tests.validation.stages import FRACTURE_SETTINGS, WORN_GRID_SETTINGS


def create_label_edit(column, value, is_distractor=False):
    """Return a row edit that sets `column` of the first target piece, or the first distractor."""

    def set_label(row):
        piece_index = [cell < 0 for cell in row["positions"]].index(is_distractor)
        row[column][piece_index] = value

    return set_label


def create_distractor_adjacency_edit(is_symmetric):
    """Return a row edit that makes a distractor adjacent to a target piece."""

    def set_adjacency(row):
        distractor_index = row["positions"].index(-1)
        target_index = np.argmax(row["positions"])
        row["adjacency"][distractor_index][target_index] = True
        row["adjacency"][target_index][distractor_index] = is_symmetric

    return set_adjacency


def cycle_positions(row):
    cells = [cell for cell in row["positions"] if cell >= 0]
    next_cell = dict(zip(cells, cells[1:] + cells[:1], strict=True))
    row["positions"] = [next_cell.get(cell, -1) for cell in row["positions"]]


def clear_adjacency(row):
    row["adjacency"] = np.zeros_like(row["adjacency"]).tolist()


@pytest.mark.parametrize(
    ("settings", "edit", "expected_text"),
    [
        ({}, create_label_edit("positions", 9), "outside the 3 x 3 grid"),
        ({}, create_label_edit("positions", -1), "1 distractors, not 0"),
        ({}, create_label_edit("positions", None), "null"),
        ({}, cycle_positions, "centers disagrees"),
        ({}, create_label_edit("rotations", 90), "rotate is none"),
        ({}, create_label_edit("centers", [np.nan, 0]), "not finite"),
        ({}, create_label_edit("centers", [1]), "ragged"),
        ({}, lambda row: row["blank"].pop(), "blank has shape"),
        ({}, lambda row: row.update(grid=4), "grid is 4"),
        (WORN_GRID_SETTINGS, create_label_edit("rotations", 45), "rotate is quarter"),
        (
            WORN_GRID_SETTINGS,
            create_label_edit("centers", [16, 16], is_distractor=True),
            "gives a distractor a place",
        ),
        (FRACTURE_SETTINGS, create_label_edit("rotations", 400), "rotate is free"),
        (FRACTURE_SETTINGS, create_label_edit("centers", [200, 3]), "off the canvas"),
        (FRACTURE_SETTINGS, create_label_edit("centers", [-2, 3]), "off the canvas"),
        (FRACTURE_SETTINGS, cycle_positions, "centers disagrees"),
        (FRACTURE_SETTINGS, create_distractor_adjacency_edit(is_symmetric=False), "not symmetric"),
        (
            FRACTURE_SETTINGS,
            create_distractor_adjacency_edit(is_symmetric=True),
            "gives a distractor a neighbour",
        ),
        (FRACTURE_SETTINGS, clear_adjacency, "no neighbour"),
    ],
)
def test_invalid_label_is_described(get_dataset, settings, edit, expected_text):
    dataset = get_dataset(**settings)
    spec = read_manifest(dataset).spec
    row = read_split_rows(dataset, "test")[0]
    assert find_label_error(row, spec) == ""
    edit(row)
    assert expected_text in find_label_error(row, spec)
