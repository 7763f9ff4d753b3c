"""Tolerant reading of user-supplied CSV files, and writing of CSV without formula injection."""

import csv
import difflib
import gzip
import io
import math
import re
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from gapgen.errors import GapgenError
from gapgen.utils.files import write_file

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LINES = 20
_MAX_CELL_LENGTH = 20_000_000
_MAX_NUMBER_MAGNITUDE = 1e9
_MIN_NAME_SIMILARITY = 0.8  # difflib ratio
_MIN_MATCHED_WORD_LENGTH = 4  # Shorter words, such as "id", occur in unrelated names.
_FORMULA_PREFIX = re.compile(r"[\s']*[=+@-]")
_AMBIGUOUS_COMMA_NUMBER = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_CAMEL_CASE_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_QUOTED_CELL = re.compile(r'\s*"((?:[^"]|"")*)"\s*')
_MALFORMED_FILE_ERRORS = (csv.Error, EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile)

Columns = Mapping[str, Sequence[str]]
"""The name of each field to read, mapped to its alternative headings."""


class _Header(NamedTuple):
    line_index: int
    delimiter: str
    headings: list[str]


def read_table(
    path: Path,
    columns: Columns,
    required: Sequence[str],
    *,
    strict: bool = False,
    opener: Callable[[], IO[bytes]] | None = None,
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the 1-based line number of each row, and its stripped cells by field name.

    Headings match regardless of case, spacing and punctuation. The delimiter is detected: comma,
    semicolon, tab or vertical bar. Lines above the header, repeated headers and empty rows are
    skipped. In a tab-separated file, a quotation mark that does not enclose a cell is text.

    Args:
        path: The UTF-8 file. It is decompressed if its name ends in `.gz`.
        columns: The fields to read. Fields that the file lacks are omitted from the rows.
        required: The fields that the file must have.
        strict: Whether to reject a heading that appears to be a misspelled field name.
        opener: Opens the content instead of `path`, which is then used only in error messages.

    Raises:
        GapgenError: The file is malformed, or lacks a required field.
    """
    with _open_text(path, opener) as file:
        first_lines = list(islice(file, _HEADER_SEARCH_LINES))
        header = _find_header(path, first_lines, columns, required)
        column_indices = _find_column_indices(path, header.headings, columns)
        if strict and (misspelling := describe_misspelled_name(header.headings, columns)):
            raise GapgenError(f"{path}: the heading {misspelling}")
        column_count = len(header.headings)
        body = chain(first_lines[header.line_index + 1 :], file)
        for line_number, cells in _parse_rows(path, body, header):
            if any(cell.strip() for cell in cells[column_count:]):
                joined_cells = header.delimiter.join(cells)
                if column_count != 1 or not re.fullmatch(r"https?://\S+/\S+", joined_cells):
                    raise GapgenError(
                        f"{path}, line {line_number}: more cells than headings ({len(cells)} and "
                        f"{column_count}). Quote any cell that contains {header.delimiter!r}."
                    )
                cells[:] = [joined_cells]  # A list of URLs does not quote their commas.
            cells.extend([""] * (column_count - len(cells)))
            row = {field: cells[index].strip() for field, index in column_indices.items()}
            if any(row.values()) and cells != header.headings:
                yield line_number, row


def read_first_lines(path: Path) -> list[str]:
    """Return the lines in which `read_table` searches for the header."""
    with _open_text(path) as file:
        return list(islice(file, _HEADER_SEARCH_LINES))


def read_headings(path: Path, columns: Columns) -> list[str]:
    """Return the header that `read_table` finds, or the first row if no field matches."""
    lines = read_first_lines(path)
    headings = _find_header(path, lines, columns, []).headings
    if not headings and (first_line := next(filter(str.strip, lines), "")):
        headings = next(csv.reader([first_line], delimiter=max(_DELIMITERS, key=first_line.count)))
    return [heading.strip() for heading in headings]


def read_cells(path: Path, delimiter: str, column_count: int) -> Generator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each non-empty row of a file without a header."""
    with _open_text(path) as file:
        header = _Header(line_index=-1, delimiter=delimiter, headings=[""] * column_count)
        for line_number, cells in _parse_rows(path, file, header):
            if any(map(str.strip, cells)):
                yield line_number, cells


def parse_number(cell: str, location: str) -> float:
    """Return the number in `cell`, which may have a decimal point or a decimal comma.

    Raises:
        GapgenError: The number is ambiguous, invalid or too large. The message starts with
            `location`.
    """
    if _AMBIGUOUS_COMMA_NUMBER.fullmatch(cell):
        raise GapgenError(
            f"{location}: the comma in {cell} may mark thousands or decimals. Use a decimal point."
        )
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        number = math.nan
    if math.isnan(number) or abs(number) >= _MAX_NUMBER_MAGNITUDE:
        raise GapgenError(
            f"{location}: {cell!r:.60} is not a finite number of magnitude below "
            f"{_MAX_NUMBER_MAGNITUDE:,.0f}."
        )
    return number


def resolve_field_name(heading: str, columns: Columns) -> str | None:
    """Return the field of `columns` that `heading` matches, or None."""
    normalised_heading = _normalise_heading(heading)
    for field in columns:
        if normalised_heading in _list_accepted_headings(field, columns):
            return field
    return None


def describe_misspelled_name(names: Iterable[str], columns: Columns) -> str:
    """Return a message about the first of `names` that resembles a missing field, or ""."""
    field_by_heading = {
        heading: field for field in columns for heading in _list_accepted_headings(field, columns)
    }
    field_by_name = {name: field_by_heading.get(_normalise_heading(name)) for name in names}
    missing_headings = [
        heading
        for heading, field in field_by_heading.items()
        if field not in field_by_name.values()
    ]
    for name, field in field_by_name.items():
        if field is None and (heading := _find_similar_heading(name, missing_headings)):
            return (
                f"{name!r:.60} is not recognised. Did you mean {field_by_heading[heading]!r}? "
                "Rename it, or remove it."
            )
    return ""


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Atomically write the output of `format_csv` to `path` as UTF-8."""
    write_file(path, format_csv(header, rows).encode(errors="backslashreplace"))


def format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return CSV text in which strings that a spreadsheet would evaluate start with `'`."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_escape_formula, row) for row in chain([header], rows))
    return buffer.getvalue()


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `format_csv` adds to text that resembles a formula."""
    return cell.removeprefix("'") if _FORMULA_PREFIX.match(cell) else cell


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PREFIX.match(cell) else cell


@contextmanager
def _open_text(path: Path, opener: Callable[[], IO[bytes]] | None = None) -> Iterator[IO[str]]:
    """Open a table as text, and convert the errors of decoding it to `GapgenError`."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_LENGTH))
    try:
        binary_file = opener() if opener else _open_decompressed(path)
        with io.TextIOWrapper(binary_file, "utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise GapgenError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except _MALFORMED_FILE_ERRORS as error:
        raise GapgenError(f"{path} is damaged or wrongly quoted: {error}") from None


def _parse_rows(
    path: Path, lines: Iterator[str], header: _Header
) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of each row's last line, and its cells. `lines` follow the header.

    If a stray quotation mark starts a cell, its line is split at every delimiter instead.
    """
    row_lines: list[str] = []
    unread_lines: deque[str] = deque()

    def read_line() -> str:
        line = unread_lines.popleft() if unread_lines else next(lines, "")
        if line:
            row_lines.append(line)
        return line

    def create_reader() -> Iterator[list[str]]:
        return csv.reader(
            iter(read_line, ""), delimiter=header.delimiter, skipinitialspace=True, strict=True
        )

    line_number = header.line_index + 1
    reader = create_reader()
    while True:
        row_lines.clear()
        try:
            cells = next(reader)
            has_stray_quote = len(row_lines) > 1 and _are_separate_rows(row_lines, header)
        except StopIteration:
            return
        except csv.Error as error:
            has_stray_quote = header.delimiter == "\t"
            if not has_stray_quote or row_lines[0].count("\t") + 1 < len(header.headings):
                raise GapgenError(
                    f"{path} is damaged or wrongly quoted after line {line_number}: {error}"
                ) from None
        if has_stray_quote:
            cells = _split_line(row_lines[0], header.delimiter)
            unread_lines.extendleft(reversed(row_lines[1:]))
            del row_lines[1:]
            reader = create_reader()
        line_number += len(row_lines)
        yield line_number, cells


def _are_separate_rows(lines: list[str], header: _Header) -> bool:
    """Return whether the lines that quotation marks join into one row are each a complete row."""
    first_cells = lines[0].split(header.delimiter)
    last_cells = lines[-1].split(header.delimiter)
    if not len(first_cells) == len(last_cells) == len(header.headings):
        return False
    if header.delimiter == "\t" and len(header.headings) > 1:
        return True
    # Other delimiters are common in text, so a column of URLs is required as evidence.
    return any(
        "://" in first_cell and "://" in last_cell
        for first_cell, last_cell in zip(first_cells, last_cells, strict=True)
    )


def _split_line(line: str, delimiter: str) -> list[str]:
    """Split `line` at every delimiter, and unquote the cells that are correctly quoted."""
    return [
        match[1].replace('""', '"') if (match := _QUOTED_CELL.fullmatch(cell)) else cell
        for cell in line.rstrip("\r\n").split(delimiter)
    ]


def _open_decompressed(path: Path) -> Any:
    return gzip.open(path, "rb") if path.suffix.lower() == ".gz" else path.open("rb")


def _normalise_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).casefold()


def _list_accepted_headings(field: str, columns: Columns) -> list[str]:
    """Return the normalised headings of `field`, in order of preference."""
    return [_normalise_heading(heading) for heading in (field, *columns[field])]


def _find_similar_heading(name: str, headings: list[str]) -> str | None:
    """Return the normalised heading that is spelled like `name`, or that is a word of `name`."""
    if close_matches := difflib.get_close_matches(
        _normalise_heading(name), headings, n=1, cutoff=_MIN_NAME_SIMILARITY
    ):
        return close_matches[0]
    for word in map(_normalise_heading, _CAMEL_CASE_WORD.findall(name)):
        if word in headings and len(word) >= _MIN_MATCHED_WORD_LENGTH:
            return word
    return None


def _find_header(
    path: Path, first_lines: list[str], columns: Columns, required: Sequence[str]
) -> _Header:
    """Return the first combination of line and delimiter that matches the most fields."""
    best_header = _Header(line_index=0, delimiter=",", headings=[])
    best_fields: set[str] = set()
    for line_index, line in enumerate(first_lines):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader(io.StringIO(line), delimiter=delimiter, skipinitialspace=True))
            normalised_cells = set(map(_normalise_heading, cells))
            fields = {
                field
                for field in columns
                if normalised_cells.intersection(_list_accepted_headings(field, columns))
            }
            if len(fields) > len(best_fields):
                best_header = _Header(line_index, delimiter, cells)
                best_fields = fields
    if missing_fields := [field for field in required if field not in best_fields]:
        if first_lines and first_lines[0].startswith("version https://git-lfs"):
            raise GapgenError(f"{path} is a Git LFS pointer, not a table. Run `git lfs pull`.")
        raise GapgenError(f"{path} has no column named {', '.join(missing_fields)}.")
    return best_header


def _find_column_indices(path: Path, headings: list[str], columns: Columns) -> dict[str, int]:
    """Return the column index of each field that `headings` contains."""
    normalised_headings = [_normalise_heading(heading) for heading in headings]
    column_indices = {}
    for field in columns:
        for heading in _list_accepted_headings(field, columns):
            if heading not in normalised_headings:
                continue
            index = normalised_headings.index(heading)
            if normalised_headings.count(heading) > 1:
                raise GapgenError(f"{path} has two columns named {headings[index]}. Remove one.")
            column_indices[field] = index
            break
    return column_indices
