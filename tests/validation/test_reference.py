import csv
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from gapgen.errors import GapgenError
from gapgen.validation.reference import (
    TABLE_PATH,
    load_shipped_reference,
    read_reference,
    write_reference_table,
)


def create_ellipse_directory(directory, ellipse_count):
    """Write silhouettes with an aspect ratio of 2, and one file that is not an image."""
    directory.mkdir()
    (directory / "notes.png").write_text("not an image")
    ellipse = cv2.ellipse(np.zeros((300, 500), np.uint8), ((250, 150), (400, 200), 0), 255, -1)
    for index in range(ellipse_count):
        Image.fromarray(ellipse).save(directory / f"{index}.png")
    return directory


def read_csv_cells(path):
    return np.array(list(csv.reader(path.read_text().splitlines())))


@pytest.mark.parametrize("normalisation", ["stretched", "aspect kept"])
def test_shipped_reference_is_complete_and_described(normalisation):
    reference = load_shipped_reference(normalisation)
    assert len(reference.fragments) == 266
    assert len(reference.subsets[0].fragments) == 63
    assert np.isfinite(reference.measurements).all()
    for expected_text in ("266", "63", "203", "trained on", "Tsesmelis"):
        assert expected_text in reference.description


def test_shipped_table_matches_a_new_measurement(real_data, tmp_path):
    repair_directory = real_data / "repair"
    write_reference_table(
        repair_directory / "silhouettes", repair_directory / "provenance.csv", tmp_path / "new.csv"
    )
    new_cells = read_csv_cells(tmp_path / "new.csv")
    shipped_cells = read_csv_cells(TABLE_PATH)
    assert (new_cells[0] == shipped_cells[0]).all()
    assert (new_cells[:, :3] == shipped_cells[:, :3]).all()
    assert new_cells[1:, 3:].astype(float) == pytest.approx(
        shipped_cells[1:, 3:].astype(float), rel=1e-4, abs=1e-6
    )


def test_real_renders_are_accepted_as_reference(real_data):
    assert len(read_reference(real_data / "repair" / "renders", "stretched").fragments) == 9


@pytest.mark.parametrize(
    ("fragment_count", "message"), [(0, "no fragments"), (3, "at least 4 fragments")]
)
def test_reference_with_too_few_fragments_is_rejected(tmp_path, fragment_count, message):
    directory = create_ellipse_directory(tmp_path / "fragments", fragment_count)
    with pytest.raises(GapgenError, match=message):
        read_reference(directory, "aspect kept")


@pytest.mark.parametrize(
    ("normalisation", "expected_area"),
    [("aspect kept", np.pi * 64 * 32), ("stretched", np.pi * 64 * 64)],
)
def test_directory_and_zip_archive_are_measured(tmp_path, normalisation, expected_area):
    directory = create_ellipse_directory(tmp_path / "fragments", 4)
    archive_path = Path(shutil.make_archive(directory, "zip", directory))
    for path in (directory, archive_path):
        reference = read_reference(path, normalisation)
        assert reference.features[:, 0] == pytest.approx([expected_area] * 4, rel=0.02)
        assert "no fragment: 1" in reference.description
