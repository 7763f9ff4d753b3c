import datasets
import numpy as np
import pytest
from PIL import Image

import gapgen
from gapgen.render.drawing import GREY, RED, draw_puzzles


def draw_first_puzzle(dataset, out=None, **options):
    return np.asarray(gapgen.show(dataset, out, count=1, **options))


def has_red_pixels(pixels):
    return (pixels == RED).all(axis=-1).any()


def test_incorrect_pieces_are_outlined_in_red(dataset, create_predictions):
    assert has_red_pixels(draw_first_puzzle(dataset, predictions=create_predictions([0])))
    assert not has_red_pixels(draw_first_puzzle(dataset, predictions=create_predictions([1])))


@pytest.mark.parametrize(
    ("background", "expected_pixel"), [("transparent", [0, 0, 0, 0]), ("white", [255, 255, 255])]
)
def test_background_is_applied_and_pdf_is_written(dataset, tmp_path, background, expected_pixel):
    path = tmp_path / "figure.pdf"
    assert draw_first_puzzle(dataset, path, background=background)[0, 0].tolist() == expected_pixel
    assert path.read_bytes().startswith(b"%PDF")


def test_figure_without_captions_is_shorter(dataset):
    assert len(draw_first_puzzle(dataset, captions=False)) < len(draw_first_puzzle(dataset))


@pytest.mark.parametrize("colour", ["black", GREY])
def test_uniform_pieces_contrast_with_the_background(colour):
    puzzle = gapgen.cut(Image.new("RGB", (300, 300), colour), grid=2)
    pixels = np.asarray(draw_puzzles([puzzle]), int)
    has_contrast = np.abs(pixels - pixels[0, 0]).max(axis=-1) > 100
    assert has_contrast.mean() > 0.01


def test_dataset_objects_are_drawn_as_their_directory(tiny_dataset, image_directory):
    options = {"split": "test", "count": 2, "start": 1}
    expected = gapgen.show(tiny_dataset, **options)
    splits = datasets.load_from_disk(tiny_dataset)
    for rows in (
        splits,
        iter(splits["test"].with_format("torch")),
        gapgen.StoredPuzzles(tiny_dataset, "test"),
        gapgen.EndlessPuzzles(tiny_dataset, split="test", source=image_directory, transform=len),
    ):
        assert gapgen.show(rows, **options) == expected


def test_rows_are_drawn_with_predictions(tiny_dataset):
    row = gapgen.StoredPuzzles(tiny_dataset, "test")[0]
    predictions = {"predictions": row["positions"].roll(1)[None].numpy()}
    assert has_red_pixels(draw_first_puzzle(row, predictions=predictions))
    assert gapgen.show([row, row]).height > gapgen.show(gapgen.Puzzle.from_row(row)).height


@pytest.mark.parametrize(
    ("rows", "message"), [([], "no row 0"), (3, "got int"), ([{"id": "a"}], "'pieces' column")]
)
def test_invalid_rows_are_rejected(rows, message):
    with pytest.raises(gapgen.UsageError, match=message):
        gapgen.show(rows)
