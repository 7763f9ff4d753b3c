"""Removing private data from the selected artworks, and finding their images afterwards."""

import csv
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from gapgen.artwork import Artwork, SkippedImage
from gapgen.errors import GapgenError
from gapgen.images.decode import ImageFile
from gapgen.publishing.privacy import remove_credentials
from gapgen.sources.provider import CandidateProvider
from gapgen.spec import Credit
from gapgen.utils.files import write_atomically
from gapgen.utils.local_paths import remove_local_directories, shorten_local_ids

_HASH_PREFIX_LENGTH = 8


def redact_text(text: str) -> str:
    """Remove credentials and local directory names from `text`."""
    return remove_local_directories(remove_credentials(text))


def redact_credit(credit: Credit) -> Credit:
    """Remove credentials and local directory names from the attribution that a source states."""
    return credit.model_copy(
        update={name: redact_text(value) for name, value in credit if isinstance(value, str)}
    )


def redact_artworks(
    artworks: Sequence[Artwork], omitted_columns: Container[str] = ()
) -> Iterator[Artwork]:
    """Yield `artworks` without credentials, local directory names and `omitted_columns`."""
    source_ids = _redact_source_ids(artworks)
    for artwork in artworks:
        yield replace(
            artwork,
            source_id=source_ids.get(artwork.source_id, artwork.source_id),
            image_url=remove_credentials(artwork.image_url),
            metadata={
                column: redact_text(text)
                for column, text in artwork.metadata.items()
                if column not in omitted_columns
            },
        )


def redact_skipped_table(path: Path) -> None:
    """Remove credentials from the `skipped.csv` at `path`, which must still name local files."""
    if not path.is_file():
        return
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        rows = list(csv.reader(file))
    redacted_rows = [[remove_credentials(cell) for cell in row] for row in rows]
    if redacted_rows == rows:
        return
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        csv.writer(file).writerows(redacted_rows)


def _redact_source_ids(artworks: Sequence[Artwork]) -> dict[str, str]:
    """Return a unique replacement for each source ID that contains private data."""
    used_ids = {artwork.source_id for artwork in artworks}
    shortened_ids = shorten_local_ids(used_ids)
    replacements = {}
    for artwork in artworks:
        new_id = redact_text(shortened_ids.get(artwork.source_id, artwork.source_id))
        if new_id == artwork.source_id:
            continue
        if not new_id or new_id in used_ids:
            new_id = f"{artwork.sha256[:_HASH_PREFIX_LENGTH]}-{new_id}"
        used_ids.add(new_id)
        replacements[artwork.source_id] = new_id
    return replacements


class ImageResolver:
    """Finds the images of stored artworks, whose IDs and URLs may differ from the source's."""

    def __init__(self, source: CandidateProvider) -> None:
        self._source = source
        self._source_artworks: dict[str, Artwork] = {}  # By the hash of the image.

    def register_artwork(self, artwork: Artwork) -> None:
        """Record the ID and URL by which the source knows an image, unless some are recorded."""
        self._source_artworks.setdefault(artwork.sha256, artwork)

    def get_image_file(self, artwork: Artwork) -> ImageFile:
        """Return the file of an artwork that the source has listed or restored."""
        try:
            return self._source.get_image_file(self._get_source_artwork(artwork))
        except GapgenError:  # An interrupted run may have redacted the ID.
            return self._source.get_image_file(self.local_candidates.get(artwork.sha256, artwork))

    def restore_artworks(
        self, artworks: Iterable[Artwork], scratch_directory: Path
    ) -> list[SkippedImage]:
        """Make the images readable, and return those that changed or are missing."""
        source_artworks = map(self._get_source_artwork, artworks)
        return list(self._source.restore_artworks(source_artworks, scratch_directory))

    @cached_property
    def local_candidates(self) -> dict[str, Artwork]:
        """The artworks of a local source by image hash. An unusable source has none."""
        if not self._source.is_remote:
            with suppress(GapgenError):
                entries = self._source.take_candidates(None)
                artworks = (entry[0] for entry in entries if not isinstance(entry, SkippedImage))
                return {artwork.sha256: artwork for artwork in artworks}
        return {}

    def _get_source_artwork(self, artwork: Artwork) -> Artwork:
        return self._source_artworks.get(artwork.sha256, artwork)
