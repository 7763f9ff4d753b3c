"""Reading untrusted HDF5 files in the layout of the GAP datasets."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from gapgen.errors import GapgenError
from gapgen.publishing.export import hdf5_format
from gapgen.publishing.export.hdf5_format import INDEX_FILENAME, LABELS_FILENAME, PUZZLES_FILENAME

_MAX_READ_BYTES = 256 * 2**20
_MAX_CHUNK_BYTES = 2**30  # HDF5 decompresses a whole chunk at once.
_MAX_PUZZLES_PER_SPLIT = 10_000_000
_LABEL_ROWS_PER_READ = 10_000
_GIT_LFS_PREFIX = b"version https://git-lfs"


@dataclass(frozen=True)
class Hdf5Split:
    """The directory of one split, and the dimensions of its puzzles."""

    directory: Path
    row_count: int
    grid: int
    piece_size: int

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Read and validate the shape and the dtype of the split's pixel array."""
        path = directory / PUZZLES_FILENAME
        with _open_array(path, hdf5_format.PUZZLES_KEY) as puzzles:
            shape = puzzles.shape
            dtype = puzzles.dtype
        if len(shape) != 5 or shape[2] != shape[3] or shape[4] != 4 or dtype != np.uint8:
            raise GapgenError(
                f"{path} must have dtype uint8 and shape (puzzles, pieces, size, size, 4), "
                f"got {dtype} and {shape}."
            )
        row_count, piece_count, piece_size = shape[:3]
        grid = math.isqrt(piece_count)
        if grid**2 != piece_count:
            raise GapgenError(
                f"{path} must have a square number of pieces per puzzle, got {piece_count}."
            )
        if row_count > _MAX_PUZZLES_PER_SPLIT:
            raise GapgenError(
                f"{path} declares {row_count:,} puzzles, but the limit is "
                f"{_MAX_PUZZLES_PER_SPLIT:,}."
            )
        return cls(directory, row_count, grid, piece_size)

    def list_files(self) -> list[Path]:
        """Return the existing files that an import of this split reads."""
        filenames = (PUZZLES_FILENAME, LABELS_FILENAME, INDEX_FILENAME)
        paths = (self.directory / filename for filename in filenames)
        return [path for path in paths if path.exists()]

    def validate_labels(self) -> None:
        """Raise `GapgenError` unless each puzzle's labels are a permutation of its cells."""
        path = self.directory / LABELS_FILENAME
        cell_count = self.grid**2
        expected_shape = (self.row_count, cell_count)
        with _open_array(path, hdf5_format.LABELS_KEY) as labels:
            if labels.shape != expected_shape or labels.dtype.kind not in "iu":
                raise GapgenError(
                    f"{path} must have an integer dtype and shape {expected_shape}, "
                    f"got {labels.dtype} and {labels.shape}."
                )
            for start in range(0, self.row_count, _LABEL_ROWS_PER_READ):
                sorted_labels = np.sort(labels[start : start + _LABEL_ROWS_PER_READ])
                is_invalid_row = (sorted_labels != np.arange(cell_count)).any(axis=1)
                if is_invalid_row.any():
                    raise GapgenError(
                        f"{path}, row {start + is_invalid_row.argmax()}: the labels must be a "
                        f"permutation of the cells 0 to {cell_count - 1}."
                    )

    def read_puzzles(self, row_indices: range) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each row's uint8 pieces (pieces, size, size, 4) and int64 cells (pieces,)."""
        with _open_array(self.directory / LABELS_FILENAME, hdf5_format.LABELS_KEY) as all_labels:
            labels = all_labels[row_indices.start : row_indices.stop].astype(np.int64)
        with _open_array(self.directory / PUZZLES_FILENAME, hdf5_format.PUZZLES_KEY) as puzzles:
            # A chunk may span many puzzles. Reading them one by one would decompress it each time.
            rows_per_chunk = puzzles.chunks[0] if puzzles.chunks else 1
            bytes_per_row = math.prod(puzzles.shape[1:])
            rows_per_read = max(1, min(rows_per_chunk, _MAX_READ_BYTES // bytes_per_row))
            for start in row_indices[::rows_per_read]:
                stop = min(start + rows_per_read, row_indices.stop)
                block_labels = labels[start - row_indices.start : stop - row_indices.start]
                yield from zip(puzzles[start:stop], block_labels, strict=True)


def find_hdf5_splits(source: Path) -> dict[str, Hdf5Split]:
    """Return the non-empty splits of a dataset such as `GAP-5`, or of one such as `GAP-5/test`."""
    if source.is_file() and source.name == PUZZLES_FILENAME:
        source = source.parent
    if not source.is_dir():
        raise GapgenError(f"An HDF5 source must be a directory, got {source}.")
    splits = {}
    for name, directory in _find_split_directories(source).items():
        split = Hdf5Split.from_directory(directory)
        if split.row_count:
            splits[name] = split
    if not splits:
        raise GapgenError(f"{source} contains no puzzles.")
    if len({(split.grid, split.piece_size) for split in splits.values()}) > 1:
        raise GapgenError(f"The splits in {source} differ in their grid or piece size.")
    return splits


def _find_split_directories(source: Path) -> dict[str, Path]:
    split_by_directory_name = {
        name: split
        for split, directory_name in hdf5_format.SPLIT_DIRECTORY_NAMES.items()
        for name in (split, directory_name)
    }
    if (source / PUZZLES_FILENAME).exists():
        return {split_by_directory_name.get(source.absolute().name.lower(), "test"): source}

    names = [name for name in split_by_directory_name if (source / name).is_dir()]
    if not any((source / name / PUZZLES_FILENAME).exists() for name in names):
        message = f"{source} has no train, val or test directory that contains {PUZZLES_FILENAME}."
        nested_paths = source.glob(f"*/*/{PUZZLES_FILENAME}")
        if dataset_names := sorted({path.parent.parent.name for path in nested_paths}):
            message += f" Pass one of the datasets inside it: {', '.join(dataset_names)}."
        raise GapgenError(message)
    directories = {split_by_directory_name[name]: source / name for name in names}
    if len(directories) < len(names):
        raise GapgenError(f"{source} has both a val and a validation directory. Remove one.")
    return directories


@contextmanager
def _open_array(path: Path, key: str) -> Iterator[Any]:
    """Open the array `key`, and reject links and layouts that would read from other files."""
    h5py = hdf5_format.import_h5py()
    if not path.is_file():
        raise GapgenError(f"{path} is missing.")
    try:
        with h5py.File(path, "r", locking=False) as file:
            link = file.get(key, getlink=True)
            if link is None:
                raise GapgenError(f"{path} has no array named {key!r}.")
            array = file[key] if isinstance(link, h5py.HardLink) else None
            if not isinstance(array, h5py.Dataset) or array.is_virtual or array.external:
                raise GapgenError(f"{key!r} in {path} is not an array stored in that file.")
            if array.chunks and math.prod(array.chunks) * array.dtype.itemsize > _MAX_CHUNK_BYTES:
                raise GapgenError(f"{path} has chunks larger than 1 GiB. Repack it with h5repack.")
            if array.shape is None or (array.size and not _is_fully_written(array)):
                raise GapgenError(f"{path} is incomplete: part of {key!r} was never written.")
            yield array
    except (OSError, KeyError, RuntimeError) as error:
        cause = "it is a Git LFS pointer, not the data" if _is_git_lfs_pointer(path) else error
        raise GapgenError(f"Cannot read {path} as HDF5: {cause}") from None


def _is_git_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_GIT_LFS_PREFIX)) == _GIT_LFS_PREFIX


def _is_fully_written(array: Any) -> bool:
    """Return whether all of `array` is stored. HDF5 reads the rest as zeros: empty pieces."""
    if not array.chunks:
        return array.id.get_storage_size() > 0
    expected_chunk_count = math.prod(
        math.ceil(length / chunk_length)
        for length, chunk_length in zip(array.shape, array.chunks, strict=True)
    )
    return array.id.get_num_chunks() == expected_chunk_count
