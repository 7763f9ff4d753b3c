"""The entry point of validation: scan a dataset, run the checks, and write the report."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gapgen.dataset.card.writer import refresh_card
from gapgen.dataset.location import open_dataset, parse_hub_name
from gapgen.dataset.manifest import MANIFEST_FILENAME, REPORT_DIRECTORY_NAME, Manifest
from gapgen.errors import GapgenError
from gapgen.spec import Spec
from gapgen.utils.executors import open_process_pool
from gapgen.utils.hashing import hash_file
from gapgen.validation.content import summarise_content
from gapgen.validation.integrity.checks import check_integrity
from gapgen.validation.real_puzzles import (
    RealPuzzles,
    compare_assemblies,
    load_shipped_puzzles,
    measure_real_puzzles,
)
from gapgen.validation.reference import Reference, load_shipped_reference, read_reference
from gapgen.validation.report.output import (
    get_report_filenames,
    validate_report_directory,
    write_report,
)
from gapgen.validation.report.terminal import format_report
from gapgen.validation.results import Check, Results
from gapgen.validation.sampling import PieceSample, select_rows
from gapgen.validation.scan import scan_dataset
from gapgen.validation.shapes.compare import check_shapes, compare_shapes, get_normalisation
from gapgen.validation.shortcuts.probes import run_probes

# Scanning fewer bytes than this takes less time than starting worker processes.
_MIN_PARALLEL_BYTES = 20_000_000
_SUMMARY_SETTINGS = {"piece_size", "mating", "erosion", "wear", "fade", "rotate", "distractors"}


@dataclass(frozen=True)
class Report:
    """The outcome of `validate`. `str(report)` formats it as tables for a terminal.

    Attributes:
        path: The report directory, which contains `index.html` and `report.json`.
        results: Every check and statistic, as stored in `report.json`.
    """

    path: Path
    results: Results

    @property
    def passed(self) -> bool:
        """Whether no check failed."""
        return self.results.passed

    @property
    def failures(self) -> list[str]:
        """One message for each reported error, naming its check."""
        return self.results.failures

    def __str__(self) -> str:
        return format_report(self.results, self.path)

    def __repr__(self) -> str:
        return f"Report(path={self.path!r}, passed={self.passed}, failures={self.failures})"


def validate(
    dataset: Path | str,
    *,
    reference: Path | str | None = None,
    out: Path | str | None = None,
    workers: int | None = None,
) -> Report:
    """Check a dataset's integrity, shortcuts and shapes, and write a report.

    A failed check raises no exception: read `Report.passed` and `Report.failures`.

    Args:
        dataset: The dataset directory, or USER/NAME on the Hugging Face Hub.
        reference: The real fragments to compare shapes with: a directory or zip archive of at least
            four fragment images, or a dataset of imported real puzzles. The default is the shipped
            measurements of RePAIR.
        out: The report directory. The default is DATASET/report, or ./NAME-report for a dataset on
            the Hub. Without this argument, a local dataset's card is also updated with the results.
        workers: Number of worker processes. The default is one for each CPU core, or 1 for a
            dataset under 20 MB.

    Returns:
        The report's directory and results.

    Raises:
        UsageError: `out` is a file, `workers` is below 1, or `reference` does not exist or is a
            dataset whose pieces do not mate.
        GapgenError: `dataset` cannot be opened, `reference` has fewer than four fragments, or the
            report cannot be written without replacing a file that gapgen did not write.

    Examples:
        >>> import gapgen
        >>> summary = gapgen.build(
        ...     source="sample", out="puzzles", n=3, grid=2, piece_size=32, workers=1
        ... )
        >>> report = gapgen.validate(summary.path, workers=1)
        >>> report.passed, report.failures
        (True, [])
        >>> (report.path / "index.html").is_file()
        True
    """
    dataset_directory, manifest = open_dataset(dataset)
    spec = manifest.spec
    report_directory = _get_report_directory(dataset, dataset_directory, out)
    if workers is None and sum(shard.size for shard in manifest.shards) < _MIN_PARALLEL_BYTES:
        workers = 1

    with open_process_pool(workers) as pool:
        real_fragments, real_puzzles = _load_references(reference, spec)
        validate_report_directory(report_directory)
        selection = select_rows(sum(manifest.rows.values()), spec)
        scan, thumbnails = scan_dataset(dataset_directory, manifest, selection, pool)
        integrity_checks = check_integrity(dataset_directory, manifest, scan, thumbnails)

    probes = run_probes(scan, spec)
    pieces = PieceSample(scan.sampled_puzzles)
    shapes = compare_shapes(pieces, real_fragments, spec)
    shape_checks = check_shapes(shapes, spec)
    failures = _list_failures([*integrity_checks, *probes, *shape_checks])
    results = Results(
        passed=not failures,
        failures=failures,
        manifest_sha256=hash_file(dataset_directory / MANIFEST_FILENAME),
        files=get_report_filenames(scan, shapes),
        dataset=_summarise_dataset(manifest),
        integrity=integrity_checks,
        probes=probes,
        shape_checks=shape_checks,
        shapes=shapes,
        assemblies=compare_assemblies(scan.sampled_puzzles, real_puzzles),
        content=summarise_content(
            scan.content_counters,
            has_scales=bool(manifest.recipe and spec.grid),
            has_artwork_ids=manifest.names_artworks,
        ),
    )

    write_report(
        report_directory,
        results,
        scan=scan,
        pieces=pieces,
        reference=real_fragments,
        dataset_name=_get_dataset_name(dataset, dataset_directory),
    )
    if out is None:
        # A corrupt or missing file prevents the update, and the report already names that file.
        with suppress(GapgenError, FileNotFoundError):
            refresh_card(dataset, results)
    return Report(report_directory, results)


def _get_report_directory(
    dataset: Path | str, dataset_directory: Path, out: Path | str | None
) -> Path:
    if out:
        return Path(out).expanduser()
    if hub_name := parse_hub_name(dataset):
        # A downloaded dataset is in a cache directory, where users would not find its report.
        repository_name = Path(hub_name.qualified_name).name.replace(":", "-")
        return Path(f"{repository_name}-{REPORT_DIRECTORY_NAME}")
    return dataset_directory / REPORT_DIRECTORY_NAME


def _get_dataset_name(dataset: Path | str, dataset_directory: Path) -> str:
    """Return the name for figure legends, without a revision or a local path."""
    if parse_hub_name(dataset):
        return str(dataset).partition("@")[0]
    return dataset_directory.resolve().name


def _load_references(reference: Path | str | None, spec: Spec) -> tuple[Reference, RealPuzzles]:
    """Return the real fragments and the real puzzles to compare a dataset with."""
    normalisation = get_normalisation(spec)
    if reference is None:
        return load_shipped_reference(normalisation), load_shipped_puzzles()
    reference_path = Path(reference).expanduser()
    real_fragments = read_reference(reference_path, normalisation)
    if (reference_path / MANIFEST_FILENAME).is_file():
        return real_fragments, measure_real_puzzles(reference_path)
    return real_fragments, load_shipped_puzzles()


def _list_failures(checks: list[Check]) -> list[str]:
    return [
        f'Failed "{check.name}": {message}'
        for check in checks
        if check.status == "failed"
        for message in check.faults or [check.detail]
    ]


def _summarise_dataset(manifest: Manifest) -> str:
    """Return one line with the dataset's size, non-default settings and image source."""
    spec = manifest.spec
    settings = spec.model_dump(include=_SUMMARY_SETTINGS, exclude_defaults=True)
    if spec.missing:
        settings["missing"] = spec.missing
    return ", ".join(
        [
            f"{sum(manifest.rows.values()):,} puzzles of {spec.layout}",
            *(f"{name} = {json.dumps(value)}" for name, value in settings.items()),
            f"from {manifest.images.description}",
        ]
    )
