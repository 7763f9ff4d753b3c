"""The location, size and pruning of the disk cache that all builds share."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import platformdirs

from gapgen.errors import UsageError
from gapgen.utils.files import iterate_files
from gapgen.utils.progress import format_size

CacheSection = Literal["catalog", "records", "images", "failures", "canvases"]
PRUNE_FAILURES_HINT = "Failed URLs are cached. Run `gapgen cache --prune failures` to retry them."

_SECTIONS = get_args(CacheSection)
_SECONDS_PER_DAY = 24 * 60 * 60


def get_cache_directory() -> Path:
    """Return `$GAPGEN_CACHE` if it is set, and otherwise the platform's user cache directory."""
    if configured_directory := os.environ.get("GAPGEN_CACHE"):
        return Path(configured_directory).expanduser().absolute()
    return platformdirs.user_cache_path("gapgen")


def get_cache_subdirectory(section: CacheSection) -> Path:
    # The cache directory may be shared. The prefix keeps pruning away from a user's `images/`.
    return get_cache_directory() / "gapgen-v1" / section


@dataclass(frozen=True)
class CacheSummary:
    """The contents of the cache after pruning. `str()` formats them as a table.

    Attributes:
        path: The cache directory.
        file_counts: Number of files in each section: `catalog`, `records`, `images`, `failures`
            and `canvases`.
        byte_counts: Total size of the files in each section, in bytes.
        freed_bytes: Total size of the files that were deleted, in bytes.
    """

    path: Path
    file_counts: dict[str, int]
    byte_counts: dict[str, int]
    freed_bytes: int

    def __str__(self) -> str:
        lines = [f"{self.path}: {format_size(sum(self.byte_counts.values()))}"]
        for section, byte_count in self.byte_counts.items():
            file_count = self.file_counts[section]
            lines.append(f"  {section:<9} {format_size(byte_count):>8} in {file_count:,} files")
        if self.freed_bytes:
            lines.append(f"Freed {format_size(self.freed_bytes)}.")
        return "\n".join(lines)


def cache(
    prune: CacheSection | Literal["all"] | None = None, older_than: float = 0
) -> CacheSummary:
    """Report the size of the cache, and optionally prune it.

    The cache is in `$GAPGEN_CACHE`, or by default in the user's cache directory.

    Args:
        prune: Section of the cache to delete: `catalog` (the Met's catalogue), `records` (its API
            records), `images` (downloads), `failures` (failed URLs, which are then retried),
            `canvases` (decoded images) or `all`. By default, nothing is deleted.
        older_than: Delete only files that were stored more than this many days ago. Requires
            `prune`.

    Returns:
        The number and size of the remaining files in each section, and the bytes freed.

    Raises:
        UsageError: If `prune` is not a section, or if `older_than` is set without `prune`.

    Examples:
        >>> import gapgen
        >>> list(gapgen.cache().file_counts)
        ['catalog', 'records', 'images', 'failures', 'canvases']
    """
    if prune not in (None, "all", *_SECTIONS):
        raise UsageError(f"prune must be one of all, {', '.join(_SECTIONS)}; got {prune!r}.")
    if older_than and prune is None:
        raise UsageError(f"--older-than {older_than} requires --prune, which names what to delete.")
    cutoff_time = time.time() - older_than * _SECONDS_PER_DAY
    file_counts = dict.fromkeys(_SECTIONS, 0)
    byte_counts = dict.fromkeys(_SECTIONS, 0)
    freed_bytes = 0
    for section in _SECTIONS:
        for path in iterate_files(get_cache_subdirectory(section)):
            try:
                file_stat = path.lstat()
                if prune in ("all", section) and file_stat.st_mtime <= cutoff_time:
                    path.unlink()
                    freed_bytes += file_stat.st_size
                else:
                    file_counts[section] += 1
                    byte_counts[section] += file_stat.st_size
            except FileNotFoundError:
                continue  # A concurrent build has renamed its temporary file.
    return CacheSummary(get_cache_directory(), file_counts, byte_counts, freed_bytes)
