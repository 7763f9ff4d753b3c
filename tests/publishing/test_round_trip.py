"""Property: importing an export restores the spec and every value of every column."""

from dataclasses import replace

import numpy as np
import pytest

import gapgen
from gapgen.artwork import METADATA_COLUMNS, SPLITS
from gapgen.dataset.manifest import read_manifest
from gapgen.dataset.reader import read_rows
from gapgen.dataset.schema import decode_row
from tests.support.factories import create_image

HDF5_RECIPES = {
    "plain": {"grid": 3},
    "eroded and worn": {"grid": 2, "erosion": 1, "wear": 0.5},
}
FOLDERS_RECIPES = HDF5_RECIPES | {
    "rectangular": {"grid": "2x3"},
    "incomplete": {"grid": 3, "rotate": "quarter", "missing": 2, "distractors": 1},
    "fractured": {"grid": 2, "cut": "fracture", "rotate": "free", "distractors": 1},
    "loose": {"pieces": "2-5", "cut": "fracture", "rotate": "free"},
}
# Text that a CSV writer, a spreadsheet or a number parser could alter.
TEXT_TOKENS = (*"=+-@',;|\"\\", "a b", "a\tb", "a\nb", "a\r\nb", "007", "1e3", "NaN", "é", "漢字")
WHITESPACE_TOKENS = (" ", "\t", "\n", "\r", "\xa0")
# `read_table` cannot distinguish the last two from each other, or from `source_id`.
EXTRA_COLUMNS = ("label", "source_i_d", "sourceid")

pytestmark = pytest.mark.parametrize("seed", [0, 1])


def generate_text(rng):
    return "".join(rng.choice(TEXT_TOKENS + 2 * WHITESPACE_TOKENS, rng.integers(1, 5)))


def generate_row(rng, name, recipe, text_columns):
    """Cut a random image, and return it as a row with random IDs, scale and metadata."""
    image_seed, distractor_seed, cut_seed = rng.integers(2**31, size=3).tolist()
    puzzle = gapgen.cut(
        create_image(image_seed),
        others=[create_image(distractor_seed)],
        piece_size=24,
        seed=cut_seed,
        **recipe,
    )
    pieces = puzzle.pieces.copy()
    pieces[0] = rng.integers(0, 256, pieces[0].shape)  # Partial alpha, and colour under alpha 0.
    filled_columns = rng.choice(text_columns, len(text_columns) - 1, replace=False).tolist()
    puzzle = replace(
        puzzle,
        pieces=pieces,
        # Wear and fading are applied after `blank` is computed, so the pixels do not determine it.
        blank=rng.random(len(pieces)) < 0.5 if puzzle.grid else None,
    )
    return {
        **puzzle.to_columns(),
        "id": generate_text(rng) + name,
        "source_id": generate_text(rng) + name + generate_text(rng),
        "scale": rng.uniform(0.01, 3),
        **{column: generate_text(rng) for column in filled_columns},
    }


def generate_spec_fields(rng):
    """Return random values for the fields of a spec that cannot be inferred from puzzles."""
    numbers = {name: rng.random() for name in ("erosion", "wear", "fade", "mm_per_pixel")}
    flags = {name: rng.random() < 0.5 for name in ("recoloured", "lifelike", "real")}
    return numbers | flags | {"extra_text": EXTRA_COLUMNS}


def write_random_dataset(out, seed, recipe):
    """Write a dataset with one or two random puzzles in each split."""
    rng = np.random.default_rng(seed)
    text_columns = (*METADATA_COLUMNS, *EXTRA_COLUMNS)
    puzzles_by_split = {
        split: [
            generate_row(rng, f"{split}-{row_index}", recipe, text_columns)
            for row_index in range(rng.integers(1, 3))
        ]
        for split in SPLITS
    }
    return gapgen.write_dataset(puzzles_by_split, out, spec=generate_spec_fields(rng)).path


def read_decoded_rows(dataset):
    """Return every column of every row by split, with the pieces as pixels."""
    return {
        split: [row | {"pieces": decode_row(row).pieces} for row in read_rows(dataset, shards)]
        for split, shards in read_manifest(dataset).splits.items()
    }


def assert_round_trip_is_identity(dataset, tmp_path, **export_options):
    exported = gapgen.export(dataset, tmp_path / "export", workers=1, **export_options).path
    imported = gapgen.import_dataset(exported, tmp_path / "imported", workers=1).path
    np.testing.assert_equal(read_decoded_rows(imported), read_decoded_rows(dataset))
    assert read_manifest(imported).spec == read_manifest(dataset).spec
    assert read_manifest(imported).names_artworks == read_manifest(dataset).names_artworks


@pytest.mark.parametrize("gzip", [False, True], ids=["uncompressed", "gzip"])
@pytest.mark.parametrize("recipe_name", HDF5_RECIPES)
def test_hdf5_round_trip_is_identity(tmp_path, seed, recipe_name, gzip):
    dataset = write_random_dataset(tmp_path / "dataset", seed, HDF5_RECIPES[recipe_name])
    assert_round_trip_is_identity(dataset, tmp_path, format="hdf5", gzip=gzip)


@pytest.mark.parametrize("recipe_name", FOLDERS_RECIPES)
def test_folders_round_trip_is_identity(tmp_path, seed, recipe_name):
    recipe = FOLDERS_RECIPES[recipe_name]
    dataset = write_random_dataset(tmp_path / "dataset", seed, recipe)
    assert_round_trip_is_identity(dataset, tmp_path, format="folders")


def test_round_trip_keeps_source_ids_marked_as_placeholders(tmp_path, seed):
    puzzle = gapgen.cut(create_image(seed), grid=2, piece_size=24)
    dataset = gapgen.write_dataset({"test": [replace(puzzle, source_id="")]}, tmp_path / "data")
    assert not read_manifest(dataset.path).names_artworks
    assert_round_trip_is_identity(dataset.path, tmp_path, format=("hdf5", "folders")[seed])
