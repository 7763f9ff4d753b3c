"""Train-test contamination: recording a model's training artworks, and finding them in a split."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gapgen.artwork import FINGERPRINT_SHAPE, Artwork
from gapgen.dataset.manifest import Manifest
from gapgen.dataset.puzzle_set import PuzzleSet
from gapgen.dataset.reader import read_artworks, read_fingerprints
from gapgen.images.duplicates.search import find_duplicates_across_labels
from gapgen.utils.files import write_atomically
from gapgen.utils.training.model_files import TRAINING_ARTWORKS_FILENAME

"""The file in a model directory that lists the training artworks."""


def record_training_artworks(
    model_directory: Path,
    artworks: Sequence[Artwork],
    fingerprints: np.ndarray | None,
    base_model_directory: Path | None = None,
) -> None:
    """Write the list of a model's training artworks.

    Args:
        model_directory: The model that is being trained.
        artworks: Its training artworks.
        fingerprints: Their fingerprints, or None if the dataset has none.
        base_model_directory: The model that is being fine-tuned, whose artworks are included.
    """
    if fingerprints is None:
        fingerprints = np.empty((0, *FINGERPRINT_SHAPE), np.uint8)
    arrays = {
        "source_ids": np.array([artwork.source_id for artwork in artworks]),
        "photos": np.array([artwork.photo for artwork in artworks]),
        "fingerprints": fingerprints,
    }
    if base_model_directory and (base_model_directory / TRAINING_ARTWORKS_FILENAME).is_file():
        with np.load(
            base_model_directory / TRAINING_ARTWORKS_FILENAME, allow_pickle=False
        ) as base_arrays:
            if not set(base_arrays["photos"].tolist()) <= set(arrays["photos"].tolist()):
                arrays = {key: np.concatenate([base_arrays[key], arrays[key]]) for key in arrays}
    output_path = model_directory / TRAINING_ARTWORKS_FILENAME
    with write_atomically(output_path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]


def count_training_artworks(model_directory: Path, artworks: Sequence[Artwork]) -> int:
    """Return how many of `artworks` a model was trained on, not counting near-duplicates."""
    record_path = model_directory / TRAINING_ARTWORKS_FILENAME
    if not record_path.is_file():
        return 0
    with np.load(record_path, allow_pickle=False) as record:
        photo_keys = set(record["photos"].tolist())
    return sum(bool(photo_keys & {artwork.photo, artwork.sha256}) for artwork in artworks)


def read_split_fingerprints(
    dataset_directory: Path, manifest: Manifest, split: str
) -> np.ndarray | None:
    """Return the fingerprints of a split's artworks, or None for an imported dataset."""
    fingerprints = read_fingerprints(dataset_directory, manifest)
    if fingerprints is None:
        return None
    is_in_split = [artwork.split == split for artwork in read_artworks(dataset_directory)]
    return fingerprints[is_in_split]


def find_training_artworks(model_directory: Path, puzzles: PuzzleSet) -> list[str]:
    """Return the source IDs in `puzzles` of training images and of their near-duplicates.

    Puzzles in memory have no fingerprints, so they are matched by source ID alone.
    """
    record_path = model_directory / TRAINING_ARTWORKS_FILENAME
    if not record_path.is_file():
        return []
    source_ids = {puzzle.source_id for puzzle in puzzles.ground_truths}
    with np.load(record_path, allow_pickle=False) as record:
        if not puzzles.stored:
            return sorted(source_ids & set(record["source_ids"].tolist()))
        training_photo_keys = set(record["photos"].tolist())
        training_fingerprints = record["fingerprints"]

    directory, manifest = puzzles.stored
    artworks = [artwork for artwork in read_artworks(directory) if artwork.split == puzzles.split]
    fingerprints = read_split_fingerprints(directory, manifest, puzzles.split)
    duplicate_indices: set[int] = set()
    if fingerprints is not None:
        duplicate_indices = _find_near_duplicates(training_fingerprints, fingerprints)
    return [
        artwork.source_id
        for index, artwork in enumerate(artworks)
        if artwork.source_id in source_ids
        and (index in duplicate_indices or training_photo_keys & {artwork.photo, artwork.sha256})
    ]


def _find_near_duplicates(training_fingerprints: np.ndarray, fingerprints: np.ndarray) -> set[int]:
    """Return the indices of the `fingerprints` that match any of `training_fingerprints`."""
    training_count = len(training_fingerprints)
    labels = [0] * training_count + [1] * len(fingerprints)
    all_fingerprints = np.concatenate([training_fingerprints, fingerprints])
    pairs = find_duplicates_across_labels(all_fingerprints, labels)
    return {later_index - training_count for _, later_index in pairs}
