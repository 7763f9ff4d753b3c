"""Related datasets: those whose artworks a build excludes, or whose splits it keeps."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gapgen.builder.selection.rules import RelatedArtwork, Role
from gapgen.dataset.location import open_dataset
from gapgen.dataset.manifest import ARTWORKS_FILENAME, FINGERPRINTS_FILENAME, MANIFEST_FILENAME
from gapgen.dataset.reader import read_artworks, read_fingerprints
from gapgen.errors import GapgenError
from gapgen.recipe import Recipe
from gapgen.utils.hashing import hash_file
from gapgen.utils.progress import logger


class _RelatedDataset(NamedTuple):
    role: Role
    directory: Path
    fingerprints: np.ndarray


def hash_related_datasets(recipe: Recipe) -> list[str]:
    """Return the hash of `artworks.jsonl` of each dataset in `exclude` and `splits_from`."""
    datasets = _open_related_datasets(recipe, replaced_directory=None)
    return [hash_file(dataset.directory / ARTWORKS_FILENAME) for dataset in datasets]


def read_related_artworks(
    recipe: Recipe, replaced_directory: Path | None
) -> Iterator[tuple[RelatedArtwork, np.ndarray]]:
    """Yield each artwork of the related datasets with its fingerprint.

    Args:
        recipe: Names the datasets in its settings `exclude` and `splits_from`.
        replaced_directory: The build's output directory, which may contain a dataset.
    """
    for role, directory, fingerprints in _open_related_datasets(recipe, replaced_directory):
        for artwork, fingerprint in zip(read_artworks(directory), fingerprints, strict=True):
            yield RelatedArtwork(role, artwork), fingerprint


def _open_related_datasets(
    recipe: Recipe, replaced_directory: Path | None
) -> Iterator[_RelatedDataset]:
    """Yield the related datasets. Only the replaced dataset may be unusable without an error."""
    locations: list[tuple[Role, Path | str]] = []
    locations += [("exclude", location) for location in recipe.exclude]
    locations += [("splits_from", location) for location in recipe.splits_from]
    if replaced_directory and (replaced_directory / MANIFEST_FILENAME).is_file():
        locations.append(("replaced", replaced_directory))

    for role, location in locations:
        try:
            directory, manifest = open_dataset(location, shards=False)
            fingerprints = read_fingerprints(directory, manifest)
            if fingerprints is not None:
                yield _RelatedDataset(role, directory, fingerprints)
            elif role != "replaced":
                raise GapgenError(f"it is an imported dataset, without {FINGERPRINTS_FILENAME}.")
        except GapgenError as error:
            action = "exclude" if role == "exclude" else "keep the splits of"
            message = f"Cannot {action} {location}: {error}"
            if role != "replaced":
                raise GapgenError(message) from None
            logger.warning(message)
