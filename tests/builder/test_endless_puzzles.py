import copy
import pickle
import shutil

import datasets
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, DistributedSampler

import gapgen
from gapgen.builder import epoch_tracker
from gapgen.builder.selection import cache
from gapgen.sources.cache import get_cache_subdirectory
from tests.support.factories import create_image_directory

SETTINGS = {"grid": 2, "piece_size": 24, "per_image": 2}
DAMAGE_SETTINGS = {"cut": "fracture", "erosion": 1, "wear": 0.5, "rotate": "free", "distractors": 2}


def get_piece_bytes(items):
    return [item["pieces"].numpy().tobytes() for item in items]


@pytest.fixture
def source(tmp_path):
    return create_image_directory(tmp_path / "images", 3)


@pytest.fixture
def create_puzzles(source):
    """Create the endless puzzles of all images in `source`."""

    def create_puzzles(**settings):
        return gapgen.EndlessPuzzles(source=source, splits="train", **SETTINGS | settings)

    return create_puzzles


@pytest.mark.parametrize("damage_settings", [{}, DAMAGE_SETTINGS], ids=["plain", "damaged"])
def test_epoch_zero_equals_built_dataset(image_directory, tmp_path, damage_settings):
    settings = {"source": image_directory, "n": 17, **SETTINGS, **damage_settings}
    dataset = gapgen.build(out=tmp_path / "dataset", workers=1, **settings).path
    for split, rows in datasets.load_from_disk(dataset).items():
        puzzles = gapgen.EndlessPuzzles(split=split, **settings)
        for item, row in zip(puzzles, rows.with_format("torch"), strict=True):
            assert ("adjacency" in item) == bool(damage_settings)
            for column, value in item.items():
                if isinstance(value, str):
                    assert value == row[column]
                else:
                    assert value.dtype == row[column].dtype
                    assert torch.equal(value, row[column])
        assert gapgen.assemble(item) == gapgen.assemble(row)


def test_items_are_deterministic_and_differ_by_seed_epoch_and_index(create_puzzles):
    def render_epoch(epoch, seed=0):
        puzzles = create_puzzles(seed=seed)
        puzzles.set_epoch(epoch)
        return get_piece_bytes(puzzles)

    assert render_epoch(3) == render_epoch(3)
    items = [*render_epoch(0), *render_epoch(1), *render_epoch(2), *render_epoch(0, seed=1)]
    assert len(set(items)) == len(items)


def test_persistent_worker_follows_epoch_and_ranks_do_not_overlap(create_puzzles):
    puzzles = pickle.loads(pickle.dumps(create_puzzles()))
    sampler = DistributedSampler(puzzles, num_replicas=2, rank=0)
    loader = DataLoader(
        puzzles,
        batch_size=None,
        sampler=sampler,
        num_workers=1,
        persistent_workers=True,
        multiprocessing_context="spawn",
    )
    all_items = []
    for epoch in range(2):
        puzzles.set_epoch(epoch)
        sampler.set_epoch(epoch)
        for rank in range(2):
            sampler.rank = rank
            items = get_piece_bytes(loader)
            assert items == get_piece_bytes(puzzles[index] for index in sampler)
            all_items += items
    assert len(set(all_items)) == len(all_items) == 2 * len(puzzles)


def test_items_work_with_default_collation(create_puzzles):
    batch = next(iter(DataLoader(create_puzzles(**DAMAGE_SETTINGS), batch_size=3)))
    assert batch["pieces"].shape == (3, 6, 4, 48, 48)
    assert batch["adjacency"].shape == (3, 6, 6)


def test_deep_copy_has_independent_epoch(create_puzzles):
    puzzles = create_puzzles()
    copy.deepcopy(puzzles).set_epoch(5)
    assert puzzles.epoch == 0


def test_corrupt_cache_is_rewritten_and_then_replaces_source(create_puzzles, source):
    expected = get_piece_bytes(create_puzzles())
    for path in get_cache_subdirectory("canvases").rglob("*.*"):
        path.write_bytes(path.read_bytes()[:-200])
    puzzles = create_puzzles()
    assert get_piece_bytes(puzzles) == expected
    shutil.rmtree(source)
    assert get_piece_bytes(puzzles) == expected
    assert puzzles.canvas(0).shape == (48, 48, 3)


def test_selection_is_reused_until_source_changes(create_puzzles, source, monkeypatch):
    assert len(create_puzzles()) == 6
    with monkeypatch.context() as patch:
        patch.setattr(cache, "select_artworks", lambda *_: pytest.fail("unexpected cache miss"))
        assert len(create_puzzles(wear=1)) == 6
    create_image_directory(source, 1, first=3)
    assert len(create_puzzles()) == 8


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"split": "val"}, gapgen.UsageError, "split must be one of .*, got 'val'"),
        ({"split": "test"}, gapgen.GapgenError, "test split is empty"),
        ({"n": 2, "distractors": 1}, gapgen.GapgenError, "--distractors 0"),
    ],
)
def test_unusable_split_is_rejected(create_puzzles, options, error_type, message):
    with pytest.raises(error_type, match=message):
        create_puzzles(**options)


def test_invalid_epoch_and_index_are_rejected(create_puzzles):
    puzzles = create_puzzles()
    for epoch in (-1, 0.5, 2**63):
        with pytest.raises(gapgen.UsageError, match="epoch must be"):
            puzzles.set_epoch(epoch)
    with pytest.raises(IndexError):
        puzzles[len(puzzles)]


def read_ids(loader):
    return [puzzle_id for batch in loader for puzzle_id in batch["id"]]


def render_ids(puzzles, epoch):
    return [puzzles.render_item(index, epoch)["id"] for index in range(len(puzzles))]


@pytest.mark.filterwarnings("error:.*EndlessPuzzles", "ignore:.*fork")
@pytest.mark.parametrize(("workers", "is_persistent"), [(0, False), (2, False), (2, True)])
def test_loader_advances_epoch_automatically(create_puzzles, workers, is_persistent):
    puzzles = create_puzzles()
    loader = DataLoader(
        puzzles,
        batch_size=4,
        num_workers=workers,
        persistent_workers=is_persistent,
        multiprocessing_context="fork" if workers else None,
    )
    for epoch in range(2):
        assert read_ids(loader) == render_ids(puzzles, epoch)
    assert puzzles[0]["id"] == puzzles[0]["id"] == render_ids(puzzles, 0)[0]
    for _ in range(2):
        puzzles.set_epoch(7)
        assert read_ids(loader) == render_ids(puzzles, 7)


@pytest.mark.parametrize("cause", ["set_epoch", "distributed", "enclosing dataset"])
def test_repeated_epoch_warns_once(create_puzzles, monkeypatch, cause):
    puzzles = create_puzzles()
    if cause == "set_epoch":
        puzzles.set_epoch(0)
    elif cause == "distributed":
        monkeypatch.setenv("WORLD_SIZE", "2")
    else:
        puzzles = ConcatDataset([puzzles])
    loader = DataLoader(puzzles, batch_size=4)
    expected = read_ids(loader)
    with pytest.warns(UserWarning, match="twice in epoch 0.*Call set_epoch") as records:
        assert read_ids(loader) == expected
    assert len(records) == 1


def test_partial_pass_in_worker_warns(monkeypatch):
    monkeypatch.setattr(epoch_tracker, "get_worker_info", object)
    tracker = epoch_tracker.EpochTracker(8)
    assert tracker.assign_epochs([0, 1]) == [0, 0]
    with pytest.warns(UserWarning, match="prefetched.*Call set_epoch"):
        assert tracker.assign_epochs([0, 1]) == [1, 1]


@pytest.mark.filterwarnings("error:.*EndlessPuzzles")
def test_test_split_and_piece_pairs_do_not_advance(create_puzzles, source):
    test_split = gapgen.EndlessPuzzles(source=source, splits="test", split="test", **SETTINGS)
    pairs = gapgen.PiecePairs(create_puzzles(transform=len))
    for dataset in (test_split, pairs):
        loader = DataLoader(dataset, batch_size=4)
        assert get_piece_bytes(loader) == get_piece_bytes(loader)


def test_augmentation_is_deterministic_and_changes_with_epoch(create_puzzles):
    def render_solved(epoch, augment):
        item = create_puzzles(shapes="square", augment=augment).render_item(0, epoch)
        return item["pieces"][item["positions"].argsort()].float()

    def measure_difference(first, second):
        return (first - second).abs().mean()

    augmented = render_solved(0, augment=True)
    plain = render_solved(0, augment=False)
    assert augmented.equal(render_solved(0, augment=True))
    plain_difference = measure_difference(plain, render_solved(1, augment=False))
    assert measure_difference(augmented, plain) > plain_difference + 1
    assert measure_difference(augmented, render_solved(1, augment=True)) > plain_difference + 1


def test_lambda_transform_is_applied_after_pickling(create_puzzles):
    puzzles = pickle.loads(pickle.dumps(create_puzzles(transform=lambda item: item["id"])))
    assert list(puzzles) == render_ids(puzzles, 0)
    with pytest.raises(gapgen.UsageError, match="transform must be callable"):
        create_puzzles(transform="flip")


def test_dataset_supplies_settings_and_splits(tiny_dataset, image_directory):
    puzzles = gapgen.EndlessPuzzles(tiny_dataset, split="test", source=image_directory)
    stored = gapgen.StoredPuzzles(tiny_dataset, "test")
    assert render_ids(puzzles, 0) == [item["id"] for item in stored]
    assert puzzles.spec == stored.spec
    rotated = gapgen.EndlessPuzzles(
        tiny_dataset, split="test", source=image_directory, rotate="quarter"
    )
    assert rotated.artworks == puzzles.artworks
    assert rotated[0]["rotations"].any()


def test_dataset_requires_its_source_and_selection_settings(tiny_dataset, image_directory, source):
    with pytest.raises(gapgen.UsageError, match=r"Pass source=\.\.\."):
        gapgen.EndlessPuzzles(tiny_dataset)
    with pytest.raises(gapgen.UsageError, match=r"got splits\. .*splits_from"):
        gapgen.EndlessPuzzles(tiny_dataset, source=image_directory, splits="train")
    with pytest.raises(gapgen.GapgenError, match="changed or disappeared"):
        gapgen.EndlessPuzzles(tiny_dataset, source=source)
