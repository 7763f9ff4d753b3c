"""Decoding a model's logits to a one-to-one assignment of pieces to cells."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax

from gapgen.errors import UsageError

# Infinite logits are clipped to this magnitude, so that an assignment always exists.
_MAX_LOGIT = 1e9


def decode_logits(logits: np.ndarray, cell_count: int, distractor_count: int) -> np.ndarray:
    """Return the most likely cell of each piece, such that no cell has two pieces.

    Args:
        logits: Shape (pieces, cell_count), or (pieces, cell_count + 1) if the last class is
            "distractor".
        cell_count: The number of cells.
        distractor_count: The number of pieces to leave out, whose cell is -1.
    """
    piece_count, class_count = logits.shape
    if class_count not in (cell_count, cell_count + 1):
        raise UsageError(
            f"The last dimension of the logits must be the cell count, {cell_count}, or "
            f"{cell_count + 1} with a distractor class, got {class_count}."
        )
    if np.isnan(logits).any():
        raise UsageError("The logits must not contain NaN.")
    log_probabilities = log_softmax(logits.clip(-_MAX_LOGIT, _MAX_LOGIT), axis=1)

    # The matrix is square: it has an extra column for each distractor, and an extra row for each
    # empty cell. An extra row cannot take an extra column.
    size = cell_count + distractor_count
    scores = np.zeros((size, size))
    scores[:piece_count, :cell_count] = log_probabilities[:, :cell_count]
    scores[piece_count:, cell_count:] = -np.inf
    if class_count > cell_count:
        scores[:piece_count, cell_count:] = log_probabilities[:, cell_count:]
    _, columns = linear_sum_assignment(scores, maximize=True)
    return np.where(columns < cell_count, columns, -1)[:piece_count]
