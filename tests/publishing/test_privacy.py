"""Datasets that `push` refuses because they contain private data."""

import shutil
from dataclasses import replace

import pytest

import gapgen
from gapgen import GapgenError
from gapgen.dataset.manifest import read_manifest
from gapgen.dataset.reader import read_artworks, read_rows
from gapgen.dataset.schema import decode_row
from gapgen.dataset.writer import write_artworks
from gapgen.publishing.privacy import check_data_privacy

SIGNED_URL = "https://example.org/a b.jpg?X-Amz-Signature=SECRET"


@pytest.fixture
def write_puzzles(minimal_dataset, tmp_path):
    def write_puzzles(canvas_revision=None, **fields):
        rows = read_rows(minimal_dataset, read_manifest(minimal_dataset).shards)
        puzzles = {"train": [replace(decode_row(row), **fields) for row in rows]}
        output_directory = tmp_path / "written"
        return gapgen.write_dataset(
            puzzles, output_directory, license="MIT", canvas_revision=canvas_revision
        ).path

    return write_puzzles


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"source_id": SIGNED_URL}, "'source_id' contains a credential"),
        ({"source_id": "home/SECRET/scans/4.jpg"}, "'source_id' contains a local directory"),
        ({"metadata": {"note": r"C:\Users\SECRET\4.jpg"}}, "'note' contains a local directory"),
        ({"metadata": {"exif": '{"GPS": "SECRET"}'}, "canvas_revision": 2}, "'exif' is not on"),
    ],
)
def test_private_data_is_refused_and_not_quoted(hub, write_puzzles, fields, message):
    with pytest.raises(GapgenError, match=message) as error:
        gapgen.push(write_puzzles(**fields), "ada/walls", dry_run=True)
    assert "SECRET" not in str(error.value)
    assert not hub.requests


@pytest.mark.parametrize(
    "fields",
    [{"metadata": {"exif": "{}"}}, {"metadata": {"style": "Baroque"}, "canvas_revision": 2}],
)
def test_own_columns_and_class_labels_are_accepted(hub, write_puzzles, stub_validation, fields):
    assert gapgen.push(write_puzzles(**fields), "ada/walls", dry_run=True).uploaded


def test_signed_image_url_is_refused(minimal_dataset, tmp_path):
    dataset = shutil.copytree(minimal_dataset, tmp_path / "dataset")
    artworks = [replace(artwork, image_url=SIGNED_URL) for artwork in read_artworks(dataset)]
    write_artworks(dataset, artworks)
    with pytest.raises(GapgenError, match=r"'image_url' of artworks\.jsonl.*gapgen rebuild"):
        check_data_privacy(dataset, read_manifest(dataset))


def test_local_path_in_an_edited_card_is_refused(hub, minimal_dataset, tmp_path, stub_validation):
    dataset = shutil.copytree(minimal_dataset, tmp_path / "dataset")
    with (dataset / "README.md").open("a") as file:
        file.write("Built from /home/ada/walls.")
    with pytest.raises(GapgenError, match=r"README\.md contains a local directory"):
        gapgen.push(dataset, "ada/walls")
    assert not hub.requests
