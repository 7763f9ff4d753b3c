import numpy as np

from gapgen.vae.paper_sampler import postprocess_mask


def test_cleanup_removes_holes_small_components_and_cracks():
    expected = np.zeros((40, 40), bool)
    expected[1:30, 5:30] = True
    mask = expected.copy()
    mask[10:20, 10:20] = False  # a hole
    mask[35:38, 35:38] = True  # a small component
    mask[22:30, 15] = False  # a crack
    expected[29, 15] = False  # The structuring element fits into the crack's opening.
    assert np.array_equal(postprocess_mask(mask), expected)
