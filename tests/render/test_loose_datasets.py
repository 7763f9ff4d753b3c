"""Loose puzzles in their consumers: builds, validation, contacts and piece pairs."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import gapgen
from gapgen.cli import main
from gapgen.images.geometry.contacts import count_connected_components
from gapgen.images.geometry.pose import to_complex, transform_points

SETTINGS = {"cut": "fracture", "pieces": "2-7", "rotate": "free", "piece_size": 48, "erosion": 1}


@pytest.fixture(scope="module")
def loose_dataset(image_directory, tmp_path_factory):
    out = tmp_path_factory.mktemp("loose") / "dataset"
    return gapgen.build(source=image_directory, out=out, n=20, workers=1, **SETTINGS).path


def test_flags_are_validated_after_merging_with_recipe(image_directory, tmp_path):
    out = tmp_path / "dataset"
    flags = ["--recipe=repair", "--pieces=3", "--piece-size=32", "--n=1", "--workers=1"]
    assert main(["build", *flags, f"--source={image_directory}", f"--out={out}"]) == 0
    assert len(gapgen.StoredPuzzles(out)[0]["pieces"]) == 3


def test_loose_dataset_passes_validation(loose_dataset, tmp_path):
    report = gapgen.validate(loose_dataset, out=tmp_path / "report", workers=1)
    assert report.passed
    assert "Share of the outline in contact" in str(report)
    assert not any(content.in_parts for content in report.results.content.values())


def test_loose_dataset_rebuilds_identically(loose_dataset, image_directory, tmp_path):
    result = gapgen.rebuild(loose_dataset, tmp_path / "rebuilt", source=image_directory, workers=1)
    assert result.differing_shards == []


@pytest.mark.parametrize(
    ("positions", "expected_count"), [([0, 1, 4], 1), ([2, 3, -1], 2), ([0, 4, 8], 3)]
)
def test_connected_components_of_incomplete_grid_are_counted(positions, expected_count):
    puzzle = gapgen.Puzzle(np.zeros((3, 8, 8, 4), np.uint8), positions, grid=3)
    assert count_connected_components(puzzle) == expected_count


def test_outlines_and_contact_of_two_rectangles():
    """Both are 20 x 40 px, and the second is rotated by 180 degrees and 2 px from the first."""
    pieces = np.zeros((2, 64, 64, 4), np.uint8)
    pieces[:, 12:52, 22:42] = 255
    puzzle = gapgen.Puzzle(
        pieces, rotations=[0, 180], centers=[[30, 30], [52, 30]], adjacency=~np.eye(2, dtype=bool)
    )
    in_image = gapgen.outlines(puzzle)[0]
    on_canvas = gapgen.outlines(puzzle, solved=True)[1]
    assert [*in_image.min(0), *in_image.max(0)] == pytest.approx([22, 12, 42, 52], abs=0.05)
    assert [*on_canvas.min(0), *on_canvas.max(0)] == pytest.approx([42, 10, 62, 50], abs=0.05)

    (contact,) = gapgen.contacts(puzzle)
    first_x, first_y = contact.first_points.T
    second_x, second_y = contact.second_points.T
    assert contact.length == pytest.approx(41, abs=2.5)
    assert np.median(contact.gaps) == pytest.approx(2, abs=0.15)
    assert np.median([first_x, second_x]) == pytest.approx(42, abs=0.1)
    assert first_y + second_y == pytest.approx(64, abs=1.5)


def test_piece_pairs_contain_each_adjacent_pair_once_with_pose_and_points(loose_dataset):
    pairs = gapgen.PiecePairs(loose_dataset, negatives=2)
    puzzles = [gapgen.Puzzle.from_row(row) for row in gapgen.StoredPuzzles(loose_dataset)]
    adjacent_pair_count = sum(puzzle.adjacency.sum() for puzzle in puzzles) // 2
    batch = next(iter(DataLoader(pairs, batch_size=len(pairs))))
    assert batch["pieces"].shape == (3 * adjacent_pair_count, 2, 4, 96, 96)
    assert batch["label"].sum() == adjacent_pair_count
    assert 0 < batch["hard"].sum() < (~batch["label"]).sum()
    for pair_index in range(len(pairs)):
        pair = pairs[pair_index]
        first_row, second_row = pair["rows"].tolist()
        is_adjacent = (
            first_row == second_row and puzzles[first_row].adjacency[*pair["indices"].tolist()]
        )
        assert bool(pair["label"]) == is_adjacent
        if is_adjacent:
            first_points, second_points = to_complex(pair["points"].numpy() - 48)
            aligned = transform_points(second_points, pair["pose"][2], pair["pose"][:2].tolist())
            assert np.median(np.abs(aligned - first_points)) < 14


def test_piece_pairs_accept_endless_puzzles_and_change_with_epoch(image_directory):
    pairs = gapgen.PiecePairs(gapgen.EndlessPuzzles(source=image_directory, grid=3, piece_size=32))
    first_epoch_pieces = pairs[0]["pieces"]
    assert [bool(pairs[index]["label"]) for index in range(4)] == [True, False] * 2
    pairs.set_epoch(1)
    assert not torch.equal(pairs[0]["pieces"], first_epoch_pieces)
