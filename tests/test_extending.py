"""User-defined sources, cuts, effects and puzzles, using the example classes of the manual."""

import json
import sys
from dataclasses import dataclass, replace
from itertools import pairwise

import datasets
import numpy as np
import pytest

import gapgen
from gapgen.cli import main
from gapgen.dataset.manifest import read_manifest
from gapgen.utils.plugins import hash_code
from tests.support.factories import SMALL_BUILD_SETTINGS, create_image, read_shard_bytes
from tests.support.manual import read_plugin_examples

PLUGINS = {"source": "mine:Photographs", "cut": "mine:Blobs", "effect": "mine:Soot"}
SETTINGS = {"grid": "2x3", "piece_size": 32, "per_image": 4}


@pytest.fixture
def plugin_path(tmp_path, monkeypatch):
    """The module `mine` in the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    path = tmp_path / "mine.py"
    path.write_text(read_plugin_examples())
    yield path
    sys.modules.pop("mine", None)


def test_only_build_and_rebuild_import_plugins(plugin_path, hub):
    dataset = gapgen.build(**PLUGINS, **SETTINGS, out="blobs", workers=1).path
    assert read_manifest(dataset).code.keys() == {"source", "cut", "effect 1"}
    plugin_flags = [f"--{name}={reference}" for name, reference in PLUGINS.items()]
    assert main(["rebuild", "blobs", "--out", "rebuilt", "--workers", "1", *plugin_flags]) == 0
    assert read_shard_bytes(dataset.with_name("rebuilt")) == read_shard_bytes(dataset)

    del sys.modules["mine"]
    plugin_path.write_text("raise SystemExit('imported')")
    gapgen.push(dataset, "ada/blobs", workers=1)  # This also validates the dataset.
    assert b"cc0-1.0" in hub.repos["ada/blobs"].files["README.md"]
    evaluation = gapgen.evaluate("ada/blobs", gapgen.solve("ada/blobs", "greedy"))
    assert (evaluation.puzzles, round(evaluation.chance["aa"], 1)) == (4, 16.7)
    with pytest.raises(gapgen.GapgenError, match="--source"):
        gapgen.rebuild(dataset, "without-plugins")


def test_plugins_give_identical_shards_on_local_and_dask_workers(plugin_path):
    from distributed import LocalCluster

    expected = read_shard_bytes(gapgen.build(**PLUGINS, **SETTINGS, out="serial", workers=1).path)
    module = sys.modules["mine"]
    plugins = {"source": module.Photographs(), "cut": module.Blobs(), "effect": module.Soot()}
    plugin_path.unlink()  # Workers must receive the classes by value.
    summary = gapgen.build(**plugins, **SETTINGS, out="parallel", workers=2)
    assert read_shard_bytes(summary.path) == expected
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        scheduler = cluster.scheduler_address
        summary = gapgen.build(**plugins, **SETTINGS, out="dask", scheduler=scheduler)
    assert read_shard_bytes(summary.path) == expected


def test_changed_plugin_code_requires_overwrite(plugin_path):
    arguments = PLUGINS | SETTINGS | {"out": "blobs", "workers": 1}
    original_shards = read_shard_bytes(gapgen.build(**arguments).path)
    plugin_path.write_text(plugin_path.read_text().replace("=0.4", "=0.75"))
    del sys.modules["mine"]
    with pytest.raises(gapgen.GapgenError, match="code"):
        gapgen.build(**arguments)
    assert read_shard_bytes(gapgen.build(**arguments, overwrite=True).path) != original_shards


@pytest.mark.parametrize("decorator", ["", "@dataclass(frozen=True)"])
def test_code_hash_ignores_line_numbers(decorator):
    def hash_script_class(blank_line_count, gain):
        namespace = {"__name__": "__main__", "dataclass": dataclass}
        body = f"    gain: float = {gain}\n    def __call__(self, piece, rng): return piece"
        exec("\n" * blank_line_count + f"{decorator}\nclass Tint:\n{body}", namespace)
        return hash_code(namespace["Tint"]())

    assert hash_script_class(0, gain=1) == hash_script_class(3, gain=1)
    assert hash_script_class(0, gain=1) != hash_script_class(0, gain=2)


class VerticalStrips:
    """Cuts 2 to 4 rectangles."""

    def __call__(self, recipe, rng):
        edges = np.linspace(0, 48, rng.integers(3, 6)).round()
        polygons = [
            [(left, 0), (right, 0), (right, 48), (left, 48)] for left, right in pairwise(edges)
        ]
        return gapgen.Fragments(recipe, polygons)


def test_custom_cut_with_varying_piece_count(image_directory, tmp_path):
    settings = SMALL_BUILD_SETTINGS | {"cut": VerticalStrips, "rotate": "free"}
    dataset = gapgen.build(source=image_directory, out=tmp_path / "strips", **settings).path
    stored_puzzles = gapgen.StoredPuzzles(dataset)
    puzzles = [gapgen.Puzzle.from_row(row) for row in stored_puzzles]
    piece_counts = gapgen.collate(list(stored_puzzles))["mask"].sum(1).tolist()
    assert piece_counts == [len(puzzle.pieces) for puzzle in puzzles]
    assert set(piece_counts) == {2, 3, 4}
    ground_truths = iter(puzzles)

    class Oracle:
        def solve(self, task, rng):
            ground_truth = next(ground_truths)
            return gapgen.Solution(rotations=ground_truth.rotations, centers=ground_truth.centers)

    with pytest.raises(gapgen.UsageError, match="jsonl"):
        gapgen.solve(stored_puzzles, Oracle, out=tmp_path / "oracle.npz")
    with pytest.raises(gapgen.UsageError, match="grid"):
        gapgen.solve(stored_puzzles, "greedy")
    arrays = gapgen.solve(stored_puzzles, Oracle, out=tmp_path / "oracle.jsonl")
    evaluation = gapgen.evaluate(
        stored_puzzles, tmp_path / "oracle.jsonl", picture=tmp_path / "oracle.png"
    )
    assert evaluation.pa is None
    assert evaluation.to_dict()["neighbour_f1"] == pytest.approx(100)
    (failure,) = gapgen.validate(dataset, workers=1).failures
    assert "tilt from shape" in failure  # A rectangle's edges reveal its rotation.
    written = gapgen.write_dataset({"train": puzzles}, tmp_path / "written").path
    assert gapgen.evaluate(written, arrays, split="train").to_dict()["q_pos"] == pytest.approx(100)


def test_write_dataset_round_trips_and_validates_labels(tmp_path):
    puzzle = replace(gapgen.cut(create_image(1), grid=2, piece_size=32), source_id="artwork")
    dataset = gapgen.write_dataset({"test": iter([puzzle])}, tmp_path / "valid").path
    (loaded_puzzle,) = map(gapgen.Puzzle.from_row, gapgen.StoredPuzzles(dataset, "test"))
    np.testing.assert_equal(loaded_puzzle.to_columns(), puzzle.to_columns())
    top_row_swapped = gapgen.Solution(np.array([1, 0, 2, 3])[puzzle.positions])
    assert gapgen.score(loaded_puzzle, top_row_swapped) == {"pa": 0, "aa": 50, "sra": 25}
    for puzzles_by_split, message in [
        ({"train": [puzzle], "test": [puzzle]}, "train.* and .*test"),
        ({"test": [replace(puzzle, positions=[0, 0, 1, 2])]}, "Puzzle 0 of .*test"),
    ]:
        with pytest.raises(gapgen.UsageError, match=message):
            gapgen.write_dataset(puzzles_by_split, tmp_path / "invalid")
        assert not (tmp_path / "invalid").exists()


def test_filtered_and_mapped_splits_are_solved_on_their_own_pixels(tiny_dataset, tmp_path):
    split = datasets.load_dataset(str(tiny_dataset), split="test", cache_dir=tmp_path)
    all_predictions = gapgen.solve(tiny_dataset, "greedy")
    odd_rows = split.filter(lambda _, row_index: row_index % 2, with_indices=True)
    odd_predictions = gapgen.solve(odd_rows, "greedy")
    assert np.array_equal(odd_predictions["predictions"], all_predictions["predictions"][1::2])
    expected_aa = gapgen.evaluate(odd_rows, all_predictions).aa
    assert gapgen.evaluate(odd_rows, odd_predictions).aa == expected_aa
    rotated = odd_rows.map(lambda row: {"pieces": [piece.rotate(90) for piece in row["pieces"]]})
    assert gapgen.evaluate(rotated, gapgen.solve(rotated, "greedy")).puzzles == len(odd_rows)
    with pytest.raises(gapgen.GapgenError, match=r"(other|different) pixels"):
        gapgen.evaluate(rotated, odd_predictions)


def test_readers_ignore_settings_of_later_versions(image_directory, tmp_path):
    dataset = gapgen.build(source=image_directory, n=12, out=tmp_path / "a", **SMALL_BUILD_SETTINGS)
    manifest_path = dataset.path / "manifest.json"
    manifest = json.loads(manifest_path.read_text())
    manifest["recipe"]["patina"] = {"depth": 3}
    manifest["spec"]["patina"] = {"depth": 3}
    manifest_path.write_text(json.dumps(manifest))
    assert len(gapgen.StoredPuzzles(dataset.path)) == gapgen.info(dataset.path).rows["train"] == 8
