import cv2
import numpy as np
import pytest

from gapgen.dataset.manifest import read_manifest
from gapgen.dataset.reader import read_rows
from gapgen.dataset.schema import create_arrow_schema
from tests.validation.corruption import (
    edit_all_rows,
    edit_manifest,
    edit_test_row,
    read_split_rows,
    transform_piece,
    write_shard,
)
from tests.validation.stages import (
    FRACTURE_SETTINGS,
    WORN_GRID_SETTINGS,
    find_integrity_errors,
    get_errors,
    run_integrity_checks,
)

FILE_CHECK = "Files match their hashes"
SHARD_CHECK = "Shards hold their rows and columns"
LABEL_CHECK = "Labels are valid"
IMAGE_CHECK = "Pieces are whole images"
ALPHA_CHECK = "Alpha is 0 or 255"
COLOUR_CHECK = "No colour under alpha 0"

PNG_16_BIT = cv2.imencode(".png", np.full((32, 32, 4), 65535, np.uint16))[1].tobytes()


def create_piece_edit(transform):
    """Return a row edit that applies `transform` to the pixels of piece 7."""
    return lambda row: transform_piece(row, 7, transform)


def create_pixel_edit(old_alpha, new_rgba):
    """Return a row edit that replaces the first pixel of piece 7 that has `old_alpha`."""

    def replace_pixel(pixels):
        y, x = np.argwhere(pixels[..., 3] == old_alpha)[0]
        pixels[y, x] = new_rgba
        return pixels

    return create_piece_edit(replace_pixel)


def create_bytes_edit(data):
    """Return a row edit that replaces the encoded image of piece 7."""
    return lambda row: row["pieces"][7].update(bytes=data)


def test_unmodified_dataset_passes_every_check(tiny_dataset):
    assert {check.status for check in run_integrity_checks(tiny_dataset).values()} == {"passed"}


@pytest.mark.parametrize("settings", [WORN_GRID_SETTINGS, FRACTURE_SETTINGS])
def test_damage_effects_cause_no_errors(get_dataset, settings):
    assert find_integrity_errors(get_dataset(**settings)) == {}


def test_flipped_bit_is_reported_with_shard_path(dataset):
    shard = read_manifest(dataset).shards[-1]
    data = bytearray((dataset / shard.path).read_bytes())
    data[len(data) // 2] ^= 1
    (dataset / shard.path).write_bytes(data)
    errors = find_integrity_errors(dataset)
    assert errors[FILE_CHECK] == [f"{shard.path} does not have the manifest's SHA-256"]


@pytest.mark.parametrize("size", [None, 5000, 0], ids=["deleted", "truncated", "empty"])
def test_unreadable_shard_fails_and_makes_row_checks_inconclusive(dataset, size):
    shard = read_manifest(dataset).shards[-1]
    path = dataset / shard.path
    if size is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:size])

    checks = run_integrity_checks(dataset)
    assert checks[FILE_CHECK].status == "failed"
    for messages in get_errors(checks).values():
        assert all(shard.path in message for message in messages)
    assert str(dataset) not in str(checks)
    for name in (LABEL_CHECK, ALPHA_CHECK, COLOUR_CHECK):
        assert checks[name].status == "not checked"


@pytest.mark.parametrize("filename", ["artworks.jsonl", "fingerprints.npy", "train/state.json"])
def test_modified_metadata_file_is_reported(dataset, filename):
    (dataset / filename).write_text("corrupt\n")
    assert filename in find_integrity_errors(dataset)[FILE_CHECK][0]


@pytest.mark.parametrize("offset", [-1, 1])
def test_wrong_row_count_is_reported(dataset, offset):
    shard = read_manifest(dataset).splits["test"][0]
    wrong_count = shard.rows + offset
    edit_manifest(dataset, lambda manifest: manifest["splits"]["test"][0].update(rows=wrong_count))
    assert find_integrity_errors(dataset) == {
        SHARD_CHECK: [f"The shard {shard.path} has {shard.rows} rows, not {wrong_count}."]
    }


def test_missing_column_is_reported(dataset):
    manifest = read_manifest(dataset)
    shard = manifest.shards[0]
    incomplete_schema = create_arrow_schema(manifest.spec).remove(2)
    write_shard(dataset, shard, list(read_rows(dataset, [shard])), incomplete_schema)
    assert shard.path in find_integrity_errors(dataset)[SHARD_CHECK][0]


@pytest.mark.parametrize(
    ("edit", "check_name", "expected_text"),
    [
        (create_pixel_edit(255, (9, 9, 9, 254)), ALPHA_CHECK, "piece 7"),
        (create_pixel_edit(0, (0, 0, 0, 1)), ALPHA_CHECK, "piece 7"),
        (create_pixel_edit(0, (1, 0, 0, 0)), COLOUR_CHECK, "piece 7"),
        (create_pixel_edit(0, (255, 255, 255, 0)), COLOUR_CHECK, "piece 7"),
        (create_piece_edit(np.zeros_like), IMAGE_CHECK, "piece 7 is empty"),
        (create_piece_edit(lambda pixels: pixels[1:]), IMAGE_CHECK, "32 x 32"),
        (create_bytes_edit(PNG_16_BIT), IMAGE_CHECK, "8-bit"),
        (create_bytes_edit(b"not an image"), IMAGE_CHECK, "piece 7"),
        (create_bytes_edit(None), IMAGE_CHECK, "piece 7"),
        (lambda row: row["pieces"].pop(), IMAGE_CHECK, "8 pieces, not 9"),
        (lambda row: row.update(positions=[0] * 9), LABEL_CHECK, "two pieces one cell"),
        (lambda row: row.update(title=None), LABEL_CHECK, "title is null"),
    ],
)
def test_corrupt_row_fails_one_check_with_its_location(dataset, edit, check_name, expected_text):
    location = edit_test_row(dataset, edit)
    errors = find_integrity_errors(dataset)
    assert list(errors) == [check_name]
    [message] = errors[check_name]
    assert message.startswith(location)
    assert expected_text in message


def test_duplicate_row_id_is_reported(dataset):
    existing_id = read_split_rows(dataset, "train")[0]["id"]
    location = edit_test_row(dataset, lambda row: row.update(id=existing_id))
    assert find_integrity_errors(dataset)[LABEL_CHECK][0].startswith(location)


def test_all_errors_are_counted_and_five_are_listed(dataset):
    edit_all_rows(dataset, create_pixel_edit(0, (5, 5, 5, 0)))
    checks = run_integrity_checks(dataset)
    assert list(get_errors(checks)) == [COLOUR_CHECK]
    assert checks[COLOUR_CHECK].detail.startswith("20 faults")
    assert len(checks[COLOUR_CHECK].faults) == 5
