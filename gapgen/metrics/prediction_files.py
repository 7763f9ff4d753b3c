"""Reading prediction files (.npz, .npy, CSV, JSON Lines) and writing them (.npz, JSON Lines)."""

import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from dataclasses import field as dataclass_field
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from gapgen.errors import GapgenError, UsageError
from gapgen.prediction import Direction
from gapgen.puzzle import Puzzle
from gapgen.spec import Spec
from gapgen.utils.file_tree import READ_ERRORS
from gapgen.utils.files import write_atomically
from gapgen.utils.ownership import validate_output_file, validate_writable
from gapgen.utils.tables import (
    describe_misspelled_name,
    parse_number,
    read_headings,
    read_table,
    resolve_field_name,
)

_FIELD_ALIASES = {
    "id": ("ids", "puzzle_id", "puzzle_ids", "puzzle"),
    "predictions": ("prediction", "preds", "pred", "positions", "position", "cells", "cell"),
    "targets": ("target",),
    "rotations": ("rotation", "angles", "angle", "rots", "rot"),
    "centers": ("centres", "center", "centre"),
    "pixels": (),  # the hash of the pieces that the solver received
    "grid_size": (),
    "provenance": (),
}
_NUMERIC_FIELDS = ("predictions", "targets", "rotations", "centers")
_PER_PUZZLE_FIELDS = ("id", *_NUMERIC_FIELDS, "pixels")
_CSV_COLUMN_ALIASES = {
    **{field: _FIELD_ALIASES[field] for field in ("id", *_NUMERIC_FIELDS)},
    "piece": ("piece_index",),
    "x": ("center_x", "cx"),
    "y": ("center_y", "cy"),
}
_MAX_FIRST_LINE_BYTES = 2**20
_PANDAS_INDEX_HEADING = re.compile(r"\W*|index|Unnamed: \d+")


@dataclass(frozen=True)
class RawRecord:
    """An unvalidated row of predictions. Only `load_predictions` consumes these.

    Attributes:
        location: The file name and the row or line number, for error messages.
        puzzle_id: None if the rows are matched to puzzles by their order.
        fields: The values, by their keys in `_FIELD_ALIASES`.
        unknown_fields: The puzzle's values under all other keys. Only their shapes matter.
    """

    location: str
    puzzle_id: str | None
    fields: Mapping[str, Any]
    unknown_fields: Mapping[str, Any] = dataclass_field(default_factory=dict)


def read_records(path: Path, spec: Spec, direction: Direction | None) -> list[RawRecord]:
    """Read one record per puzzle from a prediction file. The extension selects the format."""
    if not path.is_file():
        raise GapgenError(f"There is no prediction file at {path}.")
    suffix = path.suffix.lower()
    if suffix in (".npz", ".npy"):
        return convert_arrays_to_records(_read_numpy_file(path), str(path), spec, direction)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return list(_read_json_lines(path))
    if suffix in (".csv", ".tsv", ".txt"):
        records = _read_csv(path, direction)
        unknown_fields = _read_unknown_csv_columns(path)
        return [
            replace(record, unknown_fields=unknown_fields.get(record.puzzle_id or "", {}))
            for record in records
        ]
    raise UsageError(f"The prediction file must end in .npz, .npy, .csv or .jsonl, got {path}.")


def convert_arrays_to_records(
    arrays: Mapping[str, Any] | np.ndarray,
    source_name: str,
    spec: Spec,
    direction: Direction | None,
) -> list[RawRecord]:
    """Split arrays that have one row per puzzle into records.

    Args:
        arrays: Arrays under the keys of an .npz file, or the `predictions` array alone.
        source_name: The name of the file or argument, for error messages.
        spec: The spec that `grid_size` must match.
        direction: Must be set if `arrays` is a bare array.
    """
    if not isinstance(arrays, Mapping):
        if direction is None:
            raise UsageError(
                f"{source_name} is a bare array, so its direction is ambiguous. Pass --direction "
                "piece-to-cell if it lists the cell of each piece, or --direction cell-to-piece "
                "if it lists the piece in each cell, as the paper's baselines do."
            )
        arrays = {"predictions": arrays}

    fields = _resolve_field_names(arrays, source_name)
    if not fields.keys() & {"predictions", "centers"}:
        raise GapgenError(
            f"{source_name} must have the key 'predictions' or 'centers', got {sorted(arrays)}."
        )
    if "grid_size" in fields and set(np.ravel(fields["grid_size"]).tolist()) != {spec.grid}:
        raise GapgenError(
            f"{source_name}: grid_size must equal the dataset's {spec.grid}, "
            f"got {fields['grid_size']}."
        )
    columns = {field: fields[field] for field in _PER_PUZZLE_FIELDS if field in fields}
    _validate_row_counts(columns, source_name)
    puzzle_ids = np.asarray(columns.pop("id")).astype(str).tolist() if "id" in columns else None

    row_count = len(next(iter(columns.values())))
    unknown_columns = {
        key: _split_into_rows(values, row_count)
        for key, values in _get_unknown_fields(arrays).items()
    }
    records = []
    for row_index, values in enumerate(zip(*columns.values(), strict=True)):
        row = dict(zip(columns, values, strict=True))
        if "provenance" in fields:
            row["provenance"] = str(fields["provenance"])
        puzzle_id = str(puzzle_ids[row_index]) if puzzle_ids else None
        unknown_fields = {key: rows[row_index] for key, rows in unknown_columns.items()}
        records.append(RawRecord(f"{source_name}, row {row_index}", puzzle_id, row, unknown_fields))
    return records


def validate_prediction_output(path: Path, puzzles: Sequence[Puzzle], overwrite: bool) -> None:
    """Raise, before any puzzle is solved, if predictions for `puzzles` cannot go to `path`."""
    validate_output_file(path, (".npz", ".jsonl"), _is_generated_file, overwrite=overwrite)
    if path.suffix.lower() == ".npz" and len({len(puzzle.pieces) for puzzle in puzzles}) > 1:
        raise UsageError(
            f"out must end in .jsonl if the puzzles differ in their number of pieces, got {path}."
        )
    validate_writable(path.parent)


def write_predictions(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write the result of `PredictionSet.to_arrays` atomically, as .npz or as JSON Lines."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        if path.suffix.lower() == ".npz":
            np.savez_compressed(file, **arrays)  # type: ignore[arg-type]
        else:
            file.writelines(_encode_json_lines(arrays))


def _encode_json_lines(arrays: Mapping[str, np.ndarray]) -> Iterator[bytes]:
    """Yield one line per puzzle. Only the first line contains the provenance."""
    columns = {"id" if key == "ids" else key: array for key, array in arrays.items() if array.ndim}
    for row_index in range(len(columns["id"])):
        row = {key: column[row_index].tolist() for key, column in columns.items()}
        if row_index == 0:
            row["provenance"] = json.loads(str(arrays["provenance"]))
        yield json.dumps(row).encode() + b"\n"


def _is_generated_file(path: Path) -> bool:
    """Return whether `write_predictions` wrote the file."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return {"provenance.npy", "pixels.npy"} <= set(archive.namelist())
    with path.open("rb") as file:
        first_line = file.readline(_MAX_FIRST_LINE_BYTES)
    return b'"pixels": ' in first_line and b'"provenance": {' in first_line


def _resolve_field_names(values: Mapping[str, Any], location: str) -> dict[str, Any]:
    """Replace aliases by field names, and drop unknown keys. A misspelled key is an error."""
    if description := describe_misspelled_name(map(str, values), _FIELD_ALIASES):
        raise GapgenError(f"{location}: the key {description}")
    keys_by_field: dict[str, str] = {}
    for key in values:
        field = resolve_field_name(str(key), _FIELD_ALIASES)
        if field is None:
            continue
        if field in keys_by_field:
            raise GapgenError(
                f"{location}: the keys {keys_by_field[field]!r} and {key!r} both mean {field!r}. "
                "Remove one."
            )
        keys_by_field[field] = key
    return {field: values[key] for field, key in keys_by_field.items()}


def _get_unknown_fields(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in values.items()
        if resolve_field_name(str(key), _FIELD_ALIASES) is None
    }


def _split_into_rows(values: Any, row_count: int) -> Sequence[Any]:
    """Return the part of `values` for each puzzle, or None for each if it has no such parts."""
    is_array = bool(getattr(values, "ndim", 0))
    if row_count and (is_array or isinstance(values, list | tuple)):
        if len(values) == row_count:
            return list(values)
        if len(values) % row_count == 0:  # The pieces of all puzzles may be concatenated.
            size = len(values) // row_count
            return [values[index * size : (index + 1) * size] for index in range(row_count)]
    return [None] * row_count


def _validate_row_counts(columns: Mapping[str, Any], source_name: str) -> None:
    row_counts = {}
    for field, column in columns.items():
        try:
            row_counts[field] = len(column)
        except TypeError:
            raise GapgenError(
                f"{source_name}: {field} must have one row per puzzle, got a scalar."
            ) from None
    if len(set(row_counts.values())) > 1:
        raise GapgenError(
            f"{source_name}: all arrays must have the same number of rows, got {row_counts}."
        )


def _read_numpy_file(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    """Return the array of an .npy file, or the arrays of an .npz file by key.

    An array under an unknown key is not loaded, and is replaced with zeros of its shape.
    """
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return content
            return {
                key: content[key]
                if resolve_field_name(key, _FIELD_ALIASES)
                else np.broadcast_to(0, _read_array_shape(content.zip, key))
                for key in content
            }
    except (*READ_ERRORS, MemoryError, TokenError):
        raise GapgenError(
            f"{path} is corrupt, or contains pickled Python objects, which are never loaded. "
            "Save numeric arrays with numpy.savez."
        ) from None


def _read_array_shape(archive: zipfile.ZipFile, key: str) -> tuple[int, ...]:
    """Read the shape of an array in an .npz file from its header. Other members are scalars."""
    if f"{key}.npy" not in archive.namelist():
        return ()
    with archive.open(f"{key}.npy") as file:
        if np.lib.format.read_magic(file) == (1, 0):
            return np.lib.format.read_array_header_1_0(file)[0]
        return np.lib.format.read_array_header_2_0(file)[0]


def _read_json_lines(path: Path) -> Iterator[RawRecord]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise GapgenError(f"{path} is not UTF-8 text.") from None
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        location = f"{path}, line {line_number}"
        try:
            row = json.loads(line)
        except ValueError, RecursionError:
            row = None
        if not isinstance(row, dict):
            raise GapgenError(f"{location}: expected one JSON object per line (JSON Lines).")
        non_null_values = {key: value for key, value in row.items() if value is not None}
        fields = _resolve_field_names(non_null_values, location)
        if "id" not in fields:
            raise GapgenError(f"{location}: the key 'id' is missing.")
        puzzle_id = str(fields.pop("id")).strip()
        yield RawRecord(location, puzzle_id, fields, _get_unknown_fields(non_null_values))


def _read_csv(path: Path, direction: Direction | None) -> list[RawRecord]:
    """Read a table with one row per piece if it has a `piece` column, or else per puzzle."""
    puzzle_records = []
    piece_records: dict[str, list[RawRecord]] = defaultdict(list)
    for line_number, row in read_table(path, _CSV_COLUMN_ALIASES, ["id"], strict=True):
        location = f"{path}, line {line_number}"
        puzzle_id = row.pop("id")
        cells = {column: text for column, text in row.items() if text}
        if "piece" in row:
            if direction == "cell-to-piece":
                raise UsageError(
                    f"{path} has one row per piece, so --direction cell-to-piece does not apply."
                )
            numbers = {column: parse_number(text, location) for column, text in cells.items()}
            piece_records[puzzle_id].append(RawRecord(location, puzzle_id, numbers))
        else:
            fields = _parse_puzzle_row(cells, location)
            puzzle_records.append(RawRecord(location, puzzle_id, fields))
    return puzzle_records + [_merge_piece_records(records) for records in piece_records.values()]


def _read_unknown_csv_columns(path: Path) -> dict[str, dict[str, Any]]:
    """Return the values of each unknown column by puzzle ID, without per-puzzle constants."""
    headings = [
        heading
        for heading in read_headings(path, _CSV_COLUMN_ALIASES)
        if resolve_field_name(heading, _CSV_COLUMN_ALIASES) is None
        and not _PANDAS_INDEX_HEADING.fullmatch(heading)
    ]
    if not headings:
        return {}
    columns = {"id": _FIELD_ALIASES["id"], **dict.fromkeys(headings, ())}
    rows_by_puzzle = defaultdict(list)
    for _, row in read_table(path, columns, ["id"]):
        rows_by_puzzle[row.pop("id")].append(row)

    unknown_fields: dict[str, dict[str, Any]] = defaultdict(dict)
    for puzzle_id, rows in rows_by_puzzle.items():
        for heading in rows[0]:
            cells = [row[heading] for row in rows]
            if len(set(cells)) > 1:  # The table has one row per piece.
                unknown_fields[puzzle_id][heading] = cells
            elif len(cells) == 1:
                with suppress(GapgenError):  # The cell contains text.
                    unknown_fields[puzzle_id][heading] = _parse_number_list(cells[0], "")
    return unknown_fields


def _parse_puzzle_row(cells: Mapping[str, str], location: str) -> dict[str, Any]:
    """Parse a CSV row whose cells each list the values of all pieces."""
    fields: dict[str, Any] = {
        column: _parse_number_list(text, location) for column, text in cells.items()
    }
    if fields.keys() & {"x", "y"}:
        raise GapgenError(
            f"{location}: the columns x and y require one row per piece. Use a centers column."
        )
    if coordinates := fields.get("centers"):
        fields["centers"] = [
            coordinates[start : start + 2] for start in range(0, len(coordinates), 2)
        ]
    return fields


def _parse_number_list(text: str, location: str) -> list[float]:
    """Parse a flat or nested list in Python, NumPy or JSON notation, or separated by spaces."""
    try:
        return [float(token) for token in re.findall(r"[^\s,;|\[\]()]+", text)]
    except ValueError:
        raise GapgenError(f"{location}: expected a list of numbers, got {text!r:.60}.") from None


def _merge_piece_records(records: Sequence[RawRecord]) -> RawRecord:
    """Merge the CSV rows of one puzzle's pieces into a record of lists, in piece order."""
    first_record = records[0]
    location = first_record.location
    for record in records:
        if record.fields.keys() != first_record.fields.keys():
            raise GapgenError(f"{record.location}: each piece needs a number in every column.")
    rows = sorted((record.fields for record in records), key=lambda row: row.get("piece", 0))
    fields: dict[str, Any] = {column: [row[column] for row in rows] for column in rows[0]}
    if fields.pop("piece", None) != list(range(len(rows))):
        raise GapgenError(
            f"{location}: the {len(rows)} rows of puzzle {first_record.puzzle_id!r} must have "
            f"the piece indices 0 to {len(rows) - 1}."
        )
    axes = fields.keys() & {"x", "y"}
    if len(axes) == 1:
        raise GapgenError(f"{location}: centers need the columns x and y, got only {axes.pop()}.")
    if axes:
        fields["centers"] = list(zip(fields["x"], fields["y"], strict=True))
    return RawRecord(location, first_record.puzzle_id, fields)
