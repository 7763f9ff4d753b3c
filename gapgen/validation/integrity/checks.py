"""The integrity checks, which cover every file and every row."""

from pathlib import Path

from gapgen.dataset.manifest import Manifest
from gapgen.utils.disk_array import DiskBackedArray
from gapgen.validation.integrity.error_log import ErrorLog
from gapgen.validation.integrity.splits import check_splits
from gapgen.validation.results import Check
from gapgen.validation.scan import ErrorKind, RowLocation, ScanResult, find_file_error


def check_integrity(
    dataset_directory: Path, manifest: Manifest, scan: ScanResult, thumbnails: DiskBackedArray
) -> list[Check]:
    """Return the integrity checks for the results of `scan_dataset`.

    Errors that no single shard reveals are added to `scan.errors`.
    """
    errors = scan.errors
    manifest_row_count = sum(manifest.rows.values())
    for record in manifest.other_files:
        if file_error := find_file_error(dataset_directory, record):
            errors[ErrorKind.FILE].add_error(file_error)
    if not manifest_row_count:
        errors[ErrorKind.SHARD].add_error("The manifest lists no rows.")
    _log_duplicate_ids(scan.locations, errors[ErrorKind.LABEL])

    read_row_count = len(scan.locations)
    total_row_count = max(manifest_row_count, read_row_count)
    unread_reason = _describe_unusable_rows(read_row_count, total_row_count)
    undecoded_reason = _describe_unusable_rows(scan.decoded_row_count, total_row_count)
    invalid_reason = _describe_unusable_rows(len(scan.valid_rows), total_row_count)

    file_scope = f"{len(manifest.files):,} files"
    row_scope = f"{read_row_count:,} rows"
    shard_scope = f"{row_scope} in {len(manifest.shards):,} shards"
    piece_scope = f"{scan.decoded_piece_count:,} pieces"
    checks = [
        errors[ErrorKind.FILE].to_check("Files match their hashes", file_scope),
        errors[ErrorKind.SHARD].to_check(
            "Shards hold their rows and columns", shard_scope, unread_reason
        ),
        errors[ErrorKind.LABEL].to_check("Labels are valid", row_scope, unread_reason),
        errors[ErrorKind.IMAGE].to_check("Pieces are whole images", piece_scope, unread_reason),
        errors[ErrorKind.PARTIAL_ALPHA].to_check(
            "Alpha is 0 or 255", piece_scope, undecoded_reason
        ),
        errors[ErrorKind.HIDDEN_COLOUR].to_check(
            "No colour under alpha 0", piece_scope, undecoded_reason
        ),
    ]
    if manifest.canvas_revision is not None:
        checks.append(_check_renderer(manifest))
    return checks + check_splits(dataset_directory, manifest, scan, thumbnails, invalid_reason)


def _log_duplicate_ids(locations: list[RowLocation], error_log: ErrorLog) -> None:
    first_location_by_id: dict[str, RowLocation] = {}
    for location in locations:
        first_location = first_location_by_id.setdefault(location.id, location)
        if first_location is not location:
            error_log.add_error(f"{location} has the id of {first_location}")


def _describe_unusable_rows(usable_row_count: int, total_row_count: int) -> str:
    """Return why a check of `usable_row_count` rows is inconclusive, or "" if it covered all."""
    if usable_row_count >= max(total_row_count, 1):
        return ""
    return f"only {usable_row_count:,} of {total_row_count:,} rows could be used"


def _check_renderer(manifest: Manifest) -> Check:
    """Fail a dataset whose renderer has a known leak, which the probes may not detect."""
    return Check(
        name="The renderer has no known leak",
        status="failed" if manifest.leak else "passed",
        detail=manifest.leak_warning or f"canvas revision {manifest.canvas_revision}",
    )
