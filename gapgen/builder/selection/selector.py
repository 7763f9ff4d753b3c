"""Selection of artworks from a local or a remote source.

Candidates are accepted in rank order until every split is full. The representative and the split
of a duplicate group must not depend on the grid or on `n`. Every local file is therefore decoded,
and a downloaded image counts towards its group even if it is too small or its split is full.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gapgen.artwork import SPLITS, Artwork, SkippedImage, compute_rank
from gapgen.builder.selection.candidates import CandidateSet
from gapgen.builder.selection.diagnostics import (
    log_skip_warnings,
    log_split_changes,
    validate_allocation,
)
from gapgen.builder.selection.inspection import InspectedImage, inspect_images
from gapgen.builder.selection.quotas import Allocation
from gapgen.builder.selection.related import read_related_artworks
from gapgen.builder.selection.rules import infer_split_weights, resolve_candidates
from gapgen.errors import GapgenError
from gapgen.recipe import Recipe
from gapgen.sources.canvas_cache import CanvasCache
from gapgen.sources.provider import CandidateProvider
from gapgen.utils.disk_array import DiskBackedArray
from gapgen.utils.executors import WorkerPool
from gapgen.utils.progress import create_progress_bar


@dataclass(frozen=True)
class Selection:
    """The artworks of a dataset.

    Attributes:
        artworks: The selected artworks, ordered by split and then by rank.
        fingerprints: One fingerprint for each artwork.
        skipped_images: The images that were considered and not selected.
    """

    artworks: list[Artwork]
    fingerprints: DiskBackedArray
    skipped_images: list[SkippedImage]


def select_artworks(
    recipe: Recipe,
    source: CandidateProvider,
    pool: WorkerPool,
    canvas_cache: CanvasCache | None = None,
    replaced_directory: Path | None = None,
) -> Selection:
    """Select the artworks for `recipe`, and assign each a split and a number of puzzles.

    Args:
        recipe: The build settings.
        source: Provides the candidates.
        pool: The workers that decode the candidates.
        canvas_cache: Receives the canvases of large images that are likely to be selected.
        replaced_directory: The artworks of a dataset in this directory keep their splits.

    Raises:
        GapgenError: The source has too few usable artworks, or a related dataset is unusable.
    """
    candidate_set = CandidateSet(read_related_artworks(recipe, replaced_directory))
    source.excluded_photos = {
        artwork.photo for role, artwork in candidate_set.related_artworks if role == "exclude"
    }
    allocation = _fill_splits(recipe, source, pool, canvas_cache, candidate_set)

    skipped_images = [*candidate_set.unreadable_images, *allocation.skipped_images]
    validate_allocation(allocation, skipped_images)
    log_skip_warnings(allocation.skipped_images)
    log_split_changes(recipe, candidate_set, allocation)

    artworks_by_index = allocation.get_accepted_artworks()
    if recipe.only:
        artworks_by_index = _filter_by_split(artworks_by_index, recipe.only)
    fingerprints = candidate_set.select_fingerprints(artworks_by_index)
    return Selection(list(artworks_by_index.values()), fingerprints, skipped_images)


def _fill_splits(
    recipe: Recipe,
    source: CandidateProvider,
    pool: WorkerPool,
    canvas_cache: CanvasCache | None,
    candidate_set: CandidateSet,
) -> Allocation:
    """Read and allocate candidates until the splits are full or the source is exhausted.

    No two artworks in different splits of the result are near-duplicates.
    """
    read_candidates = _read_remote_candidates if source.is_remote else _read_local_candidates
    allocation = _allocate_candidates(recipe, source, candidate_set)
    while True:
        previous_count = len(candidate_set)
        read_candidates(recipe, source, pool, canvas_cache, candidate_set, allocation)
        allocation = _allocate_candidates(recipe, source, candidate_set)
        if len(candidate_set) > previous_count and allocation.count_missing_artworks():
            continue  # The source may have more candidates.
        if not candidate_set.merge_cross_split_duplicates(allocation.get_accepted_artworks()):
            return allocation
        allocation = _allocate_candidates(recipe, source, candidate_set)


def _read_local_candidates(
    recipe: Recipe,
    source: CandidateProvider,
    pool: WorkerPool,
    canvas_cache: CanvasCache | None,
    candidate_set: CandidateSet,
    allocation: Allocation,
) -> None:
    """Decode every available file into `candidate_set`."""
    missing_count = allocation.count_missing_artworks()
    # After the first call, only a source that loads its files in stages has more of them.
    if len(candidate_set) > 0:
        unfilled_fractions = allocation.get_unfilled_fractions()
        if not missing_count or not source.load_more_candidates(unfilled_fractions):
            return

    file_count = source.count_candidates()
    if allocation.puzzle_count and file_count > 2 * missing_count:
        canvas_cache = None  # Caching saves time only if most decoded images are rendered.
    with create_progress_bar("Reading", file_count, "files", len(candidate_set)) as progress_bar:
        for image in inspect_images(source.take_candidates(None), recipe, pool, canvas_cache):
            candidate_set.add_image(image)
            progress_bar.update()


def _read_remote_candidates(
    recipe: Recipe,
    source: CandidateProvider,
    pool: WorkerPool,
    canvas_cache: CanvasCache | None,
    candidate_set: CandidateSet,
    allocation: Allocation,
) -> None:
    """Download top-ranked candidates into `candidate_set` until they seem to fill `allocation`.

    The new candidates are added to `allocation` with their predicted outcomes, because the
    similarity search is too slow to run after every batch.
    """
    has_quotas = allocation.puzzle_count is not None
    missing_count = allocation.count_missing_artworks()
    if has_quotas and missing_count == 0:
        return
    if not has_quotas and len(candidate_set) > 0:
        return  # The first call downloaded every candidate.

    def download_batch(batch_size: int | None) -> int:
        """Download `batch_size` candidates, or all if None. Return how many the source had."""
        image_count = 0
        for image in inspect_images(source.take_candidates(batch_size), recipe, pool, canvas_cache):
            image_count += 1
            candidate_set.add_image(image)
            if isinstance(image, InspectedImage):
                index = len(candidate_set) - 1
                if outcome := candidate_set.predict_outcome(index):
                    allocation.add_candidate(index, image.candidate.artwork, outcome)
            if isinstance(image, InspectedImage) or not has_quotas:
                progress_bar.update()
        return image_count

    total = missing_count if has_quotas else source.count_candidates()
    with create_progress_bar("Harvesting", total, "artworks") as progress_bar:
        if not has_quotas:
            download_batch(None)
        # A batch is no larger than the number of missing artworks, to avoid needless downloads.
        while missing_count and download_batch(missing_count):
            missing_count = allocation.count_missing_artworks()
            progress_bar.total = progress_bar.n + missing_count


def _allocate_candidates(
    recipe: Recipe, source: CandidateProvider, candidate_set: CandidateSet
) -> Allocation:
    """Resolve the duplicate groups of `candidate_set`, and fill the splits in rank order."""
    candidates = candidate_set.candidates
    outcomes = resolve_candidates(
        candidates,
        candidate_set.related_artworks,
        candidate_set.compute_group_labels(),
        # A remote group prefers its top-ranked image, because larger ones may never be downloaded.
        prefer_largest=not source.is_remote,
    )
    split_weights: Mapping[str, int]
    if recipe.splits in SPLITS:
        split_weights = {recipe.splits: 1}
    else:
        split_weights = source.get_split_sizes() or infer_split_weights(candidates, outcomes)

    puzzle_count = recipe.get_puzzle_count(source.default_n)
    allocation = Allocation(puzzle_count, recipe.per_image, split_weights)
    ranks = [compute_rank(recipe.seed, candidate.artwork.source_id) for candidate in candidates]
    for index in sorted(range(len(candidates)), key=lambda index: ranks[index]):
        allocation.add_candidate(index, candidates[index].artwork, outcomes[index])
    return allocation


def _filter_by_split(artworks_by_index: Mapping[int, Artwork], split: str) -> dict[int, Artwork]:
    """Return the artworks of `split`. Raise `GapgenError` if there are none."""
    split_artworks = {
        index: artwork for index, artwork in artworks_by_index.items() if artwork.split == split
    }
    if not split_artworks:
        raise GapgenError(
            f"The {split} split is empty: none of the {len(artworks_by_index):,} selected artworks "
            "belongs to it. Increase --n, or use a source with more images."
        )
    return split_artworks
