"""Boolean masks with known geometry."""

import numpy as np
from scipy.ndimage import gaussian_filter

Y, X = np.mgrid[:128, :128] - 63.5
SQUARE = np.ones((128, 128), bool)
DISK = np.hypot(X, Y) <= 60
CROSS = (np.abs(X) < 20) | (np.abs(Y) < 20)


def create_notched_square(depth, width=10):
    mask = SQUARE.copy()
    mask[:depth, 50 : 50 + width] = False
    return mask


def create_lobed_disk(lobe_count, amplitude):
    return np.hypot(X, Y) <= 55 + amplitude * np.cos(lobe_count * np.arctan2(Y, X))


def create_degenerate_masks():
    """Return small masks of noise, and an empty mask, a pixel and two lines."""
    rng = np.random.default_rng(0)
    noise_masks = [gaussian_filter(rng.normal(size=(32, 32)), 0.7) > 0 for _ in range(30)]
    return [
        *noise_masks,
        np.zeros((4, 4), bool),
        np.ones((1, 1), bool),
        np.ones((1, 2), bool),
        np.eye(9, dtype=bool),
    ]
