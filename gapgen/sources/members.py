"""The files of an image collection, and their roles according to their names."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path, PurePosixPath

from gapgen.artwork import SkippedImage

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
ARROW_SUFFIXES = (".parquet", ".arrow")
SYSTEM_DIRECTORIES = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
"""Directories that hold thumbnails and deleted files."""

_METADATA_FILENAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_SIDECAR_SUFFIXES = (".txt", ".cls", ".json")
_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".tif", ".tiff", ".gif"),
    *(".heic", ".heif", ".hif", ".avif", ".bmp", ".dib", ".jp2", ".j2k", ".jpx", ".jpf"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)


class Role(Enum):
    """The purpose of a file. A file of the role `OTHER` is an image if its content is one."""

    IMAGE = auto()
    METADATA = auto()
    SIDECAR = auto()
    ARCHIVE = auto()
    TABLE = auto()
    OTHER = auto()


CONTAINER_ROLES = (Role.ARCHIVE, Role.TABLE)
"""The roles of files that hold many images."""


@dataclass(frozen=True, slots=True)
class Member:
    """A file of a directory, a repository or an archive."""

    name: str
    """The POSIX path from the root of the directory, repository or archive."""
    byte_count: int
    data: Path | Callable[[], bytes]

    def read_bytes(self) -> bytes:
        return self.data.read_bytes() if isinstance(self.data, Path) else self.data()


def get_role(name: str) -> Role:
    filename = name.rpartition("/")[2].lower()
    if filename.endswith(_IMAGE_SUFFIXES):
        return Role.IMAGE
    if filename in _METADATA_FILENAMES:
        return Role.METADATA
    if filename.endswith(_SIDECAR_SUFFIXES):
        return Role.SIDECAR
    if filename.endswith(ARCHIVE_SUFFIXES):
        return Role.ARCHIVE
    if filename.endswith(ARROW_SUFFIXES):
        return Role.TABLE
    return Role.OTHER


def check_path_part(part: str, source_id: str) -> SkippedImage | None:
    """Return a `SkippedImage` if the file or directory name `part` excludes `source_id`."""
    if part.startswith(".") or part in SYSTEM_DIRECTORIES:
        return SkippedImage(source_id, "hidden or system file")
    # Python decodes the invalid bytes of a file name to surrogate code points.
    if any("\ud800" <= character <= "\udfff" for character in part):
        return SkippedImage(source_id, "unreadable", "the name is not UTF-8")
    return None


def check_path(name: str) -> SkippedImage | None:
    """Return a `SkippedImage` for the outermost part of the POSIX path `name` that excludes it."""
    parts = PurePosixPath(name).parts
    if ".." in parts:
        return SkippedImage(name, "unreadable", "the name refers to a parent directory")
    for part_count, part in enumerate(parts, 1):
        if skipped := check_path_part(part, "/".join(parts[:part_count])):
            return skipped
    return None
