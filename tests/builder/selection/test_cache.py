import errno
from functools import partial

import pytest

from gapgen.artwork import SkippedImage
from gapgen.builder.selection import cache
from gapgen.builder.selection.cache import compute_selection_key, get_cached_selection
from gapgen.dataset.manifest import Origin, get_library_versions
from gapgen.recipe import Recipe, create_recipe
from gapgen.utils.executors import open_process_pool
from tests.builder.helpers import InMemoryProvider
from tests.builder.recipe_sampling import sample_recipe_pair
from tests.support.factories import create_image

IMAGES = {str(seed): create_image(seed) for seed in range(3)}
SETTINGS_WITHOUT_EFFECT_ON_SELECTION = {
    "cut",
    "distractors",
    "effect",
    "erosion",
    "fade",
    "license",
    "missing",
    "rotate",
    "shapes",
    "wear",
}


def get_selection(source, cache_directory, **options):
    recipe = create_recipe(grid=2, piece_size=24, per_image=2)
    open_pool = partial(open_process_pool, 1)
    return get_cached_selection(recipe, source, cache_directory, open_pool, **options)


@pytest.mark.parametrize("setting_name", Recipe.model_fields)
def test_key_changes_exactly_with_settings_that_affect_selection(setting_name, related_datasets):
    for seed in range(3):
        recipes = sample_recipe_pair(setting_name, related_datasets, seed)
        keys = {compute_selection_key(recipe, InMemoryProvider()) for recipe in recipes}
        assert len(keys) == (1 if setting_name in SETTINGS_WITHOUT_EFFECT_ON_SELECTION else 2)


@pytest.mark.parametrize("is_pinned", [False, True])
@pytest.mark.parametrize(
    ("attribute", "value"),
    [("origin", Origin(revision="other images")), ("code_hash", "other code"), ("default_n", 5)],
)
def test_key_changes_with_source(attribute, value, is_pinned):
    recipe = create_recipe(source="sample")
    source = InMemoryProvider()
    original_key = compute_selection_key(recipe, source, is_pinned=is_pinned)
    setattr(source, attribute, value)
    assert compute_selection_key(recipe, source, is_pinned=is_pinned) != original_key


def test_key_changes_with_library_versions_canvas_revision_and_puzzle_limit(monkeypatch):
    compute_key = partial(compute_selection_key, create_recipe(), InMemoryProvider())
    keys = [compute_key(), compute_key(max_puzzles=1), compute_key(max_puzzles=2)]
    for library in get_library_versions():
        versions = get_library_versions() | {library: "other"}
        monkeypatch.setattr(cache, "get_library_versions", versions.copy)
        keys.append(compute_key())
    monkeypatch.setattr(cache, "CANVAS_REVISION", 0)
    keys.append(compute_key())
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(
    ("catalog", "is_pinned", "expected_key_count"),
    [("hub", True, 1), ("api", True, 1), ("hub", False, 2), ("objects.csv", True, 2)],
)
def test_only_pinned_key_ignores_updates_of_live_catalogue(catalog, is_pinned, expected_key_count):
    recipe = create_recipe(source="met", catalog=catalog)
    sources = [InMemoryProvider(origin=Origin(revision=day)) for day in ("monday", "tuesday")]
    keys = {compute_selection_key(recipe, source, is_pinned=is_pinned) for source in sources}
    assert len(keys) == expected_key_count


def test_cache_hit_reads_no_image(tmp_path):
    expected = get_selection(InMemoryProvider(IMAGES), tmp_path)
    source = InMemoryProvider(IMAGES)
    assert get_selection(source, tmp_path) == expected
    assert source.taken_ids == []


@pytest.mark.parametrize("filename", ["artworks.jsonl", "fingerprints.npy"])
def test_corrupt_entry_is_rewritten(tmp_path, filename):
    expected = get_selection(InMemoryProvider(IMAGES), tmp_path)
    path = expected.directory / filename
    content = path.read_bytes()
    path.write_bytes(content.splitlines(keepends=True)[0])
    assert get_selection(InMemoryProvider(IMAGES), tmp_path) == expected
    assert path.read_bytes() == content


@pytest.mark.parametrize(("is_pinned", "expected_count"), [(False, 2), (True, 3)])
def test_missing_remote_image_invalidates_only_unpinned_entry(tmp_path, is_pinned, expected_count):
    get_selection(InMemoryProvider(IMAGES, is_remote=True), tmp_path, is_pinned=is_pinned)
    source = InMemoryProvider({name: IMAGES[name] for name in "01"}, is_remote=True)
    source.unavailable_images = [SkippedImage("2", "gone")]
    assert len(get_selection(source, tmp_path, is_pinned=is_pinned).artworks) == expected_count


def test_max_puzzles_truncates_selection(tmp_path):
    artworks = get_selection(InMemoryProvider(IMAGES), tmp_path, max_puzzles=3).artworks
    assert [artwork.puzzles for artwork in artworks] == [2, 1]


def test_write_failure_is_error_only_for_pinned_selection(tmp_path, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(cache, "write_selection", raise_disk_full)
    assert len(get_selection(InMemoryProvider(IMAGES), tmp_path).artworks) == len(IMAGES)
    with pytest.raises(OSError, match="No space"):
        get_selection(InMemoryProvider(IMAGES), tmp_path, is_pinned=True)
