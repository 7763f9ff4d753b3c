"""The prediction-based dissimilarity of Pomeranz, Shemesh and Ben-Shahar (2011)."""

import numpy as np
from skimage.color import rgb2lab

from gapgen.solvers.interface import Task

# The exponents of the paper's (L_p)^q norm.
_P = 0.3
_Q = 1 / 16


def compute_dissimilarities(task: Task) -> np.ndarray:
    """Return (2, N, N) dissimilarities between the pieces, as square tiles without alpha.

    Entry (0, i, j) is for j below i, and entry (1, i, j) is for j to the right of i. The pieces
    are followed by a placeholder for each missing piece, which has the median dissimilarity to
    everything. The diagonal is larger than every other entry.
    """
    tiles = task.pieces[..., :3]
    vertical = _compute_vertical_dissimilarities(tiles)
    horizontal = _compute_vertical_dissimilarities(tiles.transpose(0, 2, 1, 3))
    dissimilarities = np.stack([vertical, horizontal])
    padding = (0, task.missing)
    dissimilarities = np.pad(
        dissimilarities, ((0, 0), padding, padding), constant_values=np.median(dissimilarities)
    )
    is_diagonal = np.eye(dissimilarities.shape[1], dtype=bool)
    dissimilarities[:, is_diagonal] = dissimilarities.max() + 1
    return dissimilarities


def _compute_vertical_dissimilarities(tiles: np.ndarray) -> np.ndarray:
    """Return (N, N): the error of extrapolating linearly across the seam, from both tiles."""
    top_rows, second_rows, second_last_rows, bottom_rows = (
        rgb2lab(tiles[:, row]).reshape(len(tiles), -1).astype(np.float32) for row in (0, 1, -2, -1)
    )
    predictions_below = 2 * bottom_rows - second_last_rows
    predictions_above = 2 * top_rows - second_rows
    errors = []
    for prediction_below, bottom_row in zip(predictions_below, bottom_rows, strict=True):
        downward_errors = np.abs(prediction_below - top_rows) ** _P
        upward_errors = np.abs(predictions_above - bottom_row) ** _P
        errors.append((downward_errors + upward_errors).sum(1))
    return np.array(errors, np.float64) ** (_Q / _P)
