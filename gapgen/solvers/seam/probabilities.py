"""Normalisation of the seam network's logits to log-probabilities, for training and solving."""

import torch
from torch import Tensor
from torch.nn import functional

from gapgen.solvers.seam.network import Logits

_SINKHORN_ITERATION_COUNT = 4
_MASKED_LOGIT = -1e4


def compute_neighbour_log_probs(logits: Logits, border_count: float) -> Tensor:
    """Return (B, axis, P + 1, P + 1) log-probabilities that piece j follows piece i.

    Index P means "no neighbour". `border_count` is the expected number of pieces that have no
    neighbour in one given direction.
    """
    piece_count = logits.seams.shape[-1]
    is_same_piece = torch.eye(piece_count + 1, dtype=torch.bool, device=logits.seams.device)
    no_predecessor, no_successor = logits.borders.unbind(2)
    matrix = torch.cat([logits.seams, no_successor[..., None]], -1)
    matrix = torch.cat([matrix, functional.pad(no_predecessor, (0, 1))[:, :, None]], -2)
    log_marginals = matrix.new_tensor([1] * piece_count + [border_count]).log()
    return _apply_sinkhorn(matrix.masked_fill(is_same_piece, _MASKED_LOGIT), log_marginals)


def compute_side_log_probs(logits: Logits, border_count: float) -> Tensor:
    """Return (B, 4 P + 1, 4 P + 1) log-probabilities that two sides of rotated pieces touch.

    A side has the index of the view in which it is at the bottom. Index 4 P means "no neighbour".
    `border_count` is the expected total number of sides that have no neighbour.
    """
    side_count = logits.seams.shape[-1]
    side_indices = torch.arange(side_count + 1, device=logits.seams.device)
    # A side is at the top of the view that is rotated by a further 180 degrees.
    opposite_views = side_indices[:-1] ^ 2
    seam_logits = logits.seams[:, 0][..., opposite_views]
    border_logits = (logits.borders[:, 0, 0, opposite_views] + logits.borders[:, 0, 1]) / 2
    matrix = torch.cat([(seam_logits + seam_logits.mT) / 2, border_logits[..., None]], -1)
    matrix = torch.cat([matrix, functional.pad(border_logits, (0, 1))[:, None]], -2)
    log_marginals = matrix.new_tensor([1] * side_count + [border_count]).log()
    is_same_piece = side_indices[:, None] // 4 == side_indices // 4
    return _apply_sinkhorn(matrix.masked_fill(is_same_piece, _MASKED_LOGIT), log_marginals)


def compute_cell_log_probs(logits: Logits) -> Tensor:
    """Return (B, P, cells) log-probabilities, under the constraint of one piece in each cell."""
    return _apply_sinkhorn(logits.cells, logits.cells.new_zeros(1))


def compute_view_log_probs(logits: Logits) -> Tensor:
    """Return (B, 4 P, cells) log-probabilities that a view is upright and belongs in a cell."""
    logits_by_piece = logits.cells.unflatten(1, (-1, 4)).flatten(2)
    return logits_by_piece.log_softmax(-1).view(logits.cells.shape)


def _apply_sinkhorn(logits: Tensor, log_marginals: Tensor) -> Tensor:
    """Scale `logits` in log space, so that each row and each column sums to its marginal."""
    for _ in range(_SINKHORN_ITERATION_COUNT):
        logits = logits.log_softmax(-2) + log_marginals
        logits = logits.log_softmax(-1) + log_marginals[:, None]
    return logits
