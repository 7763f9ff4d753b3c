"""Running the network on one puzzle: proposing joins, scoring them and correcting their poses."""

from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from gapgen.images.geometry.pose import to_complex
from gapgen.solvers.mend.contours import POINT_SPACING, Contours
from gapgen.solvers.mend.joins import Joins, Poses, ScoredJoins
from gapgen.solvers.mend.network import JoinPredictions, MendNetwork
from gapgen.solvers.mend.proposals import fit_poses, propose_joins

_BATCH_SIZE = 256
_PROPOSAL_BUDGET = 2400  # for the whole puzzle, within the next two limits
_MIN_PROPOSALS_PER_PAIR = 8
_MAX_PROPOSALS_PER_PAIR = 30
_CANDIDATES_PER_PIECE = 60
_MAX_UPRIGHT_ANGLE = np.radians(15)
_DUPLICATE_DISTANCE = 6  # pixels between two corrected poses that count as one
_CONTACT_TOLERANCE = 2  # pixels beyond the gap width that count towards a contact's length


class JoinScorer:
    """Proposes and scores joins between the pieces of one puzzle.

    Attributes:
        contours: The contours of the puzzle.
        gap_width: The estimated gap between adjacent pieces, in pixels.
    """

    def __init__(self, network: MendNetwork, contours: Contours) -> None:
        self._network = network
        self._embeddings = network.embed_points(contours)
        self.contours = contours
        self.gap_width = self._embeddings.get_nonnegative_gap_width()

    def find_candidates(self, is_upright: bool) -> ScoredJoins:
        """Return each piece's most probable joins, without duplicates and by descending logit.

        If `is_upright`, the pieces are known to be unrotated, and joins that rotate are dropped.
        """
        piece_pairs = np.transpose(np.triu_indices(self.contours.piece_count, 1))
        budget_per_pair = _PROPOSAL_BUDGET // len(piece_pairs)
        proposals = propose_joins(
            self.contours,
            keys=self._embeddings.keys.cpu().numpy(),
            queries=self._embeddings.queries.cpu().numpy(),
            piece_pairs=piece_pairs,
            max_joins_per_pair=int(
                np.clip(budget_per_pair, _MIN_PROPOSALS_PER_PAIR, _MAX_PROPOSALS_PER_PAIR)
            ),
            gap_width=self.gap_width,
        )
        candidates = self.score_joins(proposals)
        candidates = candidates[np.argsort(-candidates.logit)]
        if is_upright:
            candidates = candidates[np.abs(np.angle(candidates.rotation)) < _MAX_UPRIGHT_ANGLE]
        return self._remove_duplicates(self._select_best_per_piece(candidates))

    def score_joins(self, joins: Joins) -> ScoredJoins:
        """Return `joins` with their scores, and with the poses that the network predicts."""
        if not len(joins):
            return ScoredJoins.from_joins(joins, logit=np.empty(0), contact_length=np.empty(0))
        starts = range(0, len(joins), _BATCH_SIZE)
        return reduce(
            add, (self._score_batch(joins[start : start + _BATCH_SIZE]) for start in starts)
        )

    def _score_batch(self, joins: Joins) -> ScoredJoins:
        predictions = self._network.score_joins(
            self.contours, self._embeddings, joins, self.gap_width
        )
        rotation, translation = self._fit_corrected_poses(joins, predictions)
        contact_weights = predictions.geometry.compute_contact_weights(
            self.gap_width + _CONTACT_TOLERANCE
        )
        return ScoredJoins.from_joins(
            replace(joins, rotation=rotation, translation=translation),
            logit=predictions.logits.cpu().numpy(),
            contact_length=POINT_SPACING * contact_weights[: len(joins)].sum(1),
        )

    def _fit_corrected_poses(self, joins: Joins, predictions: JoinPredictions) -> Poses:
        """Fit each pose to the corrected points of both pieces, weighted by inverse variance."""
        point_indices = predictions.geometry.point_indices
        rotations = np.concatenate([joins.rotation, joins.rotation.conj()])[:, None]
        corrections = to_complex(predictions.corrections.cpu().numpy())
        normals = self.contours.normals[point_indices]
        targets = predictions.geometry.positions + corrections * normals * rotations
        weights = np.exp(-2 * predictions.log_uncertainties.cpu().numpy())

        # Each target is in the frame of the other piece.
        second_points, first_points = np.split(self.contours.points[point_indices], 2)
        second_targets, first_targets = np.split(targets, 2)
        return fit_poses(
            points=np.hstack([second_points, first_targets]),
            targets=np.hstack([second_targets, first_points]),
            weights=np.hstack(np.split(weights, 2)),
        )

    def _select_best_per_piece(self, sorted_joins: ScoredJoins) -> ScoredJoins:
        """Return the joins that are among the best `_CANDIDATES_PER_PIECE` of either piece."""
        pieces = np.arange(self.contours.piece_count)[:, None]
        has_piece = (pieces == sorted_joins.first_piece) | (pieces == sorted_joins.second_piece)
        ranks = has_piece.cumsum(1)
        return sorted_joins[(has_piece & (ranks <= _CANDIDATES_PER_PIECE)).any(0)]

    def _remove_duplicates(self, sorted_joins: ScoredJoins) -> ScoredJoins:
        """Return the joins whose pose differs from that of every better join of the same pair."""
        pair_ids = sorted_joins.first_piece * self.contours.piece_count + sorted_joins.second_piece
        better, worse = np.triu(pair_ids[:, None] == pair_ids, 1).nonzero()
        distances = sorted_joins[better].compute_pose_distances(sorted_joins[worse], self.contours)
        duplicates = worse[distances < _DUPLICATE_DISTANCE]
        return sorted_joins[np.setdiff1d(np.arange(len(sorted_joins)), duplicates)]
