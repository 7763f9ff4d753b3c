"""Checks of a row's piece images against the dataset format."""

import cv2
import numpy as np

from gapgen.dataset.codec import decode_piece
from gapgen.dataset.schema import Row
from gapgen.errors import GapgenError
from gapgen.spec import Spec

_MIN_OPAQUE_ALPHA = 128  # a pixel with at least this alpha is part of its piece


def decode_pieces(row: Row, spec: Spec) -> np.ndarray:
    """Return the pieces of `row` as uint8 RGBA with shape (pieces, size, size, 4).

    Raises:
        GapgenError: The piece count is wrong, or a piece is undecodable, of the wrong size or
            dtype, or empty.
    """
    encoded_pieces = row["pieces"] or []
    expected_count = spec.piece_count or len(row["rotations"] or ())
    if len(encoded_pieces) != expected_count or not encoded_pieces:
        raise GapgenError(f"there are {len(encoded_pieces)} pieces, not {expected_count}")
    pieces = []
    size = spec.frame_size
    for index, encoded_piece in enumerate(encoded_pieces):
        try:
            piece = decode_piece(encoded_piece["bytes"] if encoded_piece else b"")
        except GapgenError, cv2.error:
            raise GapgenError(f"piece {index} is not a colour image") from None
        size = size or len(piece)  # if the spec has no size, the first piece defines it
        if piece.shape[:2] != (size, size) or piece.dtype != np.uint8:
            raise GapgenError(f"piece {index} is not an 8-bit image of {size} x {size} px")
        max_alpha = _view_as_uint32(piece).max() >> 24
        if max_alpha < _MIN_OPAQUE_ALPHA:
            raise GapgenError(f"piece {index} is empty")
        pieces.append(piece)
    return np.stack(pieces)


def find_partial_alpha(pieces: np.ndarray) -> list[int]:
    """Return the indices of the pieces with an alpha value other than 0 and 255."""
    return _find_pixels_in_range(pieces, low=0x01000000, high=0xFEFFFFFF)


def find_hidden_colour(pieces: np.ndarray) -> list[int]:
    """Return the indices of the pieces with non-zero RGB where alpha is 0."""
    return _find_pixels_in_range(pieces, low=0x00000001, high=0x00FFFFFF)


def binarise_alpha(pieces: np.ndarray) -> np.ndarray:
    """Return `pieces` with alpha thresholded to 0 or 255, and RGB set to 0 where alpha is 0."""
    is_opaque = pieces[..., 3:] >= _MIN_OPAQUE_ALPHA
    return np.where(is_opaque, pieces | np.array([0, 0, 0, 255], np.uint8), 0)


def _view_as_uint32(rgba: np.ndarray) -> np.ndarray:
    """Return a view with one integer for each pixel, whose most significant byte is alpha."""
    return rgba.view("<u4")


def _find_pixels_in_range(pieces: np.ndarray, low: int, high: int) -> list[int]:
    """Return the indices of the pieces with a uint32 pixel value from `low` to `high` inclusive."""
    # Unsigned subtraction wraps values below `low` around, so one minimum tests both bounds.
    return [
        index
        for index, piece in enumerate(pieces)
        if (_view_as_uint32(piece) - low).min() <= high - low
    ]
