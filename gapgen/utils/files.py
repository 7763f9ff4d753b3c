"""Atomic file writes."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gapgen.errors import FileWriteError

TEMPORARY_SUFFIX = ".tmp"


@contextmanager
def create_temporary_path(directory: Path) -> Iterator[Path]:
    """Yield an unused hidden path in `directory`. On exit, delete any file at that path."""
    directory.mkdir(parents=True, exist_ok=True)
    temporary_path = directory / f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}"
    try:
        yield temporary_path
    finally:
        temporary_path.unlink(missing_ok=True)


def commit_temporary_file(temporary_path: Path, target_path: Path) -> None:
    """Fsync `temporary_path`, then atomically rename it to `target_path`."""
    with temporary_path.open("rb+") as file:
        os.fsync(file.fileno())
    temporary_path.replace(target_path)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` unless the block raises."""
    with _report_write_errors(path), create_temporary_path(path.parent) as temporary_path:
        yield temporary_path
        commit_temporary_file(temporary_path, path)


def write_file(path: Path, content: bytes | str, sync: bool = True) -> None:
    """Write `content` to `path` atomically, and create the parent directories.

    Args:
        path: The file to create or replace.
        content: Bytes, or text to encode as UTF-8.
        sync: Whether to fsync, which is slow. A file that is verified on every read can omit it.
    """
    with _report_write_errors(path), create_temporary_path(path.parent) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)
        if sync:
            commit_temporary_file(temporary_path, path)
        else:
            temporary_path.replace(path)


@contextmanager
def _report_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError`, which names a temporary file or none, to one that names `path`."""
    try:
        yield
    except FileWriteError, FileNotFoundError:  # A missing file is an input, not the output.
        raise
    except OSError as error:
        raise FileWriteError(error.errno, error.strerror or str(error), str(path)) from None


def iterate_files(directory: Path) -> Iterator[Path]:
    """Iterate recursively over the files and symlinks in `directory`. No symlink is followed."""
    return (path for path in directory.rglob("*") if path.is_symlink() or not path.is_dir())
