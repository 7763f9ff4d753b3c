import pytest

from gapgen.artwork import SkippedImage
from gapgen.builder.selection.quotas import Allocation, compute_max_puzzle_count, compute_quotas
from tests.builder.helpers import create_artwork


def allocate_splits(allocation, splits):
    for index, split in enumerate(splits):
        allocation.add_candidate(index, create_artwork(str(index)), split)
    return allocation


def get_accepted_rows(allocation):
    artworks_by_index = allocation.get_accepted_artworks()
    return [(index, artwork.split, artwork.puzzles) for index, artwork in artworks_by_index.items()]


def test_default_quotas_are_70_15_15():
    assert compute_quotas(20_000) == {"train": 14_000, "validation": 3_000, "test": 3_000}


def test_smaller_quotas_round_half_up():
    assert compute_quotas(10) == {"train": 6, "validation": 2, "test": 2}


@pytest.mark.parametrize(
    "split_weights",
    [{"train": 70, "validation": 15, "test": 15}, {"test": 1}, {"train": 1, "test": 1}],
)
def test_quotas_sum_to_puzzle_count_and_skip_unweighted_splits(split_weights):
    for puzzle_count in range(200):
        quotas = compute_quotas(puzzle_count, split_weights)
        assert sum(quotas[split] for split in split_weights) == puzzle_count
        assert all(quota == 0 for split, quota in quotas.items() if split not in split_weights)
        assert min(quotas.values()) >= 0


def test_max_puzzle_count_is_limited_by_scarcest_split():
    assert compute_max_puzzle_count({"train": 100, "validation": 3, "test": 9}) == 23
    assert compute_max_puzzle_count({}) == 0


def test_allocation_fills_quota_exactly_and_skips_surplus():
    allocation = allocate_splits(Allocation(6, 4, {"test": 1}), ["test"] * 3)
    assert get_accepted_rows(allocation) == [(0, "test", 4), (1, "test", 2)]
    assert allocation.skipped_images == [SkippedImage("2", "not needed", "test is full")]
    assert allocation.usable_counts == {"test": 3}
    assert allocation.count_missing_artworks() == 0


def test_allocation_without_puzzle_count_accepts_all_in_split_order():
    allocation = allocate_splits(Allocation(None, 2), ["test", "train", "validation", "train"])
    expected = [(1, "train", 2), (3, "train", 2), (2, "validation", 2), (0, "test", 2)]
    assert get_accepted_rows(allocation) == expected
    assert allocation.count_missing_artworks() == 0


def test_allocation_reports_unfilled_quotas():
    rejection = SkippedImage("2", "flat")
    allocation = allocate_splits(Allocation(20, 2), ["train", "test", rejection])
    assert allocation.skipped_images == [rejection]
    assert allocation.count_missing_artworks() == 6 + 2 + 1
    expected = {"train": 12 / 14, "validation": 1, "test": 1 / 3}
    assert allocation.get_unfilled_fractions() == pytest.approx(expected)
