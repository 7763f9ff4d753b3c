"""Reading one split of a dataset for the writer of an export format."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gapgen.artwork import METADATA_COLUMNS
from gapgen.dataset.manifest import Shard
from gapgen.dataset.reader import read_rows
from gapgen.dataset.schema import Row
from gapgen.errors import GapgenError
from gapgen.publishing.export.hdf5_format import GRID_INDEX_COLUMNS, INDEX_FILENAME
from gapgen.spec import Spec
from gapgen.utils.executors import WorkerPool
from gapgen.utils.tables import write_table


@dataclass(frozen=True)
class SplitReader:
    name: str
    dataset_directory: Path
    shards: list[Shard]
    spec: Spec
    pool: WorkerPool
    report_progress: Callable[[int], object]
    """Receives the number of puzzles completed since its previous call."""

    @property
    def row_count(self) -> int:
        return sum(shard.rows for shard in self.shards)

    def map_rows[R](self, function: Callable[[int, Row], R]) -> Iterator[R]:
        """Yield `function(row_index, row)` for each row in order, computed on the pool."""
        indexed_rows = enumerate(self._read_verified_rows())
        for result in self.pool.map(lambda indexed_row: function(*indexed_row), indexed_rows):
            yield result
            self.report_progress(1)

    def write_index(self, split_directory: Path) -> None:
        """Write each row's ID, artwork and metadata, and the `GRID_INDEX_COLUMNS` of a grid."""
        columns = ["id", "source_id", *METADATA_COLUMNS, *self.spec.extra_text]
        if self.spec.grid:
            columns += GRID_INDEX_COLUMNS
        rows = read_rows(self.dataset_directory, self.shards, columns)
        table_rows = (
            (row_index, *(_format_cell(row[column]) for column in columns))
            for row_index, row in enumerate(rows)
        )
        write_table(split_directory / INDEX_FILENAME, ("row", *columns), table_rows)

    def _read_verified_rows(self) -> Iterator[Row]:
        for shard in self.shards:
            if not shard.is_intact(self.dataset_directory):
                raise GapgenError(
                    f"{self.dataset_directory} is damaged: {shard.path} is missing or has changed."
                )
            yield from read_rows(self.dataset_directory, [shard])


def _format_cell(value: object) -> object:
    """Convert a list of booleans to space-separated digits, and keep any other value."""
    return " ".join(str(int(flag)) for flag in value) if isinstance(value, list) else value
