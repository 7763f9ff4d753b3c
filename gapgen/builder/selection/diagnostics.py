"""Errors and warnings about the result of a selection."""

from collections import Counter
from collections.abc import Sequence

from gapgen.artwork import SPLITS, SkippedImage, assign_split
from gapgen.builder.selection.candidates import CandidateSet
from gapgen.builder.selection.quotas import (
    DEFAULT_SPLIT_WEIGHTS,
    SPLIT_FULL_REASON,
    Allocation,
    compute_max_puzzle_count,
)
from gapgen.builder.selection.rules import CROSS_SPLIT_DUPLICATE_REASON
from gapgen.errors import GapgenError
from gapgen.recipe import Recipe
from gapgen.sources.cache import PRUNE_FAILURES_HINT
from gapgen.utils.progress import format_counts, logger

_TOO_SMALL_HINT = "To keep small images, decrease --piece-size or increase --max-enlarge."


def validate_allocation(allocation: Allocation, skipped_images: Sequence[SkippedImage]) -> None:
    """Raise `GapgenError` if `allocation` is empty or has unfilled quotas."""
    if not allocation.usable_counts:
        message = f"The source has no usable artwork.{_summarise_skips(skipped_images)}"
        if example := next((image for image in skipped_images if image.detail), None):
            message += f" For example, {example.source_id}: {example.detail}"
        raise GapgenError(message)

    if allocation.count_missing_artworks():
        usable_counts = {split: allocation.usable_counts[split] for split in SPLITS}
        capacities = {split: count * allocation.per_image for split, count in usable_counts.items()}
        max_puzzle_count = compute_max_puzzle_count(capacities, allocation.split_weights)
        message = f"Too few artworks for {allocation.puzzle_count:,} puzzles"
        if allocation.split_weights == DEFAULT_SPLIT_WEIGHTS:
            message += f" at split ratios {'/'.join(map(str, DEFAULT_SPLIT_WEIGHTS.values()))}"
        raise GapgenError(
            f"{message}. Usable: {format_counts(usable_counts)}.{_summarise_skips(skipped_images)} "
            f"The largest possible n is {max_puzzle_count}. "
            "Decrease --n, pass --n all, or increase --per-image."
        )


def log_skip_warnings(skipped_images: Sequence[SkippedImage]) -> None:
    """Warn about skipped images that the user probably expects in the dataset."""
    too_small_count = sum(image.reason == "too small" for image in skipped_images)
    if too_small_count:
        logger.warning(
            f"{too_small_count:,} artworks are too small for this canvas. {_TOO_SMALL_HINT}"
        )
    duplicates = [image for image in skipped_images if image.reason == CROSS_SPLIT_DUPLICATE_REASON]
    if duplicates:
        logger.warning(
            f"{len(duplicates):,} images are skipped because they have a duplicate in another "
            f"split, such as {duplicates[0].source_id} ({duplicates[0].detail}). "
            "skipped.csv lists them all."
        )


def log_split_changes(recipe: Recipe, candidate_set: CandidateSet, allocation: Allocation) -> None:
    """Report how the new splits relate to those of the dataset that the build replaces."""
    previous_split_by_key = {
        key: artwork.split
        for role, artwork in candidate_set.related_artworks
        if role == "replaced"
        for key in (artwork.photo, artwork.sha256)
    }
    if not previous_split_by_key:
        return

    moved_count = 0
    has_inherited_split = False
    for index, artwork in allocation.get_accepted_artworks().items():
        previous_split = previous_split_by_key.get(artwork.photo)
        if previous_split is None:
            previous_split = previous_split_by_key.get(artwork.sha256)
        if previous_split not in (None, artwork.split):
            moved_count += 1
        source_split = candidate_set.candidates[index].artwork.split
        if not source_split and artwork.split != assign_split(artwork.photo):
            has_inherited_split = True

    if moved_count:
        logger.warning(
            f"{moved_count:,} artworks of the replaced dataset change their split. "
            "Do not evaluate a model on the new dataset if it was trained on the replaced one."
        )
    elif has_inherited_split and not recipe.splits_from:
        logger.info(
            "Artworks keep their splits from the replaced dataset. To use the same splits in "
            "another build or in EndlessPuzzles, pass this dataset as --splits-from."
        )


def _summarise_skips(skipped_images: Sequence[SkippedImage]) -> str:
    """Return the counts of the skip reasons and their remedies, with a leading space."""
    reason_counts = Counter(
        image.reason for image in skipped_images if image.reason != SPLIT_FULL_REASON
    )
    if not reason_counts:
        return ""
    summary = f" Skipped: {format_counts(dict(reason_counts.most_common()))}."
    if reason_counts["too small"]:
        summary += f" {_TOO_SMALL_HINT}"
    if reason_counts["dead image"]:
        summary += f" {PRUNE_FAILURES_HINT}"
    return summary
