"""Selecting a few puzzles of a dataset for display."""

from bisect import bisect
from collections.abc import Iterable, Mapping
from itertools import accumulate, groupby, islice
from pathlib import Path
from typing import Any

from gapgen.dataset.location import open_dataset, parse_hub_name
from gapgen.dataset.manifest import Manifest, Shard
from gapgen.dataset.reader import get_split_shards, read_rows
from gapgen.dataset.schema import decode_row
from gapgen.errors import UsageError
from gapgen.puzzle import Puzzle


def read_preview_puzzles(
    dataset: Any, split: str | None, count: int, start: int
) -> dict[int, Puzzle]:
    """Return one puzzle for each of `count` consecutive artworks, by row index.

    Args:
        dataset: A local directory, `USER/NAME[@revision]` on the Hub, a dataset object, or an
            iterable of rows or puzzles. A Hub dataset is read only up to the shard after the one
            that contains row `start`. A list or tuple is not reduced to one row per artwork.
        split: The split to read, if `dataset` has several. None selects the first.
        count: The maximum number of puzzles.
        start: The index of the first row to read.
    """
    if isinstance(dataset, Path | str):
        return _read_stored_puzzles(dataset, split, count, start)
    # `isinstance` checks for `StoredPuzzles` and `EndlessPuzzles` would import torch.
    if isinstance(getattr(dataset, "directory", None), Path):
        return _read_stored_puzzles(dataset.directory, dataset.split, count, start)
    if isinstance(dataset, Mapping):
        split = split or next(iter(dataset), "")
        if split not in dataset:
            raise UsageError(f"split must be one of {', '.join(dataset)}, got {split!r}.")
        return read_preview_puzzles(dataset[split], split, count, start)

    if hasattr(dataset, "render_item"):
        puzzles = _render_endless_puzzles(dataset, count, start)
    else:
        puzzles = _convert_rows(dataset, count, start)
    if not puzzles:
        raise UsageError(f"dataset has no row {start}.")
    return puzzles


def _render_endless_puzzles(dataset: Any, count: int, start: int) -> dict[int, Puzzle]:
    end_rows = accumulate(artwork.puzzles for artwork in dataset.artworks)
    first_rows = [start, *(end_row for end_row in end_rows if end_row > start)]
    return {
        row_index: Puzzle.from_row(dataset.render_item(row_index, dataset.epoch))
        for row_index in first_rows[:count]
        if row_index < len(dataset)
    }


def _convert_rows(rows: Any, count: int, start: int) -> dict[int, Puzzle]:
    if not isinstance(rows, Iterable) and not hasattr(rows, "__getitem__"):
        raise UsageError(
            "dataset must be a directory, a Hub name, a dataset object, a row or a list of rows, "
            f"got {type(rows).__name__}."
        )
    indexed_rows: Iterable[tuple[int, Any]]
    if hasattr(rows, "__len__") and hasattr(rows, "__getitem__"):
        indexed_rows = ((index, rows[index]) for index in range(start, len(rows)))
    else:
        indexed_rows = islice(enumerate(rows), start, None)
    indexed_puzzles = ((index, Puzzle.from_row(row)) for index, row in indexed_rows)
    if isinstance(rows, list | tuple):
        return dict(islice(indexed_puzzles, count))
    # A puzzle that has no `source_id` is a group of its own.
    artwork_groups = groupby(indexed_puzzles, key=lambda pair: pair[1].source_id or pair[0])
    return dict(next(group) for _, group in islice(artwork_groups, count))


def _read_stored_puzzles(
    dataset: Path | str, split: str | None, count: int, start: int
) -> dict[int, Puzzle]:
    def get_all_shards(manifest: Manifest) -> list[Shard]:
        return get_split_shards(manifest, split or next(iter(manifest.splits)))

    def select_shards(manifest: Manifest) -> list[Shard]:
        shards = get_all_shards(manifest)
        if not parse_hub_name(dataset):
            return shards
        end_rows = list(accumulate(shard.rows for shard in shards))
        start_shard_index = bisect(end_rows, start)
        return shards[: start_shard_index + 2]

    directory, manifest = open_dataset(dataset, shards=select_shards)
    indexed_rows = islice(enumerate(read_rows(directory, select_shards(manifest))), start, None)
    artwork_groups = groupby(indexed_rows, key=lambda indexed_row: indexed_row[1]["source_id"])
    first_rows = dict(next(group) for _, group in islice(artwork_groups, count))
    if not first_rows:
        row_count = sum(shard.rows for shard in get_all_shards(manifest))
        raise UsageError(f"The split has no row {start}: it has {row_count:,} rows.")
    return {row_index: decode_row(row) for row_index, row in first_rows.items()}
