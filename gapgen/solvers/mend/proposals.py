"""Proposing joins from matching runs of contour points, and refining their poses."""

from dataclasses import replace

import cv2
import numpy as np

from gapgen.solvers.mend.contours import Contours
from gapgen.solvers.mend.joins import WINDOW_OFFSETS, ContactGeometry, Joins, Poses

# Facing contours run in opposite directions, so a run of matches is an anti-diagonal.
_RUN_RADIUS = 3
_RUN_KERNEL = np.eye(2 * _RUN_RADIUS + 1, dtype=np.float32)[::-1].copy()
_PEAK_NEIGHBOURHOOD = np.ones((5, 5), np.uint8)
_SEED_OFFSETS = np.arange(-8, 9)  # the points around a peak to which the initial pose is fitted
_SEEDS_PER_PROPOSAL = 3  # many seeds lead to the same pose
_DUPLICATE_DISTANCE = 7.0  # pixels between two poses that count as one

_REFINEMENT_OFFSETS = WINDOW_OFFSETS[::2]
_LEVER_ARM = 30  # pixels; expresses an angle as a length, so that one damping term suits both
_MAX_GAP_CORRECTION = 6  # pixels, in one iteration
_DAMPING = 0.3


def propose_joins(
    contours: Contours,
    keys: np.ndarray,
    queries: np.ndarray,
    piece_pairs: np.ndarray,
    max_joins_per_pair: int,
    gap_width: float,
) -> Joins:
    """Return refined joins at the best-matching runs of contour points of each pair of pieces.

    Args:
        contours: The contours of the puzzle.
        keys: (points, features). Points i and j match with the logit `keys[i] @ queries[j]`.
        queries: (points, features).
        piece_pairs: (pairs, 2) piece indices.
        max_joins_per_pair: The maximum number of joins for each pair.
        gap_width: The expected gap between adjacent pieces, in pixels.
    """
    seed_count = _SEEDS_PER_PROPOSAL * max_joins_per_pair
    point_slices = [contours.get_point_slice(index) for index in range(contours.piece_count)]
    peaks = [
        _find_match_peaks(keys[point_slices[first]] @ queries[point_slices[second]].T, seed_count)
        for first, second in piece_pairs.tolist()
    ]
    first_piece, second_piece = piece_pairs.repeat(seed_count, 0).T
    first_offsets, second_offsets = np.concatenate(peaks, 1)
    first_point = contours.start_indices[first_piece] + first_offsets
    second_point = contours.start_indices[second_piece] + second_offsets

    first_runs = contours.offset_indices(first_point[:, None], _SEED_OFFSETS)
    second_runs = contours.offset_indices(second_point[:, None], -_SEED_OFFSETS)
    match_logits = np.einsum("jpf,jpf->jp", keys[first_runs], queries[second_runs])
    match_weights = 1 / (1 + np.exp(np.clip(-match_logits / 2, -9, 9)))
    taper = np.hanning(len(_SEED_OFFSETS) + 4)[2:-2]
    dilated_points = contours.points + gap_width / 2 * contours.normals
    rotation, translation = fit_poses(
        dilated_points[second_runs], dilated_points[first_runs], match_weights * taper
    )

    seeds = Joins(first_piece, second_piece, rotation, translation, first_point, second_point)
    distinct_joins = _select_distinct_joins(contours, seeds, seed_count, max_joins_per_pair)
    return refine_joins(contours, distinct_joins, gap_width, iteration_count=3)


def fit_poses(points: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Poses:
    """Return the pose that maps each row of `points` onto `targets`, by weighted least squares."""
    weights = weights / weights.sum(1, keepdims=True)
    point_centroids = (points * weights).sum(1)
    target_centroids = (targets * weights).sum(1)
    centred_points = points - point_centroids[:, None]
    centred_targets = targets - target_centroids[:, None]
    covariances = (weights * centred_targets * centred_points.conj()).sum(1)
    rotation = np.exp(1j * np.angle(covariances))
    return Poses(rotation, target_centroids - rotation * point_centroids)


def refine_joins(contours: Contours, joins: Joins, gap_width: float, iteration_count: int) -> Joins:
    """Return `joins` with poses that make the gap `gap_width` wide all along the contact.

    This is point-to-plane ICP. It also moves `first_point` and `second_point` to the middle of the
    contact.
    """
    for _ in range(iteration_count):
        joins = _run_icp_iteration(contours, joins, gap_width)
    contact_middles = joins.transform_points(contours.points[joins.second_point, None])
    nearest_indices, _ = contours.find_nearest_points(joins.first_piece, contact_middles)
    return replace(joins, first_point=nearest_indices[:, 0])


def _find_match_peaks(match_logits: np.ndarray, peak_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the best runs in the match matrix of two closed contours.

    If there are fewer than `peak_count` local maxima, they are repeated.
    """
    radius = _RUN_RADIUS
    wrapped = cv2.copyMakeBorder(match_logits, radius, radius, radius, radius, cv2.BORDER_WRAP)
    run_scores = cv2.filter2D(wrapped, -1, _RUN_KERNEL)[radius:-radius, radius:-radius]
    peaks = np.flatnonzero(run_scores >= cv2.dilate(run_scores, _PEAK_NEIGHBOURHOOD))
    best_peaks = peaks[np.argsort(-run_scores.ravel()[peaks])[:peak_count]]
    return np.divmod(np.resize(best_peaks, peak_count), run_scores.shape[1])


def _select_distinct_joins(
    contours: Contours, joins: Joins, joins_per_pair: int, max_joins_per_pair: int
) -> Joins:
    """Return each pair's first `max_joins_per_pair` joins that duplicate no earlier join."""
    indices = np.arange(len(joins)).reshape(-1, joins_per_pair)
    distances = joins[indices[:, :, None]].compute_pose_distances(joins[indices[:, None]], contours)
    is_distinct = ~np.tril(distances < _DUPLICATE_DISTANCE, -1).any(2)
    return joins[indices[is_distinct & (is_distinct.cumsum(1) <= max_joins_per_pair)]]


def _run_icp_iteration(contours: Contours, joins: Joins, gap_width: float) -> Joins:
    """Return `joins` after one damped Gauss-Newton step on the second piece's x, y and angle."""
    geometry = ContactGeometry.from_window(contours, joins, _REFINEMENT_OFFSETS)
    weights = geometry.compute_contact_weights(gap_width) + 1e-6
    pivots = (weights * geometry.positions).sum(1) / weights.sum(1)
    normals = contours.normals[geometry.nearest_indices]
    angle_derivatives = ((geometry.positions - pivots[:, None]).conj() * normals).imag / _LEVER_ARM
    jacobians = np.stack([normals.real, normals.imag, angle_derivatives], 1)
    weighted_jacobians = jacobians * weights[:, None]
    residuals = np.clip(gap_width - geometry.gaps, -_MAX_GAP_CORRECTION, _MAX_GAP_CORRECTION)
    normal_matrices = weighted_jacobians @ jacobians.mT + _DAMPING * np.eye(3)
    steps = np.linalg.solve(normal_matrices, weighted_jacobians @ residuals[..., None])
    x_step, y_step, angle_step = steps[..., 0].T

    rotation_step = np.exp(1j * angle_step / _LEVER_ARM)
    middle_offsets = np.rint(weights @ _REFINEMENT_OFFSETS / weights.sum(1)).astype(int)
    return replace(
        joins,
        rotation=joins.rotation * rotation_step,
        translation=(joins.translation - pivots) * rotation_step + pivots + x_step + 1j * y_step,
        second_point=contours.offset_indices(joins.second_point, middle_offsets),
    )
