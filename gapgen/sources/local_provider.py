"""The candidate provider for any `Source`, which validates, hashes and splits its images."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO

from PIL import Image, ImageOps

from gapgen.artwork import Artwork, SkippedImage
from gapgen.dataset.manifest import Origin
from gapgen.dataset.schema import normalise_column_name
from gapgen.errors import GapgenError, UsageError
from gapgen.images.decode import MAX_FILE_BYTES, BadImageError, ImageFile, open_image
from gapgen.images.output import has_gapgen_exif
from gapgen.recipe import Recipe
from gapgen.sources.filters import is_accepted_by_filters
from gapgen.sources.protocol import Source, SourceImage
from gapgen.sources.provider import CandidateProvider
from gapgen.sources.splits import infer_source_splits
from gapgen.utils.files import write_file
from gapgen.utils.hashing import hash_bytes, hash_file, hash_values
from gapgen.utils.progress import format_counts

SUPPORTED_SOURCES_HINT = (
    "Supported sources are a directory, zip or tar of images, a Parquet or save_to_disk dataset "
    "with an image column, hf:USER/NAME, and a CSV or Parquet table of image URLs."
)

_NON_IMAGE_REASONS = ("hidden or system file", "unreadable", "not an image")
_MAX_REPORTED_SUFFIXES = 5


@dataclass(frozen=True)
class _InMemoryFile:
    """An `ImageFile` that carries its bytes to a worker."""

    data: bytes

    def __call__(self) -> bytes:
        return self.data


@dataclass(frozen=True)
class _Listing:
    """The result of one pass over a source."""

    artworks: dict[str, Artwork]
    """The candidates by source ID, in the source's order."""
    skipped: list[SkippedImage]


class LocalProvider(CandidateProvider):
    """The candidates of a `Source`.

    Images that the source yields as bytes or as PIL images are not kept in memory. The source is
    iterated again whenever they are needed.
    """

    def __init__(self, source: Source, recipe: Recipe) -> None:
        self._source = source
        self._recipe = recipe
        self.credit = getattr(source, "credit", self.credit)
        self.default_n = getattr(source, "default_n", None)
        # By source ID. None marks an in-memory image that has not been restored.
        self._image_files: dict[str, ImageFile | None] = {}
        self._taken_ids: set[str] = set()

    def get_origin(self) -> Origin:
        artwork_hashes = (
            hash_values(artwork.source_id, artwork.sha256, artwork.metadata, artwork.split)
            for artwork in self._listing.artworks.values()
        )
        return Origin(revision=hash_values(*artwork_hashes))

    def count_candidates(self) -> int:
        return len(self._listing.artworks) + len(self._listing.skipped)

    def is_ready(self) -> bool:
        return bool(self._image_files) and all(self._image_files.values())

    def get_image_file(self, artwork: Artwork) -> ImageFile:
        file = self._image_files.get(artwork.source_id)
        if file is None:
            raise GapgenError(f"The source has no image with the id {artwork.source_id!r}.")
        return file

    def take_candidates(
        self, count: int | None
    ) -> Iterator[tuple[Artwork, ImageFile] | SkippedImage]:
        """Yield all candidates that have not been taken, regardless of `count`."""
        listing = self._listing
        yield from (item for item in listing.skipped if item.source_id not in self._taken_ids)
        new_ids = listing.artworks.keys() - self._taken_ids
        self._taken_ids.update(listing.artworks)
        self._taken_ids.update(item.source_id for item in listing.skipped)
        if self.is_ready():
            for source_id, artwork in listing.artworks.items():
                if source_id in new_ids:
                    yield artwork, self.get_image_file(artwork)
        else:
            for image in self._find_images(new_ids):
                yield listing.artworks[image.id], _create_image_file(image)

    def restore_artworks(
        self, artworks: Iterable[Artwork], scratch_directory: Path
    ) -> Iterator[SkippedImage]:
        """Find each artwork by its ID, or else by its hash, as its file may have another name."""
        pending_hashes = {artwork.source_id: artwork.sha256 for artwork in artworks}
        changed_ids = set()
        for image in self._find_images(pending_hashes):
            file = _create_image_file(image)
            if _hash_image_file(file) == pending_hashes[image.id]:
                self._restore_file(image.id, pending_hashes.pop(image.id), file, scratch_directory)
            else:
                changed_ids.add(image.id)
        ids_by_hash = {sha256: source_id for source_id, sha256 in pending_hashes.items()}
        for sha256, file in self._find_files_by_hash(ids_by_hash):
            del pending_hashes[ids_by_hash[sha256]]
            self._restore_file(ids_by_hash[sha256], sha256, file, scratch_directory)
        for source_id in sorted(pending_hashes):
            yield SkippedImage(source_id, "changed" if source_id in changed_ids else "gone")

    def _restore_file(
        self, source_id: str, sha256: str, file: ImageFile, scratch_directory: Path
    ) -> None:
        if isinstance(file, _InMemoryFile):
            path = scratch_directory / sha256
            if not path.is_file() or hash_file(path) != sha256:
                write_file(path, file.data, sync=False)
            file = path
        self._image_files[source_id] = file

    def _find_files_by_hash(self, hashes: Iterable[str]) -> Iterator[tuple[str, ImageFile]]:
        """Yield one file with each SHA-256 in `hashes`, if the source has one."""
        remaining_hashes = set(hashes)
        if not remaining_hashes:
            return
        for image in self._source.images():
            if isinstance(image, SourceImage):
                file = _create_image_file(image)
                if (sha256 := _hash_image_file(file)) in remaining_hashes:
                    remaining_hashes.remove(sha256)
                    yield sha256, file
                    if not remaining_hashes:
                        return

    def _find_images(self, source_ids: Iterable[str]) -> Iterator[SourceImage]:
        """Yield the images with `source_ids`, without reading the source past the last of them."""
        remaining_ids = set(source_ids)
        if not remaining_ids:
            return
        for image in self._source.images():
            if isinstance(image, SourceImage) and image.id in remaining_ids:
                remaining_ids.remove(image.id)
                yield image
                if not remaining_ids:
                    return

    @cached_property
    def _listing(self) -> _Listing:
        listing = self._scan_source()
        splits = {}
        if self._recipe.splits == "auto":
            splits = infer_source_splits(
                {source_id: artwork.split for source_id, artwork in listing.artworks.items()}
            )
        artworks = {
            source_id: replace(artwork, split=splits.get(source_id, ""))
            for source_id, artwork in listing.artworks.items()
        }
        return _Listing(artworks, listing.skipped)

    def _invalidate_listing(self) -> None:
        """Scan the source again on next use. A subclass calls this when its source has grown."""
        self.__dict__.pop("_listing", None)

    def _scan_source(self) -> _Listing:
        """List every image. Each `Artwork.split` holds the source's value, not yet parsed."""
        artworks: dict[str, Artwork] = {}
        skipped: list[SkippedImage] = []
        has_filtered_images = False
        for item in self._source.images():
            if not isinstance(item, SourceImage | SkippedImage):
                raise UsageError(
                    f"A source's images() must yield gapgen.SourceImage, got {type(item).__name__}."
                )
            candidate = item if isinstance(item, SkippedImage) else self._create_candidate(item)
            if candidate is None:
                has_filtered_images = True
            elif isinstance(candidate, SkippedImage):
                skipped.append(candidate)
            elif candidate.source_id in artworks:
                raise GapgenError(
                    f"Image ids must be unique, but the source has {candidate.source_id!r} twice."
                )
            else:
                artworks[candidate.source_id] = candidate
        if not artworks and has_filtered_images:
            raise GapgenError(
                "No image in the source matches --department and --classification. These filters "
                "read the metadata columns of the same names."
            )
        if not artworks and all(item.reason in _NON_IMAGE_REASONS for item in skipped):
            raise GapgenError(
                f"The source has no usable artwork. {_describe_skipped_files(skipped)} "
                f"{SUPPORTED_SOURCES_HINT}"
            )
        return _Listing(artworks, skipped)

    def _create_candidate(self, image: SourceImage) -> Artwork | SkippedImage | None:
        """Return the artwork for `image`, the reason to skip it, or None if a filter rejects it."""
        metadata = {
            normalise_column_name(key): str(value)
            for key, value in image.metadata.items()
            if value != ""
        }
        department = metadata.get("department", "")
        classification = metadata.pop("classification", "")
        if not is_accepted_by_filters(self._recipe, department, classification):
            return None
        file = _create_image_file(image)
        try:
            sha256 = _validate_and_hash(file)
        except PermissionError:
            return SkippedImage(image.id, "unreadable", "permission denied")
        except BadImageError as error:
            return SkippedImage(image.id, error.reason, error.detail)
        self._image_files[image.id] = None if isinstance(file, _InMemoryFile) else file
        return Artwork(image.id, photo="", sha256=sha256, metadata=metadata, split=image.split)


def _describe_skipped_files(skipped: list[SkippedImage]) -> str:
    if not skipped:
        return "It is empty."
    suffix_counts = Counter(
        PurePosixPath(item.source_id).suffix.lower() or "other" for item in skipped
    )
    common_suffixes = dict(suffix_counts.most_common(_MAX_REPORTED_SUFFIXES))
    return f"It contains these files: {format_counts(common_suffixes)}."


def _create_image_file(image: SourceImage) -> ImageFile:
    """Validate the fields of `image`, and return its data in a form that a worker can read."""
    if not isinstance(image.id, str) or not image.id:
        raise UsageError(f"SourceImage.id must be a non-empty string, got {image.id!r}.")
    if isinstance(image.data, Image.Image):
        return _InMemoryFile(_encode_tiff(image.data))
    if isinstance(image.data, str | Path):
        return Path(image.data).absolute()
    if isinstance(image.data, bytes):
        return _InMemoryFile(image.data)
    if callable(image.data):
        return image.data
    raise UsageError(
        "SourceImage.data must be a path, bytes, a PIL image or a function, "
        f"got {type(image.data).__name__} for {image.id!r}."
    )


def _encode_tiff(image: Image.Image) -> bytes:
    """Encode `image` upright. TIFF is fast, supports every mode and keeps the ICC profile."""
    upright_image = ImageOps.exif_transpose(image)
    if upright_image.has_transparency_data:
        upright_image = upright_image.convert("RGBA")
    buffer = io.BytesIO()
    upright_image.save(buffer, "TIFF")
    return buffer.getvalue()


def _validate_and_hash(file: ImageFile) -> str:
    """Return the SHA-256 of `file`, or raise `BadImageError` if it cannot be a candidate."""
    if not isinstance(file, Path):
        data = file()
        _validate_image(io.BytesIO(data))
        return hash_bytes(data)
    if not file.is_file():
        raise BadImageError("unreadable", "a broken link or a special file")
    with file.open("rb") as stream:
        _validate_image(stream)
    return hash_file(file)


def _validate_image(stream: IO[bytes]) -> None:
    """Check the header and the size of an image file, without decoding its pixels."""
    if has_gapgen_exif(open_image(stream)):
        raise BadImageError("made by gapgen")
    if stream.seek(0, io.SEEK_END) > MAX_FILE_BYTES:
        raise BadImageError("too large", f"over {MAX_FILE_BYTES // 10**6} MB")


def _hash_image_file(file: ImageFile) -> str:
    """Return the SHA-256 of `file`, or an empty string if it is missing or unreadable."""
    try:
        if isinstance(file, Path):
            return hash_file(file) if file.is_file() else ""
        return hash_bytes(file())
    except PermissionError, BadImageError:
        return ""
