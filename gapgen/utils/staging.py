"""Atomic replacement of a directory: its content is written beside it, under a lock."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from gapgen.errors import GapgenError, UsageError
from gapgen.utils.files import iterate_files

UNFINISHED_SUFFIX = ".unfinished"
_WORK_DIRECTORY_NAME = ".work"
_LOCK_FILENAME = ".lock"
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class StagingDirectory:
    """The sibling directory `<output_directory><suffix>`, which holds work in progress."""

    output_directory: Path
    suffix: str
    is_read_only: bool = False
    """Whether `acquire_lock` fails, because `out` was the staging directory of another output."""

    @classmethod
    def from_output(cls, out: Path | str, suffix: str = UNFINISHED_SUFFIX) -> Self:
        """Create the staging directory of `out`, whose name may end with `suffix`.

        If `out` is itself an existing staging directory, return it for inspection only.
        """
        path = Path(out).expanduser().resolve()
        if path.name.endswith(suffix) and _is_staging_directory(path):
            return cls(path.parent / path.name.removesuffix(suffix), suffix, is_read_only=True)
        return cls(path, suffix)

    @property
    def root_directory(self) -> Path:
        return self.output_directory.parent / (self.output_directory.name + self.suffix)

    @property
    def work_directory(self) -> Path:
        """Holds all unfinished files. It is hidden so that `datasets` does not load them."""
        return self.root_directory / _WORK_DIRECTORY_NAME

    @property
    def content_directory(self) -> Path:
        """The directory that `commit_output` renames to `output_directory`."""
        return self.work_directory / "dataset"

    @property
    def scratch_directory(self) -> Path:
        """Holds cached data that can be recomputed. It is deleted if the disk fills up."""
        return self.work_directory / "canvases"

    def clear_scratch(self) -> None:
        shutil.rmtree(self.scratch_directory, ignore_errors=True)

    def clear_work(self) -> None:
        if self.work_directory.exists():
            shutil.rmtree(self.work_directory)

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the output against other processes. On exit, delete an empty staging directory."""
        output_directory = self.output_directory
        if self.is_read_only:
            raise UsageError(
                f"{self.root_directory} holds the unfinished work for {output_directory}. "
                f"Pass --out {output_directory} to resume it, or choose another --out."
            )
        if os.path.ismount(output_directory) or Path.cwd().is_relative_to(output_directory):
            raise UsageError(
                f"{output_directory} is in use as a mount point or working directory, and cannot "
                "be replaced. Pass a subdirectory as --out."
            )
        lock = FileLock(self.root_directory / _LOCK_FILENAME)
        try:
            self.root_directory.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout:
            raise GapgenError(f"Another process is writing {output_directory}.") from None
        except OSError as error:
            raise GapgenError(f"Cannot write {self.root_directory}: {error}") from None
        try:
            yield
        except OSError as error:
            if error.errno not in _DISK_FULL_ERRNOS:
                raise
            self.clear_scratch()
            raise GapgenError(
                f"Cannot write {output_directory} or the cache: the disk is full "
                f"({error.strerror}). Free some space, and run the same command to resume."
            ) from None
        finally:
            self._release_lock(lock)

    def commit_output(self) -> None:
        """Replace the output with `content_directory`. The caller has validated ownership."""
        if self.output_directory.exists():
            replaced_directory = self.work_directory / "replaced"
            shutil.rmtree(replaced_directory, ignore_errors=True)
            self.output_directory.rename(replaced_directory)
        self.content_directory.rename(self.output_directory)
        self.clear_work()

    def _release_lock(self, lock: FileLock) -> None:
        if any(iterate_files(self.work_directory)):
            lock.release()
            return
        self.clear_work()
        with contextlib.suppress(OSError):  # Windows cannot delete an open file.
            Path(lock.lock_file).unlink()
        lock.release()
        with contextlib.suppress(OSError):
            self.root_directory.rmdir()


def _is_staging_directory(path: Path) -> bool:
    """Return whether `path` holds work in progress, and no finished output."""
    has_work = (path / _WORK_DIRECTORY_NAME).is_dir() or (path / _LOCK_FILENAME).is_file()
    return has_work and all(entry.name.startswith(".") for entry in path.iterdir())
