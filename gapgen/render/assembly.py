"""Compositing of pieces in their ground-truth or predicted poses."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from gapgen.errors import UsageError
from gapgen.images.geometry.pose import get_canvas_transform
from gapgen.puzzle import Puzzle, compute_cell_centers, to_numpy

_UNPLACED = -1  # the position, and both centre coordinates, of a piece that is not drawn
_MARGIN_IN_FRAMES = 0.6  # from the outermost centres to the border of a fitted canvas
_WARP_PADDING = 2  # pixels around a warped piece that interpolation may reach


def assemble(
    puzzle: Puzzle | Mapping[str, Any],
    positions: ArrayLike | None = None,
    rotations: ArrayLike | None = None,
    centers: ArrayLike | None = None,
) -> Image.Image:
    """Draw a puzzle's pieces in their ground-truth or predicted poses.

    `positions`, `rotations` and `centers` follow the conventions of the dataset columns with the
    same names, and default to the ground truth. Each may be a list, an array or a tensor. Where
    pieces overlap, the later one is on top.

    Args:
        puzzle: A `Puzzle`, or one row from `load_dataset`, `StoredPuzzles` or `EndlessPuzzles`.
        positions: The cell of each piece as `row * grid + column`, with shape (pieces,). A piece
            at -1 is omitted. Only a puzzle on a grid accepts positions.
        rotations: The counter-clockwise rotation of each piece's image in degrees, with shape
            (pieces,). Drawing undoes this rotation.
        centers: The (x, y) canvas coordinates of the centre of each piece's image in pixels, with
            shape (pieces, 2). They override `positions`. A piece at (-1, -1) is omitted.

    Returns:
        An RGBA image with a transparent background and the size of the puzzle's canvas. For a
        loose puzzle with `centers`, the image is instead fitted around the drawn pieces.

    Raises:
        UsageError: If `puzzle` is not a single puzzle, or another argument has the wrong shape or
            a value that is out of range or not finite.

    Examples:
        >>> import gapgen
        >>> from PIL import Image
        >>> puzzle = gapgen.cut(Image.radial_gradient("L"), grid=3, piece_size=32)
        >>> gapgen.assemble(puzzle).size
        (96, 96)
        >>> gapgen.assemble(puzzle, puzzle.positions) == gapgen.assemble(puzzle)
        True
    """
    puzzle = Puzzle.from_row(puzzle)
    piece_count = len(puzzle.pieces)

    piece_rotations = puzzle.rotations
    if rotations is not None:
        piece_rotations = _parse_array("rotations", rotations, (piece_count,))

    piece_centers = puzzle.centers
    is_visible = np.ones(piece_count, bool)
    if positions is not None:
        piece_centers = _convert_positions_to_centers(puzzle, positions)
        is_visible &= _is_placed(piece_centers)
    if centers is not None:
        piece_centers = _parse_array("centers", centers, (piece_count, 2))
    is_visible &= _is_placed(piece_centers)

    canvas_shape = puzzle.canvas_shape
    # A prediction for a loose puzzle may have any global translation.
    if not puzzle.grid and centers is not None and is_visible.any():
        piece_centers, canvas_shape = fit_assembly_to_canvas(
            puzzle.pieces, piece_centers, is_visible
        )
    canvas = composite_pieces(
        puzzle.pieces[is_visible],
        piece_rotations[is_visible],
        piece_centers[is_visible],
        canvas_shape,
    )
    return Image.fromarray(canvas)


def composite_pieces(
    pieces: np.ndarray, rotations: np.ndarray, centers: np.ndarray, canvas_shape: tuple[int, int]
) -> np.ndarray:
    """Return a transparent uint8 RGBA canvas with `pieces` pasted on it, later ones on top."""
    canvas = np.zeros((*canvas_shape, 4), np.uint8)
    for piece, rotation_degrees, center in zip(pieces, rotations, centers, strict=True):
        top_left = np.asarray(center) - len(piece) / 2
        is_pixel_aligned = rotation_degrees % 90 == 0 and not (top_left % 1).any()
        if is_pixel_aligned:
            upright_piece = np.rot90(piece, -int(rotation_degrees // 90))
            _paste_aligned_piece(canvas, upright_piece, int(top_left[0]), int(top_left[1]))
        else:
            _paste_warped_piece(canvas, piece, rotation_degrees, center)
    return canvas


def fit_assembly_to_canvas(
    pieces: np.ndarray, centers: np.ndarray, is_visible: np.ndarray
) -> tuple[np.ndarray, tuple[int, int]]:
    """Return translated `centers`, and the (height, width) of a canvas for the visible pieces.

    Outliers are moved towards the median centre, which bounds the size of the canvas.
    """
    frame_size = pieces.shape[1]
    margin = _MARGIN_IN_FRAMES * frame_size
    median_center = np.median(centers[is_visible], axis=0)
    max_offset = frame_size * (1 + np.sqrt(is_visible.sum()))
    centers = (centers - median_center.round()).clip(-max_offset, max_offset)
    centers = centers - centers[is_visible].min(0).round() + int(margin)
    width, height = (centers[is_visible].max(0) + margin).astype(int).tolist()
    return centers, (height, width)


def _is_placed(centers: np.ndarray) -> np.ndarray:
    return (centers != _UNPLACED).any(1)


def _convert_positions_to_centers(puzzle: Puzzle, positions: ArrayLike) -> np.ndarray:
    """Return each cell's centre: that of its ground-truth piece, or else its midpoint."""
    if not puzzle.grid:
        raise UsageError(
            "positions requires a puzzle on a grid, got a loose puzzle. "
            "Pass centers and rotations instead."
        )
    cells = np.arange(puzzle.rows * puzzle.grid)
    parsed_positions = _parse_array("positions", positions, (len(puzzle.pieces),))
    is_valid = np.isin(parsed_positions, [_UNPLACED, *cells])
    if not is_valid.all():
        raise UsageError(
            f"positions must be integers from -1 to {cells[-1]}, "
            f"got {parsed_positions[~is_valid][0]:g}."
        )
    cell_centers = compute_cell_centers(cells, puzzle.grid, puzzle.piece_size)
    # Position -1 indexes the extra last row.
    centers_by_position = np.vstack([cell_centers, (_UNPLACED, _UNPLACED)])
    centers_by_position[puzzle.positions] = puzzle.centers
    return centers_by_position[parsed_positions.astype(int)]


def _parse_array(name: str, values: ArrayLike, expected_shape: tuple[int, ...]) -> np.ndarray:
    """Return the argument `name` as a finite float64 array of `expected_shape`."""
    try:
        array = to_numpy(values).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"{name} must be a numeric array of shape {expected_shape}: {error}"
        ) from None
    if array.shape != expected_shape:
        raise UsageError(f"{name} must have shape {expected_shape}, got {array.shape}.")
    is_finite = np.isfinite(array)
    if not is_finite.all():
        raise UsageError(f"{name} must be finite, got {array[~is_finite][0]}.")
    return array


def _paste_aligned_piece(canvas: np.ndarray, piece: np.ndarray, left: int, top: int) -> None:
    """Copy a piece whose pixels coincide with the canvas's, which is far faster than a warp."""
    frame_size = len(piece)
    rows = slice(max(top, 0), max(top + frame_size, 0))
    columns = slice(max(left, 0), max(left + frame_size, 0))
    target = canvas[rows, columns]
    if not target.size:
        return
    height, width = target.shape[:2]
    clipped_piece = piece[max(-top, 0) :, max(-left, 0) :][:height, :width]
    clipped_piece = np.ascontiguousarray(clipped_piece)
    is_opaque = clipped_piece[..., 3] > 127
    cv2.copyTo(clipped_piece, is_opaque.view(np.uint8), target)


def _paste_warped_piece(
    canvas: np.ndarray, piece: np.ndarray, rotation_degrees: float, center: np.ndarray
) -> None:
    """Paste a piece in any pose, by warping only the region of the canvas that it covers."""
    frame_size = len(piece)
    x, y, width, height = cv2.boundingRect(cv2.extractChannel(piece, 3))
    box_corners = np.array([(x + dx, y + dy, 1) for dx in (0, width) for dy in (0, height)])
    canvas_corners = box_corners @ get_canvas_transform(frame_size, rotation_degrees, center).T
    bounds = [canvas_corners.min(0) - _WARP_PADDING, canvas_corners.max(0) + (_WARP_PADDING + 1)]
    canvas_height, canvas_width = canvas.shape[:2]
    (left, top), (right, bottom) = np.clip(bounds, 0, (canvas_width, canvas_height)).astype(int)
    if left == right or top == bottom:
        return

    matrix = get_canvas_transform(frame_size, rotation_degrees, center - (left, top))
    # RGB is 0 where alpha is 0, so the piece is premultiplied, as interpolation requires.
    premultiplied = cv2.warpAffine(piece.astype(np.float32), matrix, (right - left, bottom - top))
    alpha = cv2.extractChannel(premultiplied, 3)
    pixels = cv2.divide(premultiplied, cv2.merge([alpha] * 4), scale=255, dtype=cv2.CV_8U)
    is_opaque = alpha >= 127.5
    cv2.copyTo(pixels, is_opaque.view(np.uint8), canvas[top:bottom, left:right])
