"""The fracture cut: mating pieces that fill a grid, or that form a loose puzzle."""

import math
from functools import cache

import numpy as np
import shapely
from scipy.optimize import brentq
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax

from gapgen.credits import FRACTURE_CREDIT
from gapgen.errors import GapgenError, UsageError
from gapgen.images.geometry.outlines import compute_area
from gapgen.images.geometry.pose import to_xy
from gapgen.recipe import Recipe
from gapgen.render.cuts.fracture_parameters import FractureParameters
from gapgen.render.cuts.fragments import FRAME_MARGIN, Fragments
from gapgen.render.cuts.geometry import compute_radii
from gapgen.render.cuts.grid_fracture import generate_patch
from gapgen.render.cuts.loose_fracture import generate_loose_outlines
from gapgen.spec import MATING_FRAME_CELLS

_MIN_PIECE_PIXELS = 6
_MAX_DISTANCE_POINTS = 60  # outlines are subsampled to this many points, to measure their gaps
_MAX_EXPONENT = 1e5  # of the power law, which suffices for a mean at either end of the range
_MAX_LOOSE_ATTEMPTS = 20_000
# Each eroded piece can become too small or lose its contacts, so the probability that an attempt
# succeeds falls exponentially with pieces * erosion / piece_size. This is that product's limit.
_MAX_TOTAL_EROSION = 8


class Fracture:
    """The built-in cut `fracture`. It makes loose puzzles if the recipe sets `pieces`."""

    stream_name = "cracks"
    credit = FRACTURE_CREDIT
    parameters = FractureParameters()

    def __call__(self, recipe: Recipe, rng: np.random.Generator) -> Fragments:
        if recipe.pieces:
            return self._create_loose_layout(recipe, rng)
        return _create_grid_layout(recipe, rng)

    def sample_piece_count(self, recipe: Recipe, rng: np.random.Generator) -> int:
        """Return the number of pieces for one loose puzzle."""
        min_count, max_count = recipe.piece_range
        counts, probabilities = _get_count_distribution(min_count, max_count, recipe.mean_pieces)
        return int(rng.choice(counts, p=probabilities))

    def _create_loose_layout(self, recipe: Recipe, rng: np.random.Generator) -> Fragments:
        """Place connected pieces on the canvas in a random pose, shrunk if they do not fit."""
        piece_count = self.sample_piece_count(recipe, rng)
        available_size = recipe.framing.width - 2 * FRAME_MARGIN
        max_gap = recipe.piece_size / 8 + recipe.erosion
        min_area = _get_min_piece_area(recipe.piece_size)
        for _ in range(_MAX_LOOSE_ATTEMPTS):
            outlines, adjacency = generate_loose_outlines(
                rng, piece_count, recipe.piece_size, recipe.erosion, self.parameters
            )
            rotor = np.exp(2j * np.pi * rng.random())
            relative_offset = rng.random(2)
            outlines = [outline * rotor for outline in outlines]
            points = to_xy(np.concatenate(outlines))
            extent = np.ptp(points, axis=0)
            scale = min(available_size / extent.max(), 1)
            adjacency = _remove_separated_pairs(outlines, adjacency, max_gap)
            component_count, _ = connected_components(adjacency)
            smallest_area = min(map(compute_area, outlines)) * scale**2
            if component_count == 1 and smallest_area >= min_area:
                break
        else:
            raise GapgenError(
                f"No connected fracture was found in {_MAX_LOOSE_ATTEMPTS:,} attempts with "
                f"pieces={recipe.pieces}, erosion={recipe.erosion:g} and "
                f"piece_size={recipe.piece_size}. Lower pieces or erosion."
            )
        top_left = points.min(0)
        offset = FRAME_MARGIN + (available_size - scale * extent) * relative_offset
        polygons = [(to_xy(outline) - top_left) * scale + offset for outline in outlines]
        return Fragments(recipe, polygons, adjacency=adjacency, eroded=bool(recipe.erosion))


def validate_loose_erosion(recipe: Recipe) -> None:
    """Raise `UsageError` if almost no loose fracture survives the erosion of `recipe`."""
    if not recipe.pieces:
        return
    _, piece_count = recipe.piece_range
    # The minimum area is relatively larger for the smallest pieces, so they tolerate less erosion.
    area_ratio = (recipe.piece_size / 8) ** 2 / _get_min_piece_area(recipe.piece_size)
    max_product = _MAX_TOTAL_EROSION * recipe.piece_size * area_ratio
    if piece_count * recipe.erosion > max_product:
        raise UsageError(
            f"cut='fracture' cannot keep pieces={recipe.pieces} connected and large enough with "
            f"erosion={recipe.erosion:g} and piece_size={recipe.piece_size}. Lower erosion to "
            f"{math.floor(10 * max_product / piece_count) / 10:g} or pieces to "
            f"{math.floor(max_product / recipe.erosion)}, or increase piece_size."
        )


def _get_min_piece_area(piece_size: int) -> float:
    return max(_MIN_PIECE_PIXELS, (piece_size / 8) ** 2)


def _create_grid_layout(recipe: Recipe, rng: np.random.Generator) -> Fragments:
    """Centre a patch on the canvas, at the largest scale at which each piece fits its image."""
    pieces = generate_patch(rng, recipe.rows, recipe.columns)
    top_left, bottom_right = shapely.total_bounds(pieces).reshape(2, 2)
    patch_center = (top_left + bottom_right) / 2
    canvas_size = np.array([recipe.framing.width, recipe.framing.height])
    canvas_scale = ((canvas_size - 2 * FRAME_MARGIN) / (bottom_right - top_left)).min()
    max_radius = MATING_FRAME_CELLS * recipe.piece_size / 2 - FRAME_MARGIN
    scale = min(canvas_scale, max_radius / compute_radii(pieces).max())
    pieces = shapely.transform(pieces, lambda xy: (xy - patch_center) * scale + canvas_size / 2)
    return Fragments(recipe, pieces, on_grid=True)


def _remove_separated_pairs(
    outlines: list[np.ndarray], adjacency: np.ndarray, max_gap: float
) -> np.ndarray:
    """Return `adjacency` without the pairs that broken corners left over `max_gap` px apart."""
    subsampled = (outline[:: 1 + len(outline) // _MAX_DISTANCE_POINTS] for outline in outlines)
    lines = np.array([shapely.LineString(to_xy(outline)) for outline in subsampled])
    first_indices, second_indices = np.triu(adjacency).nonzero()
    gaps = shapely.distance(lines[first_indices], lines[second_indices])
    is_in_contact = np.zeros_like(adjacency)
    is_in_contact[first_indices, second_indices] = gaps <= max_gap
    return is_in_contact | is_in_contact.T


@cache
def _get_count_distribution(
    min_count: int, max_count: int, mean_count: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the piece counts and their probabilities.

    The distribution is a power law with the mean `mean_count`, or uniform if that is 0.
    """
    counts = np.arange(min_count, max_count + 1)

    def compute_probabilities(exponent: float) -> np.ndarray:
        return softmax(exponent * np.log(counts))

    def compute_mean_error(exponent: float) -> float:
        return compute_probabilities(exponent) @ counts - mean_count

    exponent = brentq(compute_mean_error, -_MAX_EXPONENT, _MAX_EXPONENT) if mean_count else 0
    return counts, compute_probabilities(exponent)
