"""Sorting candidate records by rank in a temporary database, so that memory use is bounded."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gapgen.artwork import compute_rank

Record = Mapping[str, Any]
"""The JSON-serialisable fields that describe a candidate before it is downloaded."""


class Ranking:
    """Candidate records in the order of `compute_rank`.

    Args:
        records: Pairs of a source ID and its record. The first record of each ID is kept.
        seed: The seed of the ranking.

    Attributes:
        record_count: The number of distinct IDs.
        records: A single-pass iterator over the records in rank order.
    """

    def __init__(self, records: Iterable[tuple[str, Record]], seed: int) -> None:
        database = sqlite3.connect("")  # The empty name creates a temporary database on disk.
        self._database = database
        database.execute("CREATE TABLE objects (id TEXT PRIMARY KEY, rank INT, record TEXT)")
        rows = (
            (source_id, compute_rank(seed, source_id), json.dumps(record))
            for source_id, record in records
        )
        database.executemany("INSERT OR IGNORE INTO objects VALUES (?, ?, ?)", rows)
        self.record_count: int = database.execute("SELECT COUNT(*) FROM objects").fetchone()[0]
        cursor = database.execute("SELECT record FROM objects ORDER BY rank, id")
        self.records: Iterator[Record] = (json.loads(record) for (record,) in cursor)

    def close(self) -> None:
        self._database.close()
