"""Pure rules that decide which candidates are usable, and in which split.

Images that show the same artwork form a duplicate group. At most one member of a group is used,
so that no artwork appears in two splits.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gapgen.artwork import SPLITS, Artwork, SkippedImage, assign_split
from gapgen.builder.selection.quotas import DEFAULT_SPLIT_WEIGHTS

CROSS_SPLIT_DUPLICATE_REASON = "copy across splits"
_MIN_PLACEHOLDER_URLS = 3

type Role = Literal["exclude", "splits_from", "replaced"]
"""How a dataset is related to a build: a recipe setting names it, or the build overwrites it."""

type Outcome = str | SkippedImage
"""The split in which a candidate may be used, or the reason why it is skipped."""


@dataclass(frozen=True, slots=True)
class Candidate:
    """A decoded image of the source.

    Attributes:
        artwork: The image's record. Its `split` is empty unless the source or the recipe sets one.
        rejection: The reason why the recipe cannot use the image, such as its size. A rejected
            image still counts as a member of its duplicate group.
    """

    artwork: Artwork
    rejection: SkippedImage | None = None


class RelatedArtwork(NamedTuple):
    """An artwork of another dataset, which constrains the use of its duplicates."""

    role: Role
    artwork: Artwork


def resolve_candidates(
    candidates: Sequence[Candidate],
    related_artworks: Sequence[RelatedArtwork],
    group_labels: Sequence[int],
    *,
    prefer_largest: bool,
) -> list[Outcome]:
    """Return the outcome of each candidate.

    Args:
        candidates: The decoded images of the source.
        related_artworks: The artworks of the related datasets.
        group_labels: The duplicate group of each related artwork, and then of each candidate.
        prefer_largest: Whether a group prefers its largest image to its earliest one.
    """
    related_labels = group_labels[: len(related_artworks)]
    related_by_label = defaultdict(list)
    for label, related_artwork in zip(related_labels, related_artworks, strict=True):
        related_by_label[label].append(related_artwork)

    indices_by_label = defaultdict(list)
    for index, label in enumerate(group_labels[len(related_artworks) :]):
        indices_by_label[label].append(index)

    outcomes: dict[int, Outcome] = {}
    for label, indices in indices_by_label.items():
        if prefer_largest:
            indices.sort(key=lambda index: _get_size_sort_key(candidates[index].artwork))
        members = [candidates[index] for index in indices]
        group_outcomes = resolve_group(members, related_by_label.get(label, ()))
        outcomes.update(zip(indices, group_outcomes, strict=True))
    outcomes |= find_placeholders(candidates)
    return [outcomes[index] for index in range(len(candidates))]


def resolve_group(
    members: Sequence[Candidate], related_artworks: Sequence[RelatedArtwork] = ()
) -> list[Outcome]:
    """Return the outcome of each member of one duplicate group.

    Args:
        members: The group's candidates, in order of preference.
        related_artworks: The artworks of other datasets that belong to the group.
    """
    split = _resolve_split(members, related_artworks)
    representative = _select_representative(members, related_artworks, split)
    excluded_artworks = [artwork for role, artwork in related_artworks if role == "exclude"]

    def get_outcome(member: Candidate) -> Outcome:
        artwork = member.artwork
        if member.rejection:
            return member.rejection
        if excluded_artworks:
            detail = f"a copy of {excluded_artworks[0].source_id}"
            return SkippedImage(artwork.source_id, "excluded", detail)
        if artwork is representative:
            return split
        if representative is None or artwork.split not in ("", split):
            group_artworks = [other.artwork for other in members]
            group_artworks += [related.artwork for related in related_artworks]
            duplicate = next(other for other in group_artworks if other.split == split)
            detail = f"left out of {artwork.split}: a copy of {duplicate.source_id} in {split}"
            return SkippedImage(artwork.source_id, CROSS_SPLIT_DUPLICATE_REASON, detail)
        reason = "duplicate" if artwork.photo == representative.photo else "near duplicate"
        return SkippedImage(artwork.source_id, reason, f"a copy of {representative.source_id}")

    return [get_outcome(member) for member in members]


def find_placeholders(candidates: Sequence[Candidate]) -> dict[int, SkippedImage]:
    """Return the placeholder images by candidate index.

    A server that returns the same file for several URLs is substituting it for missing images.
    """
    downloaded_artworks = {
        index: candidate.artwork
        for index, candidate in enumerate(candidates)
        if candidate.artwork.image_url
    }
    downloads = {(artwork.sha256, artwork.image_url) for artwork in downloaded_artworks.values()}
    url_counts = Counter(sha256 for sha256, _ in downloads)
    placeholders = {}
    for index, artwork in downloaded_artworks.items():
        url_count = url_counts[artwork.sha256]
        if url_count >= _MIN_PLACEHOLDER_URLS:
            detail = f"{url_count} URLs give this file"
            placeholders[index] = SkippedImage(artwork.source_id, "placeholder image", detail)
    return placeholders


def infer_split_weights(
    candidates: Iterable[Candidate], outcomes: Iterable[Outcome]
) -> Mapping[str, int]:
    """Return the usable candidates per split if the source has splits, and else the defaults."""
    usable_counts = Counter(outcome for outcome in outcomes if isinstance(outcome, str))
    if usable_counts and any(candidate.artwork.split for candidate in candidates):
        return usable_counts
    return DEFAULT_SPLIT_WEIGHTS


def _resolve_split(members: Sequence[Candidate], related_artworks: Sequence[RelatedArtwork]) -> str:
    """Return the split of a duplicate group.

    The precedence is: `splits_from`, the source, the replaced dataset, the hash of the preferred
    member. At equal precedence, test beats validation, and validation beats train.
    """
    splits_by_precedence = (
        [artwork.split for role, artwork in related_artworks if role == "splits_from"],
        [member.artwork.split for member in members if member.artwork.split],
        [artwork.split for role, artwork in related_artworks if role == "replaced"],
    )
    for splits in splits_by_precedence:
        if splits:
            return max(splits, key=SPLITS.index)
    return assign_split(members[0].artwork.photo)


def _select_representative(
    members: Sequence[Candidate], related_artworks: Sequence[RelatedArtwork], split: str
) -> Artwork | None:
    """Return the member that represents a group in `split`, or None if none is eligible.

    An image that a related dataset already uses takes precedence over the order of `members`.
    """
    eligible_artworks = [
        member.artwork
        for member in members
        if not member.rejection and member.artwork.split in ("", split)
    ]
    related_keys = {
        key for _, artwork in related_artworks for key in (artwork.photo, artwork.sha256)
    }
    for artwork in eligible_artworks:
        if artwork.photo in related_keys or artwork.sha256 in related_keys:
            return artwork
    return eligible_artworks[0] if eligible_artworks else None


def _get_size_sort_key(artwork: Artwork) -> tuple[int, str]:
    """Sort the largest image first, with a tie-breaker that survives tagging and renaming."""
    return -min(artwork.width, artwork.height), artwork.photo
