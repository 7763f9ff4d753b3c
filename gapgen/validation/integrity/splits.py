"""Checks that no artwork, and no near-duplicate of its image, occurs in two splits."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from gapgen.artwork import FINGERPRINT_SHAPE
from gapgen.dataset.manifest import ARTWORKS_FILENAME, FINGERPRINTS_FILENAME, Manifest
from gapgen.dataset.reader import read_artworks
from gapgen.errors import GapgenError
from gapgen.images.duplicates.search import find_duplicates_across_labels
from gapgen.spec import Spec
from gapgen.utils.disk_array import DiskBackedArray
from gapgen.validation.integrity.error_log import ErrorLog
from gapgen.validation.integrity.thumbnails import (
    SEARCH_KEY_LENGTH,
    SEARCH_ZOOMS,
    is_consistent_with_fingerprint,
    is_recropped_image,
    is_same_image,
)
from gapgen.validation.results import Check
from gapgen.validation.scan import RowLocation, ScanResult, ValidRow

_NEIGHBOUR_COUNT = 6
_ALIGNED_NEIGHBOUR_COUNT = 2  # aligning a pair costs ten times as much as comparing it
_MAX_KEY_DISTANCE = 0.7


class _ArtworkEntry(NamedTuple):
    """An artwork's line in `artworks.jsonl`."""

    line_index: int
    split: str


@dataclass(frozen=True)
class _ArtworkIndex:
    """The stored metadata of a dataset's artworks."""

    entries: dict[str, _ArtworkEntry]
    """By source ID, in file order."""
    fingerprints: np.ndarray | None
    """One for each entry, or None if the dataset has no valid fingerprints."""

    def get_fingerprint(self, source_id: str) -> np.ndarray | None:
        entry = self.entries.get(source_id)
        if self.fingerprints is None or entry is None:
            return None
        return self.fingerprints[entry.line_index]


class _CandidatePair(NamedTuple):
    """Two rows of different splits with similar search keys, as indices of the valid rows."""

    later_index: int
    earlier_index: int
    zoom: float
    """The central fraction of the later row's image that the earlier row shows."""
    rank: int
    """0 if the earlier row is the later row's nearest neighbour in its split, and so on."""


def check_splits(
    dataset_directory: Path,
    manifest: Manifest,
    scan: ScanResult,
    thumbnails: DiskBackedArray,
    inconclusive_reason: str,
) -> list[Check]:
    """Check split separation by artwork ID, by stored fingerprint and by pixels.

    `inconclusive_reason` states why `scan.valid_rows` is incomplete, or is "" if it is complete.
    """
    artwork_errors = ErrorLog()
    entries = _read_artwork_entries(dataset_directory, artwork_errors)
    _log_split_conflicts(scan.locations, entries, artwork_errors)

    fingerprint_errors = ErrorLog()
    fingerprints = _read_fingerprints(dataset_directory, manifest, len(entries), fingerprint_errors)
    artworks = _ArtworkIndex(entries, fingerprints)
    _log_fingerprint_duplicates(artworks, scan.locations, fingerprint_errors)

    scope = f"{len(entries):,} artworks"
    return [
        artwork_errors.to_check(
            "No artwork in two splits",
            scope,
            inconclusive_reason
            if manifest.names_artworks
            else "the data does not name its artworks",
        ),
        fingerprint_errors.to_check(
            "No near-duplicate across splits, by fingerprint",
            scope,
            "there are no fingerprints to compare" if fingerprints is None else "",
        ),
        _check_pixel_duplicates(
            scan.valid_rows, thumbnails, artworks, manifest.spec, inconclusive_reason
        ),
    ]


def _read_artwork_entries(dataset_directory: Path, error_log: ErrorLog) -> dict[str, _ArtworkEntry]:
    """Read `artworks.jsonl`, and log each image that it assigns to two splits.

    Return no entries if the file is unreadable or repeats a source ID.
    """
    entries: dict[str, _ArtworkEntry] = {}
    first_id_by_image_key: dict[str, str] = {}
    try:
        for line_index, artwork in enumerate(read_artworks(dataset_directory)):
            source_id = artwork.source_id
            if source_id in entries:
                error_log.add_error(f"{ARTWORKS_FILENAME} lists {source_id!r} twice")
                return {}
            entries[source_id] = _ArtworkEntry(line_index, artwork.split)
            first_ids = {
                first_id_by_image_key.setdefault(image_key, source_id)
                for image_key in (artwork.photo, artwork.sha256)
            }
            for first_id in sorted(first_ids):
                if entries[first_id].split != artwork.split:
                    error_log.add_error(
                        f"{ARTWORKS_FILENAME} gives one photograph to {first_id!r} in "
                        f"{entries[first_id].split} and {source_id!r} in {artwork.split}"
                    )
    except GapgenError, OSError:
        error_log.add_error(f"{ARTWORKS_FILENAME} cannot be read")
        return {}
    return entries


def _read_fingerprints(
    dataset_directory: Path, manifest: Manifest, artwork_count: int, error_log: ErrorLog
) -> np.ndarray | None:
    """Memory-map the fingerprints. Return None if the dataset has none, or they are invalid."""
    is_in_manifest = any(record.path == FINGERPRINTS_FILENAME for record in manifest.other_files)
    if not artwork_count or not is_in_manifest:
        return None
    expected_shape = (artwork_count, *FINGERPRINT_SHAPE)
    try:
        fingerprints = np.lib.format.open_memmap(dataset_directory / FINGERPRINTS_FILENAME, "r")
        if fingerprints.shape == expected_shape and fingerprints.dtype == np.uint8:
            return np.asarray(fingerprints)
    except OSError, ValueError:
        pass
    error_log.add_error(
        f"{FINGERPRINTS_FILENAME} does not hold one fingerprint for each line of "
        f"{ARTWORKS_FILENAME}"
    )
    return None


def _log_split_conflicts(
    locations: list[RowLocation], entries: dict[str, _ArtworkEntry], error_log: ErrorLog
) -> None:
    """Log each row whose split differs from that of its artwork's first row or of its entry."""
    first_location_by_artwork: dict[str, RowLocation] = {}
    for location in locations:
        source_id = location.source_id
        first_location = first_location_by_artwork.setdefault(source_id, location)
        entry = entries.get(source_id)
        if first_location.split != location.split:
            error_log.add_error(
                f"{location} shares the artwork {source_id!r} with {first_location}"
            )
        elif entries and (entry is None or entry.split != location.split):
            error_log.add_error(
                f"{location}: {ARTWORKS_FILENAME} does not list {source_id!r} in {location.split}"
            )


def _log_fingerprint_duplicates(
    artworks: _ArtworkIndex, locations: list[RowLocation], error_log: ErrorLog
) -> None:
    if artworks.fingerprints is None:
        return
    source_ids = list(artworks.entries)
    splits = [entry.split for entry in artworks.entries.values()]
    first_location_by_artwork = {location.source_id: location for location in reversed(locations)}

    def describe_artwork(line_index: int) -> str:
        source_id = source_ids[line_index]
        return f"{source_id!r} in {first_location_by_artwork.get(source_id, ARTWORKS_FILENAME)}"

    for earlier_line, later_line in find_duplicates_across_labels(artworks.fingerprints, splits):
        error_log.add_error(
            f"{describe_artwork(later_line)} is a copy of {describe_artwork(earlier_line)}"
        )


def _check_pixel_duplicates(
    rows: list[ValidRow],
    thumbnails: DiskBackedArray,
    artworks: _ArtworkIndex,
    spec: Spec,
    inconclusive_reason: str,
) -> Check:
    """Search for near-duplicates across splits in the thumbnails of the solved puzzles."""
    search_keys = np.array([row.search_keys for row in rows]).reshape(
        len(rows), len(SEARCH_ZOOMS), SEARCH_KEY_LENGTH
    )
    splits = np.array([row.location.split for row in rows])
    is_comparable = np.linalg.norm(search_keys[:, 0], axis=1) > 0

    error_log = ErrorLog()
    reported_indices: set[int] = set()
    for pair in _find_candidate_pairs(search_keys, splits, is_comparable):
        if pair.later_index in reported_indices:
            continue
        if _is_near_duplicate(pair, rows, thumbnails, artworks):
            reported_indices.add(pair.later_index)
            error_log.add_error(
                f"{rows[pair.later_index].location} shows the same picture as "
                f"{rows[pair.earlier_index].location}"
            )

    scope = f"{is_comparable.sum():,} puzzles, put back together"
    if not is_comparable.all():
        scope += f"; {(~is_comparable).sum():,} more are too flat or too sparse to compare"
    if not inconclusive_reason:
        if spec.wear or spec.recoloured:
            inconclusive_reason = "none was found, but wear or an effect can hide one"
        elif not is_comparable.any():
            inconclusive_reason = "the puzzles are too flat or too sparse to compare"
    return error_log.to_check(
        "No near-duplicate across splits, by pixels", scope, inconclusive_reason
    )


def _find_candidate_pairs(
    search_keys: np.ndarray, splits: np.ndarray, is_comparable: np.ndarray
) -> Iterator[_CandidatePair]:
    """Pair each comparable row with its nearest neighbours in every earlier split.

    Args:
        search_keys: The keys of all rows, with shape (rows, zooms, key length).
        splits: The split name of each row.
        is_comparable: Whether each row has non-zero keys.
    """
    indices_by_split = [
        np.flatnonzero(is_comparable & (splits == split))
        for split in dict.fromkeys(splits[is_comparable])
    ]
    for earlier_indices, later_indices in combinations(indices_by_split, 2):
        earlier_keys = search_keys[earlier_indices].reshape(-1, SEARCH_KEY_LENGTH)
        distances, key_indices = KDTree(earlier_keys, balanced_tree=False).query(
            search_keys[later_indices],
            _NEIGHBOUR_COUNT,
            eps=1,
            distance_upper_bound=_MAX_KEY_DISTANCE,
        )
        for query_index, later_index in enumerate(later_indices.tolist()):
            neighbours = _rank_neighbours(distances[query_index], key_indices[query_index])
            for rank, (neighbour_index, zoom) in enumerate(neighbours):
                yield _CandidatePair(later_index, int(earlier_indices[neighbour_index]), zoom, rank)


def _rank_neighbours(distances: np.ndarray, key_indices: np.ndarray) -> list[tuple[int, float]]:
    """Merge the search results for all zooms of one row.

    Args:
        distances: The key distances, with shape (zooms, neighbours). Missing ones are infinite.
        key_indices: The corresponding indices of the searched keys, which are in row-major order
            of (rows, zooms).

    Returns:
        The index of each neighbouring row and the zoom ratio of its closest match, nearest first.
    """
    zoom_by_neighbour: dict[int, float] = {}
    match_count = np.isfinite(distances).sum()
    for flat_index in distances.argsort(axis=None)[:match_count].tolist():
        query_zoom = SEARCH_ZOOMS[flat_index // _NEIGHBOUR_COUNT]
        neighbour_index, zoom_index = divmod(int(key_indices.flat[flat_index]), len(SEARCH_ZOOMS))
        zoom_by_neighbour.setdefault(neighbour_index, query_zoom / SEARCH_ZOOMS[zoom_index])
    return list(islice(zoom_by_neighbour.items(), _NEIGHBOUR_COUNT))


def _is_near_duplicate(
    pair: _CandidatePair, rows: list[ValidRow], thumbnails: DiskBackedArray, artworks: _ArtworkIndex
) -> bool:
    later_thumbnail = thumbnails[pair.later_index]
    earlier_thumbnail = thumbnails[pair.earlier_index]
    is_match = is_same_image(later_thumbnail, earlier_thumbnail)
    if not is_match and pair.rank < _ALIGNED_NEIGHBOUR_COUNT:
        is_match = is_recropped_image(later_thumbnail, earlier_thumbnail, pair.zoom)
    if not is_match:
        return False

    # Distinct artworks can differ only in the gaps between pieces. Their fingerprints then overrule
    # the match, provided that each fingerprint belongs to the image in its row.
    later_fingerprint = artworks.get_fingerprint(rows[pair.later_index].location.source_id)
    earlier_fingerprint = artworks.get_fingerprint(rows[pair.earlier_index].location.source_id)
    are_distinct_artworks = (
        later_fingerprint is not None
        and earlier_fingerprint is not None
        and is_consistent_with_fingerprint(later_thumbnail, later_fingerprint)
        and is_consistent_with_fingerprint(earlier_thumbnail, earlier_fingerprint)
        and not find_duplicates_across_labels([later_fingerprint, earlier_fingerprint], [0, 1])
    )
    return not are_distinct_artworks
