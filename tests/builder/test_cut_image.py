import io

import numpy as np
import pytest
from PIL import Image

import gapgen
from tests.support.factories import create_image, encode_image

SETTINGS = {"grid": 3, "piece_size": 32}
IMAGE = create_image(0)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P", "CMYK"])
def test_assembled_puzzle_equals_centre_crop(mode):
    image = create_image(0, (128, 96)).convert(mode)
    puzzle = gapgen.cut(image, shapes="square", **SETTINGS)
    expected = image.convert("RGB").crop((16, 0, 112, 96))
    assert np.array_equal(gapgen.assemble(puzzle).convert("RGB"), expected)


def test_masks_depend_on_pixels_and_seed():
    def cut_masks(image_seed, seed):
        puzzle = gapgen.cut(create_image(image_seed), gapgen.Recipe(**SETTINGS), seed=seed)
        return puzzle.pieces[..., 3]

    masks = cut_masks(image_seed=0, seed=0)
    assert np.array_equal(masks, cut_masks(image_seed=0, seed=0))
    assert not np.array_equal(masks, cut_masks(image_seed=0, seed=1))
    assert not np.array_equal(masks, cut_masks(image_seed=1, seed=0))


def test_distractors_are_cut_from_other_images():
    black_image = Image.new("RGB", (50, 50))
    puzzle = gapgen.cut(IMAGE, others=[black_image], distractors=2, **SETTINGS)
    is_black = (puzzle.pieces[..., :3] <= 2).all(axis=(1, 2, 3))
    assert is_black.sum() == 2
    assert np.array_equal(is_black, puzzle.positions < 0)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        ("photo.jpg", {}, "image must be a PIL image, got str"),
        (Image.new("RGB", (0, 4)), {}, "non-empty.*got 0 x 4"),
        (Image.open(io.BytesIO(encode_image(IMAGE)[:900])), {}, "Cannot decode"),
        (IMAGE, {"distractors": 1}, "others="),
        (IMAGE, {"distractors": 1, "others": [IMAGE]}, "others="),
        (IMAGE, {"distractors": 1, "others": IMAGE}, "others must be a list"),
        (IMAGE, {"distractors": 1, "others": ["photo.jpg"]}, r"others\[0\] must be a PIL image"),
        (IMAGE, {"erode": 1}, "erode"),
    ],
)
def test_invalid_arguments_are_rejected(image, options, message):
    with pytest.raises(gapgen.UsageError, match=message):
        gapgen.cut(image, **options)
