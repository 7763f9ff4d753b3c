"""Damage and distractors in built datasets."""

from dataclasses import replace

import datasets
import numpy as np
import pytest
from PIL import Image

import gapgen
from gapgen.builder.shards import plan_shards
from gapgen.dataset.location import open_dataset
from gapgen.dataset.reader import read_artworks
from gapgen.dataset.workspace import BuildPlan
from gapgen.recipe import create_recipe
from gapgen.render.renderer import Renderer
from gapgen.sources.factory import open_source
from tests.support.factories import create_image_directory, read_directory_contents

DISTRACTOR_SETTINGS = {"grid": 2, "piece_size": 24, "distractors": 2}
DAMAGE_SETTINGS = DISTRACTOR_SETTINGS | {
    "n": 14,
    "cut": "fracture",
    "erosion": 1,
    "wear": 0.5,
    "rotate": "free",
    "missing": 1,
}


@pytest.fixture(scope="module")
def excavated_dataset(tmp_path_factory, image_directory):
    """A dataset with every kind of damage, whose smallest splits have just two artworks."""
    out = tmp_path_factory.mktemp("excavated") / "dataset"
    return gapgen.build(source=image_directory, out=out, workers=1, **DAMAGE_SETTINGS).path


def test_bytes_are_independent_of_worker_count(excavated_dataset, image_directory, tmp_path):
    out = tmp_path / "dataset"
    gapgen.build(source=image_directory, out=out, workers=2, **DAMAGE_SETTINGS)
    assert read_directory_contents(out) == read_directory_contents(excavated_dataset)


@pytest.mark.parametrize("row_format", [None, "numpy", "torch"])
def test_assemble_accepts_every_row_format(excavated_dataset, row_format):
    puzzle = gapgen.Puzzle.from_row(gapgen.StoredPuzzles(excavated_dataset, "test")[0])
    split = datasets.load_from_disk(excavated_dataset)["test"]
    assert puzzle.adjacency.shape == (5, 5)
    assert gapgen.assemble(split.with_format(row_format)[0]) == gapgen.assemble(puzzle)


def test_distractors_come_from_other_artworks_of_same_split(tmp_path):
    """Each artwork's red channel encodes its number as 5 * number + 9."""
    source = create_image_directory(tmp_path / "images", 24)
    for path in source.iterdir():
        pixels = np.array(Image.open(path)) // 4
        pixels[..., 0] = 5 * int(path.stem) + 9
        Image.fromarray(pixels).save(path)
    out = tmp_path / "dataset"
    gapgen.build(source=source, out=out, workers=1, per_image=2, **DISTRACTOR_SETTINGS)

    for split in ("train", "validation", "test"):
        puzzles = [gapgen.Puzzle.from_row(row) for row in gapgen.StoredPuzzles(out, split)]
        split_numbers = {int(puzzle.source_id[:3]) for puzzle in puzzles}
        assert len(split_numbers) >= 2
        for puzzle in puzzles:
            target_number = int(puzzle.source_id[:3])
            reds = np.array([piece[piece[..., 3] > 0, 0].mean() for piece in puzzle.pieces])
            piece_numbers = np.rint((reds - 9) / 5)
            distractor_numbers = set(piece_numbers[puzzle.positions < 0])
            assert set(piece_numbers[puzzle.positions >= 0]) == {target_number}
            assert distractor_numbers <= split_numbers - {target_number}
            assert len(distractor_numbers) == min(2, len(split_numbers) - 1)


def test_build_rejects_distractors_for_split_with_one_artwork(image_directory, tmp_path):
    settings = {"source": image_directory, "out": tmp_path / "dataset", "workers": 1}
    with pytest.raises(gapgen.GapgenError, match="validation has only one"):
        gapgen.build(n=7, **settings, **DISTRACTOR_SETTINGS)
    assert gapgen.build(n=14, **settings, **DISTRACTOR_SETTINGS).finished


def test_shard_key_covers_distractor_sources_in_next_shard(excavated_dataset, image_directory):
    directory, manifest = open_dataset(excavated_dataset)
    recipe = create_recipe(source=image_directory, **DAMAGE_SETTINGS)
    artworks = [replace(artwork, puzzles=25) for artwork in read_artworks(directory)]
    plan = BuildPlan(**dict(manifest), rows={"train": 100}, artworks_sha256="")

    def compute_first_shard_key():
        with open_source(recipe) as source:
            source.get_image_file = lambda artwork: artwork.source_id
            return next(plan_shards(Renderer.from_recipe(recipe), plan, None, source, artworks)).key

    original_key = compute_first_shard_key()
    artworks[3] = replace(artworks[3], sha256="0" * 64)
    assert compute_first_shard_key() != original_key
