import shutil

import numpy as np
import pytest

import gapgen
from gapgen.dataset.schema import decode_row
from tests.builder.helpers import read_all_rows
from tests.support.factories import create_image_directory


def assert_round_trip_is_lossless(dataset, tmp_path):
    gapgen.export(dataset, tmp_path / "export", format="folders")
    archive = shutil.make_archive(tmp_path / "export", "zip", tmp_path, "export")
    summary = gapgen.import_dataset(archive, tmp_path / "imported")
    assert summary.settings.spec == gapgen.info(dataset).settings.spec
    assert summary.rows == gapgen.info(dataset).rows
    for rows in zip(read_all_rows(dataset), read_all_rows(summary.path), strict=True):
        original, imported = map(decode_row, rows)
        assert imported.id == original.id
        assert imported.source_id == original.source_id
        assert imported.metadata == original.metadata
        for column, expected in original.to_columns().items():
            assert np.array_equal(imported.to_columns()[column], expected), column


def test_real_puzzles_survive_round_trip(repair_dataset, tmp_path):
    assert_round_trip_is_lossless(repair_dataset, tmp_path)


@pytest.mark.parametrize("cut", ["grid", "fracture"])
def test_damaged_puzzles_survive_round_trip(tmp_path, cut):
    source = tmp_path / "images"
    create_image_directory(source / "train", 2)
    create_image_directory(source / "test", 2, first=2)
    damage_settings = {"rotate": "quarter", "missing": 1, "distractors": 1, "erosion": 1}
    settings = {"grid": "2x3", "piece_size": 32, "cut": cut, **damage_settings}
    dataset = gapgen.build(source=source, out=tmp_path / "dataset", workers=1, **settings).path
    assert_round_trip_is_lossless(dataset, tmp_path)


@pytest.mark.parametrize(
    ("filename", "message"),
    [
        ("001.png", r"'001\.png' is missing"),
        ("puzzles.csv", r"puzzles\.csv is missing"),
        ("export.json", r"exactly one export\.json, got 0"),
    ],
)
def test_missing_file_is_reported(related_datasets, tmp_path, filename, message):
    gapgen.export(related_datasets[0], tmp_path / "export", format="folders")
    (path,) = tmp_path.rglob(filename)
    path.unlink()
    with pytest.raises(gapgen.GapgenError, match=message):
        gapgen.import_dataset(tmp_path / "export", tmp_path / "imported")
    assert not (tmp_path / "imported").exists()
