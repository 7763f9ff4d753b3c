"""Thumbnails of a dataset's uncut source images, from local files. Nothing is downloaded."""

import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from gapgen.artwork import Artwork
from gapgen.dataset.puzzle_set import PuzzleSet
from gapgen.dataset.reader import read_artworks
from gapgen.errors import GapgenError
from gapgen.images.decode import ImageFile, decode_photo, read_image_bytes
from gapgen.recipe import Recipe, create_recipe
from gapgen.sources.factory import open_source
from gapgen.sources.http.download_cache import CacheEntry
from gapgen.utils.progress import logger


@dataclass(frozen=True)
class SourceImages:
    """Artwork records and the files that may contain their images, both by source ID."""

    artworks: dict[str, Artwork]
    image_files: dict[str, ImageFile]

    def load_thumbnail(self, source_id: str, max_size: int) -> Image.Image | None:
        """Return an sRGB thumbnail, or None if the image is missing, modified or unreadable."""
        if source_id not in self.image_files:
            return None
        try:
            content = read_image_bytes(self.image_files[source_id], self.artworks[source_id].sha256)
            photo = decode_photo(content, max_size)
        except GapgenError:
            return None
        image = Image.fromarray(photo.convert_to_srgb(photo.pixels))
        image.thumbnail((max_size, max_size))
        return image


@contextmanager
def open_source_images(
    puzzles: PuzzleSet, source_ids: Collection[str], source: Any
) -> Iterator[SourceImages]:
    """Locate the images of `source_ids` in `source`, the built-in sample or the download cache."""
    artworks: dict[str, Artwork] = {}
    if puzzles.stored:
        artworks = {
            artwork.source_id: artwork
            for artwork in read_artworks(puzzles.stored.directory)
            if artwork.source_id in source_ids
        }
    image_files: dict[str, ImageFile] = {
        source_id: CacheEntry("images", artwork.image_url).get_path(artwork.sha256)
        for source_id, artwork in artworks.items()
        if artwork.image_url
    }
    recipe = _create_source_recipe(puzzles, source)
    if recipe is None:
        yield SourceImages(artworks, image_files)
        return

    with open_source(recipe) as provider, tempfile.TemporaryDirectory() as temporary_directory:
        if not provider.is_remote:
            skipped = provider.restore_artworks(artworks.values(), Path(temporary_directory))
            missing_ids = {skip.source_id for skip in skipped}
            for source_id, artwork in artworks.items():
                if source_id not in missing_ids:
                    image_files[source_id] = provider.get_image_file(artwork)
            if missing_ids:
                logger.warning(
                    f"{len(missing_ids):,} of {len(artworks):,} artworks are not in the source."
                )
        yield SourceImages(artworks, image_files)


def _create_source_recipe(puzzles: PuzzleSet, source: Any) -> Recipe | None:
    """Return a recipe that opens `source`, or the sample if the dataset was built from that."""
    build_settings: Mapping[str, Any] = {}
    if puzzles.stored and puzzles.stored.manifest.recipe:
        build_settings = puzzles.stored.manifest.recipe
    if source is not None:
        return create_recipe(source=source, image_column=build_settings.get("image_column", ""))
    if build_settings.get("source") == "sample":
        return Recipe(source="sample")
    return None
