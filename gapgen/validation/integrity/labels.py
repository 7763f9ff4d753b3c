"""Checks of a row's ground truth against the dataset's spec.

Each `find_*_error` function returns a description of the first error, or "" if there is none.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from gapgen.dataset.schema import Row
from gapgen.errors import GapgenError
from gapgen.puzzle import compute_cell_centers
from gapgen.spec import Spec

_FLOAT_TOLERANCE = 0.01
_OFF_CANVAS_ERROR = "centers puts a piece off the canvas"


def find_label_error(row: Row, spec: Spec) -> str:
    """Return a description of the first invalid label in `row`, or "" if all are valid."""
    for column, value in row.items():
        if value is None:
            return f"{column} is null"
    for column, expected in (("grid", spec.grid), ("rows", spec.rows)):
        if row.get(column, expected) != expected:
            return f"{column} is {row[column]}, not {expected}"
    piece_count = spec.piece_count or len(row["pieces"])
    if piece_count < 2:
        return "there are fewer than two pieces"
    try:
        labels = _read_label_arrays(row, piece_count)
    except GapgenError as error:
        return str(error)

    centers = labels["centers"]
    positions = labels.get("positions", np.empty(0)).astype(int)
    is_target_piece = positions >= 0 if spec.grid else (centers != -1).any(axis=1)
    return (
        _find_distractor_error(is_target_piece, spec)
        or _find_position_error(positions, spec)
        or _find_rotation_error(labels["rotations"], spec)
        or _find_center_error(centers, positions, is_target_piece, spec)
        or _find_adjacency_error(labels.get("adjacency"), is_target_piece, spec)
    )


def _read_label_arrays(row: Row, piece_count: int) -> dict[str, np.ndarray]:
    """Return the label columns of `row` as float64 arrays. Raise `GapgenError` if malformed."""
    expected_shapes = {
        "positions": (piece_count,),
        "rotations": (piece_count,),
        "blank": (piece_count,),
        "centers": (piece_count, 2),
        "adjacency": (piece_count, piece_count),
    }
    labels = {}
    for column, expected_shape in expected_shapes.items():
        if column not in row:
            continue
        try:
            values = np.array(row[column], np.float64)  # converts a null to NaN
        except ValueError:
            raise GapgenError(f"{column} is ragged") from None
        if values.shape != expected_shape:
            raise GapgenError(f"{column} has shape {values.shape}, not {expected_shape}")
        if not np.isfinite(values).all():
            raise GapgenError(f"{column} holds a null or is not finite")
        labels[column] = values
    return labels


def _find_distractor_error(is_target_piece: np.ndarray, spec: Spec) -> str:
    distractor_count = int(np.sum(~is_target_piece))
    if spec.distractors is not None and distractor_count != spec.distractors:
        column = "positions" if spec.grid else "centers"
        return f"{column} marks {distractor_count} distractors, not {spec.distractors}"
    if is_target_piece.sum() < 2:
        return "fewer than two pieces belong to the picture"
    return ""


def _find_position_error(positions: np.ndarray, spec: Spec) -> str:
    if not spec.grid:
        return ""
    if positions.min() < -1 or positions.max() >= spec.cells:
        return f"positions names a cell outside the {spec.layout} grid"
    cells = positions[positions >= 0]
    if len(np.unique(cells)) != len(cells):
        return "positions gives two pieces one cell"
    return ""


def _find_rotation_error(rotations: np.ndarray, spec: Spec) -> str:
    if spec.rotate == "free":
        is_valid = (rotations >= 0) & (rotations <= 360)
    elif spec.rotate == "quarter":
        is_valid = np.isin(rotations, (0, 90, 180, 270))
    else:
        is_valid = rotations == 0
    if not is_valid.all():
        return f"rotations holds {rotations[~is_valid][0]:g}, though rotate is {spec.rotate}"
    return ""


def _find_center_error(
    centers: np.ndarray, positions: np.ndarray, is_target_piece: np.ndarray, spec: Spec
) -> str:
    if (centers[~is_target_piece] != -1).any():
        return "centers gives a distractor a place"
    target_centers = centers[is_target_piece]
    if (target_centers < 0).any():
        return _OFF_CANVAS_ERROR
    if not spec.grid:
        return ""
    canvas_size = np.multiply((spec.grid, spec.rows), spec.piece_size)
    if (target_centers > canvas_size).any():
        return _OFF_CANVAS_ERROR

    cell_centers = compute_cell_centers(positions[is_target_piece], spec.grid, spec.piece_size)
    if spec.mating:
        is_consistent = _is_optimal_assignment(target_centers, cell_centers)
    else:
        is_consistent = np.abs(target_centers - cell_centers).max() < _FLOAT_TOLERANCE
    return "" if is_consistent else "centers disagrees with positions"


def _is_optimal_assignment(centers: np.ndarray, cell_centers: np.ndarray) -> bool:
    """Return whether pairing the rows in order minimises the sum of squared distances."""
    costs = cdist(centers, cell_centers, "sqeuclidean")
    piece_indices, optimal_cells = linear_sum_assignment(costs)
    excess_cost = costs.trace() - costs[piece_indices, optimal_cells].sum()
    # The largest excess that rounding each centre by half a pixel on each axis can cause.
    rounding_allowance = np.abs(cell_centers[optimal_cells] - cell_centers).sum()
    return bool(excess_cost <= rounding_allowance + _FLOAT_TOLERANCE)


def _find_adjacency_error(
    adjacency: np.ndarray | None, is_target_piece: np.ndarray, spec: Spec
) -> str:
    if adjacency is None:
        return ""
    if (adjacency != adjacency.T).any() or adjacency.diagonal().any():
        return "adjacency is not symmetric with an empty diagonal"
    if adjacency[~is_target_piece].any():
        return "adjacency gives a distractor a neighbour"
    if spec.missing == 0 and not adjacency[is_target_piece].any(axis=1).all():
        return "adjacency leaves a piece with no neighbour"
    return ""
