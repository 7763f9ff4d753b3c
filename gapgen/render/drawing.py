"""Figures of puzzles: RGBA panels with a transparent background, and contact sheets of panels."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gapgen.puzzle import Puzzle
from gapgen.render.assembly import composite_pieces, fit_assembly_to_canvas
from gapgen.render.pixels import get_bounding_box

Background = Literal["grey", "white", "transparent"]
PanelRow = Sequence[tuple[str, Image.Image]]
"""The (caption, panel) pairs in one row of a contact sheet."""

GREY = (214, 217, 222)
RED = (230, 30, 40)
_BACKGROUND_COLOURS = {
    "grey": (*GREY, 255),
    "white": (255, 255, 255, 255),
    "transparent": (0, 0, 0, 0),
}
_BORDER_COLOUR = (70, 70, 70)  # separates pale pieces from a pale background and from each other

# Sizes in pixels of the output.
_SHEET_MARGIN = 28
_CAPTION_HEIGHT = 26
_FONT_SIZE = 18
_BORDER_WIDTH = 0.6
_HIGHLIGHT_WIDTH = 2

_LOOSE_PIECE_SPACING = 4  # pixels between shuffled loose pieces, before downscaling
_CROPPED_CANVAS_FRACTION = 0.8  # an estimate of how much of a fitted canvas remains after cropping


def draw_puzzles(puzzles: Iterable[Puzzle], max_size: int = 640) -> Image.Image:
    """Return a sheet with a shuffled and a solved panel of at most `max_size` px per puzzle."""
    rows = [
        [("", draw_shuffled(puzzle, max_size)), ("", draw_solved(puzzle, max_size))]
        for puzzle in puzzles
    ]
    return create_contact_sheet(rows)


def create_contact_sheet(rows: Sequence[PanelRow], background: Background = "grey") -> Image.Image:
    """Arrange captioned panels in a table. The sheet is RGBA if transparent, and otherwise RGB."""
    font = ImageFont.load_default(_FONT_SIZE)
    entries = [entry for row in rows for entry in row]
    caption_height = _CAPTION_HEIGHT if any(caption for caption, _ in entries) else 0
    content_width = max(
        max(panel.width, int(font.getlength(caption))) for caption, panel in entries
    )
    column_width = content_width + 2 * _SHEET_MARGIN
    row_heights = [
        caption_height + max(panel.height for _, panel in row) + _SHEET_MARGIN for row in rows
    ]
    sheet_size = (max(map(len, rows)) * column_width, _SHEET_MARGIN + sum(row_heights))
    sheet = Image.new("RGBA", sheet_size, _BACKGROUND_COLOURS[background])

    top = _SHEET_MARGIN
    for row, row_height in zip(rows, row_heights, strict=True):
        for column_index, (caption, panel) in enumerate(row):
            left = _SHEET_MARGIN + column_index * column_width
            ImageDraw.Draw(sheet).text((left, top), caption, "black", font)
            sheet.alpha_composite(panel, (left, top + caption_height))
        top += row_height
    return sheet if background == "transparent" else sheet.convert("RGB")


def draw_shuffled(puzzle: Puzzle, max_size: int) -> Image.Image:
    """Draw the pieces in list order at a common scale, with a red box around each distractor."""
    boxes = [get_bounding_box(piece[..., 3] > 0) for piece in puzzle.pieces]
    largest_extent = max(span.stop - span.start for box in boxes for span in box)
    if puzzle.grid:
        tile_size = max(largest_extent, puzzle.piece_size)
        max_size = min(max_size, max(puzzle.canvas_shape))
    else:
        tile_size = largest_extent + _LOOSE_PIECE_SPACING
    row_count, column_count = _choose_tile_grid(puzzle)

    panel = np.zeros((row_count * tile_size, column_count * tile_size, 4), np.uint8)
    pieces = add_piece_borders(puzzle.pieces, None, column_count * tile_size / max_size)
    is_target_piece = puzzle.is_target_piece
    for piece_index, (piece, box) in enumerate(zip(pieces, boxes, strict=True)):
        row, column = divmod(piece_index, column_count)
        tile_top, tile_left = row * tile_size, column * tile_size
        height, width = piece[box].shape[:2]
        top = tile_top + (tile_size - height) // 2
        left = tile_left + (tile_size - width) // 2
        panel[top : top + height, left : left + width] = piece[box]
        if not is_target_piece[piece_index]:
            top_left = (tile_left + 1, tile_top + 1)
            bottom_right = (tile_left + tile_size - 2, tile_top + tile_size - 2)
            cv2.rectangle(panel, top_left, bottom_right, (*RED, 255), thickness=1 + tile_size // 64)
    return _downscale_panel(panel, max_size)


def draw_solved(puzzle: Puzzle, max_size: int) -> Image.Image:
    """Draw the ground-truth assembly. One of mating pieces is cropped to its bounding box."""
    return draw_assembly(
        puzzle.pieces,
        puzzle.rotations,
        puzzle.centers,
        puzzle.is_target_piece,
        max_size,
        canvas_shape=puzzle.canvas_shape if puzzle.adjacency is None else None,
    )


def draw_assembly(
    pieces: np.ndarray,
    rotations: np.ndarray,
    centers: np.ndarray,
    is_visible: np.ndarray,
    max_size: int,
    canvas_shape: tuple[int, int] | None = None,
    wrong: np.ndarray | None = None,
) -> Image.Image:
    """Draw the visible pieces in their poses, in a panel of at most `max_size` px.

    Without a (height, width) `canvas_shape`, the panel is cropped to the pieces. `wrong` is a
    boolean array that selects pieces for a red border.
    """
    if not is_visible.any():
        return Image.new("RGBA", (1, 1))
    is_cropped = canvas_shape is None
    if canvas_shape is None:
        centers, canvas_shape = fit_assembly_to_canvas(pieces, centers, is_visible)
    downscale_factor = max(canvas_shape) / max_size
    if is_cropped:
        downscale_factor *= _CROPPED_CANVAS_FRACTION

    pieces = add_piece_borders(pieces, wrong, downscale_factor)
    panel = composite_pieces(
        pieces[is_visible], rotations[is_visible], centers[is_visible], canvas_shape
    )
    if is_cropped and panel.any():
        panel = panel[get_bounding_box(panel[..., 3] > 0)]
    return _downscale_panel(panel, max_size)


def add_piece_borders(
    pieces: np.ndarray, is_highlighted: np.ndarray | None, downscale_factor: float
) -> np.ndarray:
    """Return a copy of `pieces` with borders that stay visible after `downscale_factor`.

    A border is thin and dark, or wide and red where `is_highlighted` is set.
    """
    pieces = pieces.copy()
    kernel = np.ones((3, 3), np.uint8)
    for piece_index, piece in enumerate(pieces):
        if is_highlighted is not None and is_highlighted[piece_index]:
            colour = RED
            border_width = max(round(downscale_factor * _HIGHLIGHT_WIDTH), _HIGHLIGHT_WIDTH)
        else:
            colour = _BORDER_COLOUR
            border_width = max(round(downscale_factor * _BORDER_WIDTH), 1)
        alpha = cv2.extractChannel(piece, 3)
        is_border = alpha > cv2.erode(alpha, kernel, iterations=border_width, borderValue=0)
        packed_colour = np.array([*colour, 255], np.uint8).view(np.uint32)
        piece.view(np.uint32)[is_border] = packed_colour
    return pieces


def _choose_tile_grid(puzzle: Puzzle) -> tuple[int, int]:
    """Return the rows and columns of a shuffled panel: a square, or the shape of the grid."""
    piece_count = len(puzzle.pieces)
    if not puzzle.grid:
        column_count = math.ceil(math.sqrt(piece_count))
        return math.ceil(piece_count / column_count), column_count
    height, width = puzzle.canvas_shape
    # The tolerance stops a rounding error from adding a column to a complete grid.
    column_count = max(puzzle.grid, math.ceil(math.sqrt(piece_count * width / height) - 1e-9))
    row_count = max(round(column_count * height / width), math.ceil(piece_count / column_count))
    return row_count, column_count


def _downscale_panel(panel: np.ndarray, max_size: int) -> Image.Image:
    """Convert an RGBA array to an image whose longer side is at most `max_size`."""
    height, width = panel.shape[:2]
    scale = max_size / max(height, width)
    if scale < 1:
        size = [max(round(scale * length), 1) for length in (width, height)]
        # RGB is 0 where alpha is 0, so the panel is premultiplied, as interpolation requires.
        premultiplied = cv2.resize(panel, size, interpolation=cv2.INTER_AREA)
        panel = cv2.cvtColor(premultiplied, cv2.COLOR_mRGBA2RGBA)
    return Image.fromarray(panel)
