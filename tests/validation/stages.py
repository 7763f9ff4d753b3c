"""Single stages of validation, which run much faster than `gapgen.validate`."""

from gapgen.dataset.manifest import read_manifest
from gapgen.utils.executors import open_process_pool
from gapgen.validation.integrity.checks import check_integrity
from gapgen.validation.sampling import RowSelection, select_rows
from gapgen.validation.scan import scan_dataset

# Two datasets that together use every kind of label.
WORN_GRID_SETTINGS = {
    "n": "all",
    "rotate": "quarter",
    "missing": 2,
    "distractors": 1,
    "erosion": 1,
    "wear": 0.5,
}
FRACTURE_SETTINGS = {"cut": "fracture", "rotate": "free", "distractors": 2}


def scan_with_sample(dataset):
    """Return the dataset's `ScanResult`, with the usual seeded sample, and its spec."""
    manifest = read_manifest(dataset)
    selection = select_rows(sum(manifest.rows.values()), manifest.spec)
    with open_process_pool(1) as pool:
        scan, _ = scan_dataset(dataset, manifest, selection, pool)
    return scan, manifest.spec


def run_integrity_checks(dataset):
    """Return the integrity checks by name."""
    manifest = read_manifest(dataset)
    with open_process_pool(1) as pool:
        scan, thumbnails = scan_dataset(dataset, manifest, RowSelection(), pool)
        checks = check_integrity(dataset, manifest, scan, thumbnails)
    return {check.name: check for check in checks}


def get_errors(checks):
    """Return the error messages of each failed check of `run_integrity_checks`, by name."""
    return {name: check.faults for name, check in checks.items() if check.status == "failed"}


def find_integrity_errors(dataset):
    return get_errors(run_integrity_checks(dataset))
