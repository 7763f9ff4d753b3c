"""Iterated greedy search for the assembly with the highest score.

The search merges groups greedily. It then repeatedly removes weak joins and merges again, and
keeps the result whenever the score improves.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gapgen.solvers.mend.assembly import IDENTITY_MOTION, Assembly
from gapgen.solvers.mend.joins import ContactGeometry, Poses, ScoredJoins
from gapgen.solvers.mend.objective import (
    PRIOR_CORRECTION,
    check_collisions,
    compute_evidence,
    estimate_hull_perimeter,
    score_contacts,
)
from gapgen.solvers.mend.scorer import JoinScorer

_CONFIDENT_LOGIT = 3.0  # above this, a join is accepted without evaluating the alternatives
_MIN_CONTACT_LOGIT = -5.5  # above this, a contact between placed pieces becomes a join
_LOGIT_LIMIT = 30  # keeps exponentials finite
_CANDIDATES_PER_STEP = 80
_DUPLICATE_DISTANCE = 14  # pixels within which a join and a candidate are the same join

# Two joins compete if they cover the same contour points.
_MIN_COVERAGE_WEIGHT = 0.3  # the contact weight above which a join covers a point
_MAX_COVERED_FRACTION = 0.4  # of a candidate's contact, by joins that are already accepted

# Costs, in the units of the score.
_MAX_OVERLAP_COST = 7.0
_PERIMETER_COST = 0.025  # for each pixel of a group's hull perimeter
_UNPLACED_PIECE_COST = 6.0  # for each piece outside the largest group, beyond the distractors

# Perturbation. The scales are those of Gumbel noise on logits.
_CANDIDATE_NOISE_SCALE = 0.7
_REMOVAL_NOISE_SCALE = 2
_MAX_REMOVED_JOINS = 14
_TABU_PENALTY = 8


class _Merge(NamedTuple):
    """The effect of accepting one candidate, which merges two groups."""

    score_gain: float
    """From the other contacts, the overlaps and the compactness; without the candidate's logit."""
    joins: ScoredJoins
    """The candidate, followed by the other joins that it creates between the two groups."""


class AssemblySearch:
    """Searches for the assembly of one puzzle, from candidate joins in descending logit order."""

    def __init__(
        self,
        scorer: JoinScorer,
        candidates: ScoredJoins,
        distractor_count: int,
        rng: np.random.Generator,
    ) -> None:
        self._scorer = scorer
        self._contours = scorer.contours
        self._piece_count = scorer.contours.piece_count
        self._distractor_count = distractor_count
        self._rng = rng
        self._candidates = candidates
        self._candidate_weights = np.exp(candidates.logit.clip(max=_LOGIT_LIMIT))
        self._coverage = self._compute_coverage(candidates)
        self._coverage_totals = self._coverage.sum(1).clip(1)
        self._self_competition = (
            self._coverage.multiply(self._coverage).sum(1) * self._candidate_weights
        )

    def find_best_assembly(self, max_iterations: int) -> Assembly:
        """Return the best assembly after up to `max_iterations` perturbations."""
        separate_pieces = Assembly(
            rotations=np.ones(self._piece_count, complex),
            translations=np.zeros(self._piece_count, complex),
            joins=self._candidates[:0],
        )
        initial = self._merge_greedily(separate_pieces, np.zeros(len(self._candidates)))
        best, best_score = self._rescore_assembly(initial)
        for _ in range(max_iterations):
            if self._is_confidently_solved(best):
                break
            perturbed, logit_offsets = self._perturb_assembly(best)
            trial, score = self._rescore_assembly(self._merge_greedily(perturbed, logit_offsets))
            if score > best_score:
                best = trial
                best_score = score
        final, _ = self._rescore_assembly(best)
        return final

    def compute_confidences(self, joins: ScoredJoins) -> np.ndarray:
        """Return the probability of each of `joins`, given the candidates that compete with it."""
        coverage = self._compute_coverage(joins)
        shared_coverage = (coverage @ self._coverage.T).toarray()
        shared_fractions = shared_coverage / coverage.sum(1).clip(1)[:, None]
        shared_fractions[self._match_candidates(joins)] = 0
        logits = joins.logit - np.log1p(shared_fractions @ self._candidate_weights)
        return 1 / (1 + np.exp(-logits.clip(-_LOGIT_LIMIT, _LOGIT_LIMIT)))

    def _is_confidently_solved(self, assembly: Assembly) -> bool:
        """Return whether the confident joins leave at most one extra group for each distractor."""
        confident_joins = assembly.joins[assembly.joins.logit > _CONFIDENT_LOGIT]
        group_count = replace(assembly, joins=confident_joins).compute_group_labels().max() + 1
        return group_count <= 1 + self._distractor_count

    def _count_unplaced_pieces(self, group_labels: np.ndarray) -> int:
        """Return the number of pieces outside the largest group, beyond the distractors."""
        largest_group_size = int(np.bincount(group_labels).max())
        return max(self._piece_count - self._distractor_count - largest_group_size, 0)

    def _compute_coverage(self, joins: ScoredJoins) -> csr_array:
        """Return (joins, points): the contact weight of each contour point in each join."""
        sides = [
            ContactGeometry.from_window(self._contours, side_joins)
            for side_joins in (joins, joins.swap_pieces())
        ]
        point_indices = np.hstack([side.point_indices for side in sides])
        weights = np.hstack(
            [side.compute_contact_weights(self._scorer.gap_width) for side in sides]
        )
        rows, columns = (weights > _MIN_COVERAGE_WEIGHT).nonzero()
        shape = (len(joins), len(self._contours.points))
        return csr_array((weights[rows, columns], (rows, point_indices[rows, columns])), shape)

    def _find_compatible_candidates(self, joins: ScoredJoins) -> np.ndarray:
        """Return a mask of the candidates whose contact is mostly left uncovered by `joins`."""
        point_coverage = self._compute_coverage(joins).sum(0).clip(max=1)
        return self._coverage @ point_coverage < _MAX_COVERED_FRACTION * self._coverage_totals

    def _match_candidates(self, joins: ScoredJoins) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of `joins`, and of the candidates that are the same join."""
        two_way_joins = joins.append_swapped()
        candidates = self._candidates
        has_same_first = two_way_joins.first_piece[:, None] == candidates.first_piece
        has_same_second = two_way_joins.second_piece[:, None] == candidates.second_piece
        join_indices, candidate_indices = (has_same_first & has_same_second).nonzero()
        distances = two_way_joins[join_indices].compute_pose_distances(
            candidates[candidate_indices], self._contours
        )
        is_match = distances < _DUPLICATE_DISTANCE
        return join_indices[is_match] % max(len(joins), 1), candidate_indices[is_match]

    def _perturb_assembly(self, assembly: Assembly) -> tuple[Assembly, np.ndarray]:
        """Return `assembly` without some weak joins, and random offsets for the candidates' logits.

        One of the removed joins is penalised, and one of its pieces is detached completely.
        """
        joins = assembly.joins
        rng = self._rng
        logit_offsets = _CANDIDATE_NOISE_SCALE * rng.gumbel(size=len(self._candidates))
        if not len(joins):
            return assembly, logit_offsets

        weakest_first = np.argsort(joins.logit + _REMOVAL_NOISE_SCALE * rng.gumbel(size=len(joins)))
        removed_indices = weakest_first[: rng.integers(1, min(len(joins), _MAX_REMOVED_JOINS) + 1)]
        tabu_index = rng.choice(removed_indices)
        detached_piece = rng.choice([joins.first_piece[tabu_index], joins.second_piece[tabu_index]])
        is_kept = (joins.first_piece != detached_piece) & (joins.second_piece != detached_piece)
        is_kept[removed_indices] = False
        _, tabu_candidates = self._match_candidates(joins[[tabu_index]])
        logit_offsets[tabu_candidates] -= _TABU_PENALTY
        return replace(assembly, joins=joins[is_kept]), logit_offsets

    def _merge_greedily(self, assembly: Assembly, logit_offsets: np.ndarray) -> Assembly:
        """Merge two groups at a time, until all pieces are placed or no candidate is feasible."""
        first_pieces = self._candidates.first_piece
        second_pieces = self._candidates.second_piece
        is_feasible = self._find_compatible_candidates(assembly.joins)
        merges: dict[int, _Merge] = {}  # by candidate index; valid until either group changes
        while True:
            group_labels = assembly.compute_group_labels()
            is_feasible &= group_labels[first_pieces] != group_labels[second_pieces]
            if not is_feasible.any() or not self._count_unplaced_pieces(group_labels):
                return assembly

            logits = self._compute_competitive_logits(is_feasible) + logit_offsets
            shortlist_size = 1 if logits.max() > _CONFIDENT_LOGIT else _CANDIDATES_PER_STEP
            shortlist = np.argsort(-logits)[: min(shortlist_size, is_feasible.sum())].tolist()
            unevaluated = np.array([index for index in shortlist if index not in merges], int)
            merges |= self._evaluate_merges(assembly, group_labels, unevaluated)
            is_feasible[[index for index in shortlist if index not in merges]] = False

            scores = {
                index: logits[index] + merge.score_gain
                for index, merge in merges.items()
                if is_feasible[index]
            }
            if not scores:
                continue
            best_index = max(scores, key=lambda index: scores[index])
            new_joins = merges[best_index].joins
            assembly = assembly.merge_groups(self._contours, new_joins)
            is_feasible &= self._find_compatible_candidates(new_joins)

            merged_labels = group_labels[[first_pieces[best_index], second_pieces[best_index]]]
            is_merged_piece = np.isin(group_labels, merged_labels)
            is_stale = is_merged_piece[first_pieces] | is_merged_piece[second_pieces]
            merges = {index: merge for index, merge in merges.items() if not is_stale[index]}

    def _compute_competitive_logits(self, is_feasible: np.ndarray) -> np.ndarray:
        """Return each feasible candidate's logit relative to its competitors, and else -inf."""
        point_weights = self._coverage.T @ np.where(is_feasible, self._candidate_weights, 0)
        competition = (self._coverage @ point_weights - self._self_competition).clip(0)
        logits = self._candidates.logit - np.log1p(competition / self._coverage_totals)
        return np.where(is_feasible, logits, -np.inf)

    def _evaluate_merges(
        self, assembly: Assembly, group_labels: np.ndarray, candidate_indices: np.ndarray
    ) -> dict[int, _Merge]:
        """Return the merge for each of `candidate_indices` that causes no excessive overlap."""
        joins = self._candidates[candidate_indices]
        is_fixed = group_labels == group_labels[joins.first_piece, None]
        is_moved = group_labels == group_labels[joins.second_piece, None]
        pair_mask = is_fixed[:, :, None] & is_moved[:, None]
        pair_mask[np.arange(len(joins)), joins.first_piece, joins.second_piece] = False
        motions = assembly.compute_motions(joins)
        pair_rows, pairs = assembly.find_nearby_pairs(self._contours, pair_mask, motions)

        collisions = check_collisions(self._scorer, pairs)
        overlap_costs = np.bincount(pair_rows, collisions.overlap_costs, len(joins)).astype(float)
        is_acceptable = overlap_costs < _MAX_OVERLAP_COST
        is_scored = collisions.is_touching & is_acceptable[pair_rows]
        contacts = score_contacts(self._scorer, collisions.pairs[is_scored])
        contact_rows = pair_rows[is_scored]
        gains = np.bincount(contact_rows, compute_evidence(contacts), len(joins)) - overlap_costs

        extents = self._compute_merged_extents(assembly, motions, is_moved)
        gains += _PERIMETER_COST * _compute_perimeter_reduction(extents, is_fixed, is_moved)
        # The candidate's logit already accounts for the compactness of its two pieces.
        is_first = np.arange(self._piece_count) == joins.first_piece[:, None]
        is_second = np.arange(self._piece_count) == joins.second_piece[:, None]
        gains -= _PERIMETER_COST * _compute_perimeter_reduction(extents, is_first, is_second)

        is_join = contacts.logit > _MIN_CONTACT_LOGIT
        return {
            int(candidate_indices[row]): _Merge(
                gains[row], joins[[row]] + contacts[is_join & (contact_rows == row)]
            )
            for row in np.flatnonzero(is_acceptable)
        }

    def _compute_merged_extents(
        self, assembly: Assembly, motions: Poses, is_moved: np.ndarray
    ) -> np.ndarray:
        """Return the pieces' extents, with each motion applied to its row of `is_moved`."""
        current_extents = assembly.compute_extents(self._contours, IDENTITY_MOTION)
        moved_extents = assembly.compute_extents(self._contours, motions)
        return np.where(is_moved[..., None], moved_extents, current_extents)

    def _rescore_assembly(self, assembly: Assembly) -> tuple[Assembly, float]:
        """Score every contact within each group again, and return the result and its total score.

        The result has the new contacts as its joins, and optimised poses.
        """
        group_labels = assembly.compute_group_labels()
        pair_mask = np.triu(group_labels[:, None] == group_labels, 1)[None]
        _, pairs = assembly.find_nearby_pairs(self._contours, pair_mask, IDENTITY_MOTION)
        collisions = check_collisions(self._scorer, pairs)
        contacts = score_contacts(self._scorer, collisions.pairs[collisions.is_touching])

        # Every existing join is kept, so that no group splits.
        was_joined = self._find_shared_pairs(contacts, assembly.joins)
        unscored_joins = assembly.joins[~self._find_shared_pairs(assembly.joins, contacts)]
        joins = contacts[was_joined | (contacts.logit > _MIN_CONTACT_LOGIT)] + unscored_joins

        score = (
            compute_evidence(contacts).sum()
            + np.minimum(unscored_joins.logit + PRIOR_CORRECTION, 0).sum()
            - collisions.overlap_costs.sum()
        )
        score -= _UNPLACED_PIECE_COST * self._count_unplaced_pieces(group_labels)
        is_member = group_labels == np.unique(group_labels)[:, None]
        extents = assembly.compute_extents(self._contours, IDENTITY_MOTION)
        score -= _PERIMETER_COST * estimate_hull_perimeter(extents, is_member).sum()
        return replace(assembly, joins=joins).optimise_poses(self._contours), float(score)

    def _find_shared_pairs(self, joins: ScoredJoins, other_joins: ScoredJoins) -> np.ndarray:
        """Return a mask of the `joins` whose two pieces also form one of `other_joins`."""
        adjacency = np.zeros((self._piece_count, self._piece_count), bool)
        adjacency[other_joins.first_piece, other_joins.second_piece] = True
        return (adjacency | adjacency.T)[joins.first_piece, joins.second_piece]


def _compute_perimeter_reduction(
    extents: np.ndarray, is_first_member: np.ndarray, is_second_member: np.ndarray
) -> np.ndarray:
    """Return the hull perimeters of two sets of pieces, minus the hull perimeter of their union."""
    return (
        estimate_hull_perimeter(extents, is_first_member)
        + estimate_hull_perimeter(extents, is_second_member)
        - estimate_hull_perimeter(extents, is_first_member | is_second_member)
    )
