import numpy as np
from scipy import ndimage

from gapgen.render.pixels import remove_detached_pixels


def test_remove_detached_pixels_keeps_largest_4_connected_component():
    densities = np.linspace(0, 1, 200)[:, None, None]
    for mask in np.random.default_rng(0).random((200, 7, 9)) < densities:
        labels, component_count = ndimage.label(mask)
        result = remove_detached_pixels(mask.T).T  # the input need not be contiguous
        assert result.sum() == max(np.bincount(labels.ravel())[1:], default=0)
        assert len(np.unique(labels[result])) == min(component_count, 1)
        assert not result[~mask].any()
