"""Counts of the puzzles, artworks and metadata values in each split."""

from collections import Counter
from dataclasses import dataclass, field

from gapgen.dataset.schema import Row
from gapgen.validation.results import SplitContent

METADATA_COLUMNS = ("department", "period", "culture", "medium")
_MAX_LISTED_VALUES = 10


@dataclass
class ContentCounter:
    """Running counts over rows with valid labels."""

    puzzle_count: int = 0
    piece_count: int = 0
    blank_piece_count: int = 0
    ambiguous_puzzle_count: int = 0
    disconnected_puzzle_count: int = 0
    is_enlarged_by_artwork: dict[str, bool] = field(default_factory=dict)
    value_counts: dict[str, Counter[str]] = field(
        default_factory=lambda: {column: Counter() for column in METADATA_COLUMNS}
    )

    def add_row(self, row: Row) -> None:
        blank_piece_count = sum(row.get("blank", ()))
        self.puzzle_count += 1
        self.piece_count += len(row["rotations"])
        self.blank_piece_count += blank_piece_count
        if blank_piece_count > 1:
            self.ambiguous_puzzle_count += 1
        self.is_enlarged_by_artwork[row["source_id"]] = row.get("scale", 1) > 1
        for column, counts in self.value_counts.items():
            counts[row[column].strip()] += 1

    def update(self, other: ContentCounter) -> None:
        """Add the counts of `other` to this counter."""
        self.puzzle_count += other.puzzle_count
        self.piece_count += other.piece_count
        self.blank_piece_count += other.blank_piece_count
        self.ambiguous_puzzle_count += other.ambiguous_puzzle_count
        self.disconnected_puzzle_count += other.disconnected_puzzle_count
        self.is_enlarged_by_artwork |= other.is_enlarged_by_artwork
        for column, counts in self.value_counts.items():
            counts.update(other.value_counts[column])


def summarise_content(
    counters: dict[str, ContentCounter], *, has_scales: bool, has_artwork_ids: bool
) -> dict[str, SplitContent]:
    """Summarise each split by the same metadata values: the dataset's most frequent ones.

    Args:
        counters: The counter of each split, by split name.
        has_scales: Whether the `scale` column records how each artwork was resized.
        has_artwork_ids: Whether the `source_id` column identifies artworks.
    """
    dataset_counter = ContentCounter()
    for counter in counters.values():
        dataset_counter.update(counter)
    listed_values = {
        column: _find_frequent_values(counts)
        for column, counts in dataset_counter.value_counts.items()
    }
    return {
        split: _summarise_split(
            counter, listed_values, has_scales=has_scales, has_artwork_ids=has_artwork_ids
        )
        for split, counter in counters.items()
    }


def _find_frequent_values(counts: Counter[str]) -> list[str]:
    non_empty_values = [value for value, _ in counts.most_common() if value]
    return non_empty_values[:_MAX_LISTED_VALUES]


def _summarise_split(
    counter: ContentCounter,
    listed_values: dict[str, list[str]],
    *,
    has_scales: bool,
    has_artwork_ids: bool,
) -> SplitContent:
    listed_counts = {}
    unknown_counts = {}
    other_counts = {}
    for column, counts in counter.value_counts.items():
        listed_counts[column] = {value: counts[value] for value in listed_values[column]}
        unknown_counts[column] = counts[""]
        other_counts[column] = counts.total() - counts[""] - sum(listed_counts[column].values())

    artwork_count = len(counter.is_enlarged_by_artwork)
    enlarged_fraction = sum(counter.is_enlarged_by_artwork.values()) / artwork_count
    return SplitContent(
        puzzles=counter.puzzle_count,
        artworks=artwork_count if has_artwork_ids else None,
        blank_pieces=counter.blank_piece_count / counter.piece_count,
        ambiguous_puzzles=counter.ambiguous_puzzle_count / counter.puzzle_count,
        in_parts=counter.disconnected_puzzle_count / counter.puzzle_count,
        enlarged_artworks=enlarged_fraction if has_scales else None,
        counts=listed_counts,
        other=other_counts,
        unknown=unknown_counts,
    )
