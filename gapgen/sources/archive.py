"""Listing and reading the members of zip and tar archives.

Members are never extracted under their stored names, so an archive cannot write to other paths.
"""

import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

from gapgen.artwork import SkippedImage
from gapgen.errors import GapgenError
from gapgen.images.decode import MAX_FILE_BYTES, BadImageError
from gapgen.sources.members import SYSTEM_DIRECTORIES, Member, Role, check_path, get_role
from gapgen.sources.sidecars import MAX_SIDECAR_BYTES
from gapgen.sources.splits import parse_split_name

_MAX_FILE_MEGABYTES = MAX_FILE_BYTES // 10**6
_READ_BUFFER_BYTES = 1 << 20
_CORRUPT_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    EOFError,
    RuntimeError,
)


class Archive:
    """The index of a complete zip or tar archive.

    Attributes:
        path: The archive file.
        shared_directories: The leading directories that all members share. They are removed from
            the names, because they can be a path on the machine that created the archive.
        members: The regular files, in stored order.
        skipped: The members that cannot be read. Links are never followed.

    Raises:
        GapgenError: The archive is incomplete or corrupt.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.members: list[Member] = []
        self.skipped: list[SkippedImage] = []
        self._compressed_tar: tarfile.TarFile | None = None
        self._is_compressed_tar = False
        with _translate_archive_errors(path):
            entries = list(self._list_tar() if tarfile.is_tarfile(path) else _list_zip(path))
        paths = [_split_member_name(entry.name) for entry in entries]
        self.shared_directories = _find_shared_directories(paths)
        depth = len(self.shared_directories)
        names: set[str] = set()
        for entry, parts in zip(entries, paths, strict=True):
            if parts[:depth] == self.shared_directories:
                name = "/".join(parts[depth:])
            else:
                name = next(filter(_is_system_name, parts), parts[-1])
            if skipped := check_path(name):
                if skipped.source_id not in names:
                    self.skipped.append(skipped)
                name = skipped.source_id
            elif isinstance(entry, _SpecialFile):
                self.skipped.append(SkippedImage(name, "unreadable", "a link or a special file"))
            elif name in names:
                self.skipped.append(SkippedImage(name, "unreadable", "the name is used twice"))
            elif entry.byte_count > MAX_FILE_BYTES:
                detail = f"over {_MAX_FILE_MEGABYTES} MB"
                self.skipped.append(SkippedImage(name, "too large", detail))
            else:
                self.members.append(replace(entry, name=name))
            names.add(name)

    @contextmanager
    def open_members(self) -> Iterator[Callable[[Member], Path | bytes | Callable[[], bytes]]]:
        """Provide a function that returns a member's data in a form that a worker can receive.

        Call it in stored order, because a compressed tar can only be read sequentially.
        """
        if not self._is_compressed_tar:
            yield lambda member: member.data
            return
        with _translate_archive_errors(self.path), tarfile.open(self.path) as self._compressed_tar:
            yield Member.read_bytes

    def _list_tar(self) -> Iterator[Member | _SpecialFile]:
        self._is_compressed_tar = _is_compressed_tar(self.path)
        with tarfile.open(self.path) as tar:
            for info in tar:
                # Skipping a member of a compressed tar requires decompressing it.
                if self._is_compressed_tar and info.size > MAX_FILE_BYTES:
                    raise GapgenError(
                        f"{info.name} in {self.path} exceeds the limit of {_MAX_FILE_MEGABYTES} "
                        "MB. Remove it, or use a zip or an uncompressed tar."
                    )
                if info.isreg() and not info.issparse():
                    yield Member(info.name, info.size, self._create_tar_reader(tar, info))
                elif not info.isdir():
                    yield _SpecialFile(info.name)
            _validate_tar_end(tar)

    def _create_tar_reader(
        self, tar: tarfile.TarFile, info: tarfile.TarInfo
    ) -> Callable[[], bytes]:
        if not self._is_compressed_tar:
            return _ByteRangeReader(self.path, info.offset_data, info.size)
        role = get_role(info.name)
        if role is Role.METADATA or (role is Role.SIDECAR and info.size <= MAX_SIDECAR_BYTES):
            content = _decompress_tar_member(tar, info)  # It is needed before any image.
            return lambda: content
        return partial(self._read_compressed_member, info)

    def _read_compressed_member(self, info: tarfile.TarInfo) -> bytes:
        assert self._compressed_tar, "Images are read within open_members."
        return _decompress_tar_member(self._compressed_tar, info)


@dataclass(frozen=True, slots=True)
class _SpecialFile:
    """A tar member that is neither a regular file nor a directory."""

    name: str


def _validate_tar_end(tar: tarfile.TarFile) -> None:
    """Check the end of an iterated tar, as `tarfile` stops silently at a missing or bad header."""
    if tar.fileobj.tell() < tar.offset + tarfile.BLOCKSIZE:
        raise tarfile.ReadError("the end-of-archive marker is missing")
    # Reading to the end also verifies the checksum of a compressed stream.
    while padding := tar.fileobj.read(_READ_BUFFER_BYTES):
        if padding.strip(b"\0"):
            raise tarfile.ReadError("data follows the last readable member")


@contextmanager
def _translate_archive_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_CORRUPT_ARCHIVE_ERRORS, OSError) as error:
        # gzip and bz2 raise an OSError without errno for corrupt data.
        if isinstance(error, OSError) and error.errno:
            raise GapgenError(f"Cannot read {path}: {error.strerror}.") from None
        raise GapgenError(f"{path} is not a complete zip or tar archive: {error}") from None


def _split_member_name(name: str) -> tuple[str, ...]:
    parts = tuple(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))
    return parts or (".",)


def _is_system_name(part: str) -> bool:
    return part.startswith(".") or part in SYSTEM_DIRECTORIES


def _find_shared_directories(paths: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """Return the leading directories of all `paths` but system files, up to a split directory."""
    directories = {
        parts[:-1]
        for parts in paths
        if not parts[-1].startswith(".") and set(parts).isdisjoint(SYSTEM_DIRECTORIES)
    }
    shared = []
    for names in zip(*directories, strict=False):
        if len(set(names)) > 1:
            break
        shared.append(names[0])
    # A name in the middle of a path, as in home/dev/Pictures, is not a split.
    last_index = len(shared) - (2 if shared[-1:] == ["images"] else 1)
    for index, name in enumerate(shared):
        if index in (0, last_index) and parse_split_name(name):
            return tuple(shared[:index])
    return tuple(shared)


def _is_compressed_tar(path: Path) -> bool:
    try:
        with tarfile.open(path, "r:"):  # This mode accepts only an uncompressed tar.
            return False
    except tarfile.ReadError:
        return True


def _decompress_tar_member(tar: tarfile.TarFile, info: tarfile.TarInfo) -> bytes:
    file = tar.extractfile(info)
    return file.read() if file else b""


@dataclass(frozen=True, slots=True)
class _ByteRangeReader:
    """A picklable function that reads one member of an uncompressed tar."""

    path: Path
    offset: int
    byte_count: int

    def __call__(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.byte_count)


def _list_zip(path: Path) -> Iterator[Member]:
    for info in _open_zip(path).infolist():
        if not info.is_dir():
            yield Member(info.filename, info.file_size, _ZipMemberReader(path, info.filename))


@dataclass(frozen=True, slots=True)
class _ZipMemberReader:
    """A picklable function that reads one member of a zip."""

    path: Path
    name: str

    def __call__(self) -> bytes:
        try:
            with _open_zip(self.path).open(self.name) as file:
                return file.read(MAX_FILE_BYTES)
        except (*_CORRUPT_ARCHIVE_ERRORS, KeyError, NotImplementedError) as error:
            raise BadImageError("unreadable", f"{self.name} in {self.path.name}: {error}") from None


def _open_zip(path: Path) -> zipfile.ZipFile:
    """Return a shared handle, because reading a zip's index is slow. Do not close it."""
    return _open_cached_zip(path, path.stat().st_mtime_ns, os.getpid())


@lru_cache(maxsize=8)
def _open_cached_zip(path: Path, _modification_time: int, _process_id: int) -> zipfile.ZipFile:
    """Open a zip once for each version of the file and each process, as a fork shares offsets."""
    return zipfile.ZipFile(path)
