"""A torch dataset over a dataset's shards, and a collate function for puzzles of any size."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, default_collate

from gapgen.dataset.location import open_dataset
from gapgen.dataset.puzzle_set import get_row_spec
from gapgen.dataset.reader import MemoryMappedRows, get_split_shards
from gapgen.dataset.schema import decode_pieces
from gapgen.errors import UsageError
from gapgen.puzzle import LABEL_DTYPES, Puzzle
from gapgen.render.pixels import stack_channels_first
from gapgen.spec import SPEC_COLUMN, encode_spec

# The other labels are padded with 0.
_PADDING_VALUES = {"positions": -1, "centers": -1}


class StoredPuzzles(Dataset[dict[str, Any]]):
    """A torch dataset of one split, memory-mapped for random access.

    Items equal those of `load_dataset(...).with_format("torch")`. For P pieces in images of
    S x S pixels, an item is a dict with these keys:

    - `pieces`: (P, 4, S, S) uint8 RGBA images, in shuffled order.
    - `rotations`: (P,) float32 degrees by which each piece was rotated counter-clockwise.
    - `centers`: (P, 2) float32 (x, y) of each image's centre in the solved puzzle, in pixels;
      (-1, -1) for a distractor.
    - `positions`, on a grid: (P,) int64 cell of each piece, as `row * grid + column`; -1 for a
      distractor.
    - `blank`, on a grid: (P,) bool, whether each piece is too uniform to be identified.
    - `grid`, `rows` and `scale`, on a grid: scalar tensors with the number of columns, the number
      of rows, and the canvas pixels per source pixel.
    - `adjacency`, for fractured puzzles: (P, P) bool, whether two pieces share a crack.
    - `id`, `source_id` and the metadata columns: strings.
    - `gapgen_spec`: the spec as a JSON string, even if the shards' format has no such column.

    Args:
        dataset: The dataset directory, or `USER/NAME[@revision]` on the Hub. Only the shards of
            `split` are downloaded.
        split: The split to read: train, validation or test.

    Attributes:
        directory: The absolute path of the dataset directory.
        split: The name of the split.
        spec: The dataset's `Spec`.

    Raises:
        UsageError: The dataset has no such split.
        GapgenError: `dataset` is not a gapgen dataset, or cannot be downloaded. Indexing raises it
            if a shard is missing or damaged.

    Examples:
        >>> import gapgen
        >>> _ = gapgen.build(out="puzzles", source="sample", grid=3, piece_size=32, workers=1)
        >>> gapgen.StoredPuzzles("puzzles", "train")[0]["pieces"].shape
        torch.Size([9, 4, 32, 32])
    """

    def __init__(self, dataset: Path | str, split: str = "train") -> None:
        directory, manifest = open_dataset(dataset, shards=split)
        self.directory = directory.absolute()
        self.split = split
        self.spec = manifest.spec
        self._spec_json = encode_spec(get_row_spec(manifest))
        self._rows = MemoryMappedRows(directory, get_split_shards(manifest, split))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = self._rows[index]
        row[SPEC_COLUMN] = self._spec_json
        row["pieces"] = stack_channels_first(decode_pieces(row))
        return {
            name: value if isinstance(value, str) else torch.as_tensor(value)
            for name, value in row.items()
        }


def collate(items: Sequence[Mapping[str, Any] | Puzzle]) -> dict[str, Any]:
    """Batch puzzles that differ in piece count or image size, as a DataLoader's `collate_fn`.

    Images are padded equally on all sides, so that they stay centred; an odd remainder goes to the
    bottom and the right. Puzzles are padded with transparent pieces, whose `positions` and
    `centers` are -1 and whose other labels are 0.

    Args:
        items: `Puzzle` objects, or rows of `StoredPuzzles`, `EndlessPuzzles` or `datasets`.

    Returns:
        The items' columns with a leading batch axis of length B, and strings as lists. With P the
        largest piece count and S the largest image size, `pieces` is a (B, P, 4, S, S) uint8
        tensor. The added `mask` is a (B, P) bool tensor that is False for padding, and the added
        `frame_size` is a (B,) int64 tensor of each puzzle's image size before padding.

    Raises:
        UsageError: An item is neither a `Puzzle` nor a row of a gapgen dataset.

    Examples:
        >>> import gapgen
        >>> import numpy as np
        >>> small = gapgen.Puzzle(np.zeros((2, 8, 8, 4), np.uint8), [3, 0], grid=2)
        >>> large = gapgen.Puzzle(np.zeros((4, 16, 16, 4), np.uint8), [2, 0, 1, 3], grid=2)
        >>> batch = gapgen.collate([small, large])
        >>> batch["pieces"].shape
        torch.Size([2, 4, 4, 16, 16])
        >>> batch["positions"][0].tolist(), batch["mask"][0].tolist()
        ([3, 0, -1, -1], [True, True, False, False])
    """
    puzzles = [Puzzle.from_row(item) for item in items]
    piece_count = max(len(puzzle.pieces) for puzzle in puzzles)
    frame_size = max(puzzle.pieces.shape[1] for puzzle in puzzles)
    padded_rows = []
    for item, puzzle in zip(items, puzzles, strict=True):
        original_row = {} if isinstance(item, Puzzle) else dict(item)
        padded_rows.append(original_row | _pad_puzzle(puzzle, piece_count, frame_size))
    return default_collate(padded_rows)


def split_batch(batch: Mapping[str, Any]) -> list[Puzzle]:
    """Return the puzzles of a batch, without the padding that `collate` added."""
    if not isinstance(batch, Mapping) or getattr(batch.get("pieces"), "ndim", 0) != 5:
        raise UsageError("Expected a batch: a dict whose pieces have shape (B, P, 4, S, S).")
    batch_size, max_piece_count, _, max_frame_size, _ = batch["pieces"].shape
    column_names = batch.keys() & {"pieces", "grid", "rows", SPEC_COLUMN, *LABEL_DTYPES}
    puzzles = []
    for index in range(batch_size):
        row = {name: batch[name][index] for name in column_names}
        piece_count = int(batch["mask"][index].sum()) if "mask" in batch else max_piece_count
        for name in LABEL_DTYPES.keys() & row.keys():
            row[name] = row[name][:piece_count]
        if "adjacency" in row:
            row["adjacency"] = row["adjacency"][:, :piece_count]
        frame_size = int(batch["frame_size"][index]) if "frame_size" in batch else max_frame_size
        margin = (max_frame_size - frame_size) // 2
        frame = slice(margin, margin + frame_size)
        row["pieces"] = row["pieces"][:piece_count, :, frame, frame]
        puzzles.append(Puzzle.from_row(row))
    return puzzles


def _pad_puzzle(puzzle: Puzzle, piece_count: int, frame_size: int) -> dict[str, np.ndarray]:
    """Return the columns of `puzzle`, padded to `piece_count` and `frame_size`, and its sizes."""
    no_padding = (0, 0)
    piece_padding = (0, piece_count - len(puzzle.pieces))
    margin, remainder = divmod(frame_size - puzzle.pieces.shape[1], 2)
    pixel_padding = (margin, margin + remainder)

    columns = puzzle.to_columns()
    columns["pieces"] = np.pad(
        stack_channels_first(puzzle.pieces),
        (piece_padding, no_padding, pixel_padding, pixel_padding),
    )
    for name in LABEL_DTYPES.keys() & columns.keys():
        padding = [piece_padding]
        if columns[name].ndim == 2:
            padding.append(piece_padding if name == "adjacency" else no_padding)
        columns[name] = np.pad(columns[name], padding, constant_values=_PADDING_VALUES.get(name, 0))
    columns["mask"] = np.arange(piece_count) < len(puzzle.pieces)
    columns["frame_size"] = np.asarray(puzzle.pieces.shape[1])
    return columns
