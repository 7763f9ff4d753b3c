"""Scores and tasks are the same for every container of a split."""

from dataclasses import replace
from pathlib import Path

import datasets
import numpy as np
import pytest

import gapgen
from gapgen.dataset.manifest import read_manifest
from gapgen.dataset.puzzle_set import open_puzzles
from gapgen.dataset.reader import read_rows
from gapgen.dataset.spec_inference import resolve_spec
from gapgen.dataset.writer import hash_shard_without_columns, write_shard
from gapgen.spec import SPEC_COLUMN
from tests.support.factories import create_image

RELEASED_LOOSE_DATASET = Path(__file__).parents[1] / "released" / "0.2.0" / "loose-dataset"


class RecordingSolver:
    def __init__(self):
        self.tasks = []

    def solve(self, task, rng):
        self.tasks.append(task)
        return gapgen.Solution(centers=rng.uniform(0, 60, (len(task.pieces), 2)))


@pytest.fixture(scope="module")
def loose_puzzle():
    return gapgen.cut(create_image(0), cut="fracture", pieces=4, piece_size=32, erosion=2)


@pytest.fixture(scope="module")
def loose_dataset(loose_puzzle, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("loose") / "data"
    spec = {"mm_per_pixel": 0.5}
    return gapgen.write_dataset({"test": [loose_puzzle]}, output_directory, spec=spec).path


def test_every_container_gives_equal_tasks_and_scores(loose_dataset):
    split = datasets.load_from_disk(loose_dataset, keep_in_memory=True)["test"]
    rows = list(gapgen.StoredPuzzles(loose_dataset, "test"))
    containers = [
        loose_dataset,
        split,
        split.to_iterable_dataset(),
        rows,
        [gapgen.Puzzle.from_row(row) for row in rows],
    ]
    solver = RecordingSolver()
    evaluations = [
        gapgen.evaluate(container, gapgen.solve(container, solver)) for container in containers
    ]

    assert (solver.tasks[0].piece_size, solver.tasks[0].mm_per_pixel) == (32, 0.5)
    assert solver.tasks == [solver.tasks[0]] * len(containers)
    assert evaluations[0].spec.erosion == 2
    for evaluation in evaluations:
        assert evaluation.spec == evaluations[0].spec
        assert evaluation.per_puzzle == evaluations[0].per_puzzle
    solution = gapgen.Solution(centers=gapgen.solve(rows, solver)["centers"][0])
    assert gapgen.score(rows[0], solution) == evaluations[0].per_puzzle[0].scores
    assert evaluations[0].per_puzzle[0].metadata == {}


def test_metrics_that_need_an_unknown_spec_are_omitted(loose_puzzle):
    solution = gapgen.Solution(centers=loose_puzzle.centers)
    puzzle = replace(loose_puzzle, spec=None)
    assert gapgen.score(loose_puzzle, solution)["neighbour_recall"] == 100
    assert gapgen.score(puzzle, solution, loose_puzzle.spec)["joins_right"] == 100
    expected_metrics = {"q_pos", "q_pos_best_anchor", "translation_error", "rotation_error"}
    assert gapgen.score(puzzle, solution).keys() == expected_metrics

    evaluation = gapgen.evaluate([puzzle], {"centers": [puzzle.centers]})
    assert evaluation.estimates.keys() == expected_metrics
    assert "Pass the dataset's directory" in str(evaluation)


def test_spec_of_format_2_is_recovered_from_the_directory():
    manifest = read_manifest(RELEASED_LOOSE_DATASET)
    assert (manifest.format_version, manifest.absent_columns) == (3, [SPEC_COLUMN])
    split = datasets.load_from_disk(RELEASED_LOOSE_DATASET)["test"]
    for container in (split, list(gapgen.StoredPuzzles(RELEASED_LOOSE_DATASET, "test"))):
        puzzles = open_puzzles(container, "test")
        assert puzzles.is_spec_known
        assert puzzles.spec == manifest.spec
    assert not open_puzzles(list(split), "test").is_spec_known


def test_shard_hash_in_format_2_matches_a_released_shard(tmp_path):

    manifest = read_manifest(RELEASED_LOOSE_DATASET)
    original = manifest.splits["test"][0]
    (tmp_path / "test").mkdir()
    rows = read_rows(RELEASED_LOOSE_DATASET, [original])
    shard = write_shard(tmp_path, "test", 0, 1, rows, manifest.spec)
    actual = hash_shard_without_columns(tmp_path, shard, manifest.spec, manifest.absent_columns)
    assert actual == original.sha256 != shard.sha256


def test_labels_override_a_stale_spec():
    puzzle = gapgen.cut(create_image(0), grid=2, piece_size=32, shapes="square", erosion=1)
    rotated_spec = resolve_spec([replace(puzzle, rotations=[90, 0, 0, 0])])
    assert (rotated_spec.rotate, rotated_spec.erosion) == ("quarter", 1)
    resized_spec = resolve_spec([replace(puzzle, pieces=puzzle.pieces[:, ::2, ::2])])
    assert (resized_spec.piece_size, resized_spec.erosion) == (16, 0)


def test_each_puzzle_of_a_mixed_list_keeps_its_own_spec(loose_puzzle):
    other_spec = loose_puzzle.spec.model_copy(update={"erosion": 5.0})
    puzzles = open_puzzles([loose_puzzle, replace(loose_puzzle, spec=other_spec)], "test")
    assert [puzzles.get_puzzle_spec(puzzle).erosion for puzzle in puzzles.ground_truths] == [2, 5]


def test_piece_pairs_accepts_an_iterable_dataset(loose_dataset):
    stream = datasets.load_from_disk(loose_dataset)["test"].to_iterable_dataset()
    expected = gapgen.PiecePairs(loose_dataset, "test", negatives=0)
    actual = gapgen.PiecePairs(stream, negatives=0)
    assert len(actual) == len(expected)
    np.testing.assert_array_equal(actual[0]["pieces"], expected[0]["pieces"])


def test_dataclasses_with_arrays_compare_by_value(loose_puzzle):
    assert loose_puzzle == replace(loose_puzzle, pieces=loose_puzzle.pieces.copy())
    assert loose_puzzle != replace(loose_puzzle, centers=loose_puzzle.centers + 1)
    assert gapgen.Solution(np.array([1, 0])) == gapgen.Solution([1, 0])
    assert gapgen.Solution(np.array([1, 0])) != gapgen.Solution()
    assert gapgen.contacts(loose_puzzle) == gapgen.contacts(loose_puzzle)
    assert gapgen.Task.from_puzzle(loose_puzzle, loose_puzzle.spec).missing == 0
