"""The terms of an assembly's score: contacts, overlaps and compactness.

Scores and costs are in the units of log-odds, so they can be summed.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gapgen.solvers.mend.contours import POINT_SPACING
from gapgen.solvers.mend.joins import ContactGeometry, Joins, ScoredJoins
from gapgen.solvers.mend.proposals import refine_joins
from gapgen.solvers.mend.scorer import JoinScorer

PRIOR_CORRECTION = 7.0
"""Removes the low prior of a proposal from a join's logit, which leaves a log-likelihood ratio."""

_OVERLAP_COST_PER_AREA = 1 / 50  # for each square pixel that is deeper than the tolerance

# Lengths, in pixels.
_OVERLAP_TOLERANCE = 2.5
_CONTACT_TOLERANCE = 3  # beyond the gap width
_MIN_CONTACT_LENGTH = 14.0  # shorter contacts are not scored by the network
_TYPICAL_POSE_DRIFT = 8.0  # between a join's best pose and the pose that its group imposes
_ACCIDENTAL_CONTACT_SCALE = 100.0  # each such length makes an accidental contact e times rarer

_ACCIDENTAL_CONTACT_COST = 0.7  # at zero length


class Collisions(NamedTuple):
    """The result of `check_collisions`, with one element for each pair of pieces."""

    overlap_costs: np.ndarray
    is_touching: np.ndarray
    pairs: Joins
    """The pairs, with `second_point` moved to where their contact is closest."""


def check_collisions(scorer: JoinScorer, pairs: Joins) -> Collisions:
    """Measure the overlap and contact of `pairs` on their sample points, without the network."""
    contours = scorer.contours
    two_way_pairs = pairs.append_swapped()
    sample_indices = contours.sample_indices[two_way_pairs.second_piece]
    geometry = ContactGeometry.from_joins(contours, two_way_pairs, sample_indices)
    perimeters = POINT_SPACING * contours.point_counts[two_way_pairs.second_piece]
    sample_spacings = perimeters / sample_indices.shape[1]

    overlap_depths = np.maximum(-geometry.gaps - _OVERLAP_TOLERANCE, 0)
    overlap_areas = (overlap_depths.sum(1) * sample_spacings).reshape(2, -1).mean(0)

    weights = geometry.compute_contact_weights(scorer.gap_width + _CONTACT_TOLERANCE)[: len(pairs)]
    contact_lengths = weights.sum(1) * sample_spacings[: len(pairs)]
    smoothed_weights = weights + np.roll(weights, 1, 1) + np.roll(weights, -1, 1)
    contact_points = contours.sample_indices[pairs.second_piece, smoothed_weights.argmax(1)]
    return Collisions(
        overlap_costs=_OVERLAP_COST_PER_AREA * overlap_areas,
        is_touching=contact_lengths > _MIN_CONTACT_LENGTH,
        pairs=replace(pairs, second_point=contact_points),
    )


def score_contacts(scorer: JoinScorer, pairs: Joins) -> ScoredJoins:
    """Score the best join near each touching pair, penalised by its distance from the pair."""
    refined_pairs = refine_joins(scorer.contours, pairs, scorer.gap_width, iteration_count=2)
    joins = scorer.score_joins(refined_pairs)
    pose_drifts = joins.compute_pose_distances(pairs, scorer.contours)
    return replace(joins, logit=joins.logit - np.square(pose_drifts / _TYPICAL_POSE_DRIFT))


def compute_evidence(joins: ScoredJoins) -> np.ndarray:
    """Return each contact's term in the score of an assembly.

    A contact is either a correct join or accidental. The term is negative for a long contact that
    is not a join.
    """
    accidental_score = -joins.contact_length / _ACCIDENTAL_CONTACT_SCALE - _ACCIDENTAL_CONTACT_COST
    return np.logaddexp(joins.logit + PRIOR_CORRECTION, accidental_score)


def estimate_hull_perimeter(extents: np.ndarray, is_member: np.ndarray) -> np.ndarray:
    """Return the perimeter of the convex hull of a set of pieces, by Cauchy's formula.

    Args:
        extents: (..., pieces, directions), from `Assembly.compute_extents`.
        is_member: (..., pieces) booleans that select the set.
    """
    hull_extents = np.where(is_member[..., None], extents, -np.inf).max(-2)
    return 2 * np.pi * hull_extents.mean(-1)
