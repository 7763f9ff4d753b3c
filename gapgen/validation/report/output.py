"""Writing of a report directory, without replacing files that gapgen did not write."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from gapgen.dataset.generated_files import list_report_files
from gapgen.dataset.schema import decode_row
from gapgen.errors import UsageError
from gapgen.images.output import save_image
from gapgen.render.drawing import draw_puzzles
from gapgen.utils.files import write_file
from gapgen.utils.ownership import validate_output_directory, validate_writable
from gapgen.utils.tables import write_table
from gapgen.utils.text import replace_unprintable
from gapgen.validation.reference import Reference
from gapgen.validation.report import figures, galleries
from gapgen.validation.report.page import render_page
from gapgen.validation.results import PAGE_FILENAME, RESULTS_FILENAME, Results, ShapeResults
from gapgen.validation.sampling import PieceSample
from gapgen.validation.scan import DisconnectedRow, ScanResult
from gapgen.validation.shapes.features import FEATURES

_REQUIRED_FILENAMES = (PAGE_FILENAME, RESULTS_FILENAME)
_SHAPE_FILENAMES = (
    "features.csv",
    "features.pdf",
    "features.png",
    "pca.pdf",
    "pca.png",
    "masks.png",
    "mask-range.png",
)
_EXAMPLE_FILENAME = "puzzles.jpg"
_DISCONNECTED_FILENAME = "in-parts.csv"
_ALL_FILENAMES = (
    *_REQUIRED_FILENAMES,
    *_SHAPE_FILENAMES,
    _EXAMPLE_FILENAME,
    _DISCONNECTED_FILENAME,
)


def get_report_filenames(scan: ScanResult, shapes: ShapeResults | None) -> list[str]:
    """Return the names of the files that `write_report` writes for these results."""
    filenames = list(_REQUIRED_FILENAMES)
    if shapes:
        filenames += _SHAPE_FILENAMES
    if scan.example:
        filenames.append(_EXAMPLE_FILENAME)
    if scan.disconnected_rows:
        filenames.append(_DISCONNECTED_FILENAME)
    return filenames


def validate_report_directory(report_directory: Path) -> None:
    """Raise unless a report can be written without replacing a file that gapgen did not write."""
    if report_directory.exists() and not report_directory.is_dir():
        raise UsageError(
            f"--out must be a directory, but {report_directory} is a file. Choose another --out."
        )
    generated_files = list_report_files(report_directory)
    validate_output_directory(
        report_directory, lambda filename: filename in generated_files, filenames=_ALL_FILENAMES
    )
    validate_writable(report_directory)


def write_report(
    report_directory: Path,
    results: Results,
    *,
    scan: ScanResult,
    pieces: PieceSample,
    reference: Reference,
    dataset_name: str,
) -> None:
    """Render all files in a temporary directory, then replace the previous report with them."""
    with tempfile.TemporaryDirectory() as temporary_name:
        staging_directory = Path(temporary_name)
        if results.shapes:
            _write_shape_files(staging_directory, pieces, reference, dataset_name)
        if scan.disconnected_rows:
            _write_disconnected_rows(
                staging_directory / _DISCONNECTED_FILENAME, scan.disconnected_rows
            )
        example_split = None
        if scan.example:
            example_split = scan.example.split
            example_image = draw_puzzles([decode_row(scan.example.row)])
            save_image(example_image, staging_directory / _EXAMPLE_FILENAME)
        page = render_page(results, staging_directory, example_split)
        write_file(staging_directory / PAGE_FILENAME, page)
        write_file(staging_directory / RESULTS_FILENAME, results.model_dump_json(indent=2) + "\n")
        _replace_report(report_directory, staging_directory, results.files)


def _replace_report(report_directory: Path, staging_directory: Path, filenames: list[str]) -> None:
    """Delete the previous report's files, replace `report.json`, then copy the other new files.

    With this order, an interruption leaves no file that `report.json` does not list, and no page
    with an outdated verdict.
    """
    validate_report_directory(report_directory)  # it may have changed during the scan
    for filename in list_report_files(report_directory):
        if filename != RESULTS_FILENAME:
            (report_directory / filename).unlink()
    other_filenames = [filename for filename in filenames if filename != RESULTS_FILENAME]
    for filename in (RESULTS_FILENAME, *other_filenames):
        write_file(report_directory / filename, (staging_directory / filename).read_bytes())


def _write_shape_files(
    directory: Path, pieces: PieceSample, reference: Reference, dataset_name: str
) -> None:
    legend_name = replace_unprintable(dataset_name)
    _write_feature_table(directory / "features.csv", pieces, reference)
    figures.save_box_plots(pieces.features, reference, legend_name, directory / "features")
    figures.save_pca_plot(pieces.features, reference, legend_name, directory / "pca")
    save_image(galleries.draw_random_masks(pieces), directory / "masks.png")
    save_image(galleries.draw_mask_ranges(pieces), directory / "mask-range.png")


def _write_feature_table(path: Path, pieces: PieceSample, reference: Reference) -> None:
    """Write the features of each sampled piece, in dataset order, and of each real fragment."""
    subset_by_fragment = {
        fragment_name: subset.name
        for subset in reference.subsets
        for fragment_name in subset.fragments
    }
    rows: list[list[object]] = []
    for puzzle in pieces.puzzles:
        for piece_index, features in enumerate(puzzle.features):
            rows.append(
                ["dataset", puzzle.split, puzzle.id, piece_index, *_format_values(features)]
            )
    for fragment_name, features in zip(reference.fragments, reference.features, strict=True):
        subset_name = subset_by_fragment.get(fragment_name, "")
        rows.append(["reference", subset_name, fragment_name, "", *_format_values(features)])
    write_table(path, ["set", "subset", "id", "piece", *FEATURES], rows)


def _format_values(values: Iterable[float]) -> list[str]:
    return [f"{value:.6g}" for value in values]


def _write_disconnected_rows(path: Path, disconnected_rows: list[DisconnectedRow]) -> None:
    rows = (
        (location.split, location.id, location.source_id, component_count)
        for location, component_count in disconnected_rows
    )
    write_table(path, ("split", "id", "source_id", "parts"), rows)
