import numpy as np
import pytest

from gapgen import UsageError
from gapgen.render.effects.protocol import apply_effect

PIECE = np.full((2, 2, 4), 255, np.uint8)


def test_alpha_is_binarised_and_transparent_pixels_are_cleared():
    def set_alpha(piece, rng):
        piece[..., 3] = [[0, 127], [128, 255]]
        return piece

    result = apply_effect(set_alpha, PIECE, np.random.default_rng(0))
    assert (result[0] == 0).all()
    assert (result[1] == 255).all()


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "got NoneType"),
        (PIECE / 255, "got dtype float64"),
        (PIECE[..., :3], r"shape \(2, 2, 3\)"),
        (np.zeros_like(PIECE), "fully transparent"),
    ],
)
def test_invalid_result_is_rejected(result, message):
    with pytest.raises(UsageError, match=message):
        apply_effect(lambda piece, rng: result, PIECE, np.random.default_rng(0))
