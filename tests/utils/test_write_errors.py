"""A failed write raises `GapgenError` with the output's path, and loses nothing."""

import errno
import os
import pickle

import pytest

import gapgen
from gapgen.errors import FileWriteError
from gapgen.utils.files import write_file
from tests.support.factories import read_directory_contents

WRITERS = {
    "predictions.npz": lambda dataset, _, out: gapgen.solve(
        dataset, "greedy", out=out, limit=1, overwrite=True
    ),
    "page.html": lambda dataset, _, out: gapgen.browse(dataset, out=out, limit=1),
    "result.json": lambda dataset, labels, out: gapgen.evaluate(dataset, labels, out=out),
    "figure.png": lambda dataset, _, out: gapgen.show(dataset, out, count=1),
}


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("filename", WRITERS)
def test_full_disk_names_the_output_and_keeps_the_previous_file(
    filename, tiny_dataset, read_ground_truth, tmp_path, monkeypatch
):
    labels = {"predictions": read_ground_truth(tiny_dataset)["predictions"]}
    WRITERS[filename](tiny_dataset, labels, tmp_path / filename)
    expected_contents = read_directory_contents(tmp_path)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(gapgen.GapgenError, match=f"{filename}: No space left"):
        WRITERS[filename](tiny_dataset, labels, tmp_path / filename)
    assert read_directory_contents(tmp_path) == expected_contents


def test_write_error_keeps_its_errno_across_processes(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FileWriteError) as raised:
        write_file(tmp_path / "file/child.txt", "text")
    unpickled = pickle.loads(pickle.dumps(raised.value))
    assert (unpickled.errno, str(unpickled)) == (raised.value.errno, str(raised.value))
    assert "child.txt" in str(unpickled)
