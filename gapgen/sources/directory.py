"""Listing the files of a directory tree, and the source for a list of paths."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gapgen.artwork import SkippedImage
from gapgen.dataset.manifest import ARTWORKS_FILENAME, MANIFEST_FILENAME
from gapgen.errors import UsageError
from gapgen.sources.columns import ColumnFilter
from gapgen.sources.members import check_path_part
from gapgen.sources.protocol import SourceImage
from gapgen.sources.splits import infer_path_splits
from gapgen.utils.staging import UNFINISHED_SUFFIX


def list_directory(root: Path) -> tuple[dict[str, Path], list[SkippedImage]]:
    """Return the files below `root` by relative POSIX path, and the rejected entries.

    Symbolic links are followed, but each resolved directory is entered only once.
    """
    files: dict[str, Path] = {}
    skipped_entries: list[SkippedImage] = []
    visited_directories = {root.resolve()}

    def walk_directory(directory: Path) -> None:
        try:
            paths = sorted(directory.iterdir(), key=lambda path: path.name)
        except PermissionError:
            name = directory.relative_to(root).as_posix()
            skipped_entries.append(SkippedImage(name, "unreadable", "permission denied"))
            return
        for path in paths:
            name = path.relative_to(root).as_posix()
            if skipped := check_path_part(path.name, name):
                skipped_entries.append(skipped)
            elif path.is_file():
                files[name] = path
            elif not path.is_dir():
                detail = "a broken link or a special file"
                skipped_entries.append(SkippedImage(name, "unreadable", detail))
            elif not is_gapgen_output(path) and path.resolve() not in visited_directories:
                visited_directories.add(path.resolve())
                walk_directory(path)

    walk_directory(root)
    return files, skipped_entries


class PathListSource:
    """Image files, each identified by its file name, so that no directory name is published.

    A name that occurs in several directories is prefixed with a counter, as in `2/a.jpg`.
    """

    def __init__(self, paths: Iterable[Path | str], keep_column: Sequence[str]) -> None:
        self.paths = sorted({_resolve_listed_path(path) for path in paths})
        ColumnFilter(keep_column).report_columns()

    def images(self) -> Iterator[SourceImage]:
        if not self.paths:
            return
        root = os.path.commonpath([path.parent for path in self.paths])
        relative_paths = {path.relative_to(root).as_posix(): path for path in self.paths}
        splits = infer_path_splits(relative_paths)
        name_counts = Counter(path.name for path in self.paths)
        yielded_counts = Counter[str]()
        for relative_path, path in relative_paths.items():
            yielded_counts[path.name] += 1
            prefix = f"{yielded_counts[path.name]}/" if name_counts[path.name] > 1 else ""
            yield SourceImage(prefix + path.name, path, split=splits.get(relative_path, ""))


def is_gapgen_output(directory: Path) -> bool:
    """Return whether `directory` is a dataset or an unfinished output, as may be in a source."""
    is_dataset = all(
        (directory / filename).is_file() for filename in (MANIFEST_FILENAME, ARTWORKS_FILENAME)
    )
    return is_dataset or directory.name.endswith(UNFINISHED_SUFFIX)


def _resolve_listed_path(path: Path | str) -> Path:
    """Return the absolute path of an existing file, without `..` but with symbolic links kept."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(
            f"A list passed as source must contain image file paths, got {type(path).__name__}."
        )
    absolute_path = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100
    if not absolute_path.is_file():
        raise UsageError(
            f"A list passed as source must contain image file paths, but {absolute_path} is not a "
            "file."
        )
    return absolute_path
