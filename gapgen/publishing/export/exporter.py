"""Exporting a dataset for tools that do not read Arrow."""

import hashlib
import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import xxhash

from gapgen.dataset.card.license_terms import LicenseTerms
from gapgen.dataset.location import open_dataset
from gapgen.dataset.manifest import MANIFEST_FILENAME, Manifest
from gapgen.dataset.reader import get_split_shards
from gapgen.dataset.workspace import Workspace
from gapgen.errors import GapgenError, UsageError
from gapgen.publishing.export import hdf5_format, hdf5_writer, png_writer
from gapgen.publishing.export.split_reader import SplitReader
from gapgen.spec import Spec
from gapgen.utils.executors import open_thread_pool, validate_worker_count
from gapgen.utils.files import TEMPORARY_SUFFIX, write_file
from gapgen.utils.hashing import hash_file
from gapgen.utils.ownership import list_relative_paths, validate_output_directory
from gapgen.utils.progress import create_progress_bar, format_counts, format_size, logger
from gapgen.utils.staging import StagingDirectory

EXPORT_RECORD_FILENAME = "export.json"

_SPLIT_FILENAMES = (
    hdf5_format.INDEX_FILENAME,
    hdf5_format.PUZZLES_FILENAME,
    hdf5_format.LABELS_FILENAME,
    hdf5_format.COORDINATES_FILENAME,
    hdf5_format.METADATA_FILENAME,
)
_SPLIT_FILE_REGEX = "|".join(map(re.escape, _SPLIT_FILENAMES))
_PUZZLE_FILE_REGEX = rf"\d{{6,}}/(\d{{3,}}\.png|{re.escape(png_writer.POSES_FILENAME)})"
_DATA_FILE_PATTERN = re.compile(
    rf"(train|val|validation|test)/({_SPLIT_FILE_REGEX}|{_PUZZLE_FILE_REGEX})"
)


@dataclass(frozen=True)
class ExportResult:
    """A completed export. `str()` summarises it in one line.

    Attributes:
        path: The absolute path of the output directory.
        format: hdf5 or folders.
        rows: The number of puzzles in each exported split.
        size: The total size of the data files in bytes.
    """

    path: Path
    format: str
    rows: dict[str, int]
    size: int

    def __str__(self) -> str:
        size = format_size(self.size)
        return f"{self.path}: {format_counts(self.rows)} puzzles as {self.format}, {size}"


def export(
    dataset: Path | str,
    out: Path | str,
    *,
    format: Literal["hdf5", "folders"] = "hdf5",
    split: str | None = None,
    gzip: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
) -> ExportResult:
    """Write a dataset as the GAP paper's HDF5 files, or as directories of PNG pieces.

    In the `hdf5` format, the directories `train`, `val` and `test` each contain `puzzles.h5`, with
    (puzzles, pieces, size, size, 4) uint8 RGBA pixels, and `labels_indices.h5`, with the (puzzles,
    pieces) int64 cell of each piece as `row * grid + column`. In the `folders` format, each puzzle
    has a directory with its pieces and a `poses.csv`. Both formats list each puzzle's ID and
    metadata in `puzzles.csv`. Repeating an interrupted export resumes it.

    Args:
        dataset: The dataset directory, or `USER/NAME[@revision]` on the Hub.
        out: The directory to write.
        format: hdf5 for the paper's solvers; folders for PNG pieces and a pose CSV per puzzle.
            hdf5 requires a square grid with no fracture, rotation, missing pieces or distractors.
        split: Export only this split: train, validation or test. The default is all splits.
        gzip: Compress the HDF5 files. They are then slower to read, and RG-LNS rejects them.
        overwrite: Replace another export in the output directory, once the new one is complete.
        workers: The number of threads. The default is one per core, up to 8.

    Returns:
        The output directory, the puzzle counts and the size.

    Raises:
        UsageError: An argument is invalid, or the dataset has no such split.
        GapgenError: The dataset is damaged, `format` cannot store its ground truth, h5py is not
            installed, the disk is full, or `out` contains files that must not be replaced.

    Examples:
        >>> import gapgen
        >>> _ = gapgen.build(out="puzzles", source="sample", grid=3, piece_size=32, workers=1)
        >>> result = gapgen.export("puzzles", "pieces", format="folders", split="train", workers=1)
        >>> sorted(path.name for path in (result.path / "train" / "000000").iterdir())[-2:]
        ['008.png', 'poses.csv']
    """
    if format not in ("hdf5", "folders"):
        raise UsageError(f"format must be 'hdf5' or 'folders', got {format!r}.")
    if gzip and format != "hdf5":
        raise UsageError(f"--gzip requires --format hdf5, got --format {format}.")
    validate_worker_count(workers)
    dataset_directory, manifest = open_dataset(dataset, shards=True if split is None else split)
    if manifest.leak:
        logger.warning(manifest.leak_warning)
    row_counts = manifest.rows
    if split is not None:
        row_counts = {split: sum(shard.rows for shard in get_split_shards(manifest, split))}
    if format == "hdf5":
        hdf5_format.import_h5py()  # Fail before any output is created.
        hdf5_writer.validate_spec_supported(manifest.spec)
    record = _describe_dataset(dataset_directory, manifest)
    record |= {"format": format, "gzip": gzip, "puzzles": row_counts}

    workspace = Workspace.from_output(out)
    staging = workspace.staging
    output_directory = staging.output_directory
    with workspace.lock_unless_build_pending():
        if not overwrite and _is_exported(output_directory, record):
            logger.info(f"{output_directory} is already exported.")
            if not staging.content_directory.exists():  # The last run was killed after its commit.
                staging.clear_work()
        else:
            _validate_export_output(output_directory, overwrite)
            _prepare_staging(staging, record)
            _write_splits(dataset_directory, manifest, record, staging.content_directory, workers)
            _write_final_record(staging.content_directory, record)
            # The output directory may have changed while the export was written.
            _validate_export_output(output_directory, overwrite)
            staging.commit_output()
    size = read_export_record(output_directory)["size"]
    return ExportResult(path=output_directory, format=format, rows=row_counts, size=size)


def _describe_dataset(dataset_directory: Path, manifest: Manifest) -> dict[str, Any]:
    """Return the fields of an export record that depend only on the dataset."""
    terms = LicenseTerms.from_settings(manifest)
    record = {
        "generator": "gapgen",
        "about": "Puzzles that follow the GAP recipe. This is not the GAP authors' release.",
        "licence": {"images": terms.images, "shapes": terms.shapes},
        "spec": manifest.spec.model_dump(mode="json"),
        "recipe": manifest.recipe,
        "canvas_revision": manifest.canvas_revision,
        "manifest_sha256": hash_file(dataset_directory / MANIFEST_FILENAME),
    }
    return record if manifest.names_artworks else record | {"names_artworks": False}


def _write_splits(
    dataset_directory: Path,
    manifest: Manifest,
    record: dict[str, Any],
    output_directory: Path,
    workers: int | None,
) -> None:
    """Write the splits that `record` lists, in the format that it specifies."""
    puzzle_count = sum(record["puzzles"].values())
    # The size of the other outputs depends on how well the pixels compress.
    if record["format"] == "hdf5" and not record["gzip"]:
        _validate_free_space(output_directory, manifest.spec, puzzle_count)
    with (
        open_thread_pool(workers) as pool,
        create_progress_bar("Exporting", puzzle_count, "puzzles") as progress,
    ):
        for split_name in record["puzzles"]:
            split = SplitReader(
                name=split_name,
                dataset_directory=dataset_directory,
                shards=get_split_shards(manifest, split_name),
                spec=manifest.spec,
                pool=pool,
                report_progress=progress.update,
            )
            if record["format"] == "hdf5":
                hdf5_writer.write_split(split, output_directory, record["gzip"])
            else:
                png_writer.write_split(split, output_directory)


def _validate_free_space(directory: Path, spec: Spec, puzzle_count: int) -> None:
    """Raise unless the disk has space for the uncompressed pixels that `directory` still lacks."""
    total_bytes = puzzle_count * spec.canvas_pixels * hdf5_writer.CHANNEL_COUNT
    required_bytes = total_bytes - _compute_data_size(directory)
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise GapgenError(
            f"The export needs {format_size(required_bytes)}, and {format_size(free_bytes)} is "
            "free. Free some disk space, export one --split, or pass --gzip."
        )


def read_export_record(directory: Path) -> dict[str, Any]:
    """Return the `export.json` of `directory`; empty if it is absent or gapgen did not write it."""
    try:
        record = json.loads((directory / EXPORT_RECORD_FILENAME).read_bytes())
        return record if record["generator"] == "gapgen" else {}
    except OSError, ValueError, LookupError, TypeError:
        return {}


def get_canvas_revision(record: dict[str, Any]) -> int | None:
    """Return the `canvas_revision` of the pieces that an export's `record` describes."""
    if "canvas_revision" in record:
        revision = record["canvas_revision"]
        return revision if isinstance(revision, int) else None
    # Releases up to 0.2.0 did not record it. Of those, only 0.2.0 wrote a spec.
    recipe = record.get("recipe")
    if not isinstance(recipe, dict) or recipe.get("source") == "imported":
        return None
    return 2 if "spec" in record else 1


def get_spec_fields(record: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of `Spec` that an export's `record` has. They are not validated."""
    fields = dict(record.get("spec") or record["recipe"])  # Release 0.1.0 stored only a recipe.
    return {name: value for name, value in fields.items() if name in Spec.model_fields}


def _list_data_files(directory: Path) -> list[str]:
    """Return the sorted relative paths in `directory` that have the form of an export's files."""
    return [path for path in list_relative_paths(directory) if _DATA_FILE_PATTERN.fullmatch(path)]


def _compute_data_size(directory: Path) -> int:
    return sum((directory / path).lstat().st_size for path in _list_data_files(directory))


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def _compute_checksums(directory: Path) -> dict[str, str]:
    return {path: _compute_checksum(directory / path) for path in _list_data_files(directory)}


def _is_exported(directory: Path, record: dict[str, Any]) -> bool:
    """Return whether `directory` contains the export that `record` describes, unmodified."""
    stored_record = read_export_record(directory)
    if not stored_record:
        return False
    stored_checksums = stored_record.pop("files", None)
    if stored_record != record | {"size": _compute_data_size(directory)}:
        return False
    return stored_checksums == _compute_checksums(directory)


def _prepare_staging(staging: StagingDirectory, record: dict[str, Any]) -> None:
    """Keep the completed files of an interrupted export with the same `record`; delete the rest."""
    stored_record = read_export_record(staging.content_directory)
    if {key: stored_record.get(key) for key in record} != record:
        staging.clear_work()
    for path in list(staging.content_directory.rglob(f".*{TEMPORARY_SUFFIX}")):
        path.unlink()
    write_file(staging.content_directory / EXPORT_RECORD_FILENAME, json.dumps(record))


def _write_final_record(directory: Path, record: dict[str, Any]) -> None:
    """Write `record` with the total size and the checksums of the data files."""
    checksums = _compute_checksums(directory)
    final_record = record | {"size": _compute_data_size(directory), "files": checksums}
    write_file(directory / EXPORT_RECORD_FILENAME, json.dumps(final_record, indent=2) + "\n")


def _validate_export_output(directory: Path, overwrite: bool) -> None:
    """Raise unless `directory` is absent, empty, or an unmodified export that may be replaced."""
    record = read_export_record(directory)
    checksums = record.get("files")
    # Release 0.1.0 recorded only the total size of an export.
    has_recorded_size = bool(record) and _compute_data_size(directory) == record.get("size")

    def is_generated(name: str) -> bool:
        if name == EXPORT_RECORD_FILENAME:
            return bool(record)
        if not _DATA_FILE_PATTERN.fullmatch(name) or (directory / name).is_symlink():
            return False
        if checksums is None:
            return has_recorded_size
        return checksums.get(name) == _compute_checksum(directory / name)

    validate_output_directory(directory, is_generated)
    if record and not overwrite:
        raise GapgenError(
            f"{directory} contains another export, or a modified one. "
            "Pass --overwrite to replace it, or choose another --out."
        )
