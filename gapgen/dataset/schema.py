"""The columns of a dataset, and the conversion between puzzles and stored rows."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gapgen.artwork import METADATA_COLUMNS, Artwork
from gapgen.dataset.codec import decode_piece, encode_piece
from gapgen.puzzle import LABEL_DTYPES, Puzzle
from gapgen.spec import SPEC_COLUMN, Spec
from gapgen.utils.hashing import create_puzzle_id

Row = dict[str, Any]
"""One puzzle as it is stored: plain Python values, with the pieces still encoded."""

# Besides the stored columns, `row` is a column of an export's index, and `collate` adds `mask`.
_RESERVED_COLUMN_NAMES = frozenset(
    {
        "id",
        "pieces",
        *LABEL_DTYPES,
        "grid",
        "rows",
        "source_id",
        "scale",
        SPEC_COLUMN,
        "row",
        "mask",
    }
)
# Captions and class labels of sources, and the columns of a RePAIR import.
_DOCUMENTED_EXTRA_COLUMNS = ("text", "caption", "label", "fresco", "flags")
_GRID_ONLY_COLUMNS = ("positions", "blank", "grid", "rows", "scale")


@dataclass(frozen=True)
class ColumnType:
    """A column's type in Arrow, and as a serialised feature of the `datasets` library."""

    arrow_type: pa.DataType
    feature: dict[str, Any]

    @classmethod
    def from_dtype(cls, dtype: str) -> ColumnType:
        return cls(pa.type_for_alias(dtype), {"dtype": dtype, "_type": "Value"})

    def to_list_type(self) -> ColumnType:
        """Return the type of a list whose items have this type."""
        # Every version of `datasets` reads "Sequence"; only the newer ones read "List".
        return ColumnType(pa.list_(self.arrow_type), {"feature": self.feature, "_type": "Sequence"})


_STRING = ColumnType.from_dtype("string")
_INT32 = ColumnType.from_dtype("int32")
_FLOAT32 = ColumnType.from_dtype("float32")
_BOOL = ColumnType.from_dtype("bool")
# Without the mode, a fully opaque piece would load as RGB.
_IMAGE = ColumnType(
    pa.struct({"bytes": pa.binary(), "path": pa.string()}), {"mode": "RGBA", "_type": "Image"}
)


def get_columns(spec: Spec) -> dict[str, ColumnType]:
    """Return the type of each column of a dataset with `spec`, in stored order."""
    columns = {
        "id": _STRING,
        "pieces": _IMAGE.to_list_type(),
        "positions": _INT32.to_list_type(),
        "rotations": _FLOAT32.to_list_type(),
        "centers": _FLOAT32.to_list_type().to_list_type(),
        "blank": _BOOL.to_list_type(),
        "adjacency": _BOOL.to_list_type().to_list_type(),
        "grid": _INT32,
        "rows": _INT32,
        "source_id": _STRING,
        "scale": _FLOAT32,
        **dict.fromkeys((*METADATA_COLUMNS, *spec.extra_text), _STRING),
        SPEC_COLUMN: _STRING,
    }
    if not spec.grid:
        for name in _GRID_ONLY_COLUMNS:
            del columns[name]
    if not spec.mating:
        del columns["adjacency"]
    return columns


def get_public_columns(spec: Spec | None) -> set[str]:
    """Return the documented metadata columns, and the additional ones that `spec` lists."""
    return {*METADATA_COLUMNS, *_DOCUMENTED_EXTRA_COLUMNS, *(spec.extra_text if spec else ())}


def normalise_column_name(name: str) -> str:
    """Return the snake_case column name for a source's metadata field, avoiding reserved names."""
    column_name = re.sub(r"\W+", "_", name).strip("_").lower() or "text"
    return f"original_{column_name}" if column_name in _RESERVED_COLUMN_NAMES else column_name


def get_features(spec: Spec) -> dict[str, Any]:
    """Return the serialised `datasets.Features` of a dataset with `spec`."""
    return {name: column.feature for name, column in get_columns(spec).items()}


def create_arrow_schema(spec: Spec, absent_columns: Collection[str] = ()) -> pa.Schema:
    """Return the schema of a shard. `absent_columns` are those that its format version lacks."""
    columns = {
        name: column for name, column in get_columns(spec).items() if name not in absent_columns
    }
    features = {name: column.feature for name, column in columns.items()}
    return pa.schema(
        {name: column.arrow_type for name, column in columns.items()},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )


def encode_row(name: str, puzzle: Puzzle, artwork: Artwork, scale: float) -> Row:
    """Convert a puzzle to a stored row.

    Args:
        name: The start of the row's `id`, to which the hash of the pixels is appended.
        puzzle: The pieces and their labels.
        artwork: The source of `source_id` and of the metadata columns.
        scale: Canvas pixels per source pixel.
    """
    labels = puzzle.to_columns()
    pieces = labels.pop("pieces")
    return {
        "id": create_puzzle_id(name, puzzle.pieces),
        "pieces": [{"bytes": encode_piece(piece), "path": None} for piece in pieces],
        **{column: values.tolist() for column, values in labels.items()},
        "source_id": artwork.source_id,
        "scale": scale,
        **dict.fromkeys(METADATA_COLUMNS, ""),
        **artwork.metadata,
    }


def decode_pieces(row: Row) -> list[np.ndarray]:
    """Return each piece of a stored row as a (size, size, 4) uint8 RGBA array."""
    return [decode_piece(piece["bytes"]) for piece in row["pieces"]]


def decode_row(row: Row) -> Puzzle:
    return Puzzle.from_row(row | {"pieces": decode_pieces(row)})
