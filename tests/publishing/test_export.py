import csv
import json
import shutil
import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from PIL import Image

import gapgen
from gapgen import GapgenError, UsageError
from gapgen.cli import main
from gapgen.dataset.manifest import read_manifest
from gapgen.dataset.reader import read_rows
from gapgen.dataset.schema import decode_row
from gapgen.dataset.workspace import BuildPlan, Workspace
from gapgen.publishing.export.hdf5_writer import validate_spec_supported
from tests.support.factories import (
    SMALL_BUILD_SETTINGS,
    create_image_directory,
    read_directory_contents,
)


def export_dataset(dataset, out, **options):
    return gapgen.export(dataset, out, workers=1, **options)


def read_puzzles(dataset, split):
    return [decode_row(row) for row in read_rows(dataset, read_manifest(dataset).splits[split])]


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def fully_damaged_dataset(tmp_path_factory):
    """Four fractured train puzzles with rotation, wear, one missing piece and two distractors."""
    directory = tmp_path_factory.mktemp("fully-damaged")
    return gapgen.build(
        source=create_image_directory(directory / "images", 4),
        out=directory / "dataset",
        splits="train",
        grid=3,
        piece_size=32,
        cut="fracture",
        rotate="free",
        wear=0.5,
        missing=1,
        distractors=2,
        workers=1,
    ).path


def test_hdf5_export_has_the_gap_layout(tiny_dataset, tmp_path):
    out = tmp_path / "GAP-3"
    assert main(["export", str(tiny_dataset), "--out", str(out), "--workers", "2"]) == 0
    for split, directory_name in {"train": "train", "validation": "val", "test": "test"}.items():
        directory = out / directory_name
        puzzles = read_puzzles(tiny_dataset, split)
        with h5py.File(directory / "puzzles.h5") as file:
            assert file["puzzles"].chunks is None
            assert file["puzzles"].compression is None
            assert file["puzzles"].dtype == np.uint8
            assert np.array_equal(file["puzzles"], [puzzle.pieces for puzzle in puzzles])
        with h5py.File(directory / "labels_indices.h5") as file:
            assert np.array_equal(file["labels"], [puzzle.positions for puzzle in puzzles])
        with h5py.File(directory / "labels_coordinates.h5") as file:
            cells = [puzzle.centers[:, ::-1] // puzzle.piece_size for puzzle in puzzles]
            assert np.array_equal(file["labels"], cells)
        assert json.loads((directory / "metadata.json").read_text())["num_puzzles"] == len(puzzles)
        exported_ids = [row["id"] for row in read_csv(directory / "puzzles.csv")]
        assert exported_ids == [puzzle.id for puzzle in puzzles]
    assert "RePAIR" in (out / "export.json").read_text()


def test_gzip_export_of_one_split_has_the_same_pixels(tiny_dataset, tmp_path):
    out = export_dataset(tiny_dataset, tmp_path / "out", gzip=True, split="test").path
    assert sorted(path.name for path in out.iterdir()) == ["export.json", "test"]
    expected_pixels = [puzzle.pieces for puzzle in read_puzzles(tiny_dataset, "test")]
    with h5py.File(out / "test" / "puzzles.h5") as file:
        assert file["puzzles"].compression == "gzip"
        assert np.array_equal(file["puzzles"], expected_pixels)


def test_peak_memory_is_below_half_the_export_size(tmp_path):
    puzzle = gapgen.Puzzle(np.zeros((4, 128, 128, 4), np.uint8), [0, 1, 2, 3], grid=2)
    dataset = gapgen.write_dataset({"train": [puzzle] * 24}, tmp_path / "dataset").path
    tracemalloc.start()
    try:
        export_size = export_dataset(dataset, tmp_path / "out").size
        _, peak_memory = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_memory < export_size / 2


def test_folders_export_stores_every_label(fully_damaged_dataset, tmp_path):
    out = export_dataset(fully_damaged_dataset, tmp_path / "out", format="folders").path
    for row_index, puzzle in enumerate(read_puzzles(fully_damaged_dataset, "train")):
        directory = out / "train" / f"{row_index:06d}"
        poses = read_csv(directory / "poses.csv")
        filenames = [pose["piece"] for pose in poses]
        images = [Image.open(directory / filename) for filename in filenames]
        centers = [[float(pose["x"]), float(pose["y"])] for pose in poses]
        adjacency = [np.isin(filenames, pose["neighbours"].split()) for pose in poses]
        assert np.array_equal(images, puzzle.pieces)
        assert [int(pose["position"]) for pose in poses] == puzzle.positions.tolist()
        assert [float(pose["rotation"]) for pose in poses] == puzzle.rotations.tolist()
        assert centers == puzzle.centers.tolist()
        assert np.array_equal(adjacency, puzzle.adjacency)
        distractor_poses = [pose for pose in poses if pose["row"] == pose["column"] == "-1"]
        assert len(distractor_poses) == 2


@pytest.mark.parametrize(
    ("spec_fields", "reason"),
    [
        ({"mating": True}, "fractured"),
        ({"rows": 2, "piece_count": 6}, "square grid"),
        ({"rotate": "quarter"}, "rotations"),
        ({"piece_count": 8}, "missing"),
        ({"distractors": 1, "piece_count": 10}, "distractors"),
    ],
)
def test_hdf5_rejects_ground_truth_that_it_cannot_store(spec_fields, reason):
    supported_fields = {"grid": 3, "rows": 3, "piece_size": 32, "frame_size": 32, "piece_count": 9}
    with pytest.raises(GapgenError, match=f"{reason}.*--format folders"):
        validate_spec_supported(gapgen.Spec(**supported_fields | spec_fields))


def test_rejected_hdf5_export_creates_no_files(fully_damaged_dataset, tmp_path):
    with pytest.raises(GapgenError, match=r"fractured.*rotations.*missing.*distractors"):
        export_dataset(fully_damaged_dataset, tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_spreadsheet_formula_in_metadata_is_escaped(tmp_path):
    source = create_image_directory(tmp_path / "images", 1)
    (source / "metadata.csv").write_text('file_name,title\n000.bmp,"=SUM(1,2)"\n')
    dataset = gapgen.build(source=source, out=tmp_path / "dataset", **SMALL_BUILD_SETTINGS).path
    out = export_dataset(dataset, tmp_path / "out", format="folders").path
    (row,) = read_csv(next(out.glob("*/puzzles.csv")))
    assert row["title"] == "'=SUM(1,2)"


# Exits without any cleanup after it has decoded the given number of puzzles.
KILLED_EXPORT_SCRIPT = """
import itertools, os, sys

import gapgen
from gapgen.dataset.schema import decode_row
from gapgen.publishing.export import hdf5_writer, png_writer

dataset, out, export_format, max_puzzles = sys.argv[1:]
call_counter = itertools.count()

def decode_row_or_exit(row):
    if next(call_counter) >= int(max_puzzles):
        os._exit(9)
    return decode_row(row)

hdf5_writer.decode_row = png_writer.decode_row = decode_row_or_exit
gapgen.export(dataset, out, format=export_format, workers=2)
"""


@pytest.fixture(scope="module")
def two_split_dataset(tmp_path_factory):
    """Three train puzzles and three test puzzles, of incompressible pixels."""
    rng = np.random.default_rng(0)
    puzzles = [
        gapgen.Puzzle(rng.integers(0, 256, (4, 32, 32, 4), np.uint8), rng.permutation(4), grid=2)
        for _ in range(6)
    ]
    out = tmp_path_factory.mktemp("two-splits") / "dataset"
    return gapgen.write_dataset({"train": puzzles[:3], "test": puzzles[3:]}, out).path


@pytest.mark.parametrize(
    ("export_format", "completed_path"),
    [("hdf5", "train/puzzles.h5"), ("folders", "train/000000/000.png")],
)
def test_killed_export_resumes_to_identical_files(
    two_split_dataset, tmp_path, export_format, completed_path
):
    out = tmp_path / "out"
    staging = Workspace.from_output(out).staging
    script_arguments = [two_split_dataset, out, export_format, "4"]
    process = subprocess.run([sys.executable, "-c", KILLED_EXPORT_SCRIPT, *script_arguments])
    assert process.returncode == 9
    assert not out.exists()
    modification_time = (staging.content_directory / completed_path).stat().st_mtime_ns

    export_dataset(two_split_dataset, out, format=export_format)

    expected = export_dataset(two_split_dataset, tmp_path / "expected", format=export_format).path
    assert read_directory_contents(out) == read_directory_contents(expected)
    assert (out / completed_path).stat().st_mtime_ns == modification_time
    assert not staging.root_directory.exists()


@pytest.mark.parametrize(("export_format", "max_file_size"), [("hdf5", 20_000), ("folders", 3000)])
def test_full_disk_is_reported_and_the_export_resumes(
    two_split_dataset, tmp_path, export_format, max_file_size
):
    resource = pytest.importorskip("resource")
    out = tmp_path / "out"
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, hard_limit))
    try:
        with pytest.raises(GapgenError, match=r"disk is full.*resume"):
            export_dataset(two_split_dataset, out, format=export_format)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert not out.exists()

    export_dataset(two_split_dataset, out, format=export_format)

    expected = export_dataset(two_split_dataset, tmp_path / "expected", format=export_format).path
    assert read_directory_contents(out) == read_directory_contents(expected)


def test_insufficient_disk_space_is_detected_before_writing(tiny_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(GapgenError, match=r"needs 2\.95MB"):
        export_dataset(tiny_dataset, tmp_path / "out")


def test_repeated_export_is_skipped(two_split_dataset, tmp_path, capsys):
    first_result = export_dataset(two_split_dataset, tmp_path / "out")
    assert export_dataset(two_split_dataset, tmp_path / "out") == first_result
    assert "already exported" in capsys.readouterr().err


def test_different_export_requires_overwrite(two_split_dataset, tmp_path):
    out = export_dataset(two_split_dataset, tmp_path / "out", split="test").path
    with pytest.raises(GapgenError, match="--overwrite"):
        export_dataset(two_split_dataset, out)
    assert export_dataset(two_split_dataset, out, overwrite=True).rows == {"train": 3, "test": 3}


def test_incomplete_export_requires_overwrite(two_split_dataset, tmp_path):
    out = export_dataset(two_split_dataset, tmp_path / "out").path
    (out / "test" / "puzzles.h5").unlink()
    with pytest.raises(GapgenError, match=r"a modified one.*--overwrite"):
        export_dataset(two_split_dataset, out)
    export_dataset(two_split_dataset, out, overwrite=True)
    assert (out / "test" / "puzzles.h5").exists()


def test_overwrite_rejects_an_export_that_contains_a_user_file(two_split_dataset, tmp_path):
    out = export_dataset(two_split_dataset, tmp_path / "out").path
    (out / "test" / "predictions.npy").write_text("user data")
    with pytest.raises(GapgenError, match=r"predictions\.npy"):
        export_dataset(two_split_dataset, out, overwrite=True)


def test_overwrite_rejects_the_dataset_as_the_output(minimal_dataset, tmp_path):
    dataset = shutil.copytree(minimal_dataset, tmp_path / "dataset")
    with pytest.raises(GapgenError, match="did not write for this output"):
        export_dataset(dataset, dataset, overwrite=True)


def test_overwrite_keeps_an_unfinished_build(minimal_dataset, tmp_path):
    workspace = Workspace.from_output(tmp_path / "out")
    plan = BuildPlan(**dict(read_manifest(minimal_dataset)), rows={})
    workspace.write_plan(plan)
    with pytest.raises(GapgenError, match="unfinished build"):
        export_dataset(minimal_dataset, tmp_path / "out", overwrite=True)
    assert workspace.read_plan() == plan


def test_modified_shard_is_rejected(minimal_dataset, tmp_path):
    dataset = shutil.copytree(minimal_dataset, tmp_path / "dataset")
    shard_path = next(dataset.glob("train/*.arrow"))
    shard_path.write_bytes(shard_path.read_bytes().replace(b".bmp", b".png"))
    with pytest.raises(GapgenError, match="is damaged"):
        export_dataset(dataset, tmp_path / "out")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "val"}, "no split 'val'"),
        ({"format": "zip"}, "got 'zip'"),
        ({"format": "folders", "gzip": True}, "--gzip requires --format hdf5"),
    ],
)
def test_invalid_options_are_rejected(minimal_dataset, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        export_dataset(minimal_dataset, tmp_path / "out", **options)
