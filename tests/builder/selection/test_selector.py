"""Selection from in-memory images, without rendering."""

import re
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageOps

from gapgen import GapgenError
from gapgen.artwork import SPLITS, compute_rank
from gapgen.builder.selection import candidates
from gapgen.builder.selection.selector import select_artworks
from gapgen.recipe import create_recipe
from gapgen.utils.executors import open_process_pool
from tests.builder.helpers import InMemoryProvider
from tests.support.factories import create_image, read_artwork_records

IMAGES = {f"{seed:03d}": create_image(seed) for seed in range(40)}


def select_from_source(source, **settings):
    recipe = create_recipe(**{"grid": 2, "piece_size": 24} | settings)
    with open_process_pool(1) as pool:
        return select_artworks(recipe, source, pool)


def select_from_images(images_by_id, **settings):
    return select_from_source(InMemoryProvider(images_by_id), **settings)


def sort_by_rank(source_ids, seed=0):
    return sorted(source_ids, key=lambda source_id: compute_rank(seed, source_id))


def count_puzzles(selection):
    puzzle_counts = Counter()
    for artwork in selection.artworks:
        puzzle_counts[artwork.split] += artwork.puzzles
    return puzzle_counts


def get_skip_reasons(selection):
    return {image.source_id: image.reason for image in selection.skipped_images}


@pytest.fixture(scope="module")
def split_by_id():
    return {artwork.source_id: artwork.split for artwork in select_from_images(IMAGES).artworks}


def test_top_ranked_artworks_fill_quotas_exactly(split_by_id):
    selection = select_from_images(IMAGES, n=40, per_image=4, seed=5)
    assert count_puzzles(selection) == {"train": 28, "validation": 6, "test": 6}
    assert len(selection.fingerprints) == len(selection.artworks)
    test_ids = sort_by_rank((name for name in IMAGES if split_by_id[name] == "test"), seed=5)
    test_artworks = [artwork for artwork in selection.artworks if artwork.split == "test"]
    assert [(artwork.source_id, artwork.puzzles) for artwork in test_artworks] == [
        (test_ids[0], 4),
        (test_ids[1], 2),
    ]


def test_excessive_n_reports_skip_reasons_and_largest_possible_n():
    images = IMAGES | {"grey": Image.new("RGB", (99, 99), "grey")}
    with pytest.raises(GapgenError, match=r"ratios 70/15/15.*Skipped: 1 flat") as error:
        select_from_images(images, n=1000, per_image=2)
    max_count = int(re.search(r"largest possible n is (\d+)", str(error.value))[1])
    with pytest.raises(GapgenError, match="Too few"):
        select_from_images(images, n=max_count + 1, per_image=2)
    assert count_puzzles(select_from_images(images, n=max_count, per_image=2)).total() == max_count


def test_small_images_are_reported_with_remedy(caplog):
    small_image = {"small": create_image(1, (20, 20))}
    remedy = "decrease --piece-size or increase --max-enlarge"
    with pytest.raises(GapgenError, match=f"no usable artwork.*{remedy}.*small: 20 x 20 px"):
        select_from_images(small_image)
    selection = select_from_images(small_image | {"large": create_image(0)})
    assert get_skip_reasons(selection) == {"small": "too small"}
    assert re.search(f"1 artworks are too small.*{remedy}", caplog.text)


def test_split_does_not_depend_on_grid_n_or_seed(split_by_id):
    # The thumbnails are large enough only for the 2 x 2 grid.
    thumbnails = {f"{seed:03d} small": create_image(seed, (64, 48)) for seed in range(40)}
    for settings in [{}, {"grid": 5}, {"seed": 1, "n": 10}, {"seed": 2, "n": 20}]:
        for artwork in select_from_images(thumbnails | IMAGES, **settings).artworks:
            assert artwork.split == split_by_id[artwork.source_id]


def test_burst_of_similar_frames_yields_one_artwork():
    frames = {
        f"{seed}-{offset}": create_image(seed, (240, 160)).crop((offset, 0, 200 + offset, 160))
        for seed in range(3)
        for offset in range(0, 24, 3)
    }
    artworks = select_from_images(frames).artworks
    assert sorted(artwork.source_id[0] for artwork in artworks) == ["0", "1", "2"]


def test_cross_split_search_removes_duplicates_that_grouping_missed(monkeypatch):
    monkeypatch.setattr(candidates, "group_duplicates", lambda rows: np.arange(len(rows)))
    originals = dict(list(IMAGES.items())[:10])
    mirrors = {f"{name} mirror": ImageOps.mirror(image) for name, image in originals.items()}
    selection = select_from_images(originals | mirrors)
    assert set(get_skip_reasons(selection).values()) == {"near duplicate"}
    image_splits = {(artwork.source_id[:3], artwork.split) for artwork in selection.artworks}
    assert len(image_splits) == len(originals)


def test_named_split_takes_every_artwork():
    assert count_puzzles(select_from_images(IMAGES, splits="test", n=9)) == {"test": 9}


def test_only_rejects_empty_split():
    with pytest.raises(GapgenError, match="test split is empty"):
        select_from_images({"000": IMAGES["000"]}, splits="train", only="test")


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("size", [(160, 120), (240, 180)], ids=["identical", "resized"])
def test_exclude_skips_artworks_and_their_near_duplicates(related_datasets, size, is_remote):
    excluded_dataset = related_datasets[0]
    assert list(read_artwork_records(excluded_dataset)) == ["000.bmp"]
    images = {str(seed): create_image(seed, size) for seed in range(3)}
    source = InMemoryProvider(images, is_remote=is_remote)
    selection = select_from_source(source, exclude=excluded_dataset, splits="test", n=2)
    assert {artwork.source_id for artwork in selection.artworks} == {"1", "2"}
    assert get_skip_reasons(selection) == {"0": "excluded"}


@pytest.mark.parametrize(
    ("setting_name", "message"),
    [("exclude", "Cannot exclude"), ("splits_from", "Cannot keep the splits of")],
)
def test_missing_related_dataset_is_error(tmp_path, setting_name, message):
    with pytest.raises(GapgenError, match=message):
        select_from_images({}, **{setting_name: tmp_path / "absent"})


def test_remote_source_is_read_only_until_splits_are_full(split_by_id):
    ranked_ids = sort_by_rank(IMAGES)
    source = InMemoryProvider({name: IMAGES[name] for name in ranked_ids}, is_remote=True)
    selection = select_from_source(source, n=7)
    assert selection.artworks == select_from_images(IMAGES, n=7).artworks
    last_index = max(ranked_ids.index(artwork.source_id) for artwork in selection.artworks)
    assert source.taken_ids == ranked_ids[: last_index + 1]
    assert len(source.taken_ids) < len(IMAGES)
    assert {artwork.split for artwork in selection.artworks} == set(SPLITS)


def test_remote_near_duplicate_is_replaced_by_next_candidate():
    first_id, duplicate_id, next_id, unused_id = sort_by_rank("abcd")
    images = {
        first_id: create_image(0),
        duplicate_id: create_image(0, (320, 240)),
        next_id: create_image(1),
        unused_id: create_image(2),
    }
    source = InMemoryProvider(images, is_remote=True)
    selection = select_from_source(source, splits="test", n=2)
    assert [artwork.source_id for artwork in selection.artworks] == [first_id, next_id]
    assert source.batch_sizes == [2, 1]
