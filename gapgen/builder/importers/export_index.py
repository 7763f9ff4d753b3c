"""Reading an export's `puzzles.csv`, which holds each puzzle's ID, artwork, metadata and scale."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gapgen.artwork import METADATA_COLUMNS, Artwork
from gapgen.errors import GapgenError
from gapgen.publishing.export.hdf5_format import GRID_INDEX_COLUMNS, INDEX_FILENAME
from gapgen.utils.file_tree import READ_ERRORS, FileOpener
from gapgen.utils.tables import parse_number, read_table, unescape_formula

_REQUIRED_COLUMNS = ("row", "id", "source_id")


class IndexEntry(NamedTuple):
    """One puzzle of an export. Its artwork has only a source ID and metadata."""

    puzzle_name: str
    artwork: Artwork
    scale: float = 1.0
    blank: tuple[bool, ...] = ()
    """One value for each piece; empty if the index has none."""


def format_placeholder_name(split: str, row_index: int) -> str:
    """Return the name and the source ID of a puzzle whose artwork is unknown."""
    return f"{split}-{row_index:06d}"


def read_export_index(
    split_directory: Path,
    split: str,
    row_count: int,
    extra_columns: Sequence[str] = (),
    opener: FileOpener | None = None,
) -> Iterator[IndexEntry]:
    """Return the entries of a split in row order.

    Without an index file, each puzzle is named after its split and row, and is a separate artwork.

    Args:
        split_directory: The directory of the index file.
        split: The name of the split.
        row_count: The number of puzzles in the split.
        extra_columns: Text columns to read in addition to the standard metadata.
        opener: Opens the index file, if it may be inside an archive.
    """
    path = split_directory / INDEX_FILENAME
    if opener is None and not path.exists():
        names = (format_placeholder_name(split, row_index) for row_index in range(row_count))
        return (IndexEntry(name, Artwork(name, photo="", sha256="")) for name in names)

    columns = [*_REQUIRED_COLUMNS, *METADATA_COLUMNS, *extra_columns, *GRID_INDEX_COLUMNS]
    rows = _read_verbatim_rows(opener or (lambda: path.open("rb")), columns) or read_table(
        path, dict.fromkeys(columns, ()), _REQUIRED_COLUMNS, opener=opener
    )
    entries: dict[int, IndexEntry] = {}
    for line_number, cells in rows:
        row_text = unescape_formula(cells.pop("row"))
        puzzle_name = unescape_formula(cells.pop("id"))
        source_id = unescape_formula(cells.pop("source_id"))
        if not (row_text.isdecimal() and puzzle_name and source_id) or int(row_text) in entries:
            raise GapgenError(
                f"{path}, line {line_number}: expected a unique row number, an id and a source_id, "
                f"got {row_text!r:.40}, {puzzle_name!r:.40} and {source_id!r:.40}."
            )
        location = f"{path}, line {line_number}"
        scale = parse_number(cells.pop("scale", "") or "1", f"{location}, scale")
        blank_flags = cells.pop("blank", "").split()
        blank = tuple(bool(parse_number(flag, f"{location}, blank")) for flag in blank_flags)
        metadata = {column: unescape_formula(cell) for column, cell in cells.items() if cell}
        artwork = Artwork(source_id, photo="", sha256="", metadata=metadata)
        entries[int(row_text)] = IndexEntry(puzzle_name, artwork, scale, blank)

    if sorted(entries) != list(range(row_count)):
        raise GapgenError(
            f"{path} must list exactly the rows 0 to {row_count - 1:,}, one for each puzzle of "
            "its split."
        )
    return (entries[row_index] for row_index in range(row_count))


def _read_verbatim_rows(opener: FileOpener, columns: list[str]) -> list[tuple[int, dict[str, str]]]:
    """Return the line number and the unstripped cells of each row of a file that gapgen wrote.

    The list is empty if another program has changed the file's layout. Such a file needs
    `read_table`, which detects the layout, and treats whitespace around a cell as padding.
    """
    try:
        with opener() as file:
            text = file.read().decode("utf-8-sig")
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        reader = csv.reader(io.StringIO(text, newline=""), strict=True)
        header = next(reader, [])
        rows = [(reader.line_num, dict(zip(header, cells, strict=True))) for cells in reader]
    except (*READ_ERRORS, ValueError, csv.Error):
        return []
    # Loose puzzles, and the exports of releases up to 0.2.0, have no grid columns.
    if header not in (columns, columns[: -len(GRID_INDEX_COLUMNS)]):
        return []
    return rows if all(cells["row"].isdecimal() for _, cells in rows) else []
