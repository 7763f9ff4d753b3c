import numpy as np
import pytest

from gapgen.framing import Framing


@pytest.mark.parametrize("fit", ["crop", "stretch"])
def test_crop_is_block_aligned_and_retains_three_quarters_of_each_side(fit):
    rng = np.random.default_rng(0)
    for _ in range(2000):
        rows, columns = rng.integers(2, 21, 2).tolist()
        width, height = np.exp(rng.uniform(0, 8.5, 2)).astype(int).tolist()
        framing = Framing(32 * columns, 32 * rows, fit, cell_size=32)
        largest_crop = framing.get_largest_crop(width, height)

        crop = framing.get_crop(width, height)

        assert 0 <= crop.left <= width - crop.width
        assert 0 <= crop.top <= height - crop.height
        assert min(crop.width / largest_crop.width, crop.height / largest_crop.height) >= 0.75
        source_cell_size = min(largest_crop.width / columns, largest_crop.height / rows)
        if source_cell_size >= 50:
            assert framing.is_aligned(crop, 16)
            assert crop.left % 16 == crop.top % 16 == 0
