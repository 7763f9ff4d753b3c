"""Transforms from a piece's image to the canvas. Pixel i spans i to i + 1, and y points down.

A pose consists of the counter-clockwise angle by which the piece was rotated, which the transforms
undo, and the canvas coordinates (x, y) of the centre of the piece's image.
"""

import cv2
import numpy as np


def get_canvas_transform(
    frame_size: int, rotation_degrees: float, center: np.ndarray
) -> np.ndarray:
    """Return the 2 x 3 affine map from pixel indices of a piece's image to those of the canvas."""
    center_index = (frame_size - 1) / 2
    matrix: np.ndarray = cv2.getRotationMatrix2D(
        (center_index, center_index), -float(rotation_degrees), scale=1
    )
    matrix[:, 2] += np.asarray(center, np.float64) - frame_size / 2
    return matrix


def transform_points(points: np.ndarray, rotation_degrees: float, center: np.ndarray) -> np.ndarray:
    """Map complex `points`, which are relative to the centre of a piece's image, to the canvas."""
    return points * np.exp(1j * np.radians(float(rotation_degrees))) + complex(*center)


def to_complex(xy: np.ndarray) -> np.ndarray:
    """Convert (..., 2) coordinates to complex numbers of shape (...)."""
    return xy[..., 0] + 1j * xy[..., 1]


def to_xy(points: np.ndarray) -> np.ndarray:
    """Convert complex numbers of shape (...) to (..., 2) coordinates."""
    return np.stack([points.real, points.imag], axis=-1)
