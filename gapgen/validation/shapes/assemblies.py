"""Statistics of how the pieces of a solved puzzle fit together.

The unit of length is the square root of the puzzle's median piece area.
"""

import numpy as np
import shapely

from gapgen.images.geometry.contacts import (
    CONTACT_DISTANCE,
    MIN_NEIGHBOUR_FRACTION,
    compute_contact_fractions,
)
from gapgen.images.geometry.outlines import compute_area, trace_outlines, transform_outlines
from gapgen.images.geometry.pose import to_xy
from gapgen.puzzle import Puzzle

ASSEMBLY_STATISTICS = {
    "size_spread": "Standard deviation of log area",
    "contact": "Share of the outline in contact",
    "neighbours": "Neighbours of a piece",
    "gap": "Median gap",
    "gap_spread": "Interquartile range of the gap",
    "fill": "Area over that of the convex hull",
}
"""The title of each statistic, by its identifier in `report.json`."""


def measure_assembly(puzzle: Puzzle) -> np.ndarray:
    """Return the piece count without distractors, followed by the `ASSEMBLY_STATISTICS`."""
    solved_outlines = transform_outlines(
        trace_outlines(puzzle.pieces), puzzle.rotations, puzzle.centers, puzzle.is_target_piece
    )
    outlines = [outline for outline in solved_outlines if len(outline)]
    areas = np.abs([compute_area(outline) for outline in outlines]).clip(1)
    contact_fractions, gaps = compute_contact_fractions(outlines)
    if not len(gaps):  # every gap exceeds the contact distance
        gaps = np.array([CONTACT_DISTANCE])
    lower_quartile, median_gap, upper_quartile = np.quantile(gaps, (0.25, 0.5, 0.75))
    hull = shapely.LineString(to_xy(np.concatenate(outlines))).convex_hull
    return np.array(
        [
            len(outlines),
            np.log(areas).std(ddof=1),
            contact_fractions.sum(axis=1).mean(),
            (contact_fractions > MIN_NEIGHBOUR_FRACTION).sum(axis=1).mean(),
            median_gap,
            upper_quartile - lower_quartile,
            areas.sum() / max(hull.area, 1),
        ]
    )
