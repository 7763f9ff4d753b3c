"""Output ownership: gapgen replaces a file only if gapgen wrote it.

Each output format supplies a predicate that recognises its files. The functions here apply the
same rules to all formats, and commands call them before they start any slow work.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from gapgen.errors import GapgenError, UsageError
from gapgen.utils.files import TEMPORARY_SUFFIX, create_temporary_path, iterate_files

_MAX_LISTED_FILES = 3
# File managers and interrupted writes create these files. They contain no user data.
_DISPOSABLE_FILENAME = re.compile(
    rf"\.DS_Store|Thumbs\.db|\.[0-9a-f]{{32}}{re.escape(TEMPORARY_SUFFIX)}"
)


def validate_output_file(
    path: Path | str,
    suffixes: Sequence[str],
    is_generated: Callable[[Path], bool],
    *,
    overwrite: bool = True,
) -> Path:
    """Check that writing `path` loses no user data, and return it with `~` expanded.

    Args:
        path: The output file.
        suffixes: The accepted lowercase file extensions, with their dots.
        is_generated: Returns whether gapgen wrote an existing regular file.
        overwrite: Whether a file that gapgen wrote may be replaced.

    Raises:
        UsageError: The extension is not accepted, or `path` exists and must not be replaced.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"The output file must end in {' or '.join(suffixes)}, got {path}.")
    if not os.path.lexists(path):
        return path
    if path.is_symlink() or not path.is_file() or not is_generated(path):
        raise UsageError(
            f"{path} exists, and gapgen did not write it. Move it, or choose another output path."
        )
    if not overwrite:
        raise UsageError(f"{path} already exists. Pass --overwrite, or choose another --out.")
    return path


def validate_output_directory(
    directory: Path,
    is_generated: Callable[[str], bool],
    *,
    filenames: Iterable[str] | None = None,
) -> None:
    """Check that writing into `directory` loses no user data.

    Args:
        directory: The output directory, which need not exist.
        is_generated: Returns whether gapgen wrote the file at a relative POSIX path, and the file
            is unmodified.
        filenames: The only files that will be written. By default the whole directory is replaced.

    Raises:
        GapgenError: `directory` is a file, or contains a file that must not be replaced.
    """
    if directory.exists() and not directory.is_dir():
        raise GapgenError(f"--out must be a directory, but {directory} is a file.")
    if filenames is None:
        filenames = list_relative_paths(directory)
    foreign_files = [
        filename
        for filename in filenames
        if os.path.lexists(directory / filename)
        and not _DISPOSABLE_FILENAME.fullmatch(Path(filename).name)
        and not is_generated(filename)
    ]
    if foreign_files:
        raise GapgenError(
            f"{directory} contains files that gapgen did not write for this output, or that were "
            f"edited, such as {', '.join(foreign_files[:_MAX_LISTED_FILES])}. Nothing was "
            "replaced. Move them, or choose another --out."
        )


def validate_writable(directory: Path) -> None:
    """Create `directory` if needed, and raise `GapgenError` unless files can be created in it."""
    try:
        with create_temporary_path(directory) as temporary_path:
            temporary_path.touch()
    except OSError as error:
        raise GapgenError(
            f"Cannot write to {directory} ({error.strerror}). Choose another --out."
        ) from None


def list_relative_paths(directory: Path) -> list[str]:
    """Return the sorted POSIX paths, relative to `directory`, of the files and links in it."""
    return sorted(path.relative_to(directory).as_posix() for path in iterate_files(directory))
