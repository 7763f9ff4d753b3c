"""Uniform read access to the files in a directory or a zip archive."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from PIL import Image

from gapgen.errors import UsageError

FileOpener = Callable[[], IO[bytes]]
"""A function that opens one file for binary reading."""
FileTree = dict[PurePosixPath, FileOpener]
"""The opener of each file, by its path relative to the directory or archive."""

READ_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    SyntaxError,
    RuntimeError,
    IndexError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
    Image.DecompressionBombError,
)
"""The exceptions that Pillow and zipfile raise on corrupt, encrypted or unsupported data."""


@contextmanager
def open_file_tree(path: Path) -> Iterator[FileTree]:
    """Yield the files in the directory or zip archive `path`, sorted and without hidden files.

    Raises:
        UsageError: `path` is neither a directory nor a readable zip archive.
    """
    if path.is_dir():
        openers: dict[str, FileOpener] = {
            file_path.relative_to(path).as_posix(): partial(io.FileIO, file_path)
            for file_path in path.rglob("*")
            if file_path.is_file()
        }
        yield _create_file_tree(openers)
        return
    if not path.exists():
        raise UsageError(f"{path} does not exist. Pass a directory or a zip archive.")
    try:
        archive = zipfile.ZipFile(path)
    except READ_ERRORS as error:
        raise UsageError(
            f"{path} is neither a directory nor a readable zip archive ({error})."
        ) from error
    with archive:
        openers = {
            member.filename.replace("\\", "/"): partial(archive.open, member)
            for member in archive.infolist()
            if not member.is_dir()
        }
        yield _create_file_tree(openers)


def _create_file_tree(openers: dict[str, FileOpener]) -> FileTree:
    tree = {PurePosixPath(name): openers[name] for name in sorted(openers)}
    return {path: opener for path, opener in tree.items() if not _is_hidden(path)}


def _is_hidden(path: PurePosixPath) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)
