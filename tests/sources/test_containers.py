"""Archives, tables and path lists give the same artworks as a directory of the same images."""

import tarfile
import zipfile

import pytest

import gapgen
from tests.sources.helpers import (
    build_small_dataset,
    create_image_dataset,
    encode_parquet,
    get_first_endless_puzzle_id,
    read_candidates,
)
from tests.support.factories import create_image_directory, read_artwork_records

ARCHIVE_FORMATS = ("zip", "tar", "tar.gz", "tar.zst")
TABLE_FORMATS = ("parquet", "save_to_disk", "dataset_object")


def create_source(source_format, image_paths, directory):
    """Return the value of the `source` setting for `image_paths` in the given format."""
    if source_format == "path_list":
        return image_paths
    if source_format == "dataset_object":
        return create_image_dataset(image_paths)
    source_path = directory / f"source.{source_format}"
    if source_format == "save_to_disk":
        create_image_dataset(image_paths).save_to_disk(source_path)
    elif source_format == "parquet":
        source_path.write_bytes(encode_parquet(image_paths))
    elif source_format == "zip":
        with zipfile.ZipFile(source_path, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in image_paths:
                archive.write(path, path.name)
    else:
        compression = source_format.partition(".")[2]
        with tarfile.open(source_path, f"w:{compression}") as archive:
            for path in image_paths:
                archive.add(path, path.name)
    return source_path


def read_splits_by_hash(dataset):
    return {record["sha256"]: record["split"] for record in read_artwork_records(dataset).values()}


@pytest.fixture(scope="module")
def reference_directory(tmp_path_factory):
    """Images 7 to 10, whose hashes cover all three splits."""
    return create_image_directory(tmp_path_factory.mktemp("images"), 4, first=7)


@pytest.fixture(scope="module")
def expected_splits(reference_directory, tmp_path_factory):
    dataset = build_small_dataset(tmp_path_factory.mktemp("dataset"), source=reference_directory)
    splits = read_splits_by_hash(dataset)
    assert len(set(splits.values())) == 3
    return splits


@pytest.mark.parametrize("source_format", [*ARCHIVE_FORMATS, *TABLE_FORMATS, "path_list"])
def test_format_supports_build_rebuild_and_endless_puzzles(
    reference_directory, expected_splits, tmp_path, source_format
):
    source = create_source(source_format, sorted(reference_directory.iterdir()), tmp_path)
    dataset = build_small_dataset(tmp_path / "dataset", source=source)

    assert read_splits_by_hash(dataset) == expected_splits
    assert "license: unknown" in (dataset / "README.md").read_text()
    assert str(tmp_path.parent) not in (dataset / "artworks.jsonl").read_text()
    assert not gapgen.rebuild(
        dataset, tmp_path / "rebuilt", source=source, workers=1
    ).differing_shards
    row = gapgen.StoredPuzzles(dataset)[0]
    assert get_first_endless_puzzle_id(source=source) == row["id"]
    if source_format in TABLE_FORMATS:
        image_number = int(row["caption"].removeprefix("=image "))
        assert row["label"] == ("odd" if image_number % 2 else "even")


def test_webdataset_shards_keep_their_splits_and_sidecar_text(image_paths, tmp_path):
    shard_directory = tmp_path / "shards"
    shard_directory.mkdir()
    sidecar_path = tmp_path / "sidecar"
    for split, split_paths in {"train": image_paths[:3], "test": image_paths[3:5]}.items():
        with tarfile.open(shard_directory / f"{split}-000.tar", "w") as archive:
            for path in split_paths:
                archive.add(path, path.name)
                sidecar_path.write_text(f"caption {path.stem}")
                archive.add(sidecar_path, f"{path.stem}.txt")

    dataset = build_small_dataset(tmp_path / "dataset", source=shard_directory)

    assert gapgen.info(dataset).rows == {"train": 3, "test": 2}
    test_captions = {row["text"] for row in gapgen.StoredPuzzles(dataset, "test")}
    assert test_captions == {"caption 003", "caption 004"}


def test_archive_members_with_unsafe_names_or_sizes_are_skipped(image_paths, tmp_path):
    archive_path = tmp_path / "nested/source.zip"
    archive_path.parent.mkdir()
    with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("../outside.bmp", image_paths[0].read_bytes())
        archive.writestr("inside.bmp", image_paths[1].read_bytes())
        archive.writestr("oversized.bmp", b"BM")
        archive.getinfo("oversized.bmp").file_size = 3 * 10**9

    candidates = read_candidates(source=archive_path)

    assert set(candidates.artworks) == {"inside.bmp"}
    assert candidates.skip_reasons == {"../outside.bmp": "unreadable", "oversized.bmp": "too large"}
    assert not list(tmp_path.rglob("outside.bmp"))


def test_table_with_two_image_columns_requires_image_column(image_paths):
    import datasets

    masks = create_image_dataset(image_paths[2:4]).select_columns("image")
    dataset = datasets.concatenate_datasets(
        [create_image_dataset(image_paths[:2]), masks.rename_column("image", "mask")], axis=1
    )
    with pytest.raises(gapgen.UsageError, match=r"images in image, mask\. --image-column"):
        read_candidates(source=dataset)
    artworks = read_candidates(source=dataset, image_column="mask").artworks
    expected_artworks = read_candidates(source=masks).artworks
    assert [artwork.sha256 for artwork in artworks.values()] == [
        artwork.sha256 for artwork in expected_artworks.values()
    ]


def test_table_without_images_is_rejected_with_its_columns(image_paths, tmp_path):
    path = tmp_path / "text.parquet"
    create_image_dataset(image_paths[:2]).remove_columns("image").to_parquet(path)
    with pytest.raises(gapgen.GapgenError, match="Its columns are label, caption"):
        read_candidates(source=path)
