"""Approximate nearest-neighbour search for thumbnails that are rotated, mirrored or cropped copies.

A *descriptor* is the unit vector of the low-frequency cosine transform of a window of a thumbnail.
The index stores one descriptor per image, for its inner 80%. A query uses the descriptors of many
windows, one of which shows the same region as the inner 80% of a cropped copy.

The index is an inverted file. Each stored descriptor is in the buckets of its nearest *pivots*,
which are sampled descriptors, and each query descriptor searches only its nearest bucket.

An *orientation* is one of the 8 symmetries of a square, as a bit field; see `apply_orientation`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import batched, product
from typing import NamedTuple

import numpy as np

from gapgen.images.duplicates.fingerprints import THUMBNAIL_SIZE

Margins = tuple[float, float]
"""The fractions of one axis of an image that lie before and after a window."""
Window = tuple[Margins, Margins]
"""The vertical and the horizontal margins."""

INNER_MARGIN = 0.1
INNER_WINDOW: Window = ((INNER_MARGIN, INNER_MARGIN), (INNER_MARGIN, INNER_MARGIN))
# The position of a cropped copy's inner window in the original image.
_MARGINS_IN_ORIGINAL = list(product((0.1, 0.14, 0.18), (0.1, 0.14, 0.18)))
# The position of the original's inner window in a cropped copy.
_MARGINS_IN_CROP = [(0.0, 0.11), (0.11, 0.0), (0.0, 0.0), (0.1, 0.1)]
CROP_WINDOWS: tuple[Window, ...] = (
    *product(_MARGINS_IN_ORIGINAL, _MARGINS_IN_ORIGINAL),
    *product(_MARGINS_IN_CROP, _MARGINS_IN_CROP),
    ((0.05, 0.05), (0.05, 0.05)),
)

_FLIP_HORIZONTAL = 1
_FLIP_VERTICAL = 2
_TRANSPOSE = 4
_ORIENTATION_COUNT = 8

_FREQUENCY_COUNT = 9  # along each axis
_DESCRIPTOR_LENGTH = _FREQUENCY_COUNT**2
_BASIS_OVERSAMPLING = 8  # samples per pixel, because windows do not end on pixel boundaries
_TAPER_EXPONENT = 0.8
_MIN_COSINE_SIMILARITY = 0.74
_MAX_CANDIDATES_PER_IMAGE = 3
_BUCKETS_PER_IMAGE = 4
_BATCH_SIZE = 512  # bounds the size of intermediate matrices


@dataclass(frozen=True, slots=True)
class CandidatePair:
    """`window` of the query image resembles the inner window of the match in `orientation`."""

    query_index: int
    match_index: int
    window: Window
    orientation: int


class _Bucket(NamedTuple):
    image_indices: np.ndarray
    orientations: np.ndarray
    """The orientation that aligns each image with the bucket's pivot."""


class _Matches(NamedTuple):
    """The best match of each query descriptor."""

    similarities: np.ndarray
    image_indices: np.ndarray
    orientations: np.ndarray


def apply_orientation(image: np.ndarray, orientation: int) -> np.ndarray:
    """Return `image` transposed and then flipped, according to the bits of `orientation`."""
    if orientation & _TRANSPOSE:
        image = image.swapaxes(0, 1)
    if orientation & _FLIP_VERTICAL:
        image = image[::-1]
    if orientation & _FLIP_HORIZONTAL:
        image = image[:, ::-1]
    return np.ascontiguousarray(image)


class CandidateIndex:
    """An index of thumbnails, which are also its queries.

    Args:
        load_thumbnail: Returns the (32, 32) float32 thumbnail of an image index.
        image_count: The number of images.
        query_windows: The windows of each query image to search for.
    """

    def __init__(
        self,
        load_thumbnail: Callable[[int], np.ndarray],
        image_count: int,
        query_windows: Sequence[Window],
    ) -> None:
        self._load_thumbnail = load_thumbnail
        self._query_windows = query_windows
        self._descriptors = np.concatenate(
            [
                self._compute_descriptors(image_indices, [INNER_WINDOW])
                for image_indices in batched(range(image_count), _BATCH_SIZE)
            ]
        )
        self._pivots = self._sample_pivots()
        self._buckets = self._assign_buckets()

    def find_candidates(
        self, query_indices: Sequence[int], groups: np.ndarray
    ) -> Iterator[CandidatePair]:
        """Yield the best few matches of each query image, among the images of other groups.

        Args:
            query_indices: The indices of the query images.
            groups: The integer group label of every image.
        """
        window_count = len(self._query_windows)
        for batch in batched(query_indices, _BATCH_SIZE):
            # Each row is one window of one query image.
            descriptors = self._compute_descriptors(batch, self._query_windows)
            query_of_row = np.repeat(batch, window_count)
            matches = self._find_best_matches(descriptors, groups[query_of_row], groups)
            similar_rows = np.flatnonzero(matches.similarities > _MIN_COSINE_SIMILARITY)
            ranking = np.argsort(-matches.similarities[similar_rows], kind="stable")
            best_rows: dict[int, dict[int, int]] = {query_index: {} for query_index in batch}
            for row in similar_rows[ranking].tolist():
                row_by_match = best_rows[query_of_row[row]]
                if len(row_by_match) < _MAX_CANDIDATES_PER_IMAGE:
                    row_by_match.setdefault(int(matches.image_indices[row]), row)
            for query_index, row_by_match in best_rows.items():
                for match_index, row in row_by_match.items():
                    window = self._query_windows[row % window_count]
                    orientation = int(matches.orientations[row])
                    yield CandidatePair(query_index, match_index, window, orientation)

    def _compute_descriptors(
        self, image_indices: Sequence[int], windows: Sequence[Window]
    ) -> np.ndarray:
        """Return the descriptors, with one row for each window of each image."""
        # The transform is separable, so it is computed for all pairs of margins at once.
        distinct_margins = sorted({margins for window in windows for margins in window})
        basis = np.concatenate([_create_cosine_basis(margins) for margins in distinct_margins])
        thumbnails = np.stack([self._load_thumbnail(index) for index in image_indices])
        axis_shape = (len(distinct_margins), _FREQUENCY_COUNT)
        coefficients = (basis @ thumbnails @ basis.T).reshape(-1, *axis_shape, *axis_shape)
        vertical_indices = [distinct_margins.index(vertical) for vertical, _ in windows]
        horizontal_indices = [distinct_margins.index(horizontal) for _, horizontal in windows]
        window_coefficients = coefficients.swapaxes(2, 3)[:, vertical_indices, horizontal_indices]
        descriptors = window_coefficients.reshape(-1, _DESCRIPTOR_LENGTH)
        descriptors /= np.sqrt(np.einsum("ij,ij->i", descriptors, descriptors))[:, None] + 1e-3
        return descriptors

    def _sample_pivots(self) -> np.ndarray:
        """Return each bucket's pivot in all orientations.

        Row `8 * bucket + orientation` is the descriptor that `orientation` maps to the pivot.
        """
        image_count = len(self._descriptors)
        # The square root balances the cost of choosing a bucket against that of searching it.
        entry_count = image_count * _BUCKETS_PER_IMAGE
        weighted_count = entry_count * len(self._query_windows) / len(CROP_WINDOWS)
        bucket_count = max(1, round((weighted_count / _ORIENTATION_COUNT) ** 0.5))
        samples = self._descriptors[np.linspace(0, image_count - 1, bucket_count).astype(int)]
        pivots = np.zeros((bucket_count, _ORIENTATION_COUNT, _DESCRIPTOR_LENGTH), np.float32)
        orientations = np.arange(_ORIENTATION_COUNT)[:, None]
        pivots[:, orientations, _COEFFICIENT_ORDERS] = samples[:, None] * _COEFFICIENT_SIGNS
        return pivots.reshape(-1, _DESCRIPTOR_LENGTH)

    def _assign_buckets(self) -> dict[int, _Bucket]:
        """Return the non-empty buckets by index."""
        nearest_pivots = []
        for descriptors in _split_into_batches(self._descriptors):
            ranking = np.argpartition(descriptors @ -self._pivots.T, _BUCKETS_PER_IMAGE)
            nearest_pivots.append(ranking[:, :_BUCKETS_PER_IMAGE].ravel())
        bucket_indices, orientations = np.divmod(np.concatenate(nearest_pivots), _ORIENTATION_COUNT)
        return {
            bucket_index: _Bucket(entries // _BUCKETS_PER_IMAGE, orientations[entries])
            for bucket_index, entries in _group_indices_by_label(bucket_indices)
        }

    def _find_best_matches(
        self, queries: np.ndarray, query_groups: np.ndarray, groups: np.ndarray
    ) -> _Matches:
        """Search each query descriptor's nearest bucket, ignoring the images of its own group."""
        nearest_pivots = np.concatenate(
            [(batch @ self._pivots.T).argmax(axis=1) for batch in _split_into_batches(queries)]
        )
        bucket_indices, query_orientations = np.divmod(nearest_pivots, _ORIENTATION_COUNT)
        matches = _Matches(
            similarities=np.zeros(len(queries), np.float32),
            image_indices=np.zeros(len(queries), int),
            orientations=np.zeros(len(queries), int),
        )
        for bucket_index, query_rows in _group_indices_by_label(bucket_indices):
            if bucket_index not in self._buckets:
                continue
            bucket = self._buckets[bucket_index]
            members = _orient_descriptors(
                self._descriptors[bucket.image_indices], bucket.orientations
            )
            for rows in _split_into_batches(query_rows):
                orientations = query_orientations[rows]
                similarities = _orient_descriptors(queries[rows], orientations) @ members.T
                similarities[query_groups[rows, None] == groups[bucket.image_indices]] = 0
                best_members = similarities.argmax(axis=1)
                matches.similarities[rows] = similarities[np.arange(len(rows)), best_members]
                matches.image_indices[rows] = bucket.image_indices[best_members]
                matches.orientations[rows] = _RELATIVE_ORIENTATIONS[
                    orientations, bucket.orientations[best_members]
                ]
        return matches


@cache
def _create_cosine_basis(margins: Margins) -> np.ndarray:
    """Return the (frequencies, 32) cosine basis of a window along one axis, tapered at its ends."""
    before, after = margins
    sample_count = _BASIS_OVERSAMPLING * THUMBNAIL_SIZE
    positions = ((np.arange(sample_count) + 0.5) / sample_count - before) / (1 - before - after)
    taper = np.sin(np.pi * positions.clip(0, 1)).clip(0) ** _TAPER_EXPONENT
    basis = np.cos(np.pi * np.arange(_FREQUENCY_COUNT)[:, None] * positions) * taper
    return (
        basis.reshape(_FREQUENCY_COUNT, THUMBNAIL_SIZE, _BASIS_OVERSAMPLING)
        .mean(2)
        .astype(np.float32)
    )


def _orient_descriptors(descriptors: np.ndarray, orientations: np.ndarray) -> np.ndarray:
    """Return the descriptors that the images would have after `apply_orientation`."""
    transposed = descriptors[:, _COEFFICIENT_ORDERS[_TRANSPOSE]]
    reordered = np.where(orientations[:, None] & _TRANSPOSE, transposed, descriptors)
    return reordered * _COEFFICIENT_SIGNS[orientations]


def _split_into_batches(array: np.ndarray) -> list[np.ndarray]:
    return np.split(array, range(_BATCH_SIZE, len(array), _BATCH_SIZE))


def _group_indices_by_label(labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Iterate over each distinct value in `labels`, with the indices at which it occurs."""
    order = labels.argsort(kind="stable")
    values, starts = np.unique(labels[order], return_index=True)
    return zip(values.tolist(), np.split(order, starts[1:]), strict=True)


def _tabulate_coefficient_orders() -> np.ndarray:
    """Return (orientations, coefficients) indices: how each orientation permutes a descriptor."""
    indices = np.arange(_DESCRIPTOR_LENGTH).reshape(_FREQUENCY_COUNT, _FREQUENCY_COUNT)
    return np.array(
        [
            apply_orientation(indices, orientation & _TRANSPOSE).ravel()
            for orientation in range(_ORIENTATION_COUNT)
        ]
    )


def _tabulate_coefficient_signs() -> np.ndarray:
    """Return (orientations, coefficients) signs: a flip negates the odd frequencies of its axis."""
    signs = np.ones((_ORIENTATION_COUNT, _FREQUENCY_COUNT, _FREQUENCY_COUNT), np.float32)
    for orientation in range(_ORIENTATION_COUNT):
        if orientation & _FLIP_VERTICAL:
            signs[orientation, 1::2, :] *= -1
        if orientation & _FLIP_HORIZONTAL:
            signs[orientation, :, 1::2] *= -1
    return signs.reshape(_ORIENTATION_COUNT, _DESCRIPTOR_LENGTH)


def _tabulate_relative_orientations() -> np.ndarray:
    """Return the table in which applying element [a, b] and then a is the same as applying b."""
    corners = np.arange(4).reshape(2, 2)
    table = np.zeros((_ORIENTATION_COUNT, _ORIENTATION_COUNT), int)
    for query, match, relative in product(range(_ORIENTATION_COUNT), repeat=3):
        composition = apply_orientation(apply_orientation(corners, relative), query)
        if (composition == apply_orientation(corners, match)).all():
            table[query, match] = relative
    return table


_COEFFICIENT_ORDERS = _tabulate_coefficient_orders()
_COEFFICIENT_SIGNS = _tabulate_coefficient_signs()
_RELATIVE_ORIENTATIONS = _tabulate_relative_orientations()
