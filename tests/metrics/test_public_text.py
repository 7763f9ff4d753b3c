from dataclasses import replace

import numpy as np
import pytest

import gapgen
from gapgen.dataset.manifest import read_manifest
from gapgen.dataset.puzzle_set import get_row_spec
from gapgen.dataset.spec_inference import infer_spec
from gapgen.metrics.public_text import get_public_metadata, redact_source_ids
from gapgen.spec import SPEC_COLUMN

METADATA = {
    "caption": "Scanned to /home/SECRET/vase.jpg",
    "url": "https://user:SECRET@example.org/a.jpg?Signature=SECRET",
    "exif": "SECRET",
    "owner": "SECRET",
}


def create_puzzle(source_id):
    pieces = np.full((4, 8, 8, 4), 255, np.uint8)
    return gapgen.Puzzle(pieces, [0, 1, 2, 3], grid=2, source_id=source_id, metadata=METADATA)


@pytest.mark.parametrize(
    ("source_ids", "expected"),
    [
        (["home/ada/Pictures/4.jpg", "home/ada/Pictures/a/5.jpg"], ["4.jpg", "a/5.jpg"]),
        (["/home/ada/4.jpg", "/mnt/disk/5.jpg"], ["4.jpg", "5.jpg"]),
        (["data/project/4.jpg", "data/project/5.jpg"], ["4.jpg", "5.jpg"]),
        (["test/4.jpg", "test/5.jpg"], ["test/4.jpg", "test/5.jpg"]),
        (
            ["http://a.org/b?token=1", "http://a.org/b?token=2"],
            ["http://a.org/b", "http://a.org/b (2)"],
        ),
    ],
)
def test_source_ids_are_redacted_and_stay_unique(source_ids, expected):
    assert list(redact_source_ids(source_ids).values()) == expected


def test_results_and_pages_contain_no_private_text(tmp_path):
    puzzles = [create_puzzle(f"home/SECRET/{index}.jpg") for index in range(2)]
    predictions = {"predictions": [[0, 1, 2, 3]] * 2}
    gapgen.evaluate(puzzles, predictions, out=tmp_path / "result.json")
    gapgen.browse(puzzles, predictions, out=tmp_path / "page.html")
    for filename in ("result.json", "page.html"):
        text = (tmp_path / filename).read_text()
        assert "SECRET" not in text
        assert "https://example.org/a.jpg" in text


def test_kept_columns_are_public_only_from_format_3(tiny_dataset):
    puzzle = create_puzzle("a.jpg")
    manifest = read_manifest(tiny_dataset).model_copy(update={"spec": infer_spec([puzzle])})
    migrated_manifest = manifest.model_copy(update={"absent_columns": [SPEC_COLUMN]})
    kept, migrated = (
        get_public_metadata(replace(puzzle, spec=get_row_spec(item)))
        for item in (manifest, migrated_manifest)
    )
    assert kept.keys() == {"caption", "url", "owner"}
    assert migrated.keys() == {"caption", "url"}
