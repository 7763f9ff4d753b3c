"""Editing of stored datasets, to inject the errors that validation must detect."""

import json

import pyarrow as pa

from gapgen.dataset.codec import decode_piece, encode_piece
from gapgen.dataset.manifest import MANIFEST_FILENAME, FileRecord, read_manifest
from gapgen.dataset.reader import read_rows
from gapgen.dataset.schema import create_arrow_schema


def read_split_rows(dataset, split):
    return list(read_rows(dataset, read_manifest(dataset).splits[split]))


def edit_manifest(dataset, edit):
    """Apply `edit` to the parsed JSON of the manifest, in place."""
    manifest = json.loads((dataset / MANIFEST_FILENAME).read_text())
    edit(manifest)
    (dataset / MANIFEST_FILENAME).write_text(json.dumps(manifest))


def update_file_hashes(dataset):
    """Make the manifest match the edited files, so that only the injected error remains."""

    def update_records(manifest):
        shard_records = [record for shards in manifest["splits"].values() for record in shards]
        for record in shard_records + manifest["other_files"]:
            record.update(FileRecord.from_path(dataset, record["path"]).model_dump())

    edit_manifest(dataset, update_records)


def write_shard(dataset, shard, rows, schema=None):
    schema = schema or create_arrow_schema(read_manifest(dataset).spec)
    with pa.ipc.new_stream(dataset / shard.path, schema) as stream:
        stream.write_batch(pa.RecordBatch.from_pylist(rows, schema))
    update_file_hashes(dataset)


def edit_test_row(dataset, edit):
    """Apply `edit` to row 1 of the test split. Return the row's location in error messages."""
    shard = read_manifest(dataset).splits["test"][0]
    rows = list(read_rows(dataset, [shard]))
    edit(rows[1])
    write_shard(dataset, shard, rows)
    return f"{shard.path}, row 1 "


def edit_all_rows(dataset, edit):
    for shard in read_manifest(dataset).shards:
        rows = list(read_rows(dataset, [shard]))
        for row in rows:
            edit(row)
        write_shard(dataset, shard, rows)


def transform_piece(row, piece_index, transform):
    """Replace a piece of `row` with the result of `transform` on its RGBA pixels."""
    encoded_piece = row["pieces"][piece_index]
    encoded_piece["bytes"] = encode_piece(transform(decode_piece(encoded_piece["bytes"])))


def remove_provenance(dataset):
    """Remove the recipe, artwork identities and fingerprints, which imported data lacks."""

    def remove_from_manifest(manifest):
        other_files = [
            record for record in manifest["other_files"] if record["path"] != "fingerprints.npy"
        ]
        manifest.update(recipe=None, names_artworks=False, other_files=other_files)

    edit_manifest(dataset, remove_from_manifest)
    (dataset / "fingerprints.npy").unlink()
