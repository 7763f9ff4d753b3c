"""The images that a selection has decoded, and their grouping into duplicates."""

from collections.abc import Iterable, Mapping

import numpy as np

from gapgen.artwork import FINGERPRINT_SHAPE, Artwork, SkippedImage
from gapgen.builder.selection.inspection import InspectedImage
from gapgen.builder.selection.rules import Candidate, Outcome, RelatedArtwork, resolve_group
from gapgen.images.duplicates.search import (
    find_duplicates_across_labels,
    group_duplicates,
    merge_groups,
)
from gapgen.utils.disk_array import DiskBackedArray


class CandidateSet:
    """Accumulates candidates, and finds the duplicates among them and the related artworks.

    An index refers to `candidates`. A row refers to the fingerprint array, which holds the related
    artworks first and the candidates after them.

    Attributes:
        related_artworks: The artworks of the related datasets.
        candidates: The decoded images, in the order in which they were added.
        unreadable_images: The images that the source skipped, or that could not be decoded.
    """

    def __init__(self, related_entries: Iterable[tuple[RelatedArtwork, np.ndarray]]) -> None:
        self.related_artworks: list[RelatedArtwork] = []
        self.candidates: list[Candidate] = []
        self.unreadable_images: list[SkippedImage] = []
        self._fingerprints = DiskBackedArray(FINGERPRINT_SHAPE)
        self._first_row_by_key: dict[str, int] = {}
        self._exact_duplicate_rows: dict[int, int] = {}
        self._duplicate_row_pairs: list[tuple[int, int]] = []
        for related_artwork, fingerprint in related_entries:
            self.related_artworks.append(related_artwork)
            self._append_row(related_artwork.artwork, fingerprint)
        self._similarity_labels = np.arange(len(self._fingerprints))

    def __len__(self) -> int:
        return len(self.candidates)

    def add_image(self, image: InspectedImage | SkippedImage) -> None:
        if isinstance(image, SkippedImage):
            self.unreadable_images.append(image)
        else:
            self.candidates.append(image.candidate)
            self._append_row(image.candidate.artwork, image.fingerprint)

    def compute_group_labels(self) -> list[int]:
        """Return the duplicate group of each row."""
        # The similarity search is slow, so it runs only after candidates were added.
        if len(self._similarity_labels) < len(self._fingerprints):
            self._similarity_labels = group_duplicates(self._fingerprints)
        return merge_groups(self._similarity_labels, self._duplicate_row_pairs).tolist()

    def predict_outcome(self, index: int) -> Outcome | None:
        """Return the likely outcome of candidate `index`, without a similarity search.

        The result is None if the candidate is an exact duplicate of an earlier candidate.
        """
        duplicate_row = self._exact_duplicate_rows.get(self._get_row(index))
        related_artworks: list[RelatedArtwork]
        if duplicate_row is None:
            related_artworks = []
        elif duplicate_row < len(self.related_artworks):
            related_artworks = [self.related_artworks[duplicate_row]]
        else:
            return None
        (outcome,) = resolve_group([self.candidates[index]], related_artworks)
        return outcome

    def merge_cross_split_duplicates(self, artworks_by_index: Mapping[int, Artwork]) -> bool:
        """Merge the groups of near-duplicates in different splits. Return whether any exist.

        Validation compares each artwork only with those of other splits, which can reveal pairs
        that the search over all candidates missed. This method runs the same search.
        """
        rows = [self._get_row(index) for index in artworks_by_index]
        splits = [artwork.split for artwork in artworks_by_index.values()]
        pairs = find_duplicates_across_labels(self._fingerprints.select_rows(rows), splits)
        self._duplicate_row_pairs += [(rows[first], rows[second]) for first, second in pairs]
        return bool(pairs)

    def select_fingerprints(self, indices: Iterable[int]) -> DiskBackedArray:
        return self._fingerprints.select_rows([self._get_row(index) for index in indices])

    def _get_row(self, index: int) -> int:
        return len(self.related_artworks) + index

    def _append_row(self, artwork: Artwork, fingerprint: np.ndarray) -> None:
        """Store `fingerprint`, and link its row to earlier rows with the same photo key or hash."""
        row = len(self._fingerprints)
        self._fingerprints.append(fingerprint)
        for key in (artwork.photo, artwork.sha256):
            first_row = self._first_row_by_key.setdefault(key, row)
            if first_row != row:
                self._duplicate_row_pairs.append((first_row, row))
                self._exact_duplicate_rows[row] = first_row
