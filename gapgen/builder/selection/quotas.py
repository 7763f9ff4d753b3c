"""Puzzle quotas of the splits, and the allocation of artworks to them."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from gapgen.artwork import HELD_OUT_PERCENT, SPLITS, Artwork, SkippedImage

DEFAULT_SPLIT_WEIGHTS = {
    "train": 100 - 2 * HELD_OUT_PERCENT,
    "validation": HELD_OUT_PERCENT,
    "test": HELD_OUT_PERCENT,
}
SPLIT_FULL_REASON = "not needed"


def compute_quotas(
    puzzle_count: int, split_weights: Mapping[str, int] = DEFAULT_SPLIT_WEIGHTS
) -> dict[str, int]:
    """Divide `puzzle_count` among the splits in proportion to `split_weights`.

    The smaller quotas are rounded half up, and the largest split takes the remainder.
    """
    total_weight = sum(split_weights.values())
    largest_split = max(SPLITS, key=lambda split: split_weights.get(split, 0))
    quotas = dict.fromkeys(SPLITS, 0)
    remaining_count = puzzle_count
    for split in SPLITS:
        if split == largest_split:
            continue
        weight = split_weights.get(split, 0)
        rounded_quota = (2 * puzzle_count * weight + total_weight) // (2 * total_weight)
        quotas[split] = min(rounded_quota, remaining_count)
        remaining_count -= quotas[split]
    quotas[largest_split] = remaining_count
    return quotas


def compute_max_puzzle_count(
    capacities: Mapping[str, int], split_weights: Mapping[str, int] = DEFAULT_SPLIT_WEIGHTS
) -> int:
    """Return the largest puzzle count whose quotas do not exceed the splits' `capacities`."""
    for puzzle_count in range(sum(capacities.values()), 0, -1):
        quotas = compute_quotas(puzzle_count, split_weights)
        if all(quota <= capacities.get(split, 0) for split, quota in quotas.items()):
            return puzzle_count
    return 0


class Allocation:
    """Fills the splits' quotas with candidates, in the order in which they are added.

    Attributes:
        puzzle_count: The requested number of puzzles. None accepts every usable candidate.
        per_image: The maximum number of puzzles for each artwork.
        split_weights: The relative sizes of the splits.
        usable_counts: The number of usable candidates of each split, including those that arrived
            after the split was full.
        skipped_images: The candidates that were not accepted.
    """

    def __init__(
        self,
        puzzle_count: int | None,
        per_image: int,
        split_weights: Mapping[str, int] = DEFAULT_SPLIT_WEIGHTS,
    ) -> None:
        self.puzzle_count = puzzle_count
        self.per_image = per_image
        self.split_weights = split_weights
        self.usable_counts = Counter[str]()
        self.skipped_images: list[SkippedImage] = []
        self._quotas = compute_quotas(puzzle_count, split_weights) if puzzle_count else {}
        self._unfilled_quotas = dict(self._quotas)
        self._accepted: dict[str, dict[int, Artwork]] = {split: {} for split in SPLITS}

    def add_candidate(self, index: int, artwork: Artwork, outcome: str | SkippedImage) -> None:
        """Accept candidate `index` into the split `outcome`, unless it is skipped or not needed."""
        if isinstance(outcome, SkippedImage):
            self.skipped_images.append(outcome)
            return
        split = outcome
        self.usable_counts[split] += 1
        puzzle_count = self.per_image
        if self._quotas:
            puzzle_count = min(puzzle_count, self._unfilled_quotas[split])
            self._unfilled_quotas[split] -= puzzle_count
        if puzzle_count:
            self._accepted[split][index] = replace(artwork, split=split, puzzles=puzzle_count)
        else:
            skipped_image = SkippedImage(artwork.source_id, SPLIT_FULL_REASON, f"{split} is full")
            self.skipped_images.append(skipped_image)

    def get_accepted_artworks(self) -> dict[int, Artwork]:
        """Return the artworks by candidate index, ordered by split and then by arrival."""
        return {
            index: artwork for split in SPLITS for index, artwork in self._accepted[split].items()
        }

    def count_missing_artworks(self) -> int:
        """Return the minimum number of additional artworks that would fill the quotas."""
        return sum(math.ceil(count / self.per_image) for count in self._unfilled_quotas.values())

    def get_unfilled_fractions(self) -> dict[str, float]:
        """Return the unfilled fraction of each split's quota, from 0 to 1."""
        return {
            split: self._unfilled_quotas[split] / max(quota, 1)
            for split, quota in self._quotas.items()
        }
