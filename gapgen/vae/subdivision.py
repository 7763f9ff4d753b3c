"""An outline as a sequence of edge splits, from two points to a fine polygon.

A **split** inserts a vertex on an edge's perpendicular bisector, so one number describes it: the
**bend**, which is the angle between the old edge and the new ones, positive outwards. Bends are
invariant to position, scale and rotation. A **level** splits every edge once, in two **stages**.
The first stage splits every other edge and the second splits the rest, so that adjacent splits can
depend on each other.

Points are complex numbers, and outlines have positive signed area. Arrays of polygons have the
shape (vertices, count).
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

_CONTEXT_RADIUS = 4  # the vertices on each side of a split that its context describes
CONTEXT_SIZE = 4 * _CONTEXT_RADIUS - 1
"""The features of a split: the exterior angles at those vertices, and the edge lengths between."""
MAX_BEND = 1.35
"""The largest magnitude of a bend, in radians."""

# The search for a stage's new vertices samples each curve about this often, and each arc at least
# this often.
_SEARCH_STEPS_PER_STAGE = 128
_MIN_SEARCH_STEPS_PER_ARC = 6


@dataclass(frozen=True)
class Stage:
    """The index tables for one stage of splits."""

    start_indices: np.ndarray
    """The first vertex of each edge that is split."""
    end_indices: np.ndarray
    """The second vertex of each of those edges."""
    context_indices: np.ndarray
    """(splits, CONTEXT_SIZE) indices into the polygon's angles followed by its edge lengths."""
    vertex_order: np.ndarray
    """The permutation that sorts the old vertices followed by the new ones along the outline."""


@cache
def get_stages(level_count: int) -> tuple[Stage, ...]:
    """Return the stages that subdivide two points into `2 ** (level_count + 1)`."""
    # A vertex's position is its index in the final polygon.
    final_vertex_count = 2 ** (level_count + 1)
    positions = np.array([0, final_vertex_count // 2])
    window_offsets = np.arange(1 - _CONTEXT_RADIUS, _CONTEXT_RADIUS + 1)
    all_stages = []
    for level in range(level_count):
        edge_span = final_vertex_count >> (level + 1)
        for first_position in (0, edge_span):
            vertex_count = len(positions)
            start_positions = np.arange(first_position, final_vertex_count, 2 * edge_span)
            start_indices = np.searchsorted(positions, start_positions)
            angle_indices = (start_indices[:, None] + window_offsets) % vertex_count
            length_indices = vertex_count + angle_indices[:, :-1]
            merged_positions = np.concatenate([positions, start_positions + edge_span // 2])
            stage = Stage(
                start_indices=start_indices,
                end_indices=(start_indices + 1) % vertex_count,
                context_indices=np.concatenate([angle_indices, length_indices], axis=1),
                vertex_order=merged_positions.argsort(),
            )
            all_stages.append(stage)
            positions = np.sort(merged_positions)
    return tuple(all_stages)


def create_initial_polygons(count: int) -> np.ndarray:
    """Return `count` copies of the initial polygon, which is the points 0 and 1."""
    return np.repeat(np.array([[0], [1]], np.complex64), count, axis=1)


def compute_contexts(polygons: np.ndarray, stage: Stage) -> np.ndarray:
    """Return the features of each split of `stage`, as float32 (splits, count, CONTEXT_SIZE)."""
    wrapped_vertices = np.concatenate([polygons[-1:], polygons, polygons[:1]])
    edges = wrapped_vertices[1:] - wrapped_vertices[:-1]
    direction_changes = edges[1:] * edges[:-1].conj()
    # The small offset gives a reversal the angle +pi, whatever the sign of its imaginary zero.
    exterior_angles = np.arctan2(direction_changes.imag + np.float32(1e-12), direction_changes.real)
    # The perimeter is about 3, so a typical edge has a relative length near 1.
    relative_lengths = np.abs(edges[1:]) * np.float32(len(polygons) / 3)
    log_lengths = np.log(relative_lengths + np.float32(1e-3))
    # These factors scale the features, and the trained weights depend on them.
    features = np.concatenate([_compute_arcsinh(3 * exterior_angles), 2 * log_lengths])
    return features[stage.context_indices].transpose(0, 2, 1)


def split_edges(polygons: np.ndarray, stage: Stage, bends: np.ndarray) -> np.ndarray:
    """Return `polygons` after the splits of `stage`, given their (splits, count) `bends`."""
    starts = polygons[stage.start_indices]
    ends = polygons[stage.end_indices]
    tangents = np.sin(bends) / np.cos(bends)  # np.tan is slower
    new_vertices = starts + (ends - starts) * (0.5 - 0.5j * tangents)
    return np.concatenate([polygons, new_vertices])[stage.vertex_order]


def decompose_curves(curves: np.ndarray, level_count: int) -> list[np.ndarray]:
    """Return each stage's (splits, count) bends for dense, evenly spaced (points, count) curves.

    The initial polygon corresponds to a curve's first point and the point halfway around it.
    """
    point_count, curve_count = curves.shape
    interpolator = _CurveInterpolator((curves - curves[0]) / (curves[point_count // 2] - curves[0]))
    polygons = create_initial_polygons(curve_count)
    # A vertex's position is its fractional index on its curve.
    positions = polygons.real * (point_count // 2)
    stage_bends = []
    for stage in get_stages(level_count):
        starts = polygons[stage.start_indices]
        inverse_edges = 1 / (polygons[stage.end_indices] - starts)
        start_positions = positions[stage.start_indices]
        arc_spans = (positions[stage.end_indices] - start_positions) % point_count

        # Sample each arc in its edge's coordinates, in which the edge runs from 0 to 1.
        step_count = max(_MIN_SEARCH_STEPS_PER_ARC, _SEARCH_STEPS_PER_STAGE // len(starts))
        fractions = np.linspace(0, 1, step_count + 1, dtype=np.float32)[:, None, None]
        arc_points = (
            interpolator(start_positions + fractions * arc_spans) - starts
        ) * inverse_edges
        crossing_fractions = _find_central_zero_crossings(arc_points.real - 0.5, fractions)

        new_positions = start_positions + crossing_fractions * arc_spans
        new_vertices = (interpolator(new_positions) - starts) * inverse_edges
        bends = np.arctan(-2 * new_vertices.imag).clip(-MAX_BEND, MAX_BEND)
        stage_bends.append(bends)
        polygons = split_edges(polygons, stage, bends)
        positions = np.concatenate([positions, new_positions])[stage.vertex_order]
    return stage_bends


def restore_corners(polygons: np.ndarray) -> np.ndarray:
    """Move the vertices of finished polygons, so that their edges follow the underlying curves.

    A chord always cuts off a curve's bumps and corners. A parabolic arc rises above its chord by
    an eighth of the vertices' second difference, so each vertex moves that far.
    """
    previous_vertices = np.roll(polygons, 1, axis=0)
    next_vertices = np.roll(polygons, -1, axis=0)
    return polygons + (2 * polygons - previous_vertices - next_vertices) / 8


class _CurveInterpolator:
    """Evaluates closed (points, count) curves at fractional indices from 0 to `points`."""

    def __init__(self, curves: np.ndarray) -> None:
        self._curve_count = curves.shape[1]
        self._curve_indices = np.arange(self._curve_count)
        self._flat_points = np.concatenate([curves, curves[:2]]).astype(np.complex64).ravel()

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        """Return the linearly interpolated points at (..., count) `positions`."""
        whole_positions = np.floor(positions)
        flat_indices = whole_positions.astype(np.intp) * self._curve_count + self._curve_indices
        previous_points = self._flat_points[flat_indices]
        next_points = self._flat_points[flat_indices + self._curve_count]
        return previous_points + (next_points - previous_points) * (positions - whole_positions)


def _find_central_zero_crossings(values: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return the fraction nearest to 0.5 at which `values` rises through 0, or 0.5 if none.

    Along their first axis, `values` are sampled at the evenly spaced `fractions` from 0 to 1.
    """
    step_count = len(fractions) - 1
    is_crossing = (values[:-1] <= 0) & (values[1:] > 0)
    centrality = 1 - np.abs(fractions[:-1] + 0.5 / step_count - 0.5)
    step_indices = np.argmax(np.where(is_crossing, centrality, 0), axis=0)
    values_before = np.take_along_axis(values, step_indices[None], 0)[0]
    values_after = np.take_along_axis(values, step_indices[None] + 1, 0)[0]
    step_fractions = np.clip(values_before / np.minimum(values_before - values_after, -1e-9), 0, 1)
    crossing_fractions = (step_indices + step_fractions) / step_count
    return np.where(is_crossing.any(0), crossing_fractions, 0.5).astype(np.float32)


def _compute_arcsinh(x: np.ndarray) -> np.ndarray:
    """Return arcsinh(x). `np.arcsinh` is three times slower on processors without AVX-512."""
    return np.copysign(np.log(np.abs(x) + np.sqrt(x * x + 1)), x)
