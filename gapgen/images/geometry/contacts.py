"""Contacts between the pieces of a solved puzzle.

A puzzle's *unit length* is the square root of its median piece area. A point of an outline is *in
contact* with the nearest other piece, if that is within `CONTACT_DISTANCE` unit lengths. Unless
stated otherwise, outlines are complex arrays in canvas coordinates.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from gapgen.images.geometry.outlines import compute_area, trace_outlines
from gapgen.images.geometry.pose import to_xy, transform_points
from gapgen.puzzle import Puzzle, are_fields_equal

CONTACT_DISTANCE = 0.125
"""The maximum gap of a contact, in unit lengths."""
MIN_NEIGHBOUR_FRACTION = 0.03
"""Two pieces are neighbours if more than this fraction of one's outline contacts the other."""
MAX_OVERLAP_FRACTION = 0.01
"""The fraction of the pieces' total area that may overlap in a valid ground truth."""


@dataclass(frozen=True)
class Contact:
    """The corresponding outline points of two neighbouring pieces.

    Attributes:
        first: The index of the first piece.
        second: The index of the second piece.
        first_points: (points, 2) float32 (x, y) in pixels, from the top left corner of the first
            piece's image, in order along its outline.
        second_points: (points, 2) float32 (x, y) in the second piece's image. Row k is the point
            nearest to row k of `first_points` in the solved puzzle.
        gaps: (points,) float64 distances in pixels between corresponding points in the solved
            puzzle.
        length: The length of the contact along the first piece's outline, in pixels.
    """

    first: int
    second: int
    first_points: np.ndarray
    second_points: np.ndarray
    gaps: np.ndarray
    length: float

    def __eq__(self, other: object) -> bool:
        return are_fields_equal(self, other)


def contacts(puzzle: Puzzle | Mapping[str, Any]) -> list[Contact]:
    """Find the corresponding outline points of each pair of neighbouring pieces.

    Neighbours are the pairs in `adjacency`, or without it the pieces in horizontally or vertically
    adjacent cells. Points correspond if their distance is at most an eighth of the pieces' size.
    If erosion has separated two neighbours by more, the points of closest approach are used.

    Args:
        puzzle: A `Puzzle`, or a dataset row.

    Returns:
        One `Contact` per pair, with `first < second`, sorted by those indices.

    Raises:
        UsageError: `puzzle` is neither a `Puzzle` nor a valid row.

    Examples:
        >>> import numpy as np
        >>> import gapgen
        >>> pieces = np.full((4, 32, 32, 4), 255, np.uint8)
        >>> puzzle = gapgen.Puzzle(pieces, positions=[0, 1, 2, 3], grid=2)
        >>> [(contact.first, contact.second) for contact in gapgen.contacts(puzzle)]
        [(0, 1), (0, 2), (1, 3), (2, 3)]
    """
    puzzle = Puzzle.from_row(puzzle)
    outlines = trace_outlines(puzzle.pieces)
    frame_size = puzzle.pieces.shape[1]
    neighbour_pairs = np.argwhere(np.triu(get_neighbour_matrix(puzzle))).tolist()
    return [
        compute_contact(puzzle, first, second, outlines[first], outlines[second], frame_size)
        for first, second in neighbour_pairs
    ]


def compute_contact(
    puzzle: Puzzle,
    first: int,
    second: int,
    first_outline: np.ndarray,
    second_outline: np.ndarray,
    frame_size: int,
) -> Contact:
    """Return the contact between the pieces with indices `first` and `second`.

    Each outline is relative to the centre of its piece's image, whose size is `frame_size`.
    """
    first_on_canvas = to_xy(
        transform_points(first_outline, puzzle.rotations[first], puzzle.centers[first])
    )
    second_on_canvas = to_xy(
        transform_points(second_outline, puzzle.rotations[second], puzzle.centers[second])
    )
    tree = KDTree(second_on_canvas)
    max_gap = CONTACT_DISTANCE * compute_unit_length([first_outline, second_outline])
    gaps, nearest_indices = tree.query(first_on_canvas, distance_upper_bound=max_gap)
    if np.isinf(gaps).all():
        gaps, nearest_indices = tree.query(first_on_canvas)
        max_gap = gaps.min() + max_gap / 2
    contact_indices = np.flatnonzero(gaps <= max_gap)
    # The outline is cyclic, so the contact starts after the longest run of points outside it.
    index_steps = np.diff(contact_indices, prepend=contact_indices[-1] - len(gaps))
    contact_indices = np.roll(contact_indices, -index_steps.argmax())
    first_points = first_outline[contact_indices]
    second_points = second_outline[nearest_indices[contact_indices]]
    point_spacing = np.abs(np.diff(first_outline)).mean()
    return Contact(
        first=first,
        second=second,
        first_points=(to_xy(first_points) + frame_size / 2).astype(np.float32),
        second_points=(to_xy(second_points) + frame_size / 2).astype(np.float32),
        gaps=gaps[contact_indices],
        length=float(len(contact_indices) * point_spacing),
    )


def get_neighbour_matrix(puzzle: Puzzle) -> np.ndarray:
    """Return (N, N) bool: the puzzle's `adjacency`, or else which pieces' cells share an edge."""
    if puzzle.adjacency is not None:
        return puzzle.adjacency
    cells = np.stack(np.divmod(puzzle.positions, puzzle.grid), axis=1)
    manhattan_distances = np.abs(cells[:, None] - cells).sum(axis=-1)
    is_target = puzzle.is_target_piece
    return (manhattan_distances == 1) & is_target & is_target[:, None]


def count_connected_components(puzzle: Puzzle) -> int:
    """Return the number of connected components of the neighbour graph, without distractors."""
    is_target = puzzle.is_target_piece
    neighbour_matrix = get_neighbour_matrix(puzzle)[np.ix_(is_target, is_target)]
    return int(connected_components(neighbour_matrix, return_labels=False))


def compute_unit_length(outlines: Sequence[np.ndarray]) -> float:
    """Return the square root of the median area of the non-empty outlines, or 1 if none exist."""
    areas = [abs(compute_area(outline)) for outline in outlines if len(outline)]
    return float(np.sqrt(np.median(areas))) if areas else 1.0


def find_nearest_points(
    outlines: Sequence[np.ndarray], max_distance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Find, for each point of the concatenated `outlines`, the nearest point of another outline.

    Returns:
        The index of that point in the concatenation, and the distance to it. They are -1 and
        infinity if no point is within `max_distance`.
    """
    points = to_xy(np.concatenate(outlines))
    nearest_indices = np.full(len(points), -1)
    nearest_distances = np.full(len(points), np.inf)
    start = 0
    for outline in filter(len, outlines):
        end = start + len(outline)
        outline_points = points[start:end]
        box_min = outline_points.min(axis=0) - max_distance
        box_max = outline_points.max(axis=0) + max_distance
        is_query = ((points > box_min) & (points < box_max)).all(axis=1)
        is_query[start:end] = False
        query_indices = np.flatnonzero(is_query)
        distances, match_indices = KDTree(outline_points).query(
            points[query_indices], distance_upper_bound=max_distance
        )
        is_nearer = distances < nearest_distances[query_indices]
        nearest_indices[query_indices[is_nearer]] = start + match_indices[is_nearer]
        nearest_distances[query_indices[is_nearer]] = distances[is_nearer]
        start = end
    return nearest_indices, nearest_distances


def compute_contact_fractions(outlines: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Measure the contacts between all pairs of `outlines`.

    Returns:
        An (N, N) array whose element (i, j) is the fraction of outline i that is in contact with
        piece j, and the gap of every point that is in contact, in unit lengths.
    """
    piece_count = len(outlines)
    unit_length = compute_unit_length(outlines)
    point_counts = np.array([len(outline) for outline in outlines])
    nearest_indices, gaps = find_nearest_points(outlines, CONTACT_DISTANCE * unit_length)
    is_in_contact = nearest_indices >= 0
    piece_of_point = np.repeat(np.arange(piece_count), point_counts)
    piece_pairs = piece_of_point[is_in_contact], piece_of_point[nearest_indices[is_in_contact]]
    contact_counts = np.zeros((piece_count, piece_count))
    np.add.at(contact_counts, piece_pairs, 1)
    return contact_counts / point_counts.clip(1)[:, None], gaps[is_in_contact] / unit_length


def compute_adjacency(outlines: Sequence[np.ndarray]) -> np.ndarray:
    """Return the symmetric (N, N) bool matrix of neighbours; see `MIN_NEIGHBOUR_FRACTION`."""
    contact_fractions, _ = compute_contact_fractions(outlines)
    is_neighbour = contact_fractions > MIN_NEIGHBOUR_FRACTION
    return is_neighbour | is_neighbour.T


def create_polygons(outlines: Sequence[np.ndarray], tolerance: float = 0.3) -> np.ndarray:
    """Return an array of valid Shapely polygons, within `tolerance` pixels of `outlines`."""
    polygons = [shapely.Polygon(to_xy(outline)) for outline in outlines]
    simplified_polygons = shapely.simplify(polygons, tolerance, preserve_topology=False)
    return shapely.make_valid(simplified_polygons, method="structure")


def compute_overlap_fraction(outlines: Sequence[np.ndarray]) -> float:
    """Return 1 minus the ratio of the area of the outlines' union to the sum of their areas."""
    polygons = create_polygons(outlines)
    return float(1 - shapely.union_all(polygons).area / shapely.area(polygons).sum())
