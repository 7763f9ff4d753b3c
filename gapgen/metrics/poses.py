"""Pose metrics of one puzzle: RePAIR's Q_pos, pose errors, and neighbour precision and recall.

An assembly may have any position and orientation, so poses are measured relative to an anchor
piece. Points and rotations are complex numbers, and solutions must have been validated.
"""

from typing import NamedTuple

import cv2
import numpy as np
import shapely

from gapgen.images.geometry.contacts import CONTACT_DISTANCE, compute_unit_length, create_polygons
from gapgen.images.geometry.outlines import trace_outlines
from gapgen.images.geometry.pose import get_canvas_transform, to_complex, to_xy
from gapgen.metrics.counts import Count, Counts
from gapgen.metrics.grid import ROTATION_TOLERANCE_DEGREES, compute_angle_difference
from gapgen.prediction import Solution, get_placed_mask
from gapgen.puzzle import Puzzle
from gapgen.spec import Spec

TRANSLATION_TOLERANCE = 0.1
"""The largest translation error of a correct piece, as a fraction of the piece size."""

# The largest gap between touching pieces, as a fraction of the piece size, apart from erosion.
_GAP_TOLERANCE = 0.05
# Two pieces overlap if their intersection, as a fraction of the smaller piece, exceeds that in the
# ground truth by this much.
_OVERLAP_TOLERANCE = 0.1
_POLYGON_TOLERANCE_PIXELS = 0.5
_FRAME_DIAGONAL_BOUND = 1.5  # in frame sizes; at least sqrt(2)
_ANCHOR_SAMPLE_COUNT = 150  # pixels per piece from which the best anchor is estimated


class _PoseErrors(NamedTuple):
    """(N, N) arrays: at [i, j], the error of piece j if piece i is the anchor."""

    translation_pixels: np.ndarray
    rotation_degrees: np.ndarray


class _RelativePoses(NamedTuple):
    """(N, N) complex arrays: at [i, j], the pose of piece j in the coordinates of piece i."""

    rotations: np.ndarray
    offsets: np.ndarray


class _PairGeometry(NamedTuple):
    """Arrays with one element for each unordered pair of pieces."""

    gaps: np.ndarray
    """The distance in pixels. Infinite if the pieces are far apart or one is left out."""
    overlaps: np.ndarray
    """The area of the intersection, as a fraction of the smaller piece."""


class PoseScorer:
    """Counts the pose metrics of solutions to one puzzle of mating pieces.

    Attributes:
        piece_areas: The number of opaque pixels of each piece, with shape (N,).
    """

    def __init__(self, puzzle: Puzzle, spec: Spec) -> None:
        self._puzzle = puzzle
        self._spec = spec
        self._masks = (puzzle.pieces[..., 3] > 0).view(np.uint8)
        self._frame_size = self._masks.shape[1]
        self.piece_areas = np.array([cv2.countNonZero(mask) for mask in self._masks])

        outlines = trace_outlines(puzzle.pieces)
        self._polygons = create_polygons(outlines, _POLYGON_TOLERANCE_PIXELS)
        self._contact_distance = _GAP_TOLERANCE * spec.piece_size + 2 * spec.erosion
        if not spec.grid:
            # Real fragments have gaps that `spec.erosion` does not account for.
            target_outlines = [outlines[index] for index in np.flatnonzero(puzzle.is_target_piece)]
            natural_gap = CONTACT_DISTANCE * compute_unit_length(target_outlines)
            self._contact_distance = max(self._contact_distance, natural_gap)

        self._pairs = np.triu_indices(len(outlines), 1)
        self._is_true_join = puzzle.adjacency[self._pairs]
        self._true_geometry = self._measure_pairs(puzzle, puzzle.is_target_piece)

    def count_metrics(self, solution: Solution) -> Counts:
        """Count every pose metric of `solution`."""
        puzzle = self._puzzle
        anchor = select_anchor(puzzle, solution)
        q_pos = self._compute_q_pos(solution, anchor)
        best_q_pos = max(q_pos, self._compute_q_pos(solution, self._select_best_anchor(solution)))

        is_scored = _get_placed_target_mask(puzzle, solution)
        is_scored[anchor] = False
        is_correct = compute_correct_pose_matrix(puzzle, solution, self._spec)
        correct_count = is_correct[anchor, is_scored].sum()
        return {
            "q_pos": Count(q_pos, 1),
            "q_pos_best_anchor": Count(best_q_pos, 1),
            "pieces_right": Count(correct_count, puzzle.is_target_piece.sum() - 1),
            "joins_right": self._count_correct_joins(is_correct),
            **self._count_pose_errors(solution, anchor, is_scored),
            **self._count_neighbour_metrics(solution),
        }

    def _count_correct_joins(self, is_correct: np.ndarray) -> Count:
        """Count the true joins whose smaller piece is correct with the larger as the anchor."""
        first, second = self._pairs
        is_first_larger = self.piece_areas[first] >= self.piece_areas[second]
        is_correct_pair = np.where(
            is_first_larger, is_correct[first, second], is_correct[second, first]
        )
        return Count(is_correct_pair[self._is_true_join].sum(), self._is_true_join.sum())

    def _count_pose_errors(self, solution: Solution, anchor: int, is_scored: np.ndarray) -> Counts:
        errors = _compute_pose_errors(self._puzzle, solution)
        scored_count = is_scored.sum()
        total_pixels = errors.translation_pixels[anchor, is_scored].sum()
        total_degrees = errors.rotation_degrees[anchor, is_scored].sum()
        millimetre_count = Count(0, 0)
        if mm_per_pixel := self._spec.mm_per_pixel:
            millimetre_count = Count(mm_per_pixel * total_pixels, scored_count)
        return {
            "translation_error": Count(total_pixels, scored_count),
            "translation_error_mm": millimetre_count,
            "rotation_error": Count(total_degrees, scored_count),
        }

    def _compute_q_pos(self, solution: Solution, anchor: int) -> float:
        """Return the fraction of the other target pieces' area that covers its true region."""
        puzzle = self._puzzle
        predicted = _create_canvas_transforms(solution, self._frame_size)
        true = _create_canvas_transforms(puzzle, self._frame_size)
        # Each maps a piece's image to the predicted canvas, aligns that canvas with the true one
        # at the anchor, and maps back to the image. It is the identity for a correct piece.
        residuals = (
            np.linalg.inv(true) @ true[anchor] @ np.linalg.inv(predicted[anchor]) @ predicted
        )
        is_other_target = puzzle.is_target_piece & (np.arange(len(true)) != anchor)
        is_scored = is_other_target & get_placed_mask(solution, puzzle)
        covered_area = sum(
            _measure_self_overlap(self._masks[index], residuals[index, :2])
            for index in np.flatnonzero(is_scored)
        )
        return covered_area / max(int(self.piece_areas[is_other_target].sum()), 1)

    def _select_best_anchor(self, solution: Solution) -> int:
        """Return the anchor with the highest Q_pos, estimated from a sample of pixels."""
        puzzle = self._puzzle
        areas = self.piece_areas
        is_candidate = _get_placed_target_mask(puzzle, solution)
        if not is_candidate.any():
            return select_anchor(puzzle, solution)

        predicted = _compute_relative_poses(solution)
        true = _compute_relative_poses(puzzle)
        covered_areas = np.zeros(len(areas))  # by anchor
        for piece_index in np.flatnonzero(is_candidate & (areas > 0)).tolist():
            covered_areas += self._estimate_covered_area(piece_index, predicted, true)
        # Q_pos excludes the anchor, which always covers its own region.
        other_areas = (areas[puzzle.is_target_piece].sum() - areas).clip(min=1)
        estimated_q_pos = (covered_areas - areas) / other_areas
        return int(np.where(is_candidate, estimated_q_pos, -np.inf).argmax())

    def _estimate_covered_area(
        self, piece_index: int, predicted: _RelativePoses, true: _RelativePoses
    ) -> np.ndarray:
        """Estimate, for each anchor, the area of one piece that lies in its true region."""
        frame_size = self._frame_size
        mask = self._masks[piece_index]
        area = self.piece_areas[piece_index]
        stride = int(np.sqrt(area / _ANCHOR_SAMPLE_COUNT)) + 1
        sample_y, sample_x = mask[::stride, ::stride].nonzero()
        # The centres of the sampled pixels, relative to the centre of the image.
        points = stride * (sample_x + 1j * sample_y) + (0.5 - frame_size / 2) * (1 + 1j)

        offset_errors = (predicted.offsets - true.offsets)[:, piece_index, None]
        moved_points = predicted.rotations[:, piece_index, None] * points + offset_errors
        coordinates = to_xy(moved_points / true.rotations[:, piece_index, None]) + frame_size / 2
        is_in_frame = ((coordinates >= 0) & (coordinates < frame_size)).all(axis=-1)
        x, y = coordinates.clip(0, frame_size - 1).astype(int).transpose(2, 0, 1)
        is_covered = mask[y, x] & is_in_frame
        return is_covered.sum(axis=1) / max(len(points), 1) * area

    def _measure_pairs(self, poses: Puzzle | Solution, is_placed: np.ndarray) -> _PairGeometry:
        """Measure the gap and the overlap of each pair of pieces in an assembly."""
        vertices, piece_indices = shapely.get_coordinates(self._polygons, return_index=True)
        rotations = _to_unit_complex(poses.rotations)[piece_indices]
        offsets = to_complex(poses.centers)[piece_indices]
        canvas_vertices = to_xy(to_complex(vertices) * rotations + offsets)
        polygons = shapely.set_coordinates(self._polygons.copy(), canvas_vertices)

        first, second = self._pairs
        center_distances = np.abs(to_complex(poses.centers[first] - poses.centers[second]))
        max_distance = _FRAME_DIAGONAL_BOUND * self._frame_size + 2 * self._contact_distance
        is_near = is_placed[first] & is_placed[second] & (center_distances < max_distance)
        gaps = np.full(len(first), np.inf)
        gaps[is_near] = shapely.distance(polygons[first[is_near]], polygons[second[is_near]])

        intersects = gaps == 0
        intersection_areas = np.zeros(len(first))
        intersection_areas[intersects] = shapely.area(
            shapely.intersection(polygons[first[intersects]], polygons[second[intersects]])
        )
        smaller_areas = np.minimum(self.piece_areas[first], self.piece_areas[second]).clip(min=1)
        return _PairGeometry(gaps, intersection_areas / smaller_areas)

    def _count_neighbour_metrics(self, solution: Solution) -> Counts:
        """Count the precision, recall and F1 of the pairs that touch, against `adjacency`.

        The ground truth always scores 100%: a true join may be as wide as it is there, and
        other pairs that touch there, such as at a corner, are not false positives. Overlapping
        pieces are a false negative if they are a true join, and a false positive otherwise.
        """
        predicted = self._measure_pairs(solution, get_placed_mask(solution, self._puzzle))
        true = self._true_geometry
        is_overlapping = predicted.overlaps > true.overlaps + _OVERLAP_TOLERANCE

        max_join_gaps = np.maximum(
            self._contact_distance, true.gaps + _GAP_TOLERANCE * self._spec.piece_size
        )
        is_joined = (predicted.gaps <= max_join_gaps) & np.isfinite(predicted.gaps)
        true_positives = int(np.sum(self._is_true_join & is_joined & ~is_overlapping))

        is_touching = predicted.gaps <= self._contact_distance
        is_truly_apart = true.gaps > self._contact_distance + 1  # with a margin of one pixel
        is_false_contact = is_overlapping | (is_touching & is_truly_apart)
        false_positives = int(np.sum(~self._is_true_join & is_false_contact))

        predicted_count = true_positives + false_positives
        true_count = int(self._is_true_join.sum())
        return {
            "neighbour_precision": Count(true_positives, predicted_count),
            "neighbour_recall": Count(true_positives, true_count),
            "neighbour_f1": Count(2 * true_positives, predicted_count + true_count),
        }


def list_spec_dependent_metrics(spec: Spec) -> list[str]:
    """Return the metrics that need fields of `spec` that cannot be inferred from the puzzles."""
    if not spec.mating:
        return []
    metrics = ["neighbour_precision", "neighbour_recall", "neighbour_f1", "translation_error_mm"]
    # On a grid, the size of the images determines the piece size.
    return metrics if spec.grid else ["pieces_right", "joins_right", *metrics]


def select_anchor(puzzle: Puzzle, solution: Solution) -> int:
    """Return the index of the largest target piece that `solution` places."""
    areas = np.count_nonzero(puzzle.pieces[..., 3], axis=(1, 2))
    is_placed = get_placed_mask(solution, puzzle)
    # The last key is the primary one.
    return int(np.lexsort((-areas, ~is_placed, ~puzzle.is_target_piece))[0])


def compute_correct_pose_matrix(puzzle: Puzzle, solution: Solution, spec: Spec) -> np.ndarray:
    """Return an (N, N) bool array: at [i, j], whether piece j is correct if i is the anchor.

    Both pieces must be target pieces that `solution` places.
    """
    errors = _compute_pose_errors(puzzle, solution)
    is_placed_target = _get_placed_target_mask(puzzle, solution)
    return (
        (errors.translation_pixels <= TRANSLATION_TOLERANCE * spec.piece_size)
        & (errors.rotation_degrees <= ROTATION_TOLERANCE_DEGREES)
        & is_placed_target
        & is_placed_target[:, None]
    )


def _get_placed_target_mask(puzzle: Puzzle, solution: Solution) -> np.ndarray:
    return puzzle.is_target_piece & get_placed_mask(solution, puzzle)


def _compute_pose_errors(puzzle: Puzzle, solution: Solution) -> _PoseErrors:
    predicted_offsets = _compute_relative_poses(solution).offsets
    true_offsets = _compute_relative_poses(puzzle).offsets
    rotation_errors = solution.rotations - puzzle.rotations
    return _PoseErrors(
        translation_pixels=np.abs(predicted_offsets - true_offsets),
        rotation_degrees=compute_angle_difference(rotation_errors[:, None], rotation_errors),
    )


def _compute_relative_poses(poses: Puzzle | Solution) -> _RelativePoses:
    rotations = _to_unit_complex(poses.rotations)
    centers = to_complex(poses.centers.astype(float))
    return _RelativePoses(
        rotations=rotations / rotations[:, None],
        offsets=(centers - centers[:, None]) / rotations[:, None],
    )


def _to_unit_complex(degrees: np.ndarray) -> np.ndarray:
    return np.exp(1j * np.radians(degrees.astype(float)))


def _create_canvas_transforms(poses: Puzzle | Solution, frame_size: int) -> np.ndarray:
    """Return the (N, 3, 3) homogeneous transforms from each piece's image to the canvas."""
    return np.array(
        [
            [*get_canvas_transform(frame_size, rotation, center), (0, 0, 1)]
            for rotation, center in zip(poses.rotations, poses.centers, strict=True)
        ]
    )


def _measure_self_overlap(mask: np.ndarray, transform: np.ndarray) -> int:
    """Return the number of pixels that `mask` shares with its image under an affine transform."""
    moved_mask = cv2.warpAffine(mask, transform, mask.shape[::-1], flags=cv2.INTER_NEAREST)
    return cv2.countNonZero(moved_mask & mask)
