"""Finding near-duplicates among fingerprints: an index proposes pairs, which are then verified.

Builds, validation and the contamination warning all use this module, so that they agree.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gapgen.images.duplicates.candidates import CROP_WINDOWS, INNER_WINDOW, CandidateIndex
from gapgen.images.duplicates.fingerprints import CENTRE_VIEW, WHOLE_VIEW, Fingerprints, get_luma
from gapgen.images.duplicates.similarity import is_near_duplicate, normalise_local_contrast
from gapgen.utils.threads import limit_blas_threads

# Two images with the same centre square produce the same canvas, even if the rest differs.
_QUERY_WINDOWS_BY_VIEW = {WHOLE_VIEW: CROP_WINDOWS, CENTRE_VIEW: (INNER_WINDOW,)}


def find_duplicates_across_labels(
    fingerprints: Fingerprints, labels: Sequence[object]
) -> list[tuple[int, int]]:
    """Return the sorted index pairs (i, j), with i < j, of near-duplicates whose labels differ."""
    _, groups = np.unique(np.array(labels), return_inverse=True)
    if not groups.any():
        return []
    return _DuplicateSearch(fingerprints).find_pairs(range(len(fingerprints)), groups)


def group_duplicates(fingerprints: Fingerprints) -> np.ndarray:
    """Return a group label for each fingerprint, which is the lowest index in its group.

    Groups are the transitive closure of near-duplication, so a photo burst forms one group.
    """
    groups = np.arange(len(fingerprints))
    if len(fingerprints) < 2:
        return groups
    search = _DuplicateSearch(fingerprints)
    query_indices = groups.tolist()
    # A query returns only its closest matches, so the members of merged groups are queried again.
    while pairs := search.find_pairs(query_indices, groups):
        groups = merge_groups(groups, pairs)
        merged_groups = groups[np.ravel(pairs)]
        query_indices = np.flatnonzero(np.isin(groups, merged_groups)).tolist()
    return groups


def merge_groups(groups: np.ndarray, pairs: Sequence[tuple[int, int]]) -> np.ndarray:
    """Return the group labels after merging the groups of each index pair, by union-find.

    In both `groups` and the result, a label is the lowest index in its group.
    """
    parents = groups.tolist()

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for pair in pairs:
        lower_root, higher_root = sorted(map(find_root, pair))
        parents[higher_root] = lower_root
    return np.array([find_root(index) for index in range(len(parents))], int)


class _DuplicateSearch:
    """Holds one candidate index for each view of the fingerprints."""

    def __init__(self, fingerprints: Fingerprints) -> None:
        self._fingerprints = fingerprints
        with limit_blas_threads():
            self._index_by_view = {
                view: CandidateIndex(
                    partial(self._load_thumbnail, view), len(fingerprints), windows
                )
                for view, windows in _QUERY_WINDOWS_BY_VIEW.items()
            }

    def find_pairs(self, query_indices: Sequence[int], groups: np.ndarray) -> list[tuple[int, int]]:
        """Return the sorted pairs of a query image and a near-duplicate in another group."""
        pairs = set()
        with limit_blas_threads():
            for view, candidate_index in self._index_by_view.items():
                for candidate in candidate_index.find_candidates(query_indices, groups):
                    indices = candidate.query_index, candidate.match_index
                    pair = min(indices), max(indices)
                    if pair not in pairs and is_near_duplicate(
                        self._fingerprints[candidate.query_index][view],
                        self._fingerprints[candidate.match_index][view],
                        candidate.window,
                        candidate.orientation,
                    ):
                        pairs.add(pair)
        return sorted(pairs)

    def _load_thumbnail(self, view: int, image_index: int) -> np.ndarray:
        return normalise_local_contrast(get_luma(self._fingerprints[image_index][view]))
