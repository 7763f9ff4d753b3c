"""A partial solution: the poses of all pieces, and the joins that connect them into groups."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gapgen.images.geometry.pose import to_xy
from gapgen.solvers.mend.contours import POINT_SPACING, SUPPORT_DIRECTIONS, Contours
from gapgen.solvers.mend.joins import Joins, Poses, ScoredJoins

IDENTITY_MOTION = Poses(rotation=np.ones(1, complex), translation=np.zeros(1, complex))
"""A single motion that leaves every piece where it is."""

# Pose optimisation constrains two points of each join, on either side of the contact's middle.
_CONSTRAINT_SPAN = 0.35  # the offset of those points, as a fraction of the contact's length
_MIN_CONSTRAINT_OFFSET = 3  # contour points
_LEVER_ARM = 50  # pixels; expresses an angle as a length, so that one damping term suits both
_DAMPING = 1e-3


@dataclass(frozen=True)
class Assembly:
    """The poses of the pieces, and the accepted joins between them.

    A group is a connected component of the joins, and has a coordinate frame of its own. Point z
    of piece i lies at `rotations[i] * z + translations[i]` in the frame of its group. A motion is
    a rigid transform from the frame of one group to that of another.
    """

    rotations: np.ndarray
    translations: np.ndarray
    joins: ScoredJoins

    def compute_group_labels(self) -> np.ndarray:
        """Return the index of each piece's group."""
        piece_count = len(self.rotations)
        edges = (self.joins.first_piece, self.joins.second_piece)
        adjacency = coo_array((np.ones(len(self.joins)), edges), (piece_count, piece_count))
        _, group_labels = connected_components(adjacency)
        return group_labels

    def compute_motions(self, joins: Joins) -> Poses:
        """Return, for each of `joins`, the motion of the second piece's group that realises it."""
        first, second = joins.first_piece, joins.second_piece
        rotation = self.rotations[first] * joins.rotation * self.rotations[second].conj()
        second_origins = self.rotations[first] * joins.translation + self.translations[first]
        return Poses(rotation, second_origins - rotation * self.translations[second])

    def find_nearby_pairs(
        self, contours: Contours, pair_mask: np.ndarray, motions: Poses
    ) -> tuple[np.ndarray, Joins]:
        """Return the pairs of pieces whose bounding circles intersect under each of `motions`.

        Args:
            contours: The contours of the puzzle.
            pair_mask: (motions, pieces, pieces). Entry (m, i, j) selects the pair in which piece i
                is fixed and piece j undergoes motion m.
            motions: The motions to test.

        Returns:
            The index of each pair's motion, and the pairs' relative poses as joins. Their
            `first_point` and `second_point` are arbitrary points of the two pieces.
        """
        centroids = self.rotations * contours.centroids + self.translations
        moved_centroids = motions.rotation[:, None] * centroids + motions.translation[:, None]
        distances = np.abs(centroids[:, None] - moved_centroids[:, None])
        is_near = distances < contours.max_radii[:, None] + contours.max_radii
        motion_indices, first, second = (pair_mask & is_near).nonzero()

        motion_rotations = motions.rotation[motion_indices]
        second_origins = motion_rotations * self.translations[second]
        second_origins += motions.translation[motion_indices]
        to_first_frame = self.rotations[first].conj()
        pairs = Joins(
            first_piece=first,
            second_piece=second,
            rotation=motion_rotations * self.rotations[second] * to_first_frame,
            translation=(second_origins - self.translations[first]) * to_first_frame,
            first_point=contours.start_indices[first],
            second_point=contours.start_indices[second],
        )
        return motion_indices, pairs

    def compute_extents(self, contours: Contours, motions: Poses) -> np.ndarray:
        """Return (motions, pieces, directions): the support function of each moved piece."""
        sample_points = contours.points[contours.sample_indices[:, ::2]]
        points = self.rotations[:, None] * sample_points + self.translations[:, None]
        # Rotating the directions is cheaper than rotating the points.
        directions = (motions.rotation[:, None] * SUPPORT_DIRECTIONS).astype(np.complex64)
        projections = np.einsum(
            "mdk,psk->mpds",  # motion, direction, coordinate, piece, sample point
            to_xy(directions.conj()),
            to_xy(points.astype(np.complex64)),
            optimize=True,
        )
        translation_projections = (motions.translation[:, None] * SUPPORT_DIRECTIONS).real
        return projections.max(-1) + translation_projections[:, None]

    def merge_groups(self, contours: Contours, new_joins: ScoredJoins) -> Self:
        """Return the assembly with `new_joins`, which all connect the same two groups.

        The first of `new_joins` determines the motion of its second piece's group.
        """
        (rotation,), (translation,) = self.compute_motions(new_joins[:1])
        group_labels = self.compute_group_labels()
        is_moved = group_labels == group_labels[new_joins.second_piece[0]]
        moved_translations = rotation * self.translations + translation
        merged = replace(
            self,
            rotations=np.where(is_moved, rotation * self.rotations, self.rotations),
            translations=np.where(is_moved, moved_translations, self.translations),
            joins=self.joins + new_joins,
        )
        return merged.optimise_poses(contours) if len(new_joins) > 1 else merged

    def optimise_poses(self, contours: Contours) -> Self:
        """Return the assembly after one Gauss-Newton step of pose-graph optimisation.

        Joins that form a cycle disagree slightly, and this distributes the error among them.
        """
        joins = self.joins
        piece_count = len(self.rotations)
        half_spans = joins.contact_length / POINT_SPACING * _CONSTRAINT_SPAN
        offsets = np.maximum(half_spans, _MIN_CONSTRAINT_OFFSET).astype(int)[:, None] * (-1, 1)
        points = contours.points[contours.offset_indices(joins.second_point[:, None], offsets)]
        # A join's weight grows with its contact length and with its probability.
        inverse_probabilities = 1 + np.exp(-joins.logit.clip(-3, 9))
        weights = np.sqrt((joins.contact_length + 10) / inverse_probabilities)[:, None]

        # A residual is a point's position according to the first piece, minus its position
        # according to the second. The unknowns are each piece's x, y and angle.
        residuals = np.zeros((len(joins), 2), complex)
        jacobians = np.zeros((len(joins), 2, piece_count, 3), complex)
        for sign, pieces, local_points in (
            (1, joins.first_piece, joins.transform_points(points)),
            (-1, joins.second_piece, points),
        ):
            rotated_points = self.rotations[pieces, None] * local_points
            residuals += sign * weights * (rotated_points + self.translations[pieces, None])
            angle_derivatives = 1j * rotated_points / _LEVER_ARM
            derivatives = np.stack(np.broadcast_arrays(1, 1j, angle_derivatives), -1)
            jacobians[np.arange(len(joins)), :, pieces] = sign * weights[..., None] * derivatives

        jacobian = jacobians.reshape(-1, 3 * piece_count)
        normal_matrix = (jacobian.conj().T @ jacobian).real + _DAMPING * np.eye(3 * piece_count)
        gradient = (jacobian.conj().T @ residuals.ravel()).real
        x_step, y_step, angle_step = np.linalg.solve(normal_matrix, -gradient).reshape(-1, 3).T
        return replace(
            self,
            rotations=self.rotations * np.exp(1j * angle_step / _LEVER_ARM),
            translations=self.translations + x_step + 1j * y_step,
        )
