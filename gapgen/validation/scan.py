"""A single pass over a dataset's shards, which collects all the data that the checks need."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gapgen.dataset.manifest import FileRecord, Manifest, Shard
from gapgen.dataset.reader import read_batches
from gapgen.dataset.schema import Row, create_arrow_schema
from gapgen.errors import GapgenError
from gapgen.images.geometry.contacts import count_connected_components
from gapgen.puzzle import Puzzle
from gapgen.spec import SPEC_COLUMN, Spec
from gapgen.utils import progress
from gapgen.utils.disk_array import DiskBackedArray
from gapgen.utils.executors import WorkerPool
from gapgen.validation.content import ContentCounter
from gapgen.validation.integrity import pixels
from gapgen.validation.integrity.error_log import ErrorLog
from gapgen.validation.integrity.labels import find_label_error
from gapgen.validation.integrity.thumbnails import (
    compute_search_keys,
    create_thumbnail,
    get_thumbnail_shape,
)
from gapgen.validation.sampling import RowSelection, SampledPuzzle, get_position_labels
from gapgen.validation.shortcuts.lattice import LatticeResult, analyse_lattice


class ErrorKind(Enum):
    """The integrity check that an error belongs to."""

    FILE = auto()
    SHARD = auto()
    LABEL = auto()
    IMAGE = auto()
    PARTIAL_ALPHA = auto()
    HIDDEN_COLOUR = auto()


@dataclass(frozen=True, slots=True)
class RowLocation:
    """The location and identifiers of a row. Its `str` names the row in error messages."""

    split: str
    shard_path: str
    index: int
    id: str
    source_id: str

    def __str__(self) -> str:
        return f"{self.shard_path}, row {self.index} ({self.id!r:.60})"


class ValidRow(NamedTuple):
    """A row with valid labels and decodable pieces."""

    location: RowLocation
    positions: np.ndarray
    """The result of `get_position_labels`."""
    search_keys: np.ndarray
    """The result of `compute_search_keys`."""


class DisconnectedRow(NamedTuple):
    """A row whose adjacency graph has several connected components."""

    location: RowLocation
    component_count: int


class ExampleRow(NamedTuple):
    split: str
    row: Row


@dataclass
class ScanResult:
    """The data collected from one or more shards. Lists are in row order."""

    errors: defaultdict[ErrorKind, ErrorLog] = field(default_factory=lambda: defaultdict(ErrorLog))
    locations: list[RowLocation] = field(default_factory=list)
    """Every row that could be read, valid or not."""
    decoded_row_count: int = 0
    decoded_piece_count: int = 0
    valid_rows: list[ValidRow] = field(default_factory=list)
    disconnected_rows: list[DisconnectedRow] = field(default_factory=list)
    sampled_puzzles: list[SampledPuzzle] = field(default_factory=list)
    lattice_results: list[LatticeResult] = field(default_factory=list)
    content_counters: defaultdict[str, ContentCounter] = field(
        default_factory=lambda: defaultdict(ContentCounter)
    )
    """By split name."""
    example: ExampleRow | None = None
    """The first valid row."""

    def update(self, other: ScanResult) -> None:
        """Append `other`, the result of the next shard."""
        for kind, error_log in other.errors.items():
            self.errors[kind].update(error_log)
        for split, counter in other.content_counters.items():
            self.content_counters[split].update(counter)
        self.locations += other.locations
        self.decoded_row_count += other.decoded_row_count
        self.decoded_piece_count += other.decoded_piece_count
        self.valid_rows += other.valid_rows
        self.disconnected_rows += other.disconnected_rows
        self.sampled_puzzles += other.sampled_puzzles
        self.lattice_results += other.lattice_results
        if self.example is None:
            self.example = other.example


@dataclass(frozen=True)
class _ShardTask:
    dataset_directory: Path
    spec: Spec
    absent_columns: list[str]
    split: str
    shard: Shard
    selection: RowSelection
    """With indices relative to the shard."""


def scan_dataset(
    dataset_directory: Path, manifest: Manifest, selection: RowSelection, pool: WorkerPool
) -> tuple[ScanResult, DiskBackedArray]:
    """Scan every shard on `pool`.

    Returns:
        The combined result, and a thumbnail for each of its `valid_rows`. The thumbnails are stored
        on disk because those of a large dataset do not fit in memory.
    """
    result = ScanResult()
    thumbnails = DiskBackedArray(get_thumbnail_shape(manifest.spec))
    tasks = _create_tasks(dataset_directory, manifest, selection)
    row_count = sum(manifest.rows.values())
    with progress.create_progress_bar("Validating", row_count, "puzzles") as progress_bar:
        for shard_result, shard_thumbnails in pool.map(_scan_shard, tasks):
            result.update(shard_result)
            for thumbnail in shard_thumbnails:
                thumbnails.append(thumbnail)
            progress_bar.update(len(shard_result.locations))
    return result, thumbnails


def find_file_error(dataset_directory: Path, record: FileRecord) -> str:
    """Return how a file differs from its `record` in the manifest, or "" if it matches."""
    path = dataset_directory / record.path
    if not path.is_file():
        return f"{record.path} is missing"
    size = path.stat().st_size
    if size != record.size:
        return f"{record.path} has {size:,} bytes, not the manifest's {record.size:,}"
    if not record.is_intact(dataset_directory):
        return f"{record.path} does not have the manifest's SHA-256"
    return ""


def _create_tasks(
    dataset_directory: Path, manifest: Manifest, selection: RowSelection
) -> Iterator[_ShardTask]:
    start = 0
    for split, shards in manifest.splits.items():
        for shard in shards:
            yield _ShardTask(
                dataset_directory=dataset_directory.absolute(),
                spec=manifest.spec,
                absent_columns=manifest.absent_columns,
                split=split,
                shard=shard,
                selection=selection.slice_rows(start, start + shard.rows),
            )
            start += shard.rows


def _scan_shard(task: _ShardTask) -> tuple[ScanResult, list[np.ndarray]]:
    """Return a shard's result and the thumbnails of its valid rows. This runs on a worker."""
    result = ScanResult()
    thumbnails: list[np.ndarray] = []
    if file_error := find_file_error(task.dataset_directory, task.shard):
        result.errors[ErrorKind.FILE].add_error(file_error)
    if not (task.dataset_directory / task.shard.path).is_file():
        return result, thumbnails
    try:
        for index, row in enumerate(_read_shard_rows(task)):
            thumbnail = _scan_row(result, task, index, row)
            if thumbnail is not None:
                thumbnails.append(thumbnail)
    except GapgenError as error:
        result.errors[ErrorKind.SHARD].add_error(str(error))
    return result, thumbnails


def _read_shard_rows(task: _ShardTask) -> Iterator[Row]:
    expected_schema = create_arrow_schema(task.spec, task.absent_columns)
    for batch in read_batches(task.dataset_directory, task.shard):
        if not batch.schema.equals(expected_schema):
            raise GapgenError(f"The shard {task.shard.path} does not have the dataset's columns.")
        yield from batch.to_pylist()


def _scan_row(result: ScanResult, task: _ShardTask, index: int, row: Row) -> np.ndarray | None:
    """Add `row` to `result`. Return its thumbnail, or None if the row is invalid."""
    spec = task.spec
    location = RowLocation(
        split=task.split,
        shard_path=task.shard.path,
        index=index,
        id=row["id"] or "",
        source_id=row["source_id"] or "",
    )
    result.locations.append(location)

    label_error = find_label_error(row, spec)
    if label_error:
        result.errors[ErrorKind.LABEL].add_error(f"{location}: {label_error}")
    else:
        result.content_counters[task.split].add_row(row)
    pieces = _scan_pieces(result, location, row, spec)
    if label_error or pieces is None:
        return None

    puzzle = Puzzle.from_row(row | {"pieces": pieces})
    if SPEC_COLUMN in row and puzzle.spec != spec:
        result.errors[ErrorKind.LABEL].add_error(
            f"{location}: {SPEC_COLUMN} differs from the manifest's spec"
        )
    thumbnail = create_thumbnail(puzzle, spec)
    result.valid_rows.append(
        ValidRow(location, get_position_labels(puzzle), compute_search_keys(thumbnail))
    )
    if result.example is None:
        result.example = ExampleRow(task.split, row)
    component_count = count_connected_components(puzzle)
    if component_count > 1:
        result.disconnected_rows.append(DisconnectedRow(location, component_count))
        result.content_counters[task.split].disconnected_puzzle_count += 1
    if index in task.selection.shape_rows:
        result.sampled_puzzles.append(SampledPuzzle.from_puzzle(puzzle, task.split, spec))
    if index in task.selection.lattice_rows and (lattice_result := analyse_lattice(puzzle, spec)):
        result.lattice_results.append(lattice_result)
    return thumbnail


def _scan_pieces(
    result: ScanResult, location: RowLocation, row: Row, spec: Spec
) -> np.ndarray | None:
    """Add the image errors of `row` to `result`. Return its pieces, or None if decoding fails."""
    try:
        pieces = pixels.decode_pieces(row, spec)
    except GapgenError as error:
        result.errors[ErrorKind.IMAGE].add_error(f"{location}: {error}")
        return None
    result.decoded_row_count += 1
    result.decoded_piece_count += len(pieces)

    if partial_alpha_indices := pixels.find_partial_alpha(pieces):
        result.errors[ErrorKind.PARTIAL_ALPHA].add_error(
            f"{location}: piece {partial_alpha_indices[0]} has alpha other than 0 and 255"
        )
    if hidden_colour_indices := pixels.find_hidden_colour(pieces):
        result.errors[ErrorKind.HIDDEN_COLOUR].add_error(
            f"{location}: piece {hidden_colour_indices[0]} has colour under alpha 0"
        )
    if partial_alpha_indices or hidden_colour_indices:
        return pixels.binarise_alpha(pieces)  # so that the remaining checks can use the row
    return pieces
