"""What releases 0.1.0 and 0.2.0 stored still opens, and `rebuild` removes its leaks."""

import json
import pkgutil
import shutil

import numpy as np
import pandas as pd
import pytest
from datasets import load_from_disk

import gapgen
from gapgen.cli import main
from gapgen.dataset.manifest import read_manifest
from gapgen.images.canvas import Canvas
from gapgen.sources import canvas_cache
from gapgen.sources.cache import get_cache_subdirectory
from tests.support.factories import read_artwork_records, read_directory_contents
from tests.support.fixtures import RELEASED_DIRECTORY

RENDERER_CHECK = "The renderer has no known leak"
SETTINGS = {"source": "sample", "grid": 3, "piece_size": 32, "workers": 1}


def test_dataset_of_0_1_0_loads_and_reports_its_leak(released_dataset):
    assert gapgen.info(released_dataset).rows == {"train": 8, "validation": 3, "test": 2}
    assert "gapgen rebuild" in str(gapgen.info(released_dataset))
    expected_item = load_from_disk(released_dataset)["test"].with_format("torch")[1]
    item = gapgen.StoredPuzzles(released_dataset, "test")[1]
    assert item.keys() == {*expected_item, "gapgen_spec"}
    assert all(np.array_equal(item[name], expected_item[name]) for name in expected_item)
    checks = gapgen.validate(released_dataset, workers=1).results.integrity
    assert [check.name for check in checks if check.status != "passed"] == [RENDERER_CHECK]


def test_predictions_of_0_1_0_keep_their_scores(released_dataset):
    result = gapgen.evaluate(
        released_dataset, RELEASED_DIRECTORY / "predictions.npz", split="train"
    )
    assert [result.pa, result.aa, result.sra] == pytest.approx([62.5, 77.78, 77.08], abs=0.01)
    assert "scores on them are invalid" in str(result)


def test_solver_of_0_1_0_keeps_its_predictions(released_dataset):
    arrays = gapgen.solve(released_dataset, weights=RELEASED_DIRECTORY / "model", split="train")
    with np.load(RELEASED_DIRECTORY / "model-predictions.npz") as expected:
        assert (arrays["predictions"] == expected["predictions"]).mean() > 0.9


@pytest.mark.parametrize(
    ("directory", "predictions"),
    [(RELEASED_DIRECTORY, "predictions.npz"), (RELEASED_DIRECTORY / "0.2.0", "predictions.jsonl")],
)
def test_rebuild_keeps_artworks_splits_and_labels(directory, predictions, tmp_path, capsys):
    released_dataset = directory / "dataset"
    assert main(["rebuild", str(released_dataset), f"--out={tmp_path}/new", "--workers=1"]) == 0
    assert "The pixels are new" in capsys.readouterr().out
    artworks = read_artwork_records(tmp_path / "new")
    crop_widths = {name: artwork.pop("crop")[2] for name, artwork in artworks.items()}
    assert artworks == read_artwork_records(released_dataset)
    assert "Warning" not in str(gapgen.info(tmp_path / "new"))
    for split, original_rows in load_from_disk(released_dataset).items():
        new_rows = load_from_disk(tmp_path / "new")[split]
        for name in ("source_id", "positions", "rotations", "centers"):
            assert list(new_rows[name]) == list(original_rows[name])
        before, after = (
            np.stack(rows[0]["pieces"]).astype(int) for rows in (original_rows, new_rows)
        )
        assert (before[..., 3] == after[..., 3]).all()
        assert list(new_rows["scale"]) == pytest.approx(
            [96 / crop_widths[name] for name in new_rows["source_id"]]
        )
    with pytest.raises(gapgen.GapgenError, match=r"(other|different) pixels"):
        gapgen.evaluate(tmp_path / "new", directory / predictions, split="train")
    assert gapgen.rebuild(tmp_path / "new", tmp_path / "again", workers=1).differing_shards == []


def test_dataset_of_0_2_0_loads_and_reports_its_leak(tmp_path, caplog):
    dataset = shutil.copytree(RELEASED_DIRECTORY / "0.2.0/dataset", tmp_path / "dataset")
    assert gapgen.StoredPuzzles(dataset, "test")[0]["pieces"].shape == (9, 4, 32, 32)
    (failure,) = gapgen.validate(dataset, workers=1).results.failures
    assert "leaked colour from the gaps" in failure
    assert "gapgen rebuild" in failure
    gapgen.solve(dataset, "greedy", workers=1)
    assert "leaked colour from the gaps" in caplog.text
    result = gapgen.evaluate(dataset, RELEASED_DIRECTORY / "0.2.0/predictions.jsonl", split="train")
    assert "leaked colour from the gaps" in str(result)
    stored_result = json.loads((RELEASED_DIRECTORY / "0.2.0/result.json").read_text())
    assert result.aa == pytest.approx(stored_result["aa"])


@pytest.mark.parametrize("export_format", [None, "hdf5", "folders"])
def test_import_of_leaking_pieces_records_the_leak(export_format, tmp_path):
    export = RELEASED_DIRECTORY / "0.2.0/export"
    if export_format:
        export = tmp_path / "export"
        gapgen.export(
            RELEASED_DIRECTORY / "0.2.0/dataset", export, format=export_format, split="test"
        )
    imported = gapgen.import_dataset(export, tmp_path / "imported", workers=1).path
    assert "leaked colour from the gaps" in read_manifest(imported).leak


def test_overwriting_dataset_of_0_1_0_keeps_its_splits(released_dataset):
    before = {
        name: artwork["split"] for name, artwork in read_artwork_records(released_dataset).items()
    }
    with pytest.raises(gapgen.GapgenError, match="reveal where each belongs"):
        gapgen.build(out=released_dataset, **SETTINGS)
    after = read_artwork_records(
        gapgen.build(out=released_dataset, overwrite=True, **SETTINGS).path
    )
    assert {name: after[name]["split"] for name in before} == before


def test_cached_canvases_of_earlier_revisions_are_ignored(monkeypatch):
    puzzles = gapgen.EndlessPuzzles(**SETTINGS)
    cache = canvas_cache.CanvasCache(get_cache_subdirectory("canvases"), puzzles.renderer.framing)
    with monkeypatch.context() as patch:
        patch.setattr(canvas_cache, "CANVAS_REVISION", 2)
        cache.store_canvas(puzzles.artworks[0].sha256, Canvas(np.zeros((96, 96, 3), np.uint8)))
    assert puzzles.canvas(0).any()


def test_export_of_0_1_0_imports_and_is_replaced_only_if_unmodified(released_dataset, tmp_path):
    export = shutil.copytree(RELEASED_DIRECTORY / "export", tmp_path / "export")
    imported = gapgen.import_dataset(export, tmp_path / "imported", workers=1).path
    original_rows, new_rows = (
        load_from_disk(path)["test"] for path in (released_dataset, imported)
    )
    for name in ("source_id", "positions", "title"):
        assert list(new_rows[name]) == list(original_rows[name])
    assert np.array_equal(list(new_rows["pieces"]), list(original_rows["pieces"]))
    (export / "train").mkdir()
    (export / "train/puzzles.csv").write_text("mine")
    before = read_directory_contents(export)
    with pytest.raises(gapgen.GapgenError, match="did not write"):
        gapgen.export(released_dataset, export, overwrite=True)
    assert read_directory_contents(export) == before
    shutil.rmtree(export / "train")
    assert len(gapgen.export(released_dataset, export, overwrite=True).rows) == 3


@pytest.mark.parametrize(
    ("weights", "dataset", "split", "predictions_name", "metric"),
    [
        ("seam", "dataset", "train", "seam-predictions.npz", "aa"),
        ("mend", "loose-dataset", "validation", "mend-predictions.jsonl", "q_pos"),
    ],
)
def test_solvers_of_0_2_0_keep_their_scores(weights, dataset, split, predictions_name, metric):
    directory = RELEASED_DIRECTORY / "0.2.0"
    predictions = gapgen.solve(directory / dataset, weights=directory / weights, split=split)
    actual, expected = (
        gapgen.evaluate(directory / dataset, source, split=split).to_dict()[metric]
        for source in (predictions, directory / predictions_name)
    )
    assert actual == pytest.approx(expected, abs=5)  # Inference now averages mirror images.


def test_pose_predictions_of_0_2_0_reproduce_their_result_file(tmp_path):
    directory, result_path = RELEASED_DIRECTORY / "0.2.0", tmp_path / "result.json"
    predictions_path = directory / "mend-predictions.jsonl"
    gapgen.evaluate(
        directory / "loose-dataset", predictions_path, split="validation", out=result_path
    )
    actual, expected = map(gapgen.load_results, (result_path, directory / "mend-result.json"))
    pd.testing.assert_frame_equal(actual, expected, atol=1e-4)


def test_shape_model_of_0_2_0_samples_the_same_masks():
    masks = gapgen.sample_shapes(str(RELEASED_DIRECTORY / "0.2.0/shapes"), count=4, size=32)
    with np.load(RELEASED_DIRECTORY / "0.2.0/shapes-masks.npz") as expected:
        assert (masks != expected["masks"]).mean() < 0.002


@pytest.mark.parametrize(
    "reference", (RELEASED_DIRECTORY / "0.2.0/import-paths.txt").read_text().split()
)
def test_import_paths_of_0_2_0_resolve(reference):
    assert pkgutil.resolve_name(reference).__name__ == reference.partition(":")[2]
