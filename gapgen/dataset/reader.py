"""Reading the shards, artworks and fingerprints that a manifest lists."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from gapgen.artwork import FINGERPRINT_SHAPE, Artwork
from gapgen.dataset.manifest import ARTWORKS_FILENAME, FINGERPRINTS_FILENAME, Manifest, Shard
from gapgen.dataset.schema import Row
from gapgen.errors import GapgenError, UsageError


def get_split_shards(manifest: Manifest, split: str) -> list[Shard]:
    """Return the shards of `split`, or raise `UsageError` if the dataset has no such split."""
    for name, shards in manifest.splits.items():
        if name == split:
            return shards
    raise UsageError(
        f"The dataset has no split {split!r}. Its splits are {', '.join(manifest.splits)}."
    )


def read_batches(
    directory: Path, shard: Shard, memory_map: bool = False
) -> Iterator[pa.RecordBatch]:
    """Yield the validated record batches of a shard, then check its row count."""
    path = directory / shard.path
    row_count = 0
    try:
        with (
            pa.memory_map(str(path)) if memory_map else path.open("rb") as file,
            pa.ipc.open_stream(file) as stream,
        ):
            for batch in stream:
                batch.validate(full=True)
                row_count += len(batch)
                yield batch
    except (pa.ArrowException, OSError) as error:
        raise GapgenError(f"Cannot read the shard {shard.path}: {error}") from None
    if row_count != shard.rows:
        raise GapgenError(f"The shard {shard.path} has {row_count} rows, not {shard.rows}.")


def read_rows(
    directory: Path, shards: Iterable[Shard], columns: Sequence[str] | None = None
) -> Iterator[Row]:
    """Yield the rows of `shards` in order, with one batch in memory at a time.

    `columns` selects the columns to read. The default is all of them.
    """
    for shard in shards:
        for batch in read_batches(directory, shard):
            selected_columns = batch.select(columns) if columns else batch
            yield from selected_columns.to_pylist()


class MemoryMappedRows:
    """Random access to the rows of `shards`. Each shard is mapped when it is first accessed."""

    def __init__(self, directory: Path, shards: Sequence[Shard]) -> None:
        self._directory = directory.absolute()
        self._shards = shards
        self._row_offsets = np.cumsum([0, *(shard.rows for shard in shards)])
        self._tables_by_shard: dict[int, pa.Table] = {}

    def __len__(self) -> int:
        return int(self._row_offsets[-1])

    def __getitem__(self, row_index: int) -> Row:
        return self._slice_row(row_index).to_pylist()[0]

    def get_encoded_piece(self, row_index: int, piece_index: int) -> bytes:
        """Return one encoded piece without copying the other pieces of its row."""
        return self._slice_row(row_index)["pieces"][0][piece_index]["bytes"].as_py()

    def _slice_row(self, row_index: int) -> pa.Table:
        # Indexing a range resolves a negative index, and raises IndexError if it is out of bounds.
        row_index = range(len(self))[operator.index(row_index)]
        shard_index = int(self._row_offsets.searchsorted(row_index, "right")) - 1
        if shard_index not in self._tables_by_shard:
            batches = read_batches(self._directory, self._shards[shard_index], memory_map=True)
            self._tables_by_shard[shard_index] = pa.Table.from_batches(list(batches))
        index_in_shard = row_index - int(self._row_offsets[shard_index])
        return self._tables_by_shard[shard_index].slice(index_in_shard, 1)

    def __getstate__(self) -> dict[str, object]:
        """Omit the mapped tables, so that each DataLoader worker maps the shards itself."""
        return self.__dict__ | {"_tables_by_shard": {}}


def read_artworks(directory: Path) -> Iterator[Artwork]:
    """Yield the artworks in the `artworks.jsonl` of `directory`."""
    path = directory / ARTWORKS_FILENAME
    adapter = TypeAdapter(Artwork)
    with path.open("rb") as file:
        for line_number, line in enumerate(file, 1):
            try:
                yield adapter.validate_json(line)
            except ValidationError:
                raise GapgenError(f"{path}, line {line_number}, is damaged.") from None


def read_fingerprints(directory: Path, manifest: Manifest) -> np.ndarray | None:
    """Return the memory-mapped (artworks, *FINGERPRINT_SHAPE) uint8 fingerprints.

    Return None for a dataset that has none, such as an imported one.
    """
    records_by_path = {file.path: file for file in manifest.other_files}
    if FINGERPRINTS_FILENAME not in records_by_path:
        return None
    for filename in (ARTWORKS_FILENAME, FINGERPRINTS_FILENAME):
        if filename not in records_by_path or not records_by_path[filename].is_intact(directory):
            raise GapgenError(f"{directory / filename} is missing or damaged.")
    with (directory / ARTWORKS_FILENAME).open("rb") as file:
        artwork_count = sum(1 for _ in file)
    path = directory / FINGERPRINTS_FILENAME
    try:
        fingerprints = np.asarray(np.lib.format.open_memmap(path, "r"))
    except ValueError:
        raise GapgenError(f"{path} is damaged: it is not a NumPy array file.") from None
    expected_shape = (artwork_count, *FINGERPRINT_SHAPE)
    if fingerprints.dtype != np.uint8 or fingerprints.shape != expected_shape:
        raise GapgenError(
            f"{path} is damaged: {ARTWORKS_FILENAME} requires dtype uint8 and shape "
            f"{expected_shape}, got {fingerprints.dtype} and {fingerprints.shape}."
        )
    return fingerprints
