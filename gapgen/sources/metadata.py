"""Reading `metadata.csv`, `.jsonl` and `.parquet`, and matching their rows to image files."""

import io
import json
import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gapgen.artwork import METADATA_COLUMNS
from gapgen.errors import GapgenError
from gapgen.sources.arrow import get_class_names, read_fields
from gapgen.sources.columns import ColumnFilter
from gapgen.utils.progress import logger
from gapgen.utils.tables import Columns, read_headings, read_table, resolve_field_name

_FILE_NAME_COLUMN: Columns = {
    "file_name": ("image_file_name", "file", "path", "file_path", "image", "source_id")
}
# The header of a CSV file is the line that has the most of these columns.
_KNOWN_COLUMNS: Columns = {
    **_FILE_NAME_COLUMN,
    **dict.fromkeys((*METADATA_COLUMNS, "classification", "split", "text", "label"), ()),
}

type _Row = tuple[str, str, dict[str, str]]
"""A row's position such as `line 2`, its file name, and its allowed fields."""


def read_metadata(
    table_path: Path,
    content: bytes,
    image_index: ImageIndex,
    column_filter: ColumnFilter,
    expects_all_images: bool = True,
) -> dict[str, dict[str, str]]:
    """Return the allowed, non-empty fields of each image that has a row in the table, by ID.

    Args:
        table_path: The table's path, which determines its format and appears in error messages.
        content: The content of the table.
        image_index: The images that the table can describe.
        column_filter: Selects the fields.
        expects_all_images: Whether to report rows that match no image in `image_index`.
    """
    read_rows = {".csv": _read_csv, ".jsonl": _read_json_lines, ".parquet": _read_parquet}
    rows = read_rows[table_path.suffix.lower()](table_path, content, column_filter)
    metadata: dict[str, dict[str, str]] = {}
    unmatched_rows = []
    for position, file_name, fields in rows:
        location = f"{table_path}, {position}"
        file_name = file_name.replace("\\", "/").removeprefix(f"{table_path.parent.as_posix()}/")
        matches = image_index.find_images(file_name)
        if len(matches) > 1:
            raise GapgenError(
                f"{location}: file_name {file_name!r} matches both {matches[0]} and {matches[1]}. "
                "Write the exact relative path."
            )
        if not matches:
            unmatched_rows.append(f"{position}: {file_name!r}")
        elif metadata.setdefault(matches[0], fields) != fields:
            raise GapgenError(
                f"{location}: file_name {file_name!r} has an earlier row with different values. "
                "Remove one of the rows."
            )
    if unmatched_rows and expects_all_images:
        if not metadata:
            raise GapgenError(
                f"No file_name in {table_path} matches a file in or below its directory "
                f"({unmatched_rows[0]})."
            )
        logger.info(
            f"{len(unmatched_rows):,} rows of {table_path} match no file, "
            f"such as {unmatched_rows[0]}."
        )
    return metadata


def _read_csv(path: Path, content: bytes, column_filter: ColumnFilter) -> Iterator[_Row]:
    headings = _read_csv_headings(content)
    file_name_column = _find_file_name_column(headings) or "file_name"
    columns = {file_name_column: ()} | {
        heading: ()
        for heading in headings
        if any(map(str.isalnum, heading)) and not _is_unused_duplicate(heading, headings)
    }
    rows = read_table(path, columns, [file_name_column], opener=lambda: io.BytesIO(content))
    for line_number, cells in rows:
        row = {heading: text.replace("\r\n", "\n") for heading, text in cells.items()}
        yield f"line {line_number}", *_split_row(row, file_name_column, column_filter)


def _read_csv_headings(content: bytes) -> list[str]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "metadata.csv")
        # `read_table` reports invalid bytes, with the table's own path.
        path.write_bytes(content.decode(errors="replace").encode())
        return read_headings(path, _KNOWN_COLUMNS)


def _is_unused_duplicate(heading: str, headings: Sequence[str]) -> bool:
    """Return whether `heading` is repeated, and is not a documented column."""
    matches = [name for name in headings if resolve_field_name(name, {heading: ()})]
    return len(matches) > 1 and not resolve_field_name(heading, _KNOWN_COLUMNS)


def _split_row(
    row: dict[str, Any], file_name_column: str, column_filter: ColumnFilter
) -> tuple[str, dict[str, str]]:
    """Return the file name and the allowed fields of `row`."""
    file_name = str(row[file_name_column])
    if not column_filter.is_requested(file_name_column):
        del row[file_name_column]
    return file_name, column_filter.select_fields(row)


def _read_json_lines(path: Path, content: bytes, column_filter: ColumnFilter) -> Iterator[_Row]:
    for line_number, line in enumerate(content.splitlines(), 1):
        location = f"{path}, line {line_number}"
        try:
            text = line.decode("utf-8-sig")
            if not text.strip():
                continue
            row: dict[str, Any] = json.loads(text)
        except UnicodeDecodeError:
            raise GapgenError(f"{location} is not UTF-8 text.") from None
        except (ValueError, RecursionError) as error:
            raise GapgenError(f"{location} is not valid JSON: {error}") from None
        if not isinstance(row, dict):
            raise GapgenError(f"{location} must be a JSON object, got {text!r:.40}.")
        if not (file_name_column := _find_file_name_column(list(row))):
            raise GapgenError(f"{location} has no key named file_name.")
        yield f"line {line_number}", *_split_row(row, file_name_column, column_filter)


def _read_parquet(path: Path, content: bytes, column_filter: ColumnFilter) -> Iterator[_Row]:
    try:
        table = pq.ParquetFile(io.BytesIO(content)).read(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise GapgenError(f"Cannot read {path} as a Parquet table: {error}") from None
    if not (file_name_column := _find_file_name_column(table.column_names)):
        raise GapgenError(f"{path} has no column named file_name.")
    file_names = table[file_name_column].to_pylist()
    rows = read_fields(table, file_name_column, get_class_names(table.schema), column_filter)
    for row_number, (file_name, fields) in enumerate(zip(file_names, rows, strict=True), 1):
        yield f"row {row_number}", str(file_name), fields


def _find_file_name_column(names: Sequence[str]) -> str | None:
    if "file_name" in names:
        return "file_name"
    for heading in ("file_name", *_FILE_NAME_COLUMN["file_name"]):
        for name in names:
            if resolve_field_name(name, {heading: ()}):
                return name
    return None


class ImageIndex:
    """A lookup of the images below `directory` by the ways in which a table may refer to them.

    Args:
        image_paths: The POSIX paths of each image, by ID. A member of an archive has several.
        directory: The directory of the table, relative to the same root.
    """

    def __init__(self, image_paths: Mapping[str, Sequence[str]], directory: PurePosixPath) -> None:
        self._image_paths = image_paths
        self._directory = directory
        self._by_relative_path = defaultdict[str, list[str]](list)
        self._by_filename = defaultdict[str, list[str]](list)
        self._by_path_without_suffix = defaultdict[str, list[str]](list)
        prefix = f"{directory}/" if directory.parts else ""
        for image_id, names in image_paths.items():
            for name in names:
                if name.startswith(prefix):
                    path = PurePosixPath(name.removeprefix(prefix))
                    self._by_relative_path[_normalise_path(path)].append(image_id)
                    self._by_filename[_normalise_path(path.name)].append(image_id)
                    stem_key = _normalise_path(path.with_suffix(""))
                    self._by_path_without_suffix[stem_key].append(image_id)

    def find_images(self, file_name: str) -> list[str]:
        """Return the images that match `file_name` under the strictest rule that matches any."""
        exact_name = (self._directory / file_name).as_posix()
        if exact_name in self._image_paths:
            return [exact_name]
        key = _normalise_path(file_name)
        for lookup in (self._by_relative_path, self._by_filename, self._by_path_without_suffix):
            if key in lookup:
                return list(dict.fromkeys(lookup[key]))
        return []


def _normalise_path(path: PurePosixPath | str) -> str:
    """Return a comparison key that ignores case, Unicode normal form and a leading `./`."""
    return unicodedata.normalize("NFC", str(path).removeprefix("./")).casefold()
