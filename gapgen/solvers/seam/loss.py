"""The seam solver's training losses."""

import torch
from torch import Tensor

from gapgen.solvers.seam.network import Logits
from gapgen.solvers.seam.probabilities import (
    compute_cell_log_probs,
    compute_neighbour_log_probs,
    compute_side_log_probs,
    compute_view_log_probs,
)

_CELL_LOSS_WEIGHT = 0.4


def compute_upright_loss(logits: Logits, positions: Tensor, column_count: int) -> Tensor:
    """Return the cross-entropy of the ground-truth neighbours and cells of upright pieces.

    `positions` has shape (B, P), with -1 for a distractor. Every side that has no neighbour is
    labelled as a border.
    """
    is_successor = _compute_successor_mask(positions, column_count)
    has_no_successor = ~is_successor.any(-1)
    has_no_predecessor = ~is_successor.any(-2)
    border_count = has_no_successor.sum(-1).float().mean().item()

    log_probs = compute_neighbour_log_probs(logits, border_count)
    trailing_border_sum = (log_probs[:, :, :-1, -1] * has_no_successor).sum()
    leading_border_sum = (log_probs[:, :, -1, :-1] * has_no_predecessor).sum()
    border_sum = trailing_border_sum + leading_border_sum
    seam_sum = (log_probs[:, :, :-1, :-1] * is_successor).sum()
    # A seam involves two sides, and a border only one.
    seam_log_likelihood = (seam_sum + border_sum / 2) / has_no_successor.numel()

    cell_log_probs = compute_cell_log_probs(logits).gather(-1, positions.clamp(min=0)[..., None])
    return -(seam_log_likelihood + _CELL_LOSS_WEIGHT * cell_log_probs[positions >= 0].mean())


def compute_rotated_loss(
    logits: Logits, positions: Tensor, quarter_rotations: Tensor, column_count: int
) -> Tensor:
    """Return the cross-entropy of the ground-truth adjacent sides, cells and orientations.

    `quarter_rotations` is (B, P): how many quarter rotations were applied to each piece.
    """
    batch_size, piece_count = positions.shape
    upright_rotations = -quarter_rotations % 4
    first_views = 4 * torch.arange(piece_count, device=quarter_rotations.device)

    puzzle, axis, piece, successor = _compute_successor_mask(positions, column_count).nonzero().T
    trailing_sides = first_views[piece] + (upright_rotations[puzzle, piece] - axis) % 4
    leading_sides = first_views[successor] + (upright_rotations[puzzle, successor] + 2 - axis) % 4
    no_neighbour_index = 4 * piece_count
    adjacent_sides = positions.new_full((batch_size, 4 * piece_count), no_neighbour_index)
    adjacent_sides[puzzle, trailing_sides] = leading_sides
    adjacent_sides[puzzle, leading_sides] = trailing_sides

    border_count = (adjacent_sides == no_neighbour_index).sum().item() / batch_size
    side_log_probs = compute_side_log_probs(logits, border_count)
    seam_log_probs = side_log_probs[:, :-1].gather(-1, adjacent_sides[..., None])[..., 0]
    cell_log_probs = compute_view_log_probs(logits)[
        torch.arange(batch_size)[:, None], first_views + upright_rotations, positions
    ]
    return -(seam_log_probs.mean() + _CELL_LOSS_WEIGHT / 2 * cell_log_probs[positions >= 0].mean())


def _compute_successor_mask(positions: Tensor, column_count: int) -> Tensor:
    """Return (B, axis, P, P): whether piece j directly follows piece i in the ground truth."""
    position_differences = positions[:, None] - positions[:, :, None]
    is_below = position_differences == column_count
    is_right = (position_differences == 1) & (positions[:, None] % column_count > 0)
    is_target_piece = positions >= 0
    is_target_pair = is_target_piece[:, :, None] & is_target_piece[:, None]
    return torch.stack([is_below, is_right], 1) & is_target_pair[:, None]
