"""Import of HDF5 files in the layout of the GAP datasets."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

from gapgen.artwork import METADATA_COLUMNS, Artwork
from gapgen.builder.finalise import finalise_dataset
from gapgen.builder.importers.export_index import IndexEntry, read_export_index
from gapgen.builder.importers.hdf5_reader import Hdf5Split, find_hdf5_splits
from gapgen.credits import IMPORTED_IMAGES_CREDIT, IMPORTED_SHAPES_CREDIT
from gapgen.dataset.card.license_terms import validate_license
from gapgen.dataset.generated_files import validate_dataset_output
from gapgen.dataset.manifest import (
    FORMAT_VERSION,
    MANIFEST_FILENAME,
    Origin,
    Shard,
    get_library_versions,
    read_manifest,
)
from gapgen.dataset.reader import read_rows
from gapgen.dataset.schema import Row, encode_row, normalise_column_name
from gapgen.dataset.shard_tasks import ShardTask, write_shards
from gapgen.dataset.summary import DatasetSummary, info
from gapgen.dataset.workspace import BuildPlan, Workspace
from gapgen.dataset.writer import compute_rows_per_shard, write_selection
from gapgen.errors import GapgenError, UsageError
from gapgen.publishing.export.exporter import (
    EXPORT_RECORD_FILENAME,
    get_canvas_revision,
    get_spec_fields,
    read_export_record,
)
from gapgen.publishing.export.hdf5_format import INDEX_FILENAME
from gapgen.puzzle import Puzzle
from gapgen.recipe import create_recipe
from gapgen.render.pipeline import find_blank_pieces
from gapgen.spec import Spec
from gapgen.utils.executors import open_process_pool
from gapgen.utils.hashing import hash_bytes, hash_file, hash_values
from gapgen.utils.progress import logger, track_progress

type _Splits = Mapping[str, Hdf5Split]


def import_hdf5(
    source: Path, out: Path | str, *, license: str | None, overwrite: bool, workers: int | None
) -> DatasetSummary:
    """Convert a directory such as `GAP-5`, or resume doing so. Every pixel and label is kept."""
    splits = find_hdf5_splits(source)
    first_split = next(iter(splits.values()))
    # If gapgen exported the splits, their parent directory describes the dataset.
    record = read_export_record(first_split.directory.resolve().parent)
    spec = _create_spec(first_split, record)
    license = "" if license is None else validate_license(license)
    for split in splits.values():
        split.validate_labels()
    initial_file_stats = _get_file_stats(splits)
    workspace = Workspace.from_output(out)
    staging = workspace.staging

    with open_process_pool(workers) as pool, workspace.lock_unless_build_pending():
        # Reject a directory of user files before the slow hashing of the source.
        validate_dataset_output(staging.output_directory, overwrite=True)
        plan = _create_plan(splits, spec, license, record)
        if not overwrite and _is_output_up_to_date(staging.output_directory, plan):
            logger.info(f"{staging.output_directory} is already imported.")
            staging.clear_work()
            return info(staging.output_directory)

        validate_dataset_output(staging.output_directory, overwrite)
        workspace.write_plan(plan)
        create_tasks = partial(_create_shard_tasks, splits, plan)
        shards_by_split = write_shards(workspace, plan, create_tasks, pool, "Importing")
        if _get_file_stats(splits) != initial_file_stats:
            staging.clear_work()
            raise GapgenError(f"{source} changed during the import. Run the command again.")
        artworks = _derive_artworks(staging.content_directory, shards_by_split, spec)
        write_selection(staging.content_directory, artworks, (), None)
        finalise_dataset(workspace, plan, shards_by_split, overwrite=overwrite)
    return info(staging.output_directory)


def _create_spec(split: Hdf5Split, record: dict[str, Any]) -> Spec:
    """Combine the layout of `split` with the other fields of the export's `record`, if any."""
    try:
        create_recipe(grid=split.grid, piece_size=split.piece_size)
    except UsageError as error:
        raise GapgenError(f"{split.directory} is outside gapgen's limits: {error}") from None
    layout_fields = {
        "grid": split.grid,
        "rows": split.grid,
        "piece_size": split.piece_size,
        "frame_size": split.piece_size,
        "piece_count": split.grid**2,
        "distractors": 0,
        "rotate": "none",
        "mating": False,
    }
    record_path = split.directory.resolve().parent / EXPORT_RECORD_FILENAME
    try:
        spec = Spec.model_validate((get_spec_fields(record) if record else {}) | layout_fields)
    except ValueError, LookupError, TypeError:
        raise GapgenError(f"{record_path} is not a valid export record.") from None
    for column in spec.extra_text:
        if column != normalise_column_name(column):
            raise GapgenError(f"{record_path}: {column!r:.60} is not a valid name in extra_text.")
    return spec


def _create_plan(splits: _Splits, spec: Spec, license: str, record: dict[str, Any]) -> BuildPlan:
    paths = _list_source_files(splits)
    file_hashes = [
        hash_file(path) for path in track_progress(paths, "Hashing", len(paths), "files")
    ]
    has_index = all((split.directory / INDEX_FILENAME).exists() for split in splits.values())
    return BuildPlan(
        spec=spec,
        images=IMPORTED_IMAGES_CREDIT,
        shapes=IMPORTED_SHAPES_CREDIT,
        license=license,
        origin=Origin(revision=hash_values(list(splits), file_hashes)),
        versions=get_library_versions(),
        canvas_revision=get_canvas_revision(record),
        names_artworks=has_index and bool(record.get("names_artworks", True)),
        rows={name: split.row_count for name, split in splits.items()},
    )


def _list_source_files(splits: _Splits) -> list[Path]:
    return [path for split in splits.values() for path in split.list_files()]


def _get_file_stats(splits: _Splits) -> list[tuple[int, int]]:
    """Return the size and the modification time of each source file."""
    stats = (path.stat() for path in _list_source_files(splits))
    return [(stat.st_size, stat.st_mtime_ns) for stat in stats]


def _is_output_up_to_date(output_directory: Path, plan: BuildPlan) -> bool:
    if not (output_directory / MANIFEST_FILENAME).is_file():
        return False
    manifest = read_manifest(output_directory)
    return (
        manifest.license == plan.license
        and manifest.spec == plan.spec
        and manifest.origin == plan.origin
        and all(file.is_intact(output_directory) for file in manifest.files)
    )


def _create_shard_tasks(splits: _Splits, plan: BuildPlan) -> Iterator[ShardTask]:
    rows_per_shard = compute_rows_per_shard(plan.spec, sum(plan.rows.values()))
    for name, split in splits.items():
        entries = read_export_index(split.directory, name, split.row_count, plan.spec.extra_text)
        entry_batches = list(batched(entries, rows_per_shard))
        shard_count = len(entry_batches)
        for shard_index, shard_entries in enumerate(entry_batches):
            cache_key = hash_values(
                FORMAT_VERSION,
                plan.origin.revision,
                plan.spec.model_dump(),
                plan.versions,
                name,
                shard_index,
                shard_count,
            )
            encode_rows = partial(_encode_rows, split, shard_index * rows_per_shard, shard_entries)
            yield ShardTask(name, shard_index, shard_count, cache_key, encode_rows)


def _encode_rows(split: Hdf5Split, first_row: int, entries: Sequence[IndexEntry]) -> Iterator[Row]:
    arrays = split.read_puzzles(range(first_row, first_row + len(entries)))
    for entry, (pieces, positions) in zip(entries, arrays, strict=True):
        if entry.blank and len(entry.blank) != len(pieces):
            raise GapgenError(
                f"{split.directory / INDEX_FILENAME}: blank must have {len(pieces)} values for "
                f"{entry.puzzle_name!r}, got {len(entry.blank)}."
            )
        blank = entry.blank or find_blank_pieces(pieces)
        puzzle = Puzzle(pieces, positions, blank=blank, grid=split.grid)
        yield encode_row(entry.puzzle_name, puzzle, entry.artwork, scale=entry.scale)


def _derive_artworks(
    directory: Path, shards_by_split: Mapping[str, Sequence[Shard]], spec: Spec
) -> Iterator[Artwork]:
    """Yield the artworks of the written shards.

    The source images are unknown, so each artwork is identified by a hash of its first puzzle.
    """
    canvas_size = spec.grid * spec.piece_size
    text_columns = (*METADATA_COLUMNS, *spec.extra_text)
    for split, shards in shards_by_split.items():
        artworks: dict[str, Artwork] = {}
        puzzle_counts = Counter[str]()
        for row in read_rows(directory, shards, ("source_id", "pieces", *text_columns)):
            source_id = row["source_id"]
            puzzle_counts[source_id] += 1
            if source_id in artworks:
                continue
            pieces_hash = hash_bytes(b"".join(sorted(piece["bytes"] for piece in row["pieces"])))
            artworks[source_id] = Artwork(
                source_id=source_id,
                photo=pieces_hash,
                sha256=pieces_hash,
                metadata={column: row[column] for column in text_columns if row[column]},
                width=canvas_size,
                height=canvas_size,
                split=split,
            )
        for source_id, artwork in artworks.items():
            yield replace(artwork, puzzles=puzzle_counts[source_id])
