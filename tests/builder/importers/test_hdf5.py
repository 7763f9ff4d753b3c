import os
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import gapgen
from gapgen import GapgenError
from gapgen.builder.importers import hdf5_reader
from gapgen.cli import main
from gapgen.dataset.generated_files import validate_dataset_output
from gapgen.dataset.location import open_dataset
from gapgen.dataset.schema import decode_row
from tests.builder.helpers import read_all_rows
from tests.support.factories import read_directory_contents

TEST_SPLIT_SHAPE = (2, 4, 16, 16, 4)


def run_import(source, output_directory, **options):
    return gapgen.import_dataset(source, output_directory, **{"workers": 1} | options)


@pytest.fixture
def source(write_gap_hdf5):
    """GAP files with 30 train, 3 validation and 2 test puzzles."""
    directory, _ = write_gap_hdf5()
    return directory


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "dataset"


@pytest.mark.parametrize(
    "storage_options",
    [{}, {"compression": "gzip"}, {"compression": "gzip", "chunks": (7, 1, 8, 8, 2)}],
    ids=["contiguous", "gzip", "chunks across puzzles"],
)
def test_import_and_export_preserve_pixels_and_labels(
    write_gap_hdf5, output_directory, tmp_path, storage_options
):
    source, arrays_by_split = write_gap_hdf5({"train": 30, "val": 9, "test": 8}, **storage_options)
    run_import(source, output_directory)
    gapgen.export(output_directory, tmp_path / "export", workers=1)
    for split, (puzzles, labels) in arrays_by_split.items():
        with h5py.File(tmp_path / "export" / split / "puzzles.h5") as file:
            assert np.array_equal(file["puzzles"], puzzles)
        with h5py.File(tmp_path / "export" / split / "labels_indices.h5") as file:
            assert np.array_equal(file["labels"], labels)


def test_export_and_import_preserve_ground_truth(tiny_dataset, output_directory, tmp_path):
    export_directory = tmp_path / "export"
    gapgen.export(tiny_dataset, export_directory, gzip=True, workers=1)
    assert main(["import", str(export_directory), f"--out={output_directory}", "--workers=1"]) == 0
    assert gapgen.info(output_directory).rows == gapgen.info(tiny_dataset).rows
    for rows in zip(read_all_rows(tiny_dataset), read_all_rows(output_directory), strict=True):
        original_columns, imported_columns = (decode_row(row).to_columns() for row in rows)
        for column, expected in original_columns.items():
            assert np.array_equal(imported_columns[column], expected), column


def test_import_has_no_recipe_licence_or_local_path(source, output_directory, tmp_path):
    run_import(source, output_directory)
    _, manifest = open_dataset(output_directory)
    assert manifest.recipe is None
    assert manifest.license == ""
    assert manifest.rows == {"train": 30, "validation": 3, "test": 2}
    assert not (output_directory / "fingerprints.npy").exists()
    validate_dataset_output(output_directory, overwrite=True)
    assert gapgen.show(output_directory).width > 64
    card = (output_directory / "README.md").read_text()
    assert "license: unknown" in card
    assert "stated no licence" in card
    assert "CC0" not in card
    for content in read_directory_contents(output_directory).values():
        assert str(tmp_path).encode() not in content


def test_single_split_imports_with_stated_licence(source, output_directory):
    summary = run_import(source / "val", output_directory, license="CC-BY-4.0")
    assert summary.rows == {"validation": 3}
    assert "CC-BY-4.0" in (output_directory / "README.md").read_text()


def test_output_does_not_depend_on_workers_or_read_size(write_gap_hdf5, tmp_path, monkeypatch):
    source, _ = write_gap_hdf5({"train": 30}, chunks=(30, 1, 16, 16, 4))
    expected = read_directory_contents(run_import(source, tmp_path / "parallel", workers=2).path)
    bytes_per_puzzle = 4 * 16 * 16 * 4
    monkeypatch.setattr(hdf5_reader, "_MAX_READ_BYTES", 3 * bytes_per_puzzle)
    assert read_directory_contents(run_import(source, tmp_path / "serial").path) == expected


def test_interrupted_import_resumes_to_identical_output(
    source, output_directory, tmp_path, shard_spy
):
    expected = read_directory_contents(run_import(source, tmp_path / "uninterrupted").path)
    shard_spy.fail_after(2)
    with pytest.raises(KeyboardInterrupt):
        run_import(source, output_directory)
    assert not output_directory.exists()
    assert read_directory_contents(run_import(source, output_directory).path) == expected
    run_import(source, output_directory)
    assert [task.split for task in shard_spy.tasks] == ["validation", "test"]
    assert not output_directory.with_suffix(".unfinished").exists()


def test_source_modified_during_import_is_rejected(source, output_directory, shard_spy):
    shard_spy.before_task = lambda: os.utime(source / "train/puzzles.h5", (1, 1))
    with pytest.raises(GapgenError, match="changed during the import"):
        run_import(source, output_directory)
    assert not output_directory.exists()


def test_source_is_never_replaced(source):
    original_contents = read_directory_contents(source)
    with pytest.raises(GapgenError, match="did not write"):
        run_import(source, source, overwrite=True)
    assert read_directory_contents(source) == original_contents


def test_replacing_other_import_requires_overwrite(source, output_directory):
    run_import(source / "test", output_directory)
    with pytest.raises(GapgenError, match="--overwrite"):
        run_import(source, output_directory)
    assert len(run_import(source, output_directory, overwrite=True).rows) == 3


def get_train_path(file):
    return str(Path(file.filename).parents[1] / "train/puzzles.h5")


def write_zeros(shape=TEST_SPLIT_SHAPE, dtype="u1", key="puzzles"):
    return lambda file: file.create_dataset(key, data=np.zeros(shape, dtype))


def declare_array(shape=TEST_SPLIT_SHAPE, **options):
    return lambda file: file.create_dataset("puzzles", shape, "u1", **options)


def write_external_link(file):
    file["puzzles"] = h5py.ExternalLink(get_train_path(file), "puzzles")


def write_external_storage(file):
    file.create_dataset("puzzles", TEST_SPLIT_SHAPE, "u1", external=get_train_path(file))


def write_virtual_array(file):
    layout = h5py.VirtualLayout(TEST_SPLIT_SHAPE, np.uint8)
    layout[:] = h5py.VirtualSource(get_train_path(file), "puzzles", (30, *TEST_SPLIT_SHAPE[1:]))[:2]
    file.create_virtual_dataset("puzzles", layout)


@pytest.mark.parametrize(
    ("write_array", "message"),
    [
        (write_zeros(key="images"), "no array named 'puzzles'"),
        (lambda file: file.create_group("puzzles"), "not an array stored in that file"),
        (write_zeros(dtype="f4"), "got float32"),
        (write_zeros((2, 4, 16, 16, 3)), r"got uint8 and \(2, 4, 16, 16, 3\)"),
        (write_zeros((2, 5, 16, 16, 4)), "square number of pieces"),
        (write_zeros((2, 4, 32, 32, 4)), "differ in their grid or piece size"),
        (declare_array(), "never written"),
        (declare_array((10**9, *TEST_SPLIT_SHAPE[1:]), chunks=True), "never written"),
        (write_external_link, "not an array stored in that file"),
        (write_external_storage, "not an array stored in that file"),
        (write_virtual_array, "not an array stored in that file"),
    ],
)
def test_invalid_pixel_array_is_rejected(source, output_directory, tmp_path, write_array, message):
    with h5py.File(source / "test/puzzles.h5", "w") as file:
        write_array(file)
    with pytest.raises(GapgenError, match=message):
        run_import(source, output_directory)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([[0, 1, 2, 3], [0, 1, 2, 2]], "row 1"),
        ([[1, 2, 3, 4], [1, 2, 3, 4]], "row 0"),
        ([[0, 1, 2, 3]], r"got int64 and \(1, 4\)"),
        ([[0.0, 1, 2, 3]] * 2, "got float64"),
    ],
)
def test_invalid_labels_are_rejected(source, output_directory, labels, message):
    with h5py.File(source / "test/labels_indices.h5", "w") as file:
        file["labels"] = labels
    with pytest.raises(GapgenError, match=message):
        run_import(source, output_directory)


@pytest.mark.parametrize(
    ("corrupt_content", "message"),
    [
        (lambda content: content[: len(content) // 2], "Cannot read"),
        (lambda content: content[:-9000] + bytes(9000), "Cannot read"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_corrupt_file_is_reported(write_gap_hdf5, output_directory, corrupt_content, message):
    source, _ = write_gap_hdf5({"test": 8}, compression="gzip")
    path = source / "test/puzzles.h5"
    path.write_bytes(corrupt_content(path.read_bytes()))
    with pytest.raises(GapgenError, match=message):
        run_import(path.parent, output_directory)
    assert not output_directory.exists()


def test_parent_directory_error_lists_datasets(source, output_directory):
    with pytest.raises(GapgenError, match="Pass one of the datasets inside it: GAP"):
        run_import(source.parent, output_directory)


def test_unsupported_piece_size_is_rejected(write_gap_hdf5, output_directory):
    source, _ = write_gap_hdf5(size=8)
    with pytest.raises(GapgenError, match="piece_size"):
        run_import(source, output_directory)


def test_missing_labels_are_reported(source, output_directory):
    (source / "val/labels_indices.h5").unlink()
    with pytest.raises(GapgenError, match=r"labels_indices\.h5 is missing"):
        run_import(source, output_directory)


def test_missing_h5py_reports_install_command(
    source, small_dataset, output_directory, monkeypatch, capsys
):
    monkeypatch.setitem(sys.modules, "h5py", None)
    for command, path in (("import", source), ("export", small_dataset)):
        assert main([command, str(path), f"--out={output_directory}"]) == 1
        assert 'pip install "gapgen[hdf5]"' in capsys.readouterr().err
