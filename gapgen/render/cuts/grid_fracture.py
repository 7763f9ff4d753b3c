"""Fracture on a grid: crack a large wall, and select a patch of whole pieces from it.

The wall has no border near the patch and no preferred direction. So a piece on the patch's border
has the same distribution of shapes as an interior one. Lengths are in units that give the mean
piece an area of about 1, and points are complex numbers.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import shapely

from gapgen.errors import GapgenError
from gapgen.images.geometry.pose import to_complex, to_xy
from gapgen.render.cuts.geometry import apply_shear_waves, compute_radii
from gapgen.spec import MATING_FRAME_CELLS

# Splitting.
_MEAN_SLAB_AREA = 7.0  # of the Voronoi cells that the first cracks enclose
_SPLIT_AREA_RANGE = (1.1, 2.1)  # a polygon splits if its area exceeds a uniform sample from this
_MIN_AREA = 0.33
_MAX_RADIUS = 1.1  # a polygon also splits if a vertex is farther than this from its centroid
_MIN_ROUNDNESS = 0.6  # 4 pi area / perimeter^2, which excludes splinters
_MAX_GENERATIONS = 12

# Cracks.
_FORK_PROBABILITY = 0.25
_ORIGIN_STD = 0.14  # from a polygon's centroid, relative to the square root of its area
_DIRECTION_STD = 0.35  # radians from a polygon's short axis
_KINK_STD = 0.22  # radians
_RAY_LENGTH = 20  # relative to the square root of a polygon's area, so far beyond its outline

# Patch selection.
_MAX_WALLS = 1000
_WINDOWS_PER_WALL = 8
_WINDOW_OFFSET_STD = 0.3
_MAX_PATCH_PIECE_RADIUS = 1.2 * _MAX_RADIUS

# Roughness.
_VERTEX_SPACING = 0.02
_WAVELENGTHS = np.geomspace(0.06, 1.0, 36)
_WAVE_SLOPE = 0.072


def generate_patch(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """Return `rows * columns` mating shapely polygons that tile a region of about that shape."""
    pieces = next(filter(_is_valid_patch, _iterate_candidate_patches(rng, rows, columns)), None)
    if pieces is None:
        raise GapgenError(
            f"No valid fracture was found on {_MAX_WALLS:,} walls with grid={rows}x{columns}. "
            "Use a smaller grid."
        )
    # Insert a vertex at each T-junction, so that neighbours get the same points along a crack.
    vertices = shapely.multipoints(shapely.get_coordinates(pieces))
    pieces = shapely.snap(pieces, vertices, tolerance=1e-9)

    def roughen_cracks(xy: np.ndarray) -> np.ndarray:
        return to_xy(apply_shear_waves(rng, to_complex(xy), _WAVELENGTHS, _WAVE_SLOPE))

    return shapely.transform(shapely.segmentize(pieces, _VERTEX_SPACING), roughen_cracks)


def _iterate_candidate_patches(
    rng: np.random.Generator, rows: int, columns: int
) -> Iterator[np.ndarray]:
    """Yield a few patches from each of `_MAX_WALLS` new walls."""
    longer_side = max(rows, columns)
    # This covers the half diagonal of a window, and the window's offset.
    wall_radius = 0.7 * longer_side + 0.8
    for _ in range(_MAX_WALLS):
        wall = _split_into_pieces(rng, _generate_slabs(rng, longer_side), wall_radius)
        if len(wall) >= rows * columns:
            yield from _iterate_window_patches(rng, wall, rows, columns)


def _iterate_window_patches(
    rng: np.random.Generator, wall: np.ndarray, rows: int, columns: int
) -> Iterator[np.ndarray]:
    """Yield the pieces whose centroids lie in each of a few randomly posed windows on `wall`.

    The patch that fills most of the canvas comes first. Ranking many more windows would favour
    pieces with a side parallel to the canvas's, which would reveal the border pieces.
    """
    longer_side = max(rows, columns)
    axis_scales = longer_side / np.array([columns, rows])  # these make a window square
    rotors = np.exp(2j * np.pi * rng.random(_WINDOWS_PER_WALL))
    offsets = _sample_offsets(rng, _WINDOW_OFFSET_STD, _WINDOWS_PER_WALL)
    window_centroids = (_get_centroids(wall) - offsets[:, None]) * rotors[:, None]
    chebyshev_distances = (abs(to_xy(window_centroids)) * axis_scales).max(-1)
    window_members = chebyshev_distances.argsort()[:, : rows * columns]

    vertices, polygon_indices = shapely.get_coordinates(wall, return_index=True)
    extents = []
    for members, rotor in zip(window_members, rotors, strict=True):
        patch_vertices = _rotate_points(vertices[np.isin(polygon_indices, members)], rotor)
        extents.append((np.ptp(patch_vertices, axis=0) * axis_scales).max())
    # Each piece must also fit its image, so one long piece can reduce the scale of a whole patch.
    largest_radii = compute_radii(wall)[window_members].max(1)
    canvas_sizes = np.maximum(extents, largest_radii * 2 * longer_side / MATING_FRAME_CELLS)
    patch_areas = shapely.area(wall)[window_members].sum(1)

    for window_index in np.argsort(canvas_sizes**2 / patch_areas):
        rotate_patch = partial(_rotate_points, rotor=rotors[window_index])
        yield shapely.transform(wall[window_members[window_index]], rotate_patch)


def _is_valid_patch(pieces: np.ndarray) -> bool:
    """Return whether `pieces` have acceptable sizes, and form one region without holes."""
    # The dilation closes numerical gaps, and the erosion separates pieces that only touch at a tip.
    union = shapely.union_all(shapely.buffer(pieces, 0.02, quad_segs=1))
    eroded_union = shapely.buffer(union, -0.06, quad_segs=1)
    return (
        eroded_union.geom_type == "Polygon"
        and not eroded_union.interiors
        and shapely.area(pieces).min() >= _MIN_AREA
        and compute_radii(pieces).max() < _MAX_PATCH_PIECE_RADIUS
    )


def _generate_slabs(rng: np.random.Generator, patch_size: int) -> np.ndarray:
    """Return Voronoi cells of several pieces each, which extend well beyond a centred patch."""
    half_size = patch_size / 2 + 4 * np.sqrt(_MEAN_SLAB_AREA)
    slab_count = round(4 * half_size**2 / _MEAN_SLAB_AREA)
    sites = rng.uniform(-half_size, half_size, (slab_count, 2))
    return shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(sites)))


def _split_into_pieces(
    rng: np.random.Generator, polygons: np.ndarray, wall_radius: float
) -> np.ndarray:
    """Split `polygons` repeatedly until they are small, so that each crack ends on an older one.

    Polygons farther than `wall_radius` from the origin are discarded.
    """
    finished_pieces = []
    max_areas = rng.uniform(*_SPLIT_AREA_RANGE, len(polygons))
    for generation in range(_MAX_GENERATIONS):
        is_near = shapely.distance(polygons, shapely.Point(0, 0)) < wall_radius
        is_too_large = (shapely.area(polygons) > max_areas) | (
            compute_radii(polygons) > _MAX_RADIUS
        )
        finished_pieces.append(polygons[is_near & ~is_too_large])
        polygons = polygons[is_near & is_too_large]
        max_areas = max_areas[is_near & is_too_large]
        if not len(polygons):
            break
        # The limit relaxes in the last third of the generations, so that most polygons do split.
        min_roundness = _MIN_ROUNDNESS * min(1, 2 - 1.5 * generation / _MAX_GENERATIONS)
        children, is_unsplit = _try_splitting(rng, polygons, min_roundness)
        child_max_areas = rng.uniform(*_SPLIT_AREA_RANGE, len(children))
        polygons = np.concatenate([polygons[is_unsplit], children])
        max_areas = np.concatenate([max_areas[is_unsplit], child_max_areas])
    return np.concatenate([*finished_pieces, polygons])


def _try_splitting(
    rng: np.random.Generator, polygons: np.ndarray, min_roundness: float
) -> tuple[np.ndarray, np.ndarray]:
    """Crack each polygon once. Return the accepted children, and which polygons stay unsplit."""
    sectors, parent_indices = _sample_crack_sectors(rng, polygons)
    children = shapely.intersection(polygons[parent_indices], sectors)
    # A child of an elongated parent only has to be nearly as round as that parent.
    roundness_limits = np.minimum(min_roundness, 0.9 * _compute_roundness(polygons)[parent_indices])
    is_rejected = (
        (shapely.get_type_id(children) != shapely.GeometryType.POLYGON)
        | (shapely.area(children) < _MIN_AREA)
        | (_compute_roundness(children) < roundness_limits)
    )
    is_unsplit = np.bincount(parent_indices, is_rejected) > 0
    return children[~is_unsplit[parent_indices]], is_unsplit


def _sample_crack_sectors(
    rng: np.random.Generator, polygons: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Cast two or three kinked rays from a point in each polygon.

    Return the sectors between consecutive rays, and the index of each sector's polygon.
    """
    polygon_count = len(polygons)
    sizes = np.sqrt(shapely.area(polygons))
    origins = _get_centroids(polygons) + sizes * _sample_offsets(rng, _ORIGIN_STD, polygon_count)
    crack_angles = _get_short_axis_angles(polygons)
    crack_angles += _DIRECTION_STD * rng.standard_normal(polygon_count)
    crack_angles += np.pi * rng.integers(2, size=polygon_count)
    ray_counts = np.where(rng.random(polygon_count) < _FORK_PROBABILITY, 3, 2)

    # The remaining arrays have one entry per ray.
    parent_indices = np.repeat(np.arange(polygon_count), ray_counts)
    total_ray_count = len(parent_indices)
    first_ray_indices = (ray_counts.cumsum() - ray_counts)[parent_indices]
    ray_numbers = np.arange(total_ray_count) - first_ray_indices
    next_ray_indices = first_ray_indices + (ray_numbers + 1) % ray_counts[parent_indices]
    sector_angles = 2 * np.pi / ray_counts[parent_indices]
    base_angles = crack_angles[parent_indices]
    ray_origins = origins[parent_indices]
    parent_sizes = sizes[parent_indices]

    deviations, kink_angles = _KINK_STD * rng.standard_normal((2, total_ray_count)).clip(-2, 2)
    ray_angles = base_angles + ray_numbers * sector_angles + deviations / 2
    kink_distances = parent_sizes * rng.uniform(0.1, 0.5, total_ray_count)
    kinks = ray_origins + kink_distances * np.exp(1j * ray_angles)
    ray_lengths = _RAY_LENGTH * parent_sizes
    ray_ends = kinks + ray_lengths * np.exp(1j * (ray_angles + kink_angles))
    bisector_angles = base_angles + (ray_numbers + 0.5) * sector_angles
    bisector_ends = ray_origins + ray_lengths * np.exp(1j * bisector_angles)

    sector_vertices = [
        ray_origins,
        kinks,
        ray_ends,
        bisector_ends,
        ray_ends[next_ray_indices],
        kinks[next_ray_indices],
    ]
    return shapely.polygons(to_xy(np.stack(sector_vertices, 1))), parent_indices


def _get_short_axis_angles(polygons: np.ndarray) -> np.ndarray:
    """Return the direction in radians of the shorter side of each minimum bounding rectangle."""
    rectangles = shapely.get_coordinates(shapely.oriented_envelope(polygons))
    closed_rings = to_complex(rectangles).reshape(len(polygons), 5)
    adjacent_sides = np.diff(closed_rings[:, :3])
    return np.angle(adjacent_sides[np.arange(len(polygons)), abs(adjacent_sides).argmin(1)])


def _rotate_points(xy: np.ndarray, rotor: complex) -> np.ndarray:
    """Rotate (points, 2) coordinates about the origin, by the unit complex number `rotor`."""
    return to_xy(to_complex(xy) * rotor)


def _compute_roundness(polygons: np.ndarray) -> np.ndarray:
    """Return 4 pi area / perimeter^2, which is 1 for a disc and 0 for an empty polygon."""
    return 4 * np.pi * shapely.area(polygons) / (shapely.length(polygons) ** 2 + 1e-12)


def _get_centroids(polygons: np.ndarray) -> np.ndarray:
    return to_complex(shapely.get_coordinates(shapely.centroid(polygons)))


def _sample_offsets(rng: np.random.Generator, std: float, count: int) -> np.ndarray:
    """Return complex offsets whose components are normal, clipped at two standard deviations."""
    return std * to_complex(rng.standard_normal((count, 2)).clip(-2, 2))
