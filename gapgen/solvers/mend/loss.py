"""The mend solver's training loss: which points are in contact, and which joins are correct."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gapgen.images.geometry.contacts import find_nearest_points
from gapgen.images.geometry.pose import to_complex, to_xy
from gapgen.solvers.mend.contours import Contours
from gapgen.solvers.mend.joins import Joins, Poses
from gapgen.solvers.mend.network import JoinPredictions, MendNetwork, PointEmbeddings
from gapgen.solvers.mend.proposals import propose_joins

# Lengths, in pixels.
_DISTRACTOR_SPACING = 5000  # moves each distractor far from every other piece
_MAX_CONTACT_GAP = 16.0
_SAMPLING_GAP_BIAS = 0.7  # the points of two contours are staggered, which adds to their distance
_CORRECT_JOIN_ERROR = 12.0  # the pose error at which a join's soft label is 0.5
_CORRECTABLE_JOIN_ERROR = 22.0  # the pose error below which corrections are trained

_MAX_CONTACT_COSINE = -0.5  # between the normals of two points in contact
_MATCH_LOGIT_BIAS = -4  # relative to "no match", whose logit is 0
_MASKED_LOGIT = -30
_SAMPLED_PAIR_COUNT = 14
_JOINS_PER_PAIR = 6

_UNMATCHED_POINT_WEIGHT = 0.3
_GAP_LOSS_WEIGHT = 0.1
_CLASSIFICATION_LOSS_WEIGHT = 1 / 8
_CORRECTION_LOSS_WEIGHT = 0.05


def compute_puzzle_loss(
    network: MendNetwork,
    contours: Contours,
    rotation_degrees: np.ndarray,
    centers: np.ndarray,
    is_target_piece: np.ndarray,
) -> Tensor:
    """Return the loss on one puzzle, whose ground truth is in the last three arguments.

    The pairs of pieces whose joins are scored are sampled with torch's global generator.
    """
    distractor_translations = -_DISTRACTOR_SPACING * (1 + np.arange(contours.piece_count))
    true_poses = Poses(
        rotation=np.exp(1j * np.radians(rotation_degrees.astype(float))),
        translation=np.where(is_target_piece, to_complex(centers), distractor_translations),
    )
    match_indices, match_distances = _find_true_matches(contours, true_poses)
    embeddings = network.embed_points(contours)
    loss = _compute_matching_loss(contours, embeddings, match_indices)
    has_match = match_indices >= 0
    if has_match.any():
        true_gap_width = np.median(match_distances[has_match]) - _SAMPLING_GAP_BIAS
        loss = loss + _GAP_LOSS_WEIGHT * (embeddings.gap_width - true_gap_width).abs()

    all_pairs = np.transpose(np.triu_indices(contours.piece_count, 1))
    gap_width = embeddings.get_nonnegative_gap_width()
    joins = propose_joins(
        contours,
        keys=embeddings.keys.detach().cpu().numpy(),
        queries=embeddings.queries.detach().cpu().numpy(),
        piece_pairs=all_pairs[torch.randperm(len(all_pairs))[:_SAMPLED_PAIR_COUNT].numpy()],
        max_joins_per_pair=_JOINS_PER_PAIR,
        gap_width=gap_width,
    )
    predictions = network.score_joins(contours, embeddings, joins, gap_width)
    return loss + _compute_join_loss(contours, predictions, joins, true_poses)


def _find_true_matches(contours: Contours, true_poses: Poses) -> tuple[np.ndarray, np.ndarray]:
    """Return the point that each point faces in the ground truth, or -1, and its distance."""
    piece_indices = contours.piece_indices
    rotations = true_poses.rotation[piece_indices]
    assembled_points = rotations * contours.points + true_poses.translation[piece_indices]
    outlines = np.split(assembled_points, contours.start_indices[1:])
    match_indices, match_distances = find_nearest_points(outlines, _MAX_CONTACT_GAP)
    normals = rotations * contours.normals
    match_indices[(normals * normals[match_indices].conj()).real > _MAX_CONTACT_COSINE] = -1
    return match_indices, match_distances


def _compute_matching_loss(
    contours: Contours, embeddings: PointEmbeddings, match_indices: np.ndarray
) -> Tensor:
    """Return the cross-entropy of every second point's match among the other pieces' points.

    The true match and its two neighbours are all correct. "No match" is a further class.
    """
    device = embeddings.keys.device
    true_matches = match_indices[::2]
    has_match = true_matches >= 0
    is_same_piece = contours.piece_indices[::2, None] == contours.piece_indices
    logits = embeddings.keys[::2] @ embeddings.queries.T + _MATCH_LOGIT_BIAS
    logits = logits.masked_fill(torch.as_tensor(is_same_piece, device=device), _MASKED_LOGIT)
    log_partitions = functional.softplus(logits.logsumexp(1))

    correct_indices = contours.offset_indices(true_matches[:, None], np.arange(-1, 2))
    correct_logits = logits.gather(1, torch.as_tensor(correct_indices, device=device)).logsumexp(1)
    correct_logits = correct_logits.where(torch.as_tensor(has_match, device=device), 0)
    weights = log_partitions.new_tensor(np.where(has_match, 1, _UNMATCHED_POINT_WEIGHT))
    return ((log_partitions - correct_logits) * weights).sum() / weights.sum()


def _compute_join_loss(
    contours: Contours, predictions: JoinPredictions, joins: Joins, true_poses: Poses
) -> Tensor:
    """Return the classification loss of all `joins`, plus the correction loss of the close ones."""
    true_joins = _apply_true_poses(joins, true_poses)
    pose_errors = joins.compute_pose_distances(true_joins, contours)
    soft_labels = 1 / (1 + np.exp(np.minimum((pose_errors - _CORRECT_JOIN_ERROR) / 2, 30)))
    loss = _CLASSIFICATION_LOSS_WEIGHT * functional.binary_cross_entropy_with_logits(
        predictions.logits, predictions.logits.new_tensor(soft_labels), reduction="sum"
    )

    rows = np.flatnonzero(np.tile(pose_errors < _CORRECTABLE_JOIN_ERROR, 2)).tolist()
    if not rows:
        return loss
    point_indices = predictions.geometry.point_indices[rows]
    true_positions = true_joins.append_swapped()[rows].transform_points(
        contours.points[point_indices]
    )
    displacements = true_positions - predictions.geometry.positions[rows]
    # Rotate each displacement into the frame of its piece, and then into that of its normal.
    displacements = displacements / joins.append_swapped().rotation[rows, None]
    true_corrections = to_xy(displacements * contours.normals[point_indices].conj())

    residuals = predictions.corrections[rows] - predictions.corrections.new_tensor(true_corrections)
    errors = (residuals.square().sum(-1) + 0.05).sqrt()  # the offset keeps the gradient finite at 0
    # The negative log-likelihood of a Laplace distribution with the predicted scale.
    log_scales = predictions.log_uncertainties[rows]
    point_losses = errors * (-log_scales).exp() + log_scales
    return loss + _CORRECTION_LOSS_WEIGHT * point_losses.mean(1).sum()


def _apply_true_poses(joins: Joins, true_poses: Poses) -> Joins:
    """Return `joins` with the ground-truth relative poses of their pieces."""
    rotations, translations = true_poses
    to_first_frame = rotations[joins.first_piece].conj()
    offsets = translations[joins.second_piece] - translations[joins.first_piece]
    return replace(
        joins,
        rotation=rotations[joins.second_piece] * to_first_frame,
        translation=offsets * to_first_frame,
    )
