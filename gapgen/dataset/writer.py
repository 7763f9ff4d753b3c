"""Writing a dataset's shards, metadata files and manifest."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, astuple
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gapgen.artwork import FINGERPRINT_SHAPE, Artwork, SkippedImage
from gapgen.dataset.manifest import (
    ARTWORKS_FILENAME,
    FINGERPRINTS_FILENAME,
    MANIFEST_FILENAME,
    SKIPPED_FILENAME,
    DatasetSettings,
    FileRecord,
    Manifest,
    Shard,
)
from gapgen.dataset.reader import read_artworks, read_batches
from gapgen.dataset.schema import Row, create_arrow_schema, get_features
from gapgen.spec import SPEC_COLUMN, Spec, encode_spec
from gapgen.utils.files import (
    commit_temporary_file,
    create_temporary_path,
    iterate_files,
    write_atomically,
    write_file,
)
from gapgen.utils.hashing import hash_file, hash_values
from gapgen.utils.tables import write_table

_MAX_PIXELS_PER_BATCH = 4_000_000
_MAX_PIXELS_PER_SHARD = 500 * 640 * 640  # 500 GAP-5 puzzles, about 220 MB
_TARGET_SHARD_COUNT = 32
_MIN_ROWS_PER_SHARD = 25
_SHORT_HASH_LENGTH = 16


def compute_rows_per_shard(spec: Spec, row_count: int) -> int:
    """Return the rows per shard for a dataset of `row_count` puzzles.

    A small dataset gets small shards, so that several workers can write it in parallel.
    """
    preferred_rows = max(_MIN_ROWS_PER_SHARD, math.ceil(row_count / _TARGET_SHARD_COUNT))
    max_rows = max(1, _MAX_PIXELS_PER_SHARD // spec.canvas_pixels)
    return min(preferred_rows, max_rows)


def write_shard(
    directory: Path, split: str, index: int, count: int, rows: Iterable[Row], spec: Spec
) -> Shard:
    """Write shard `index` of the `count` shards of `split` into the dataset `directory`.

    The filename contains a hash of the content. `datasets` keys its cache on the filenames that
    the card lists, and would otherwise return an older build.
    """
    schema = create_arrow_schema(spec)
    batch_size = max(1, _MAX_PIXELS_PER_BATCH // spec.canvas_pixels)
    text_defaults = dict.fromkeys(spec.extra_text, "")
    spec_column = {SPEC_COLUMN: encode_spec(spec)}
    row_count = 0
    with create_temporary_path(directory / split) as temporary_path:
        with temporary_path.open("wb") as file, pa.ipc.new_stream(file, schema) as stream:
            for batch in batched(rows, batch_size):
                complete_rows = [text_defaults | row | spec_column for row in batch]
                stream.write_batch(pa.RecordBatch.from_pylist(complete_rows, schema))
                row_count += len(batch)
        sha256 = hash_file(temporary_path)
        size = temporary_path.stat().st_size
        path = f"{split}/data-{index:05d}-of-{count:05d}-{sha256[:_SHORT_HASH_LENGTH]}.arrow"
        commit_temporary_file(temporary_path, directory / path)
    return Shard(path=path, size=size, sha256=sha256, rows=row_count)


def hash_shard_without_columns(
    directory: Path, shard: Shard, spec: Spec, absent_columns: Sequence[str]
) -> str:
    """Return the SHA-256 that `shard` would have in a format that lacks `absent_columns`."""
    if not absent_columns:
        return shard.sha256
    schema = create_arrow_schema(spec, absent_columns)
    buffer = pa.BufferOutputStream()
    with pa.ipc.new_stream(buffer, schema) as stream:
        for batch in read_batches(directory, shard):
            stream.write_batch(pa.RecordBatch.from_pylist(batch.to_pylist(), schema))
    return hashlib.sha256(buffer.getvalue()).hexdigest()


def write_artworks(directory: Path, artworks: Iterable[Artwork]) -> int:
    """Write `artworks.jsonl` into `directory`, and return the number of artworks."""
    artwork_count = 0
    with (
        write_atomically(directory / ARTWORKS_FILENAME) as temporary_path,
        temporary_path.open("w", encoding="ascii", newline="") as file,
    ):
        for artwork in artworks:
            file.write(json.dumps(asdict(artwork)) + "\n")
            artwork_count += 1
    return artwork_count


def write_selection(
    directory: Path,
    artworks: Iterable[Artwork],
    skips: Iterable[SkippedImage],
    fingerprints: Iterable[np.ndarray] | None,
) -> None:
    """Write the selected artworks, the skipped candidates and the fingerprints into `directory`.

    `fingerprints` yields a uint8 array of `FINGERPRINT_SHAPE` for each artwork, in the same order.
    """
    artwork_count = write_artworks(directory, artworks)
    skipped_header = ("source_id", "reason", "detail")
    write_table(directory / SKIPPED_FILENAME, skipped_header, map(astuple, skips))
    if fingerprints is not None:
        _write_fingerprints(directory / FINGERPRINTS_FILENAME, fingerprints, artwork_count)


def _write_fingerprints(path: Path, fingerprints: Iterable[np.ndarray], count: int) -> None:
    """Stream `count` fingerprints to a `.npy` file, without stacking them in memory."""
    header = {"descr": "|u1", "fortran_order": False, "shape": (count, *FINGERPRINT_SHAPE)}
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(fingerprint.tobytes() for fingerprint in fingerprints)


def write_manifest(
    directory: Path,
    settings: DatasetSettings,
    shards: Mapping[str, Sequence[Shard]],
    skipped: Mapping[str, int],
) -> Manifest:
    """Write the manifest and the files that `load_from_disk` needs, and delete unlisted files.

    Args:
        directory: The dataset directory, which already contains the shards and the selection.
        settings: The settings to record. Fields that a subclass adds are ignored.
        shards: The shards of each split, in row order.
        skipped: The number of skipped candidates for each reason.
    """
    datasets_metadata = _create_datasets_metadata(settings.spec, shards)
    for path, content in datasets_metadata.items():
        write_file(directory / path, json.dumps(content, indent=2) + "\n")
    published_paths = (ARTWORKS_FILENAME, FINGERPRINTS_FILENAME, *datasets_metadata)
    manifest = Manifest(
        **{name: getattr(settings, name) for name in DatasetSettings.model_fields},
        artworks=Counter(artwork.split for artwork in read_artworks(directory)),
        skipped=dict(sorted(skipped.items())),
        splits=shards,
        other_files=_record_existing_files(directory, published_paths),
        private_files=_record_existing_files(directory, [SKIPPED_FILENAME]),
    )
    listed_paths = {directory / file.path for file in (*manifest.files, *manifest.private_files)}
    for unlisted_path in set(iterate_files(directory)) - listed_paths:
        unlisted_path.unlink()
    write_file(directory / MANIFEST_FILENAME, manifest.to_json())
    return manifest


def _create_datasets_metadata(spec: Spec, shards: Mapping[str, Sequence[Shard]]) -> dict[str, Any]:
    """Return the JSON content of each file that `datasets.load_from_disk` reads, by its path."""
    contents: dict[str, Any] = {"dataset_dict.json": {"splits": list(shards)}}
    for split, split_shards in shards.items():
        split_hash = hash_values(*(shard.sha256 for shard in split_shards))
        contents[f"{split}/dataset_info.json"] = {"features": get_features(spec)}
        contents[f"{split}/state.json"] = {
            "_data_files": [{"filename": Path(shard.path).name} for shard in split_shards],
            "_fingerprint": split_hash[:_SHORT_HASH_LENGTH],
            "_format_columns": None,
            "_format_kwargs": {},
            "_format_type": None,
            "_output_all_columns": False,
            "_split": split,
        }
    return contents


def _record_existing_files(directory: Path, paths: Iterable[str]) -> list[FileRecord]:
    return [FileRecord.from_path(directory, path) for path in paths if (directory / path).exists()]
