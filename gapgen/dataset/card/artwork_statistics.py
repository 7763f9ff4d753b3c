"""The statistics of a dataset's artworks that its card shows."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low

from gapgen.artwork import Artwork
from gapgen.dataset.reader import read_artworks
from gapgen.errors import GapgenError
from gapgen.spec import Spec

_SUMMARISED_FIELDS = ("department", "period", "culture", "medium")
_TOP_VALUE_COUNT = 5


@dataclass(frozen=True)
class FieldDistribution:
    """The distribution of one metadata field. Fractions are of all artworks."""

    top_value_fractions: dict[str, float]
    """The most frequent values, in descending order of frequency."""
    distinct_count: int
    unknown_fraction: float


@dataclass(frozen=True)
class ArtworkStatistics:
    median_short_side: int
    """In pixels of the source images."""
    enlarged_fraction: float
    """The fraction of artworks whose crop is smaller than the canvas."""
    field_distributions: dict[str, FieldDistribution]
    """Only the fields for which at least one artwork has a value."""


def compute_artwork_statistics(directory: Path, spec: Spec) -> ArtworkStatistics | None:
    """Summarise the `artworks.jsonl` of `directory`.

    Return None if it is missing, empty or damaged, because the card must still be written.
    """
    short_sides = []
    enlarged_count = 0
    value_counts_by_field: dict[str, Counter[str]] = {
        field: Counter() for field in _SUMMARISED_FIELDS
    }
    try:
        for artwork in read_artworks(directory):
            short_sides.append(min(artwork.width, artwork.height))
            if _is_enlarged(artwork, spec):
                enlarged_count += 1
            for field, value_counts in value_counts_by_field.items():
                if value := artwork.metadata.get(field):
                    value_counts[value] += 1
    except GapgenError, FileNotFoundError:
        return None
    artwork_count = len(short_sides)
    if artwork_count == 0:
        return None
    return ArtworkStatistics(
        median_short_side=median_low(short_sides),
        enlarged_fraction=enlarged_count / artwork_count,
        field_distributions={
            field: _compute_distribution(value_counts, artwork_count)
            for field, value_counts in value_counts_by_field.items()
            if value_counts
        },
    )


def _is_enlarged(artwork: Artwork, spec: Spec) -> bool:
    region = artwork.crop or artwork
    return region.width < spec.grid * spec.piece_size or region.height < spec.rows * spec.piece_size


def _compute_distribution(value_counts: Counter[str], artwork_count: int) -> FieldDistribution:
    top_values = value_counts.most_common(_TOP_VALUE_COUNT)
    return FieldDistribution(
        top_value_fractions={value: count / artwork_count for value, count in top_values},
        distinct_count=len(value_counts),
        unknown_fraction=1 - value_counts.total() / artwork_count,
    )
