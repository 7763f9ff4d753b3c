"""Reading images from tables: Parquet files, Arrow files and objects of the `datasets` library."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gapgen.artwork import SkippedImage
from gapgen.errors import GapgenError, UsageError
from gapgen.sources.columns import ColumnFilter
from gapgen.sources.protocol import SourceImage

_ROWS_PER_BATCH = 16
_READ_BUFFER_BYTES = 1 << 20
_PARQUET_MAGIC = b"PAR1"

type ClassNames = Mapping[str, Sequence[str]]
"""The name of each class index, by column."""


class DatasetsSource:
    """The images of a `datasets.Dataset` or `datasets.DatasetDict`.

    Args:
        dataset: The dataset, or a mapping of split names to datasets.
        image_column: The column of images. It may be empty if there is only one.
        keep_column: The columns to copy in addition to metadata, captions and class labels.
        follow_paths: Whether a row may refer to an image file by its path. It must be false for a
            stored dataset, which could name any file on this machine.
    """

    def __init__(
        self, dataset: Any, image_column: str, keep_column: Sequence[str], follow_paths: bool
    ) -> None:
        if isinstance(dataset, Mapping):
            self._datasets_by_split = dataset
        else:
            split_expression = str(getattr(dataset, "split", None) or "train")  # "test[:100]"
            self._datasets_by_split = {split_expression.partition("[")[0]: dataset}
        self._image_column = image_column
        self._column_filter = ColumnFilter(keep_column)
        self._follow_paths = follow_paths

    def images(self) -> Iterator[SourceImage | SkippedImage]:
        has_several_splits = len(self._datasets_by_split) > 1
        for split, dataset in self._datasets_by_split.items():
            schema = dataset.features.arrow_schema
            images = _read_batch_images(
                dataset.with_format("arrow").iter(_ROWS_PER_BATCH),
                _select_image_column(schema, self._image_column, "The dataset"),
                get_class_names(schema),
                self._column_filter,
                id_prefix=f"{split}-",
                follow_paths=self._follow_paths,
            )
            yield from assign_table_split(images, split, has_several_splits)
        self._column_filter.report_columns()


@contextmanager
def open_table(path: Path) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    """Provide the schema and the record batches of a Parquet file or an Arrow stream file."""
    try:
        with path.open("rb") as file:
            has_parquet_magic = file.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC
            file.seek(0)
            if has_parquet_magic or path.suffix.lower() == ".parquet":
                table = pq.ParquetFile(file, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False)
                yield table.schema_arrow, table.iter_batches(_ROWS_PER_BATCH, use_threads=False)
            else:
                stream = pa.ipc.open_stream(file)
                yield stream.schema, iter(stream)
    except (pa.ArrowException, OSError) as error:
        raise GapgenError(f"Cannot read {path} as a Parquet or Arrow table: {error}") from None


def has_image_column(path: Path) -> bool:
    """Return whether a Parquet or Arrow file has a column of encoded images."""
    with open_table(path) as (schema, _):
        return bool(_find_image_columns(schema))


def read_table_images(
    path: Path,
    image_column: str,
    id_prefix: str,
    column_filter: ColumnFilter,
    class_names: ClassNames,
) -> Iterator[SourceImage | SkippedImage]:
    """Yield the images of a Parquet or Arrow file. Each ID is `id_prefix` and the row index.

    `class_names` applies to columns whose classes the file does not name. Paths in the file are
    never followed, because they could name any file on this machine.
    """
    with open_table(path) as (schema, batches):
        yield from _read_batch_images(
            batches,
            _select_image_column(schema, image_column, str(path)),
            {**class_names, **get_class_names(schema)},
            column_filter,
            id_prefix=id_prefix,
            follow_paths=False,
        )


def assign_table_split(
    items: Iterable[SourceImage | SkippedImage], table_split: str, has_several_splits: bool
) -> Iterator[SourceImage | SkippedImage]:
    """Give the rows of a table its split. If the source has no other, a split column overrides it.

    A single split named `train` is ignored, because `datasets` gives that name to unsplit data.
    """
    for item in items:
        if isinstance(item, SkippedImage) or not table_split:
            yield item
        elif has_several_splits or not (item.split or table_split == "train"):
            yield replace(item, split=table_split)
        else:
            yield item


def get_class_names(schema: pa.Schema) -> ClassNames:
    """Return the class names that `datasets` stores in `schema`."""
    features = _parse_features(schema)
    return {name: feature["names"] for name, feature in features.items() if feature.get("names")}


def read_fields(
    batch: pa.RecordBatch | pa.Table,
    image_column: str,
    class_names: ClassNames,
    column_filter: ColumnFilter,
) -> list[dict[str, str]]:
    """Return the allowed fields of each row, with class names in place of class indices."""
    rows: list[dict[str, Any]] = [{} for _ in range(len(batch))]
    for field in batch.schema:
        if field.name == image_column and not column_filter.is_requested(field.name):
            continue
        if pa.types.is_nested(field.type) and not column_filter.is_requested(field.name):
            values: list[Any] = [[]] * len(batch)  # Converting masks or embeddings would be slow.
        else:
            values = batch[field.name].to_pylist()
        names = class_names.get(field.name)
        for row, value in zip(rows, values, strict=True):
            if names and isinstance(value, int):
                # Unlabelled rows have an index such as -1.
                row[field.name] = names[value] if 0 <= value < len(names) else ""
            else:
                row[field.name] = value
    return [column_filter.select_fields(row, class_names) for row in rows]


def _find_image_columns(schema: pa.Schema) -> list[str]:
    """Return the columns of plain bytes and of the `datasets.Image` type, and of lists of them."""
    features = _parse_features(schema)
    image_columns = []
    for field in schema:
        value_type = field.type
        feature = features.get(field.name, {})
        if _is_list_type(value_type):
            value_type = value_type.value_type
            feature = feature.get("feature", {})
        is_binary = value_type in (pa.binary(), pa.large_binary())
        is_file_struct = pa.types.is_struct(value_type) and value_type.get_field_index("bytes") >= 0
        # Audio and video are stored like images, and differ only in their feature type.
        if (is_binary or is_file_struct) and feature.get("_type", "Image") in ("Image", "Value"):
            image_columns.append(field.name)
    return image_columns


def _is_list_type(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _select_image_column(schema: pa.Schema, requested_column: str, table_name: str) -> str:
    """Return `requested_column`, or the only image column if `requested_column` is empty."""
    image_columns = _find_image_columns(schema)
    if not image_columns:
        raise GapgenError(
            f"{table_name} has no column of images or image URLs. Its columns are "
            f"{', '.join(schema.names)}. Expected a column of type datasets.Image, a column of "
            "encoded image bytes, or a column named image_url."
        )
    if requested_column in image_columns:
        return requested_column
    scalar_columns = [name for name in image_columns if not _is_list_type(schema.field(name).type)]
    default_columns = scalar_columns or image_columns
    if not requested_column and len(default_columns) == 1:
        return default_columns[0]
    raise UsageError(
        f"{table_name} has images in {', '.join(image_columns)}. --image-column must name one of "
        f"these columns, got {requested_column!r}."
    )


def _read_batch_images(
    batches: Iterable[pa.RecordBatch | pa.Table],
    image_column: str,
    class_names: ClassNames,
    column_filter: ColumnFilter,
    *,
    id_prefix: str,
    follow_paths: bool,
) -> Iterator[SourceImage | SkippedImage]:
    """Yield one item for each row, or for each element of a row's list of images."""
    row_index = 0
    for batch in batches:
        image_cells = batch[image_column].to_pylist()
        batch_fields = read_fields(batch, image_column, class_names, column_filter)
        for image_cell, fields in zip(image_cells, batch_fields, strict=True):
            row_id = f"{id_prefix}{row_index}"
            row_index += 1
            split = fields.pop("split", "")
            cells = {row_id: image_cell}
            if image_cell and isinstance(image_cell, list):
                cells = {f"{row_id}-{index}": cell for index, cell in enumerate(image_cell)}
            for source_id, cell in cells.items():
                if data := _get_image_data(cell, follow_paths):
                    yield SourceImage(source_id, data, fields, split)
                else:
                    yield SkippedImage(source_id, "no image")


def _get_image_data(cell: dict[str, Any] | bytes | None, follow_paths: bool) -> bytes | Path | None:
    if not isinstance(cell, dict):
        return cell
    if cell["bytes"]:
        return cell["bytes"]
    if follow_paths and cell.get("path"):
        return Path(cell["path"])
    return None


def _parse_features(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    """Return the feature descriptions that `datasets` stores in the schema, by column name."""
    try:
        features = dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except TypeError, ValueError, LookupError:
        return {}
    return {name: feature for name, feature in features.items() if isinstance(feature, dict)}
