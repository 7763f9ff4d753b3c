"""Removal of private data by builds and rebuilds."""

from dataclasses import replace

import pytest

import gapgen
from gapgen.artwork import SkippedImage
from gapgen.builder.redaction import redact_artworks
from gapgen.dataset.manifest import FileRecord
from gapgen.dataset.reader import read_artworks
from gapgen.dataset.writer import write_artworks
from tests.builder.helpers import (
    build_small_dataset,
    create_artwork,
    read_all_rows,
    read_manifest_json,
    write_manifest_json,
)
from tests.support.factories import create_image_directory, read_directory_contents


class PrivateSource:
    credit = gapgen.Credit(description="images from https://ada:SECRET@example.org/")

    def __init__(self, directory):
        self.directory = directory

    def images(self):
        yield SkippedImage("https://example.org/0.jpg?token=SECRET", "no image")
        for path in sorted(self.directory.iterdir()):
            metadata = {"origin": f"See https://example.org/{path.name}?token=SECRET"}
            yield gapgen.SourceImage(f"/home/SECRET/{path.name}", path, metadata)


def test_redacted_ids_stay_unique():
    source_ids = ["1.jpg?token=a", "1.jpg?token=b", "/home/ada/1.jpg", "1.jpg"]
    artworks = list(redact_artworks([create_artwork(source_id) for source_id in source_ids]))
    assert len({artwork.source_id for artwork in artworks}) == len(source_ids)
    assert all(artwork.source_id.endswith("1.jpg") for artwork in artworks)
    assert artworks[-1].source_id == "1.jpg"


def test_private_data_of_a_source_is_not_stored_by_a_resumed_build_or_a_rebuild(
    tmp_path, monkeypatch
):
    def raise_interruption(*_):
        raise gapgen.GapgenError("Interrupted.")

    source = PrivateSource(create_image_directory(tmp_path / "images", 2))
    with monkeypatch.context() as patch:
        patch.setattr("gapgen.builder.dataset_builder.write_shards", raise_interruption)
        with pytest.raises(gapgen.GapgenError, match="Interrupted"):
            build_small_dataset(source, tmp_path / "original", splits="test")
    original = build_small_dataset(source, tmp_path / "original", splits="test")

    files = read_directory_contents(original)
    assert [path for path, content in files.items() if b"SECRET" in content] == []
    assert {row["source_id"] for row in read_all_rows(original)} == {"000.bmp", "001.bmp"}
    result = gapgen.rebuild(original, tmp_path / "rebuilt", source=source, workers=1)
    assert read_directory_contents(result.summary.path) == files


def test_rebuild_removes_private_data_and_keeps_selected_columns(tmp_path):
    source = create_image_directory(tmp_path / "images", 2)
    (source / "metadata.csv").write_text("file_name,camera\n000.bmp,A\n001.bmp,B\n")
    original = build_small_dataset(source, tmp_path / "old", splits="test", keep_column="camera")
    expected_rows = read_all_rows(original)
    private_artworks = [
        replace(
            artwork,
            source_id=f"home/ada/scans/{artwork.source_id}",
            metadata=artwork.metadata | {"exif": "GPS"},
        )
        for artwork in read_artworks(original)
    ]
    write_artworks(original, private_artworks)
    manifest = read_manifest_json(original)
    manifest["canvas_revision"] = 2
    manifest["spec"]["extra_text"].append("exif")
    manifest["other_files"] = [
        FileRecord.from_path(original, file["path"]).model_dump()
        for file in manifest["other_files"]
    ]
    write_manifest_json(original, manifest)

    result = gapgen.rebuild(original, tmp_path / "rebuilt", source=source, workers=1)

    assert read_all_rows(result.summary.path) == expected_rows
    assert result.summary.settings.recipe["keep_column"] == ["camera"]
    assert result.redacted_fields == ["exif", "source_id"]
