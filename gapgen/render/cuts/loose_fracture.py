"""Loose fracture: a connected set of pieces of very unequal size, selected from a `Wall`.

The pieces are eroded separately and then warped together, so that both sides of a crack match.
Points are complex numbers. Lengths are in the wall's units, unless pixels are stated.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from gapgen.errors import GapgenError
from gapgen.images.geometry.pose import to_xy
from gapgen.render.cuts.fracture_parameters import FractureParameters
from gapgen.render.cuts.geometry import apply_shear_waves
from gapgen.render.cuts.wall import ConvexPolygon, Wall

_MAX_WALLS = 1000
_VERTEX_SPACING = 0.016
_SINE_WAVELENGTHS = np.geomspace(0.07, 1.6, 20)
_KINK_WAVELENGTHS = np.geomspace(0.9, 2.6, 6)

_MAX_EDGE_INSET = 0.25  # as a fraction of the edge's distance from the polygon's centre
_MIN_TAPER_LENGTH = 0.3  # a shorter edge tilts no more than one of this length
_CORNER_ANGLE_STD = 0.35  # radians between a corner's bisector and the normal of its break
_MIN_RETAINED_FRACTION = 0.5  # of the distance from the centre, in each step of the erosion
_VERTICES_PER_NOISE_KNOT = 6


class _HalfPlanes(NamedTuple):
    """The points whose projection on each of the unit `normals` is at most its distance."""

    normals: np.ndarray
    distances: np.ndarray


def generate_loose_outlines(
    rng: np.random.Generator,
    piece_count: int,
    piece_size: int,
    erosion: float,
    parameters: FractureParameters,
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the complex outlines of `piece_count` connected pieces, and their adjacency matrix.

    The outlines, `piece_size` and the mean `erosion` depth are in pixels.
    """
    erosion_rng, warp_rng = rng.spawn(2)
    log_size_factor = parameters.unit_length_log_std * np.clip(rng.normal(), -2, 1.5)
    pixels_per_unit = piece_size * parameters.unit_length * math.exp(log_size_factor)
    pieces, adjacency = _select_connected_pieces(rng, piece_count, parameters)

    # Each crack has a log-normal inset, whose mean is the erosion depth.
    erosion_depth = erosion / pixels_per_unit
    crack_count = max(max(piece.crack_ids) for piece in pieces) + 1
    crack_insets = np.exp(parameters.gap_log_std * erosion_rng.standard_normal(crack_count))
    crack_insets *= erosion_depth / math.exp(parameters.gap_log_std**2 / 2)
    outlines = [
        _create_eroded_outline(erosion_rng, piece, crack_insets, erosion_depth, parameters)
        for piece in pieces
    ]

    points = pixels_per_unit * _roughen_cracks(warp_rng, np.concatenate(outlines), parameters)
    split_indices = np.cumsum([len(outline) for outline in outlines])[:-1]
    return np.split(points, split_indices), adjacency


def _select_connected_pieces(
    rng: np.random.Generator, piece_count: int, parameters: FractureParameters
) -> tuple[list[ConvexPolygon], np.ndarray]:
    """Return connected pieces from the centre of a new wall, with their adjacency matrix."""
    for _ in range(_MAX_WALLS):
        wall = Wall(rng, radius=1.4 + 0.8 * math.sqrt(piece_count), parameters=parameters)
        if selection := _try_selecting_pieces(rng, wall, piece_count, parameters):
            return selection
    raise GapgenError(f"None of {_MAX_WALLS:,} walls has {piece_count} connected pieces.")


def _try_selecting_pieces(
    rng: np.random.Generator, wall: Wall, piece_count: int, parameters: FractureParameters
) -> tuple[list[ConvexPolygon], np.ndarray] | None:
    """Grow a set of pieces on `wall`, or return None if every remaining contact is too short."""
    selected_pieces = [wall.central_piece]
    adjacency = np.zeros((piece_count, piece_count), bool)
    # This maps each candidate to its contact lengths, by the index of the selected piece.
    frontier: dict[ConvexPolygon, dict[int, float]] = defaultdict(dict)
    for piece_index in range(1, piece_count):
        for neighbour, contact_length in wall.iterate_neighbours(selected_pieces[-1]):
            if neighbour not in selected_pieces:
                frontier[neighbour][piece_index - 1] = contact_length
        if not frontier:
            return None
        piece = _sample_candidate(rng, frontier, parameters)
        selected_pieces.append(piece)
        adjacency[piece_index, list(frontier.pop(piece))] = True
    return selected_pieces, adjacency | adjacency.T


def _sample_candidate(
    rng: np.random.Generator,
    frontier: dict[ConvexPolygon, dict[int, float]],
    parameters: FractureParameters,
) -> ConvexPolygon:
    """Sample a piece, weighted by its area and by the fraction of its perimeter in contact."""
    weights = [
        (sum(contact_lengths.values()) / piece.perimeter) ** parameters.contact_exponent
        * piece.area**parameters.area_exponent
        for piece, contact_lengths in frontier.items()
    ]
    cumulative_weights = np.cumsum(weights)
    return list(frontier)[cumulative_weights.searchsorted(rng.random() * cumulative_weights[-1])]


def _create_eroded_outline(
    rng: np.random.Generator,
    piece: ConvexPolygon,
    crack_insets: np.ndarray,
    erosion_depth: float,
    parameters: FractureParameters,
) -> np.ndarray:
    """Return a dense outline of `piece`, with inset edges, broken corners and irregular loss."""
    center = piece.center
    edge_starts, edge_ends = np.array(piece.edges).T - center
    outline = _subdivide_edges(edge_starts, edge_ends)
    if not erosion_depth:
        return center + outline

    edge_insets = crack_insets[piece.crack_ids]
    half_planes = _sample_clipping_half_planes(
        rng, edge_starts, edge_ends, edge_insets, erosion_depth, parameters
    )
    # Each point moves straight towards the centre, so the outline cannot intersect itself.
    relative_projections = to_xy(half_planes.normals / half_planes.distances) @ to_xy(outline).T
    clipping_scales = 1 / relative_projections.max(0).clip(1)
    noise = _sample_periodic_noise(rng, len(outline))
    uneven_loss = parameters.uneven_erosion * erosion_depth * noise / np.abs(outline)
    scales = np.maximum(clipping_scales - uneven_loss, _MIN_RETAINED_FRACTION * clipping_scales)
    return center + outline * scales


def _subdivide_edges(edge_starts: np.ndarray, edge_ends: np.ndarray) -> np.ndarray:
    """Return closely spaced points along a polygon's edges, without repeating the first."""
    point_counts = np.ceil(np.abs(edge_ends - edge_starts) / _VERTEX_SPACING).astype(int)
    vertex_indices = np.concatenate([[0], point_counts.cumsum()])
    closed_vertices = np.concatenate([edge_starts, edge_starts[:1]])
    return np.interp(np.arange(vertex_indices[-1]), vertex_indices, closed_vertices)


def _sample_clipping_half_planes(
    rng: np.random.Generator,
    edge_starts: np.ndarray,
    edge_ends: np.ndarray,
    edge_insets: np.ndarray,
    erosion_depth: float,
    parameters: FractureParameters,
) -> _HalfPlanes:
    """Return one half-plane per edge and one per corner of a polygon around the origin."""
    edge_count = len(edge_starts)
    edges = edge_ends - edge_starts
    edge_lengths = np.abs(edges)
    edge_normals = -1j * edges / edge_lengths
    edge_distances = (edge_starts / edge_normals).real

    # Each edge moves inwards, and tilts about its midpoint so that the gap tapers.
    tapers = np.tanh(parameters.gap_taper_std * rng.standard_normal(edge_count))
    insets = np.minimum(edge_insets, _MAX_EDGE_INSET * edge_distances)
    tilted_normals = edge_normals * np.exp(
        2j * insets * tapers / edge_lengths.clip(_MIN_TAPER_LENGTH)
    )
    inset_midpoints = (edge_starts + edge_ends) / 2 - insets * edge_normals
    inset_distances = (inset_midpoints / tilted_normals).real

    # Each corner breaks off roughly at right angles to its bisector.
    previous_normals = edge_normals[np.arange(edge_count) - 1]
    corner_normals = edge_normals + previous_normals
    corner_rotors = np.exp(1j * _CORNER_ANGLE_STD * rng.standard_normal(edge_count))
    corner_normals *= corner_rotors / np.abs(corner_normals)
    sharpness = np.abs(edge_normals - previous_normals) ** 4 / 4  # 1 for a right angle
    extra_losses = parameters.corner_loss * sharpness * rng.exponential(size=edge_count)
    corner_distances = (edge_starts / corner_normals).real - erosion_depth * (1 + extra_losses)

    distances = np.concatenate([inset_distances, corner_distances])
    min_distances = _MIN_RETAINED_FRACTION * np.concatenate([edge_distances, np.abs(edge_starts)])
    return _HalfPlanes(
        normals=np.concatenate([tilted_normals, corner_normals]),
        distances=np.maximum(distances, min_distances),
    )


def _sample_periodic_noise(rng: np.random.Generator, point_count: int) -> np.ndarray:
    """Return positive, piecewise linear noise with a mean of 1, whose ends have the same value."""
    knot_count = max(point_count // _VERTICES_PER_NOISE_KNOT, 3)
    knots = rng.exponential(size=knot_count)
    coordinates = np.linspace(0, knot_count, point_count)
    return np.interp(coordinates, np.arange(knot_count + 1), np.append(knots, knots[0]))


def _roughen_cracks(
    rng: np.random.Generator, points: np.ndarray, parameters: FractureParameters
) -> np.ndarray:
    points = apply_shear_waves(
        rng, points, _KINK_WAVELENGTHS, parameters.kink_slope, is_triangular=True
    )
    slopes = np.geomspace(
        parameters.short_wave_slope, parameters.long_wave_slope, len(_SINE_WAVELENGTHS)
    )
    return apply_shear_waves(rng, points, _SINE_WAVELENGTHS, slopes)
