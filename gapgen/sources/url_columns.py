"""Finding the columns of a URL table, and reading its rows as named fields."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

from gapgen.artwork import METADATA_COLUMNS
from gapgen.errors import GapgenError
from gapgen.sources.arrow import open_table
from gapgen.sources.columns import ColumnFilter
from gapgen.utils.redaction import redact_urls_in_text
from gapgen.utils.tables import (
    Columns,
    read_cells,
    read_first_lines,
    read_headings,
    read_table,
    resolve_field_name,
)

_IMAGE_URL_ALIASES = (
    "image",
    "image_link",
    "img_url",
    "iiif_url",
    "photo_url",
    "primary_image",
    "download_url",
    "image_web",
    "photo_image_url",
)
_OTHER_COLUMNS: Columns = {
    "id": ("source_id", "object_id", "identifier"),
    "text": ("caption", "description"),
    "label": ("class", "category"),
    "open_access": ("is_open_access", "is_public_domain", "public_domain", "share_license_status"),
    **dict.fromkeys((*METADATA_COLUMNS, "classification", "split"), ()),
}
_URL_CELL = re.compile(r'\s*"?https?://\S+\s*', re.IGNORECASE)
# A URL may contain commas, so one is a delimiter only before a URL or after an image's name.
_DELIMITER_BESIDE_URL = re.compile(
    r'^(?:(?!://).)*?([,;|])\s*"?https?://|\.(?:jpe?g|png|webp)"?([,;|])[^/]*$', re.IGNORECASE
)
_SAMPLE_ROW_COUNT = 100
_MAX_QUOTED_CHARACTERS = 100


class UrlTable:
    """One CSV, text or Parquet file of image URLs.

    The columns of a text file without a header are named `column_1`, `column_2` and so on.

    Args:
        path: The file.
        image_column: The column of image URLs, or an empty string to find it by name.

    Attributes:
        headings: The names of all columns.
        image_heading: The name of the column of image URLs.

    Raises:
        GapgenError: The table is malformed or has no column of image URLs.
    """

    def __init__(self, path: Path, image_column: str) -> None:
        self.path = path
        self._is_parquet = path.suffix.lower() == ".parquet"
        self._headerless_delimiter = ""
        # `url` is ordinary metadata, such as a web page, if there is an image URL column.
        image_names = (image_column,) if image_column else ("image_url", *_IMAGE_URL_ALIASES)
        self.headings = self._read_headings(image_names)
        self._unique_headings = [
            heading
            for heading in self.headings
            if heading and sum(_is_same_name(heading, other) for other in self.headings) == 1
        ]
        image_heading = self._find_heading(image_names)
        if not image_heading and not image_column:
            url_headings = self.list_url_headings() if self._headerless_delimiter else []
            image_heading = (
                url_headings[0] if len(url_headings) == 1 else self._find_heading(["url"])
            )
        self.image_heading = image_heading
        if not image_heading:
            raise self.create_missing_urls_error(image_column)

    def read_rows(
        self, keep_column: Sequence[str], column_filter: ColumnFilter
    ) -> Iterator[tuple[int, dict[str, str], dict[str, str]]]:
        """Yield each row's line number, recognised fields and `keep_column` cells.

        The fields always include `image_url`. The image column is not also read as another field.
        """
        heading_by_field = {
            field: heading
            for field, aliases in _OTHER_COLUMNS.items()
            if (heading := self._find_heading((field, *aliases))) and heading != self.image_heading
        }
        heading_by_field["image_url"] = self.image_heading
        for heading in filter(None, self.headings):
            if heading in heading_by_field.values() or column_filter.is_allowed(heading):
                column_filter.allow_column(heading)
        metadata_headings = [
            heading_by_field.get(field)
            for name in keep_column
            if (
                field := resolve_field_name(
                    name, dict.fromkeys((*METADATA_COLUMNS, "text", "label"), ())
                )
            )
        ]
        kept_headings = [
            heading
            for name in keep_column
            if (heading := self._find_heading([name])) and heading not in metadata_headings
        ]
        for line_number, row in self._read_columns([*heading_by_field.values(), *kept_headings]):
            fields = {
                field: row[heading].replace("\r\n", "\n")
                for field, heading in heading_by_field.items()
            }
            yield line_number, fields, {heading: row[heading] for heading in kept_headings}

    def has_image_urls(self) -> bool:
        rows = self._read_columns([*self._unique_headings, self.image_heading])
        cells = (row[self.image_heading] for _, row in rows)
        return any(cell.lower().startswith(("http://", "https://")) for cell in cells)

    def list_url_headings(self) -> list[str]:
        """Return the columns that have a URL in one of the first rows."""
        headings = self._unique_headings
        rows = [row for _, row in islice(self._read_columns(headings), _SAMPLE_ROW_COUNT)]
        return [name for name in headings if any(_URL_CELL.fullmatch(row[name]) for row in rows)]

    def format_column_hint(self) -> str:
        """Return a sentence that suggests `--image-column`, with the other columns of URLs."""
        options = [
            f"--image-column {heading!r}" if " " in heading else f"--image-column {heading}"
            for heading in self.list_url_headings()
            if heading != self.image_heading
        ]
        return f"Select the column of image URLs with {' or '.join(options) or '--image-column'}."

    def create_missing_urls_error(self, image_column: str) -> GapgenError:
        if self._is_parquet:
            content_description = f"Its columns are {', '.join(self.headings)}."
        else:
            first_line = redact_urls_in_text("".join(read_first_lines(self.path)[:1]).strip())
            content_description = f"Its first line is {first_line[:_MAX_QUOTED_CHARACTERS]!r}."
        if image_column:
            expected_column = f"a column named {image_column!r}"
        else:
            expected_column = "an image column, or a column named image_url or url"
        return GapgenError(
            f"{self.path} must have {expected_column}, and at least one row with an http or https "
            f"URL in it. {content_description} {self.format_column_hint()}"
        )

    def _read_headings(self, image_names: Sequence[str]) -> list[str]:
        if self._is_parquet:
            with open_table(self.path) as (schema, _):
                return list(schema.names)
        columns = {**_OTHER_COLUMNS, image_names[0]: image_names[1:]}
        headings = read_headings(self.path, columns)
        has_header = not any(map(_URL_CELL.fullmatch, headings)) and any(
            _is_same_name(heading, name) for heading in headings for name in (*image_names, "url")
        )
        first_line = next((line for line in read_first_lines(self.path) if line.strip()), "")
        match = None if "\t" in first_line else _DELIMITER_BESIDE_URL.search(first_line)
        delimiter = (match[1] or match[2]) if match else "\t"
        if has_header or not any(map(_URL_CELL.fullmatch, first_line.split(delimiter))):
            return headings
        self._headerless_delimiter = delimiter
        with closing(read_cells(self.path, delimiter, first_line.count(delimiter) + 1)) as rows:
            _, cells = next(rows)
        return [f"column_{number}" for number in range(1, len(cells) + 1)]

    def _find_heading(self, names: Sequence[str]) -> str:
        """Return the heading of the first of `names`, or in Parquet the first matching column."""
        matches = [
            heading for name in names for heading in self.headings if _is_same_name(heading, name)
        ]
        if self._is_parquet:
            matches.sort(key=self.headings.index)
        return matches[0] if matches else ""

    def _read_columns(self, headings: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each row's one-based line or row number, and its stripped cells in `headings`."""
        if self._is_parquet:
            with open_table(self.path) as (_, batches):
                rows = (row for batch in batches for row in batch.to_pylist())
                for number, row in enumerate(rows, 1):
                    yield number, {name: _format_cell(row[name]) for name in headings}
        elif self._headerless_delimiter:
            delimiter = self._headerless_delimiter
            for number, cells in read_cells(self.path, delimiter, len(self.headings)):
                row = dict(zip(self.headings, cells, strict=False))
                yield number, {name: _format_cell(row.get(name)) for name in headings}
        elif headings:
            yield from read_table(self.path, dict.fromkeys(headings, ()), [])


def _format_cell(value: object) -> str:
    return "" if value is None else str(value).strip()


def _is_same_name(heading: str, name: str) -> bool:
    return resolve_field_name(heading, {name: ()}) is not None
