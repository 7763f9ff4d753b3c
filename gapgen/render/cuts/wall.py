"""A wall that splits along straight cracks into convex polygons, lazily as it is queried.

Lengths are in units that give a typical piece an area of about 1, and points are complex numbers.
The polygons are small, so plain Python is used instead of arrays.
"""

import cmath
import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from gapgen.render.cuts.fracture_parameters import FractureParameters

_MIN_AREA = 0.07
_MAX_AREA = 6.0
_MIN_SPLITTABLE_AREA = 2.5 * _MIN_AREA
_MEDIAN_SPLIT_AREA = 1.6
_MAX_ELONGATION = 6  # a piece's squared length over its area
_MAX_SQUARED_LENGTH = 12
_MAX_CRACK_OFFSET = 0.42  # from the middle of a polygon, as a fraction of its length
_MIN_CONTACT_LENGTH = 0.18
_MAX_SPLIT_ATTEMPTS = 10_000  # for one polygon, which then becomes a piece as it is


class ConvexPolygon:
    """A polygon that is clockwise on the canvas, where y points down.

    Edge k starts at `vertices[k]`, and lies on the crack `crack_ids[k]`.
    """

    def __init__(self, vertices: list[complex], crack_ids: list[int]) -> None:
        self.vertices = vertices
        self.crack_ids = crack_ids
        self.edges = list(zip(vertices, vertices[1:] + vertices[:1], strict=True))
        self.is_final = False  # whether it is a piece, which splits no further
        self.rejected_split_count = 0
        self.area = 0.0
        self.perimeter = 0.0
        for start, end in self.edges:
            self.area += (start.conjugate() * end).imag / 2
            self.perimeter += abs(end - start)

    @property
    def center(self) -> complex:
        """The mean of the vertices."""
        return sum(self.vertices) / len(self.vertices)

    def clip_to_half_plane(
        self, point: complex, direction: complex, crack_id: int
    ) -> ConvexPolygon:
        """Return the part to the right of a new crack that passes `point` in `direction`."""
        vertices = []
        crack_ids = []
        # A signed distance from the crack is positive on its right.
        end_distance = ((self.vertices[0] - point) / direction).imag
        for (start, end), edge_crack_id in zip(self.edges, self.crack_ids, strict=True):
            start_distance = end_distance
            end_distance = ((end - point) / direction).imag
            is_start_inside = start_distance > 0
            if is_start_inside:
                vertices.append(start)
                crack_ids.append(edge_crack_id)
            if is_start_inside != (end_distance > 0):
                crossing = start + (end - start) * start_distance / (start_distance - end_distance)
                vertices.append(crossing)
                crack_ids.append(crack_id if is_start_inside else edge_crack_id)
        return ConvexPolygon(vertices, crack_ids)


class Wall:
    """A square wall whose border lies well beyond `radius` from the origin.

    Construction splits it only as far as needed to find `central_piece`, which holds the origin.
    """

    def __init__(
        self, rng: np.random.Generator, radius: float, parameters: FractureParameters
    ) -> None:
        self._rng = rng
        self._parameters = parameters
        self._polygons_by_crack: dict[int, list[ConvexPolygon]] = defaultdict(list)

        center = complex(*rng.uniform(-radius, radius, 2))
        half_diagonal = 4 * radius * cmath.exp(2j * math.pi * rng.random())
        border_crack_ids = [0, 1, 2, 3]
        self._next_crack_id = len(border_crack_ids)
        polygon = ConvexPolygon(
            [center + half_diagonal * 1j**k for k in range(4)], border_crack_ids
        )
        self._register_polygon(polygon)
        while not polygon.is_final:
            polygon = max(self._try_splitting(polygon), key=_score_origin_containment)
        self.central_piece = polygon

    def iterate_neighbours(self, piece: ConvexPolygon) -> Iterator[tuple[ConvexPolygon, float]]:
        """Yield each piece that shares enough of a crack with `piece`, and the shared length.

        Adjacent polygons are split until they are final.
        """
        for (start, end), crack_id in zip(piece.edges, piece.crack_ids, strict=True):
            edge = end - start
            edge_length = abs(edge)
            candidates = list(self._polygons_by_crack[crack_id])
            while candidates:
                candidate = candidates.pop()
                if crack_id not in candidate.crack_ids:
                    continue
                # An edge on the opposite side of the crack runs in the opposite direction. For
                # one on the same side, the shared length is negative.
                other_start, other_end = candidate.edges[candidate.crack_ids.index(crack_id)]
                upper_fraction = min(((other_start - start) / edge).real, 1)
                lower_fraction = max(((other_end - start) / edge).real, 0)
                shared_length = edge_length * (upper_fraction - lower_fraction)
                if shared_length <= _MIN_CONTACT_LENGTH:
                    continue
                if candidate.is_final:
                    yield candidate, shared_length
                else:
                    candidates += self._try_splitting(candidate)

    def _try_splitting(self, polygon: ConvexPolygon) -> list[ConvexPolygon]:
        """Return the two halves of `polygon`, or `[polygon]` if it is final or must be retried."""
        parameters = self._parameters
        center = polygon.center
        axis_start = max(polygon.vertices, key=lambda vertex: abs(vertex - center))
        axis_end = max(polygon.vertices, key=lambda vertex: abs(vertex - axis_start))
        long_axis = axis_end - axis_start
        area_noise, offset_noise, angle_noise = self._rng.standard_normal(3).tolist()

        split_area = _MEDIAN_SPLIT_AREA * math.exp(parameters.split_area_log_std * area_noise)
        is_small = polygon.area < min(split_area, _MAX_AREA)
        is_compact = abs(long_axis) ** 2 < min(_MAX_ELONGATION * polygon.area, _MAX_SQUARED_LENGTH)
        if polygon.area < _MIN_SPLITTABLE_AREA or (is_small and is_compact):
            polygon.is_final = True
            return [polygon]

        offset = parameters.crack_offset_std * offset_noise
        bounded_offset = _MAX_CRACK_OFFSET * math.tanh(offset / _MAX_CRACK_OFFSET)
        point = axis_start + long_axis * (0.5 + bounded_offset)
        direction = 1j * long_axis * cmath.exp(1j * parameters.crack_angle_std * angle_noise)
        halves = [
            polygon.clip_to_half_plane(point, sign * direction, self._next_crack_id)
            for sign in (1, -1)
        ]
        if not self._is_split_accepted(polygon, halves):
            polygon.rejected_split_count += 1
            polygon.is_final = polygon.rejected_split_count >= _MAX_SPLIT_ATTEMPTS
            return [polygon]

        self._next_crack_id += 1
        for crack_id in polygon.crack_ids:
            self._polygons_by_crack[crack_id].remove(polygon)
        for half in halves:
            self._register_polygon(half)
        return halves

    def _is_split_accepted(self, polygon: ConvexPolygon, halves: list[ConvexPolygon]) -> bool:
        """Return whether both halves are large enough, and pass a random roundness threshold."""
        # The threshold is usually near its maximum. It is occasionally low, so that retries end.
        min_roundness = self._parameters.min_roundness * (1 - self._rng.random() ** 8)
        if polygon.area >= 2 * _MAX_AREA:  # the halves are not yet the size of pieces
            min_roundness = 0.0
        min_area_ratio = min_roundness / (4 * math.pi)
        return all(
            half.area > max(_MIN_AREA, min_area_ratio * half.perimeter**2) for half in halves
        )

    def _register_polygon(self, polygon: ConvexPolygon) -> None:
        for crack_id in polygon.crack_ids:
            self._polygons_by_crack[crack_id].append(polygon)


def _score_origin_containment(polygon: ConvexPolygon) -> float:
    """Return the smallest cross product of an edge's ends: positive if the origin is inside."""
    return min((start.conjugate() * end).imag for start, end in polygon.edges)
