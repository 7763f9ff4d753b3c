"""Writing the GAP authors' HDF5 layout."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gapgen.dataset.schema import Row, decode_row
from gapgen.errors import GapgenError
from gapgen.publishing.export import hdf5_format
from gapgen.publishing.export.split_reader import SplitReader
from gapgen.spec import Spec
from gapgen.utils.files import write_atomically, write_file

CHANNEL_COUNT = 4

_GZIP_LEVEL = 4


def validate_spec_supported(spec: Spec) -> None:
    """Raise unless a permutation of a square grid's cells is the complete ground truth."""
    reasons = []
    if spec.mating:
        reasons.append("fractured pieces have centres and neighbours instead of cells")
    if spec.rows != spec.grid:
        reasons.append(f"its readers require a square grid, got {spec.layout}")
    if spec.rotate != "none":
        reasons.append(f"it has no field for rotations, got rotate={spec.rotate!r}")
    if spec.grid and spec.missing != 0:
        reasons.append("its readers require a piece in every cell, and pieces are missing")
    if spec.distractors != 0:
        reasons.append("distractors have no cell")
    if reasons:
        raise GapgenError(
            f"The HDF5 layout cannot store this dataset's ground truth: {'; '.join(reasons)}. "
            "Use --format folders instead."
        )


def write_split(split: SplitReader, output_directory: Path, gzip: bool) -> None:
    """Write the files of `split`, unless an interrupted export completed them."""
    split_directory = output_directory / hdf5_format.SPLIT_DIRECTORY_NAMES[split.name]
    # This file is written last, so its presence marks the split as complete.
    metadata_path = split_directory / hdf5_format.METADATA_FILENAME
    if metadata_path.exists():
        split.report_progress(split.row_count)
        return
    positions = _write_pieces(split, split_directory / hdf5_format.PUZZLES_FILENAME, gzip)
    _write_labels(positions, split.spec.grid, split_directory)
    split.write_index(split_directory)
    metadata = {
        "split": split.name,
        "num_puzzles": split.row_count,
        "grid_size": split.spec.grid,
        "num_pieces": split.spec.cells,
        "piece_size": split.spec.piece_size,
        "channels": CHANNEL_COUNT,
        "labels": "labels[n, i] is the cell of puzzles[n, i], as row * grid_size + column",
    }
    write_file(metadata_path, json.dumps(metadata, indent=2) + "\n")


def _write_pieces(split: SplitReader, path: Path, gzip: bool) -> np.ndarray:
    """Write the pixels one puzzle at a time, and return the (puzzles, pieces) int64 positions."""
    piece_count = split.spec.cells
    piece_size = split.spec.piece_size
    puzzle_shape = (piece_count, piece_size, piece_size, CHANNEL_COUNT)

    def convert_row(_row_index: int, row: Row) -> tuple[np.ndarray | bytes, np.ndarray]:
        """Return the pixels and the positions. Compressing here lets the pool parallelise it."""
        puzzle = decode_row(row)
        is_permutation = sorted(row["positions"]) == list(range(piece_count))
        if puzzle.pieces.shape != puzzle_shape or not is_permutation:
            raise GapgenError(
                f"Puzzle {row['id']} does not match its dataset's spec, which requires pieces of "
                f"shape {puzzle_shape} and one piece in each cell. Run `gapgen validate`."
            )
        if gzip:
            return zlib.compress(puzzle.pieces.tobytes(), _GZIP_LEVEL), puzzle.positions
        return puzzle.pieces, puzzle.positions

    positions = np.empty((split.row_count, piece_count), np.int64)
    storage_options = {"chunks": (1, *puzzle_shape), "compression": "gzip"} if gzip else {}
    with _create_hdf5_file(path) as file:
        hdf5_dataset = file.create_dataset(
            hdf5_format.PUZZLES_KEY,
            shape=(split.row_count, *puzzle_shape),
            dtype=np.uint8,
            track_times=False,
            **storage_options,
        )
        for row_index, (pixels, row_positions) in enumerate(split.map_rows(convert_row)):
            positions[row_index] = row_positions
            if gzip:
                hdf5_dataset.id.write_direct_chunk((row_index, 0, 0, 0, 0), pixels)
            else:
                hdf5_dataset[row_index] = pixels
    return positions


def _write_labels(positions: np.ndarray, grid: int, split_directory: Path) -> None:
    """Write each piece's cell in one file as an index, and in another as (row, column)."""
    with _create_hdf5_file(split_directory / hdf5_format.LABELS_FILENAME) as file:
        file.create_dataset(hdf5_format.LABELS_KEY, data=positions, track_times=False)
    coordinates = np.stack(np.divmod(positions, grid), -1)
    with _create_hdf5_file(split_directory / hdf5_format.COORDINATES_FILENAME) as file:
        # The authors' key for this file is unknown, so both likely keys refer to the array.
        file["coordinates"] = file.create_dataset(
            hdf5_format.LABELS_KEY, data=coordinates, track_times=False
        )


@contextmanager
def _create_hdf5_file(path: Path) -> Iterator[Any]:
    """Yield an `h5py.File` that atomically replaces `path` if the block succeeds.

    It writes through a Python file object, so that a full disk raises an ordinary `OSError`.
    """
    with write_atomically(path) as temporary_path, temporary_path.open("wb+") as binary_file:
        try:
            with hdf5_format.import_h5py().File(binary_file, "w") as file:
                yield file
        except SystemError as error:
            # h5py keeps calling `binary_file` after a failed write, which wraps the original error.
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__:
                cause = cause.__cause__
            raise cause from None
