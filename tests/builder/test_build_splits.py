"""Builds keep an artwork and its near-duplicates in one split, across sources and datasets."""

import shutil

import pytest
from PIL import Image, ImageOps

import gapgen
from tests.builder.helpers import build_small_dataset
from tests.support.factories import (
    SMALL_BUILD_SETTINGS,
    create_image,
    create_image_directory,
    read_artwork_records,
    read_skip_reasons,
)

IMAGE_COUNT = 8
SOURCE_SPLITS = {
    f"{seed:03d}": split
    for seed, split in enumerate(["train"] * 4 + ["validation"] * 2 + ["test"] * 2)
}


def read_splits(dataset):
    """Return each artwork's split by the seed at the start of its filename."""
    artworks = read_artwork_records(dataset)
    splits = {
        source_id.rpartition("/")[2][:3]: artwork["split"]
        for source_id, artwork in artworks.items()
    }
    assert len(splits) == len(artworks), "two artworks have the same seed"
    return splits


def write_near_duplicates(directory, count=IMAGE_COUNT):
    """Write enlarged, mirrored, cropped and compressed versions of the first `count` images."""
    directory.mkdir(exist_ok=True)
    for seed in range(count):
        image = ImageOps.mirror(create_image(seed, (400, 300))).crop((12, 0, 400, 285))
        image.save(directory / f"{seed:03d} edited.jpg")
    return directory


@pytest.fixture
def split_source(tmp_path):
    """A directory whose subdirectories define `SOURCE_SPLITS`."""
    source = tmp_path / "split-images"
    create_image_directory(source / "Train", 4)
    create_image_directory(source / "val", 2, first=4)
    create_image_directory(source / "test_images/cats", 2, first=6)
    (source / "README.txt").write_text("not an image")
    return source


@pytest.fixture
def flat_source(tmp_path):
    """The images of `split_source` without its subdirectories."""
    return create_image_directory(tmp_path / "flat-images", IMAGE_COUNT)


def test_source_splits_are_kept(split_source, tmp_path):
    assert read_splits(build_small_dataset(split_source, tmp_path / "all")) == SOURCE_SPLITS
    subset = build_small_dataset(split_source, tmp_path / "subset", n=4)
    assert gapgen.info(subset).rows == {"train": 2, "validation": 1, "test": 1}
    puzzles = gapgen.EndlessPuzzles(source=split_source, split="test", **SMALL_BUILD_SETTINGS)
    assert {artwork.source_id.partition("/")[0] for artwork in puzzles.artworks} == {"test_images"}


def test_split_column_is_kept(flat_source, tmp_path):
    rows = (f"{name}.bmp;{split[:5].title()}" for name, split in SOURCE_SPLITS.items())
    (flat_source / "metadata.csv").write_text("\n".join(["File;Split", *rows]))
    assert read_splits(build_small_dataset(flat_source, tmp_path / "dataset")) == SOURCE_SPLITS


def test_hashed_and_named_splits_ignore_partly_split_source(split_source, flat_source, tmp_path):
    create_image(99).save(split_source / "099.bmp")
    flat_splits = read_splits(build_small_dataset(flat_source, tmp_path / "flat"))
    assert flat_splits != SOURCE_SPLITS
    hashed_dataset = build_small_dataset(split_source, tmp_path / "hashed", splits="hash")
    assert read_splits(hashed_dataset).items() > flat_splits.items()
    named_dataset = build_small_dataset(split_source, tmp_path / "named", splits="test")
    assert gapgen.info(named_dataset).rows == {"test": IMAGE_COUNT + 1}


def test_duplicates_of_held_out_images_are_dropped_from_train(split_source, tmp_path, caplog):
    shutil.copy(split_source / "test_images/cats/006.bmp", split_source / "Train")
    ImageOps.mirror(create_image(4, (320, 240))).save(split_source / "Train/004.png")
    dataset = build_small_dataset(split_source, tmp_path / "dataset")
    assert read_splits(dataset) == SOURCE_SPLITS
    skip_reasons = read_skip_reasons(dataset)
    assert skip_reasons["Train/006.bmp"] == skip_reasons["Train/004.png"] == "copy across splits"
    assert "2 images are skipped because they have a duplicate in another split" in caplog.text


def test_splits_do_not_depend_on_exif_tags_or_filenames(tmp_path):
    exif = Image.Exif()
    exif[0x4746] = 5  # The star rating.
    for name in ("plain", "tagged"):
        (tmp_path / name).mkdir()
    for seed in range(30):
        create_image(seed).save(tmp_path / f"plain/{seed:03d}.jpg")
        create_image(seed).save(tmp_path / f"tagged/{seed:03d} best.jpg", exif=exif)
    plain_splits = read_splits(build_small_dataset(tmp_path / "plain", tmp_path / "plain-dataset"))
    tagged_dataset = build_small_dataset(tmp_path / "tagged", tmp_path / "tagged-dataset")
    assert read_splits(tagged_dataset) == plain_splits
    assert len(set(plain_splits.values())) == 3


def test_overwrite_keeps_artworks_and_splits(flat_source, tmp_path, caplog):
    dataset = build_small_dataset(flat_source, tmp_path / "dataset")
    original_artworks = read_artwork_records(dataset)
    original_splits = read_splits(dataset)

    write_near_duplicates(flat_source)
    build_small_dataset(flat_source, dataset, overwrite=True)
    assert read_artwork_records(dataset) == original_artworks

    for path in flat_source.glob("*.bmp"):
        path.unlink()
    assert read_splits(build_small_dataset(flat_source, dataset, overwrite=True)) == original_splits
    assert "pass this dataset as --splits-from" in caplog.text
    assert read_splits(build_small_dataset(flat_source, tmp_path / "fresh")) != original_splits


def test_source_splits_override_replaced_dataset_with_warning(split_source, tmp_path, caplog):
    dataset = build_small_dataset(split_source, tmp_path / "dataset", splits="hash")
    assert read_splits(build_small_dataset(split_source, dataset, overwrite=True)) == SOURCE_SPLITS
    assert "change their split" in caplog.text


def test_corrupt_replaced_dataset_only_warns(image_directory, small_dataset_copy, caplog):
    (small_dataset_copy / "fingerprints.npy").write_bytes(b"")
    build_small_dataset(image_directory, small_dataset_copy, n=7, overwrite=True)
    assert gapgen.info(small_dataset_copy).rendered == 7
    assert f"Cannot keep the splits of {small_dataset_copy}" in caplog.text


def test_splits_from_applies_to_near_duplicates(split_source, tmp_path):
    reference = build_small_dataset(split_source, tmp_path / "reference")
    source = write_near_duplicates(tmp_path / "edited-images", IMAGE_COUNT + 2)
    dataset = build_small_dataset(source, tmp_path / "dataset", splits_from=reference)
    splits = read_splits(dataset)
    assert splits.items() > SOURCE_SPLITS.items()
    assert str(tmp_path) not in (dataset / "manifest.json").read_text()

    puzzles = gapgen.EndlessPuzzles(source=source, splits_from=reference, **SMALL_BUILD_SETTINGS)
    train_seeds = {seed for seed, split in splits.items() if split == "train"}
    assert {artwork.source_id[:3] for artwork in puzzles.artworks} == train_seeds


def test_exclude_omits_artworks_and_records_no_path(flat_source, related_datasets, tmp_path):
    dataset = build_small_dataset(flat_source, tmp_path / "dataset", exclude=related_datasets)
    assert read_skip_reasons(dataset) == {"000.bmp": "excluded", "001.bmp": "excluded"}
    assert len(read_artwork_records(dataset)) == IMAGE_COUNT - 2
    assert str(related_datasets[0].parent) not in (dataset / "manifest.json").read_text()
