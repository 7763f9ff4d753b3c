"""A shard's cache key covers every input of its bytes."""

import dataclasses
import shutil
from pathlib import Path

import pytest

from gapgen.artwork import Artwork
from gapgen.builder import provenance
from gapgen.builder.provenance import Provenance
from gapgen.builder.shards import plan_shards
from gapgen.dataset.manifest import get_library_versions
from gapgen.framing import Crop
from gapgen.recipe import Recipe, create_recipe
from gapgen.render.renderer import Renderer
from tests.builder.helpers import InMemoryProvider, create_artwork
from tests.builder.recipe_sampling import ScaleBrightness, sample_recipe_pair

SHAPE_MODEL_DIRECTORY = Path(__file__).parents[1] / "released/0.2.0/shapes"
ROWS_PER_SHARD = 25
# These artworks fill one shard and start a second.
ARTWORKS = [create_artwork(str(index), split="train", puzzles=1) for index in range(30)]
CHANGED_ARTWORK_FIELDS = {
    "source_id": "other",
    "photo": "other",
    "sha256": "0" * 64,
    "image_url": "https://example.org/other.jpg",
    "metadata": {"title": "other"},
    "width": 101,
    "height": 101,
    "split": "test",
    "puzzles": 2,
    "crop": Crop(1, 1, 96, 96),
}


def create_small_recipe(**settings):
    return create_recipe(**{"grid": 2, "piece_size": 24, "shapes": "square"} | settings)


def compute_shard_keys(recipe, artworks=ARTWORKS, source=None):
    source = source or InMemoryProvider()
    renderer = Renderer.from_recipe(recipe)
    plan = Provenance.from_recipe(recipe, renderer, source).create_plan(artworks, "", {})
    return [task.key for task in plan_shards(renderer, plan, None, source, artworks)]


def replace_artwork(index, **fields):
    artworks = ARTWORKS.copy()
    artworks[index] = dataclasses.replace(artworks[index], **fields)
    return artworks


def test_keys_are_deterministic_and_unique():
    keys = compute_shard_keys(create_small_recipe())
    assert keys == compute_shard_keys(create_small_recipe())
    assert len(set(keys)) == len(keys) == 2


@pytest.mark.parametrize("setting_name", Recipe.model_fields)
def test_keys_change_with_each_recipe_setting(setting_name, related_datasets):
    for seed in range(2):
        recipes = sample_recipe_pair(setting_name, related_datasets, seed)
        first_keys, second_keys = map(compute_shard_keys, recipes)
        assert set(first_keys).isdisjoint(second_keys)


@pytest.mark.parametrize("field_name", [field.name for field in dataclasses.fields(Artwork)])
def test_key_changes_with_each_artwork_field(field_name):
    recipe = create_small_recipe()
    changed_artworks = replace_artwork(0, **{field_name: CHANGED_ARTWORK_FIELDS[field_name]})
    assert compute_shard_keys(recipe)[0] not in compute_shard_keys(recipe, changed_artworks)


@pytest.mark.parametrize("distractors", [0, 1])
def test_artwork_of_next_shard_changes_key_only_as_distractor_source(distractors):
    recipe = create_small_recipe(distractors=distractors)
    changed_artworks = replace_artwork(ROWS_PER_SHARD, sha256="0" * 64)
    is_changed = compute_shard_keys(recipe)[0] != compute_shard_keys(recipe, changed_artworks)[0]
    assert is_changed == (distractors > 0)


def test_keys_change_with_state_of_effect():
    recipes = [create_small_recipe(effect=ScaleBrightness(gain)) for gain in (0.5, 0.75)]
    first_keys, second_keys = map(compute_shard_keys, recipes)
    assert set(first_keys).isdisjoint(second_keys)


@pytest.mark.parametrize(
    ("role", "definition"),
    [
        ("effect", "def plugin(piece, rng): return piece // {}"),
        ("cut", "def plugin(recipe, rng): return Fragments(recipe, split_canvas({}))"),
    ],
)
def test_keys_change_with_code_of_plugin(role, definition):
    preamble = (
        "from gapgen import Fragments\n"
        "def split_canvas(x):\n"
        "    return [[(a, 0), (b, 0), (b, 48), (a, 48)] for a, b in ((0, x), (x, 48))]\n"
    )
    keys = []
    for constant in (20, 24):
        namespace = {"__name__": "__main__"}
        exec(preamble + definition.format(constant), namespace)
        keys += compute_shard_keys(create_small_recipe(**{role: namespace["plugin"]}))
    assert len(set(keys)) == len(keys)


def test_keys_change_with_code_of_source():
    recipe = create_small_recipe()
    source = InMemoryProvider()
    source.code_hash = "other code"
    assert set(compute_shard_keys(recipe)).isdisjoint(compute_shard_keys(recipe, source=source))


def test_keys_change_with_weights_of_shape_model(tmp_path):
    model_directory = shutil.copytree(SHAPE_MODEL_DIRECTORY, tmp_path / "shapes")
    recipe = create_small_recipe(shapes=model_directory)
    original_keys = compute_shard_keys(recipe)
    (weights_path,) = model_directory.glob("*.safetensors")
    weights = bytearray(weights_path.read_bytes())
    weights[-4] ^= 1  # Flip the lowest mantissa bit of one weight.
    weights_path.write_bytes(weights)
    assert set(original_keys).isdisjoint(compute_shard_keys(recipe))


def test_keys_change_with_library_versions_and_canvas_revision(monkeypatch):
    recipe = create_small_recipe()
    keys = compute_shard_keys(recipe)
    for library in get_library_versions():
        versions = get_library_versions() | {library: "other"}
        monkeypatch.setattr(provenance, "get_library_versions", versions.copy)
        keys += compute_shard_keys(recipe)
    monkeypatch.setattr(provenance, "CANVAS_REVISION", 0)
    keys += compute_shard_keys(recipe)
    assert len(set(keys)) == len(keys)
