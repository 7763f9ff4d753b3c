"""Tests of whole validations. Each takes seconds, so prefer the functions of `stages.py`."""

import csv
import itertools
import json
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import gapgen
from gapgen.cli import main
from gapgen.dataset.generated_files import validate_dataset_output
from gapgen.dataset.manifest import read_manifest
from gapgen.dataset.reader import read_rows
from gapgen.dataset.schema import decode_row
from gapgen.images.masks import resize_mask
from gapgen.utils.hashing import hash_file
from gapgen.validation.report import figures
from gapgen.validation.results import Results
from tests.support.factories import read_directory_contents
from tests.validation.corruption import edit_all_rows, edit_test_row, transform_piece

MARKUP = '<script>alert("$x^$")</script> [/red] & ü'
# One puzzle of two pieces, which is too small for any figure and so is quick to validate.
MINIMAL_SETTINGS = {"n": 1, "grid": 2, "piece_size": 16, "missing": 2}


class ReportPage(HTMLParser):
    """The tags, URLs and body text of a report's `index.html`."""

    def __init__(self, report_directory):
        super().__init__()
        self.tags = []
        self.urls = []
        self.text = ""
        self.feed((report_directory / "index.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        if "body" in self.tags:
            self.text += data


def read_feature_table(report_directory):
    with (report_directory / "features.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_results(report_directory):
    return Results.model_validate_json((report_directory / "report.json").read_bytes())


@pytest.fixture(scope="module", autouse=True)
def restore_plotters(report_plotters):
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name, plotter in report_plotters.items():
            monkeypatch.setattr(figures, name, plotter)
        yield


@pytest.fixture(scope="module")
def annotated_dataset(get_dataset, tmp_path_factory):
    """The default dataset, with known metadata."""
    dataset = shutil.copytree(get_dataset(), tmp_path_factory.mktemp("validated") / "dataset")
    row_indices = itertools.count()

    def set_metadata(row):
        row_index = next(row_indices)
        is_in_first_seven = row_index < 7
        row.update(
            id=f"={row_index}",
            department="Prints" if is_in_first_seven else MARKUP,
            medium=f"Ink {row_index}",
            blank=[is_in_first_seven] * 3 + [False] * 6,
            scale=row_index / 10,
        )

    edit_all_rows(dataset, set_metadata)
    return dataset


@pytest.fixture(scope="module")
def report(annotated_dataset):
    return gapgen.validate(annotated_dataset, workers=1)


def test_report_json_lists_files_and_manifest_hash(annotated_dataset, report):
    stored_results = json.loads((report.path / "report.json").read_text(encoding="utf-8"))
    assert report.path == annotated_dataset / "report"
    assert report.passed is stored_results["passed"] is True
    assert report.failures == stored_results["failures"] == []
    assert stored_results["manifest_sha256"] == hash_file(annotated_dataset / "manifest.json")
    assert sorted(stored_results["files"]) == list(read_directory_contents(report.path))
    assert read_results(report.path) == report.results
    validate_dataset_output(annotated_dataset, overwrite=True)  # raises for an unlisted file


def test_feature_table_matches_stored_pieces(annotated_dataset, report):
    rows = read_rows(annotated_dataset, read_manifest(annotated_dataset).shards)
    masks = [piece[..., 3] > 0 for row in rows for piece in decode_row(row).pieces]
    expected_areas = [resize_mask(mask, 128, 128).sum() for mask in masks]
    table = read_feature_table(report.path)
    assert [int(row["area"]) for row in table if row["set"] == "dataset"] == expected_areas
    assert sum(row["set"] == "reference" for row in table) == 266
    area_comparison = report.results.shapes.comparisons[0].features[0]
    assert area_comparison.mean == pytest.approx(np.mean(expected_areas), rel=1e-4)


def test_content_is_counted_by_split(report):
    train_content = report.results.content["train"]
    assert train_content.puzzles == train_content.artworks == 14
    assert train_content.counts["department"] == {MARKUP: 7, "Prints": 7}
    assert len(train_content.counts["medium"]) == 10
    assert train_content.other["medium"] == 4
    assert train_content.unknown["culture"] == 14
    assert train_content.blank_pieces == pytest.approx(1 / 6, rel=1e-4)
    assert train_content.ambiguous_puzzles == 1 / 2
    assert train_content.enlarged_artworks == pytest.approx(3 / 14, rel=1e-4)

    test_content = report.results.content["test"]
    assert test_content.puzzles == 3
    assert test_content.counts["department"] == {MARKUP: 3, "Prints": 0}


def test_page_starts_with_verdict_and_is_self_contained(report):
    page = ReportPage(report.path)
    assert page.text.strip().startswith("Validation passed")
    assert page.tags.count("img") == 5
    assert all(url.startswith(("data:", "#")) for url in page.urls)


def test_user_text_is_escaped_in_html_and_csv(report):
    page = ReportPage(report.path)
    assert MARKUP in page.text
    assert "script" not in page.tags
    assert read_feature_table(report.path)[0]["id"] == "'=0"


def test_terminal_text_shows_checks_features_and_page_path(report):
    text = str(report)
    assert all(check.name in text for check in report.results.checks)
    assert re.search(r"Solidity +\| +0\.\d+ ± 0\.\d+ \|", text)
    assert text.endswith(str(report.path / "index.html"))


def test_report_bytes_are_independent_of_path_and_workers(annotated_dataset, report, tmp_path):
    moved_dataset = shutil.copytree(annotated_dataset, tmp_path / annotated_dataset.name)
    second_report = gapgen.validate(moved_dataset, out=tmp_path / "second", workers=2)
    assert read_directory_contents(second_report.path) == read_directory_contents(report.path)
    assert b"Date" not in (second_report.path / "pca.pdf").read_bytes()


def test_failures_of_every_kind_exit_1_and_appear_in_every_output(dataset, capsys):
    def unshuffle_and_make_opaque(row):
        order = np.argsort(row["positions"])
        for column in ("pieces", "positions", "centers"):
            row[column] = [row[column][index] for index in order]
        for piece_index in range(9):
            transform_piece(row, piece_index, lambda pixels: pixels | np.uint8([0, 0, 0, 255]))

    edit_all_rows(dataset, unshuffle_and_make_opaque)
    location = edit_test_row(dataset, lambda row: row.update(id=MARKUP, positions=[0] * 9))
    assert main(["validate", str(dataset)]) == 1

    results = read_results(dataset / "report")
    assert not results.passed
    assert [failure.split('"')[1] for failure in results.failures] == [
        "Labels are valid",
        "Guessing cell from place in the list",
        "Mean area against real",
    ]
    assert location in results.failures[0]
    terminal_text = capsys.readouterr().out
    page = ReportPage(dataset / "report")
    assert page.text.strip().startswith("Validation FAILED")
    assert "script" not in page.tags
    for failure in results.failures:
        assert failure in terminal_text
        assert failure in page.text


def test_passing_validation_exits_0_and_writes_only_to_out(copy_dataset, tmp_path):
    dataset = copy_dataset(**MINIMAL_SETTINGS)
    original_contents = read_directory_contents(dataset)
    assert main(["validate", str(dataset), "--out", str(tmp_path / "out")]) == 0
    assert {check.status for check in read_results(tmp_path / "out").shape_checks} == {
        "not checked"
    }
    assert read_directory_contents(dataset) == original_contents


@pytest.mark.filterwarnings("ignore:The BCa confidence interval cannot be calculated")
def test_custom_reference_is_used_but_not_disclosed(annotated_dataset, report, tmp_path):
    reference_directory = tmp_path / "private-fragments"
    reference_directory.mkdir()
    square = Image.fromarray(np.pad(np.full((60, 60), 255, np.uint8), 5))
    for index in range(20):
        square.save(reference_directory / f"{index}.png")

    custom_report = gapgen.validate(
        annotated_dataset, reference=reference_directory, out=tmp_path / "out"
    )
    [comparison] = custom_report.results.shapes.comparisons
    assert comparison.fragments == 20
    assert comparison.features[0].real_mean == 128 * 128
    assert "Mean area" in custom_report.failures[0]
    custom_files = read_directory_contents(custom_report.path)
    for filename in ("masks.png", "mask-range.png"):
        assert custom_files[filename] == (report.path / filename).read_bytes()
    assert not any(b"private-fragments" in content for content in custom_files.values())


@pytest.mark.usefixtures("report")
def test_new_report_replaces_only_previous_report_files(annotated_dataset, tmp_path):
    dataset = shutil.copytree(annotated_dataset, tmp_path / "copy")
    (dataset / "report" / "notes.txt").write_text("user data")
    for shard in read_manifest(dataset).shards:
        (dataset / shard.path).unlink()

    new_report = gapgen.validate(dataset)
    filenames = list(read_directory_contents(new_report.path))
    assert filenames == ["index.html", "notes.txt", "report.json"]
    assert {probe.status for probe in new_report.results.probes} == {"not checked"}
    assert "is missing" in str(new_report)


@pytest.mark.parametrize("filename", ["index.html", "report.json", "pca.pdf"])
def test_user_file_with_a_report_filename_is_not_replaced(get_dataset, tmp_path, filename):
    (tmp_path / filename).write_text('{"files": ["index.html"]}')
    original_contents = read_directory_contents(tmp_path)
    with pytest.raises(gapgen.GapgenError, match=filename):
        gapgen.validate(get_dataset(), out=tmp_path)
    assert read_directory_contents(tmp_path) == original_contents


@pytest.mark.parametrize(
    ("options", "exit_code", "expected_text"),
    [
        (["--out", "file"], 2, "is a file"),
        (["--out", "file/child"], 1, "Cannot write"),
        (["--out", "out", "--reference", "missing"], 2, "does not exist"),
        (["--out", "out", "--workers", "0"], 2, "at least 1"),
    ],
)
def test_invalid_option_is_rejected_before_writing(
    get_dataset, tmp_path, monkeypatch, capsys, options, exit_code, expected_text
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    assert main(["validate", str(get_dataset()), *options]) == exit_code
    assert expected_text in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_directory_without_a_dataset_is_rejected(tmp_path, capsys):
    assert main(["validate", str(tmp_path)]) == 1
    assert "not a gapgen dataset" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_report_of_hub_dataset_is_written_to_working_directory(get_dataset, tmp_path, monkeypatch):
    dataset = get_dataset(**MINIMAL_SETTINGS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "gapgen.dataset.download.download_dataset", lambda *_: (dataset, read_manifest(dataset))
    )
    report = gapgen.validate("someone/gap-2@v1")
    assert report.passed
    assert report.path.resolve() == tmp_path.resolve() / "gap-2-report"
