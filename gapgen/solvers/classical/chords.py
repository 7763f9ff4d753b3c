"""A greedy search that uses only the pieces' outlines, as a baseline for free poses.

Points are complex numbers x + iy. A pose maps a point z to `rotation * z + translation`.
"""

from typing import NamedTuple

import cv2
import numpy as np

from gapgen.images.geometry.contacts import compute_unit_length
from gapgen.images.geometry.outlines import compute_area, compute_normals, trace_outlines
from gapgen.images.geometry.pose import to_complex, to_xy
from gapgen.solvers.interface import Solution, Task

# Fractions of the unit length, which is the square root of the median piece's area.
_GAP_WIDTH = 0.06
_CONTACT_DISTANCE = 0.04
_SAMPLE_SPACING = 0.04
_MIN_CHORD_LENGTH = 0.25
_POLYGON_TOLERANCE = 0.03

_MAX_LOG_LENGTH_RATIO = 0.12  # between two chords that are aligned


class _Placement(NamedTuple):
    """A piece's pose, and its score against the pieces that were placed before it."""

    score: float
    rotation: complex
    translation: complex

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        return self.rotation * points + self.translation


_IDENTITY_PLACEMENT = _Placement(score=0, rotation=1 + 0j, translation=0j)


class Chords:
    """Starts with the largest piece, and repeatedly adds the piece and pose with the best score.

    Each outline is dilated by half a gap. A candidate pose aligns two chords of similar length.
    Its score is the length of outline that lies near the placed pieces, minus the overlap.
    """

    def solve(self, task: Task, rng: np.random.Generator) -> Solution:
        piece_count = len(task.pieces)
        placements = _assemble_outlines(trace_outlines(task.pieces), piece_count - task.distractors)
        poses = [placements.get(piece, _IDENTITY_PLACEMENT) for piece in range(piece_count)]
        rotations = np.array([pose.rotation for pose in poses])
        translations = to_xy(np.array([pose.translation for pose in poses]))
        centers = translations - translations.min(0) + task.pieces.shape[1]
        centers[[piece not in placements for piece in range(piece_count)]] = -1
        return Solution(rotations=np.degrees(np.angle(rotations)) % 360, centers=centers)


def _assemble_outlines(outlines: list[np.ndarray], placed_count: int) -> dict[int, _Placement]:
    """Return the placements of `placed_count` of the `outlines`, by piece index."""
    unit_length = compute_unit_length(outlines)
    dilation = _GAP_WIDTH * unit_length / 2
    outlines = [outline + dilation * compute_normals(outline, 3) for outline in outlines]
    chords = [_find_chords(outline, unit_length) for outline in outlines]
    sample_stride = max(int(_SAMPLE_SPACING * unit_length), 1)

    largest_piece = int(np.argmax([compute_area(outline) for outline in outlines]))
    placements = {largest_piece: _IDENTITY_PLACEMENT}
    while len(placements) < placed_count:
        score_map = _ScoreMap(
            [pose.transform_points(outlines[piece]) for piece, pose in placements.items()],
            unit_length,
        )
        # Facing outlines run in opposite directions, so the placed chords are reversed.
        target_chords = np.concatenate(
            [pose.transform_points(chords[piece][:, ::-1]) for piece, pose in placements.items()]
        )
        candidates = {
            piece: score_map.find_best_pose(outline[::sample_stride], chords[piece], target_chords)
            for piece, outline in enumerate(outlines)
            if piece not in placements
        }
        best_piece = max(candidates, key=lambda piece: candidates[piece].score)
        placements[best_piece] = candidates[best_piece]
    return placements


def _find_chords(outline: np.ndarray, unit_length: float) -> np.ndarray:
    """Return (chords, 2) endpoints of chords that span 1 to 3 edges of a simplified `outline`."""
    polygon = cv2.approxPolyDP(
        to_xy(outline).astype(np.float32), _POLYGON_TOLERANCE * unit_length, closed=True
    )
    vertices = to_complex(polygon[:, 0])
    chords = np.concatenate([np.c_[vertices, np.roll(vertices, -span)] for span in (1, 2, 3)])
    lengths = np.abs(chords[:, 1] - chords[:, 0])
    return chords[lengths >= min(_MIN_CHORD_LENGTH * unit_length, lengths.max())]


class _ScoreMap:
    """The score of an outline point at each pixel: 1 on the placed outlines, negative inside."""

    def __init__(self, placed_outlines: list[np.ndarray], unit_length: float) -> None:
        points = to_xy(np.concatenate(placed_outlines))
        margin = unit_length / 4
        self._origin = points.min(0) - margin
        width, height = (np.ptp(points, axis=0) + 2 * margin).astype(int) + 2
        mask = np.zeros((height, width), np.uint8)
        for outline in placed_outlines:
            cv2.fillPoly(mask, [(to_xy(outline) - self._origin).astype(np.int32)], 1)
        contact_distance = _CONTACT_DISTANCE * unit_length
        inside_distances = cv2.distanceTransform(mask, cv2.DIST_L2, 3) / contact_distance
        outside_distances = cv2.distanceTransform(1 - mask, cv2.DIST_L2, 3) / contact_distance
        contact_scores = np.exp(-np.square(inside_distances + outside_distances))
        overlap_costs = np.maximum(inside_distances - 1, 0)
        self._scores = contact_scores - overlap_costs

    def find_best_pose(
        self, points: np.ndarray, chords: np.ndarray, target_chords: np.ndarray
    ) -> _Placement:
        """Return the best pose for `points` that aligns one of `chords` with a target chord."""
        vectors = np.diff(chords)[:, 0] + 1e-9
        target_vectors = np.diff(target_chords)[:, 0] + 1e-9
        log_ratios = np.abs(np.log(np.abs(vectors[:, None] / target_vectors)))
        is_similar = log_ratios <= max(_MAX_LOG_LENGTH_RATIO, log_ratios.min())
        chord_indices, target_indices = is_similar.nonzero()
        rotations = np.exp(1j * np.angle(target_vectors[target_indices] / vectors[chord_indices]))
        target_midpoints = target_chords[target_indices].mean(1)
        translations = target_midpoints - rotations * chords[chord_indices].mean(1)

        positions = to_xy(rotations[:, None] * points + translations[:, None])
        height, width = self._scores.shape
        pixels = (positions - self._origin).astype(int).clip(0, (width - 1, height - 1))
        scores = self._scores[pixels[..., 1], pixels[..., 0]].sum(1)
        best_index = scores.argmax()
        return _Placement(scores[best_index], rotations[best_index], translations[best_index])
