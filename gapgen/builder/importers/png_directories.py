"""Import of an export in the format `folders`, which has a directory of PNG files per puzzle."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from gapgen.artwork import SPLITS
from gapgen.builder.importers.export_index import (
    IndexEntry,
    format_placeholder_name,
    read_export_index,
)
from gapgen.builder.write_dataset import write_dataset
from gapgen.dataset.schema import Row
from gapgen.dataset.summary import DatasetSummary
from gapgen.errors import GapgenError, UsageError
from gapgen.images.decode import BadImageError, open_image
from gapgen.publishing.export.exporter import (
    EXPORT_RECORD_FILENAME,
    get_canvas_revision,
    get_spec_fields,
)
from gapgen.publishing.export.hdf5_format import INDEX_FILENAME
from gapgen.publishing.export.png_writer import POSES_FILENAME
from gapgen.puzzle import Puzzle
from gapgen.spec import Credit
from gapgen.utils.executors import WorkerPool, open_thread_pool
from gapgen.utils.file_tree import READ_ERRORS, FileTree
from gapgen.utils.progress import track_progress
from gapgen.utils.tables import Columns, parse_number, read_table

_REQUIRED_POSE_COLUMNS = ("piece", "x", "y", "rotation")
_POSE_COLUMNS: Columns = {
    **dict.fromkeys(("piece", "position", "x", "y", "rotation", "blank"), ()),
    "neighbours": ("neighbors",),
}
# These fields of a spec are inferred from the puzzles, unless the record says that they vary.
_INFERRED_SPEC_FIELDS = {"grid", "rows", "frame_size", "piece_count", "distractors", "mating"}


@dataclass(frozen=True)
class _ExportRecord:
    """The contents of an export's record file that an import needs.

    Attributes:
        directory: The export's root within the file tree.
        row_counts: The number of puzzles in each split.
        grid_fields: The `grid` and `rows` of every puzzle.
        spec_overrides: The fields of the spec that cannot be inferred from the puzzles.
        images_terms: The terms of use of the images.
        shapes_terms: The terms of use of the piece shapes.
        canvas_revision: The revision of the renderer, if gapgen rendered the pieces.
        names_artworks: False if the source IDs are placeholders.
    """

    directory: PurePosixPath
    row_counts: dict[str, int]
    grid_fields: dict[str, int]
    spec_overrides: dict[str, Any]
    images_terms: str
    shapes_terms: str
    canvas_revision: int | None
    names_artworks: bool


def import_png_directories(
    source: Path,
    tree: FileTree,
    out: Path | str,
    *,
    license: str | None,
    overwrite: bool,
    workers: int | None,
) -> DatasetSummary:
    """Convert the export in `tree`, the files of the directory or zip file `source`."""
    record = _read_record(source, tree)
    reader = _ExportReader(source, tree, record)
    with open_thread_pool(workers) as pool:
        return write_dataset(
            {split: reader.read_split(split, pool) for split in record.row_counts},
            out,
            license=license or "",
            images=Credit(
                description="a gapgen export",
                limits=(f"Of its images, the export said: {record.images_terms}",),
            ),
            shapes=Credit(description="", license="imported-shapes", terms=record.shapes_terms),
            spec=record.spec_overrides,
            canvas_revision=record.canvas_revision,
            overwrite=overwrite,
        )


def _read_record(source: Path, tree: FileTree) -> _ExportRecord:
    record_paths = [path for path in tree if path.name == EXPORT_RECORD_FILENAME]
    if len(record_paths) != 1:
        raise GapgenError(
            f"{source} must contain exactly one {EXPORT_RECORD_FILENAME}, got {len(record_paths)}. "
            "Pass the root directory of one export."
        )
    (record_path,) = record_paths
    try:
        with tree[record_path]() as file:
            record = json.loads(file.read())
        row_counts = record["puzzles"]
        spec = get_spec_fields(record)
        return _ExportRecord(
            directory=record_path.parent,
            row_counts={split: int(row_counts[split]) for split in SPLITS if split in row_counts},
            grid_fields={"grid": int(spec["grid"]), "rows": int(spec.get("rows", spec["grid"]))},
            spec_overrides={
                name: value
                for name, value in spec.items()
                if name not in _INFERRED_SPEC_FIELDS or value is None
            },
            images_terms=str(record["licence"]["images"]),
            shapes_terms=str(record["licence"]["shapes"]),
            canvas_revision=get_canvas_revision(record),
            names_artworks=bool(record.get("names_artworks", True)),
        )
    except (*READ_ERRORS, LookupError, TypeError):
        raise GapgenError(f"{source / record_path} is not a valid export record.") from None


@dataclass(frozen=True)
class _ExportReader:
    """Reads the puzzles of an export. `source` is used only to name files in messages."""

    source: Path
    tree: FileTree
    record: _ExportRecord

    def read_split(self, split: str, pool: WorkerPool) -> Iterator[Row]:
        split_directory = self.record.directory / split
        index_path = split_directory / INDEX_FILENAME
        self._validate_exists(index_path)
        row_count = self.record.row_counts[split]
        entries = read_export_index(
            self.source / split_directory,
            split,
            row_count,
            extra_columns=self.record.spec_overrides.get("extra_text", ()),
            opener=self.tree[index_path],
        )

        def read_row(indexed_entry: tuple[int, IndexEntry]) -> Row:
            row_index, entry = indexed_entry
            puzzle = self._read_puzzle(split_directory / f"{row_index:06d}")
            source_id = entry.artwork.source_id
            placeholder = format_placeholder_name(split, row_index)
            if not self.record.names_artworks and source_id == placeholder:
                source_id = ""  # `write_dataset` then records that the artwork is unknown.
            return {
                **entry.artwork.metadata,
                **puzzle.to_columns(),
                "id": entry.puzzle_name,
                "source_id": source_id,
                "scale": entry.scale,
            }

        puzzles = pool.map(read_row, enumerate(entries))
        yield from track_progress(puzzles, split, row_count, "puzzles")

    def _read_puzzle(self, directory: PurePosixPath) -> Puzzle:
        try:
            poses = self._read_poses(directory)
            labels = _parse_labels(poses, self.source / directory / POSES_FILENAME)
            pieces = [self._read_piece(directory / pose["piece"]) for pose in poses]
            return Puzzle.from_row({"pieces": pieces, **labels, **self.record.grid_fields})
        except UsageError as error:
            raise GapgenError(f"{self.source / directory}: {error}") from None

    def _read_poses(self, directory: PurePosixPath) -> list[dict[str, str]]:
        """Return the rows of a pose table in piece order, with exactly one row for each image."""
        poses_path = directory / POSES_FILENAME
        self._validate_exists(poses_path)
        display_path = self.source / poses_path
        table = read_table(
            display_path, _POSE_COLUMNS, _REQUIRED_POSE_COLUMNS, opener=self.tree[poses_path]
        )
        poses = [cells for _, cells in table]
        if not poses:
            raise GapgenError(f"{display_path}: the image '000.png' has no pose.")
        # Sorting by length first puts 1000.png after 999.png.
        poses.sort(key=lambda pose: (len(pose["piece"]), pose["piece"]))

        listed_filenames = {pose["piece"] for pose in poses}
        # The additional index detects an image whose row was deleted from the end of the table.
        numbered_filenames = (f"{index:03d}.png" for index in range(len(poses) + 1))
        existing_filenames = {name for name in numbered_filenames if directory / name in self.tree}
        if unmatched_filenames := listed_filenames ^ existing_filenames:
            filename = min(unmatched_filenames)
            problem = "is missing" if filename in listed_filenames else "has no pose"
            raise GapgenError(f"{display_path}: the image {filename!r} {problem}.")
        if len(poses) > len(listed_filenames):
            raise GapgenError(f"{display_path} has two rows for one image.")
        return poses

    def _read_piece(self, path: PurePosixPath) -> np.ndarray:
        try:
            with self.tree[path]() as file:
                return np.asarray(open_image(file).convert("RGBA"))
        except (BadImageError, *READ_ERRORS) as error:
            raise GapgenError(f"Cannot read {self.source / path}: {error}.") from None

    def _validate_exists(self, path: PurePosixPath) -> None:
        if path not in self.tree:
            raise GapgenError(f"{self.source / path} is missing.")


def _parse_labels(poses: Sequence[dict[str, str]], poses_path: Path) -> dict[str, Any]:
    """Return the label columns of a puzzle, given the rows of its pose table."""

    def parse_column(column: str) -> list[float]:
        return [
            parse_number(pose[column], f"{poses_path}, {column} of {pose['piece']}")
            for pose in poses
        ]

    labels: dict[str, Any] = {
        "rotations": parse_column("rotation"),
        "centers": np.transpose([parse_column("x"), parse_column("y")]),
    }
    columns = poses[0].keys()
    if "position" in columns:
        labels["positions"] = parse_column("position")
    if "blank" in columns:
        labels["blank"] = parse_column("blank")
    if "neighbours" in columns:
        filenames = [pose["piece"] for pose in poses]
        neighbour_sets = [set(pose["neighbours"].split()) for pose in poses]
        if unknown_filenames := set().union(*neighbour_sets) - set(filenames):
            raise GapgenError(
                f"{poses_path} lists the neighbour {min(unknown_filenames)!r}, which has no row."
            )
        labels["adjacency"] = [
            [filename in neighbours for filename in filenames] for neighbours in neighbour_sets
        ]
    return labels
