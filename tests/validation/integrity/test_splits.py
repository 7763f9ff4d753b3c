import json

import numpy as np
import pytest
from PIL import Image

import gapgen
from gapgen.artwork import Artwork
from gapgen.dataset.manifest import read_manifest
from gapgen.dataset.reader import read_artworks
from gapgen.dataset.schema import encode_row
from gapgen.images.canvas import Canvas
from gapgen.images.decode import decode_photo
from gapgen.images.duplicates.fingerprints import compute_fingerprint
from gapgen.recipe import create_recipe
from gapgen.render.pipeline import render_puzzle
from gapgen.render.renderer import Renderer
from gapgen.utils.hashing import RandomStreams
from tests.support.factories import create_image, encode_image
from tests.validation.corruption import (
    edit_test_row,
    read_split_rows,
    remove_provenance,
    update_file_hashes,
)
from tests.validation.stages import WORN_GRID_SETTINGS, find_integrity_errors, run_integrity_checks

ARTWORK_CHECK = "No artwork in two splits"
FINGERPRINT_CHECK = "No near-duplicate across splits, by fingerprint"
PIXEL_CHECK = "No near-duplicate across splits, by pixels"


def create_near_duplicate(image_path):
    """Return a downscaled and recompressed JPEG of an image file."""
    with Image.open(image_path) as image:
        resized = image.convert("RGB").resize((image.width * 3 // 4, image.height * 3 // 4))
    return encode_image(resized, quality=70)


def replace_test_puzzle(dataset, image_bytes):
    """Replace a test row's puzzle with a new cut of an image, and keep the row's identifiers.

    Return the row's location in error messages.
    """
    manifest = read_manifest(dataset)
    settings = manifest.recipe or manifest.spec.model_dump(include={"grid", "piece_size"})
    recipe = create_recipe(create_recipe(**settings), shapes="outline")
    renderer = Renderer.from_recipe(recipe)
    canvas = Canvas.from_photo(decode_photo(image_bytes, recipe.canvas_size), renderer.framing)
    puzzle = render_puzzle(canvas, renderer, RandomStreams(99, "planted"))
    new_row = encode_row("", puzzle, Artwork("", "", ""), 1)
    puzzle_columns = {column: new_row[column] for column in puzzle.to_columns()}
    return edit_test_row(dataset, lambda row: row.update(puzzle_columns))


def build_shared_background_dataset(directory, patch_size, patch_position):
    """Build a dataset from 96 px images that differ only in one square patch."""
    image_directory = directory / "images"
    image_directory.mkdir()
    for seed in range(1, 25):
        bits = np.unpackbits(np.uint8([seed * 37 % 256, seed * 11 % 256]))
        quadrant_colours = 255 * bits[:12].reshape(2, 2, 3)
        patch = Image.fromarray(quadrant_colours).resize(
            (patch_size, patch_size), Image.Resampling.NEAREST
        )
        image = create_image(0, (96, 96))
        image.paste(patch, patch_position)
        image.save(image_directory / f"{seed}.bmp")
    summary = gapgen.build(
        source=image_directory, out=directory / "dataset", grid=3, piece_size=32, workers=1
    )
    assert len(summary.rows) > 1
    return summary.path


def test_artwork_in_two_splits_is_reported(dataset):
    source_id = read_split_rows(dataset, "train")[0]["source_id"]
    location = edit_test_row(dataset, lambda row: row.update(source_id=source_id))
    [message] = find_integrity_errors(dataset)[ARTWORK_CHECK]
    assert location in message
    assert "train/" in message


def test_unlisted_artwork_is_reported(dataset):
    location = edit_test_row(dataset, lambda row: row.update(source_id="unlisted"))
    assert location in find_integrity_errors(dataset)[ARTWORK_CHECK][0]


@pytest.mark.parametrize("key", ["photo", "sha256"])
def test_image_shared_by_artworks_of_two_splits_is_reported(dataset, key):
    path = dataset / "artworks.jsonl"
    artworks = [json.loads(line) for line in path.read_text().splitlines()]
    artworks[-1][key] = artworks[0][key]
    path.write_text("".join(json.dumps(artwork) + "\n" for artwork in artworks))
    update_file_hashes(dataset)

    [message] = find_integrity_errors(dataset)[ARTWORK_CHECK]
    assert artworks[0]["source_id"] in message
    assert artworks[-1]["source_id"] in message


def test_near_duplicate_is_detected_by_fingerprint_and_by_pixels(dataset, image_directory):
    source_ids = [artwork.source_id for artwork in read_artworks(dataset)]
    near_duplicate = create_near_duplicate(image_directory / source_ids[0])
    line_index = source_ids.index(read_split_rows(dataset, "test")[1]["source_id"])
    fingerprints = np.load(dataset / "fingerprints.npy")
    fingerprints[line_index] = compute_fingerprint(decode_photo(near_duplicate, 96))
    np.save(dataset / "fingerprints.npy", fingerprints)
    location = replace_test_puzzle(dataset, near_duplicate)

    errors = find_integrity_errors(dataset)
    assert list(errors) == [FINGERPRINT_CHECK, PIXEL_CHECK]
    assert all(location in messages[0] for messages in errors.values())


def test_pickled_fingerprints_are_rejected(dataset):
    np.save(dataset / "fingerprints.npy", np.array([{}] * 20), allow_pickle=True)
    update_file_hashes(dataset)
    assert list(find_integrity_errors(dataset)) == [FINGERPRINT_CHECK]


@pytest.mark.parametrize(
    "settings",
    [{}, {"grid": 5, "missing": 2, "rotate": "quarter"}, {"cut": "fracture", "rotate": "free"}],
)
def test_near_duplicate_with_other_masks_is_detected_by_pixels(
    copy_dataset, image_directory, settings
):
    dataset = copy_dataset(**settings)
    original_row = read_split_rows(dataset, "train")[3]
    near_duplicate = create_near_duplicate(image_directory / original_row["source_id"])
    location = replace_test_puzzle(dataset, near_duplicate)

    errors = find_integrity_errors(dataset)
    assert list(errors) == [PIXEL_CHECK]
    assert location in errors[PIXEL_CHECK][0]
    assert original_row["id"] in errors[PIXEL_CHECK][0]


def test_dataset_without_provenance_is_checked_by_pixels_only(dataset, image_directory):
    remove_provenance(dataset)
    checks = run_integrity_checks(dataset)
    assert checks[ARTWORK_CHECK].status == "not checked"
    assert checks[FINGERPRINT_CHECK].status == "not checked"
    assert checks[PIXEL_CHECK].status == "passed"

    source_id = read_split_rows(dataset, "validation")[0]["source_id"]
    replace_test_puzzle(dataset, create_near_duplicate(image_directory / source_id))
    assert list(find_integrity_errors(dataset)) == [PIXEL_CHECK]


def test_near_duplicate_within_one_split_passes(dataset, image_directory):
    source_id = read_split_rows(dataset, "test")[0]["source_id"]
    replace_test_puzzle(dataset, create_near_duplicate(image_directory / source_id))
    assert find_integrity_errors(dataset) == {}


def test_wear_makes_pixel_check_inconclusive(get_dataset):
    checks = run_integrity_checks(get_dataset(**WORN_GRID_SETTINGS))
    assert checks[FINGERPRINT_CHECK].status == "passed"
    assert checks[PIXEL_CHECK].status == "not checked"


def test_different_objects_on_one_background_are_not_near_duplicates(tmp_path):
    dataset = build_shared_background_dataset(tmp_path, patch_size=24, patch_position=(36, 36))
    remove_provenance(dataset)
    assert run_integrity_checks(dataset)[PIXEL_CHECK].status == "passed"


def test_fingerprints_distinguish_images_that_differ_only_between_pieces(tmp_path):
    dataset = build_shared_background_dataset(tmp_path, patch_size=8, patch_position=(28, 28))
    assert find_integrity_errors(dataset) == {}
    remove_provenance(dataset)
    assert PIXEL_CHECK in find_integrity_errors(dataset)


def test_pixel_check_detects_only_the_injected_duplicate_in_real_artworks(real_data, tmp_path):
    image_directory = real_data / "met" / "images"
    dataset = gapgen.build(source=image_directory, out=tmp_path / "met", grid=5, piece_size=32).path
    remove_provenance(dataset)
    assert run_integrity_checks(dataset)[PIXEL_CHECK].status == "passed"

    source_id = read_split_rows(dataset, "train")[0]["source_id"]
    location = replace_test_puzzle(dataset, create_near_duplicate(image_directory / source_id))
    [message] = find_integrity_errors(dataset)[PIXEL_CHECK]
    assert location in message
