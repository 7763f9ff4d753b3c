"""An append-only sequence of arrays that is stored in a temporary file instead of in memory."""

import math
import tempfile
import weakref
from collections.abc import Iterable, Iterator

import numpy as np


class DiskBackedArray:
    """A sequence of rows, each of which is a uint8 array of shape `row_shape`."""

    def __init__(self, row_shape: tuple[int, ...]) -> None:
        self._row_shape = row_shape
        self._bytes_per_row = math.prod(row_shape)
        self._row_count = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self._row_count

    def __getitem__(self, index: int) -> np.ndarray:
        self._file.seek(index * self._bytes_per_row)
        row_bytes = self._file.read(self._bytes_per_row)
        return np.frombuffer(row_bytes, np.uint8).reshape(self._row_shape)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(self._row_count))

    def append(self, row: np.ndarray) -> None:
        self._file.seek(self._row_count * self._bytes_per_row)
        self._file.write(row.tobytes())
        self._row_count += 1

    def select_rows(self, indices: Iterable[int]) -> DiskBackedArray:
        """Return a new array with copies of the rows at `indices`, in that order."""
        selection = DiskBackedArray(self._row_shape)
        for index in indices:
            selection.append(self[index])
        return selection
