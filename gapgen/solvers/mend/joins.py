"""Batches of joins, and the geometry of the contact that each one makes."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from gapgen.solvers.mend.contours import Contours

WINDOW_OFFSETS = np.arange(-32, 32)
"""The contour points that are examined for a join, as offsets from the middle of its contact."""

_NORMAL_PROJECTION_RANGE = 3.5  # pixels; up to this distance, a gap is measured along the normal


class Poses(NamedTuple):
    """Rigid transforms, each of which maps a point z to `rotation * z + translation`."""

    rotation: np.ndarray
    translation: np.ndarray


@dataclass(frozen=True)
class Joins:
    """A batch of joins, with one array element for each. It is indexed as an array is.

    A join maps a point z of its second piece to `rotation * z + translation` in the frame of its
    first piece.
    """

    first_piece: np.ndarray
    second_piece: np.ndarray
    rotation: np.ndarray
    translation: np.ndarray
    first_point: np.ndarray
    """The index of a contour point of the first piece in the contact."""
    second_point: np.ndarray
    """The index of a contour point of the second piece in the contact."""

    def __len__(self) -> int:
        return len(self.first_piece)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(column[index] for column in self._get_columns()))

    def __add__(self, other: Self) -> Self:
        """Return the concatenation of two batches."""
        column_pairs = zip(self._get_columns(), other._get_columns(), strict=True)
        return type(self)(*map(np.concatenate, column_pairs))

    def swap_pieces(self) -> Self:
        """Return the same joins with the first and second pieces exchanged."""
        inverse_rotation = self.rotation.conj()
        return replace(
            self,
            first_piece=self.second_piece,
            second_piece=self.first_piece,
            rotation=inverse_rotation,
            translation=-self.translation * inverse_rotation,
            first_point=self.second_point,
            second_point=self.first_point,
        )

    def append_swapped(self) -> Self:
        """Return these joins, followed by the same joins with their pieces exchanged."""
        return self + self.swap_pieces()

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Map (joins, N) `points` from the frame of each second piece to that of the first."""
        return (self.rotation[:, None] * points + self.translation[:, None]).astype(np.complex64)

    def compute_pose_distances(self, other: Joins, contours: Contours) -> np.ndarray:
        """Return the mean displacement of a piece between these poses and `other`, in pixels.

        `other` must have the same pieces. The result is the mean over the two pieces of a join.
        """
        second_displacement = _compute_displacements(self, other, contours)
        first_displacement = _compute_displacements(
            self.swap_pieces(), other.swap_pieces(), contours
        )
        return (second_displacement + first_displacement) / 2

    def _get_columns(self) -> list[np.ndarray]:
        return [getattr(self, field.name) for field in fields(self)]


@dataclass(frozen=True)
class ScoredJoins(Joins):
    """Joins with the network's scores."""

    logit: np.ndarray
    """The log-odds that the join is correct, regardless of all other joins."""
    contact_length: np.ndarray
    """The length of the contact, in pixels."""

    @classmethod
    def from_joins(cls, joins: Joins, logit: np.ndarray, contact_length: np.ndarray) -> Self:
        columns = {field.name: getattr(joins, field.name) for field in fields(Joins)}
        return cls(**columns, logit=logit, contact_length=contact_length)


@dataclass(frozen=True)
class ContactGeometry:
    """How points of each join's second piece lie relative to the contour of its first piece.

    Every array has shape (joins, points).
    """

    point_indices: np.ndarray
    """The contour points of the second piece."""
    nearest_indices: np.ndarray
    """The nearest contour point of the first piece."""
    positions: np.ndarray
    """The points in the frame of the first piece."""
    gaps: np.ndarray
    """The signed distance to the first piece, which is negative where the pieces overlap."""
    alignments: np.ndarray
    """The rotation between the two contours as a unit complex number; 1 where they are parallel
    and face each other."""

    @classmethod
    def from_joins(cls, contours: Contours, joins: Joins, point_indices: np.ndarray) -> Self:
        """Measure the points of the second pieces that have the given `point_indices`."""
        positions = joins.transform_points(contours.points[point_indices])
        nearest_indices, is_inside = contours.find_nearest_points(joins.first_piece, positions)
        # Multiplying by this rotates a vector so that its real part is along the outward normal.
        to_normal_frame = contours.normals[nearest_indices].conj()
        offsets = (positions - contours.points[nearest_indices]) * to_normal_frame
        distances = np.abs(offsets)
        signed_distances = np.where(is_inside, -distances, distances)
        gaps = np.where(distances < _NORMAL_PROJECTION_RANGE, offsets.real, signed_distances)
        rotations = joins.rotation.astype(np.complex64)[:, None]
        alignments = -rotations * contours.normals[point_indices] * to_normal_frame
        return cls(point_indices, nearest_indices, positions, gaps, alignments)

    @classmethod
    def from_window(
        cls, contours: Contours, joins: Joins, offsets: np.ndarray = WINDOW_OFFSETS
    ) -> Self:
        """Measure the points at `offsets` from each join's `second_point`."""
        point_indices = contours.offset_indices(joins.second_point[:, None], offsets)
        return cls.from_joins(contours, joins, point_indices)

    def compute_contact_weights(self, gap_width: float) -> np.ndarray:
        """Return weights from 0 to 1, which are 1 where the pieces face within `gap_width`."""
        excess_gaps = np.maximum(self.gaps - gap_width, 0) / (2 + gap_width / 2)
        facing_weights = np.clip(2 * self.alignments.real - 0.8, 0, 1)
        return facing_weights / (1 + excess_gaps**2) ** 2


def _compute_displacements(joins: Joins, other: Joins, contours: Contours) -> np.ndarray:
    """Return the approximate RMS displacement of the second piece's contour between two poses."""
    rotation_difference = joins.rotation - other.rotation
    centroids = contours.centroids[joins.second_piece]
    centroid_shift = rotation_difference * centroids + joins.translation - other.translation
    rotation_shift = np.abs(rotation_difference) * contours.mean_radii[joins.second_piece]
    return np.hypot(np.abs(centroid_shift), rotation_shift)
