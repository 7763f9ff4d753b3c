"""A transposed convolution (kernel 4, stride 2, padding 1) by the Toom-Cook algorithm.

Along one axis, the even and the odd outputs are each the product of two polynomials: a tile of 4
inputs, and 2 of the kernel's taps. Evaluating both at 5 points takes 5 multiplications instead of
8, so a 4 x 4 tile takes 25 instead of 64.
"""

import cv2
import numpy as np

_TILE_SIZE = 4
_POINT_COUNT = 5
# A batch has this many input values per kernel value. Larger batches amortise reading a large
# kernel, and smaller ones keep the intermediate arrays in cache.
_BATCH_RATIO = 0.4


def _create_evaluation_matrix(coefficient_count: int) -> np.ndarray:
    """Return the matrix that evaluates a polynomial at 0, 1, -1, 2 and infinity."""
    finite = np.vander([0.0, 1, -1, 2], coefficient_count, increasing=True)
    return np.vstack([finite, np.eye(coefficient_count)[-1]])


def _extend_to_two_axes(matrix: np.ndarray) -> np.ndarray:
    """Return the float32 matrix that applies `matrix` along both axes of a flattened tile."""
    return np.kron(matrix, matrix).astype(np.float32)


_TAP_EVALUATION_MATRIX = _create_evaluation_matrix(2).astype(np.float32)
_TILE_EVALUATION_MATRIX = _extend_to_two_axes(_create_evaluation_matrix(_TILE_SIZE))
_INTERPOLATION_MATRIX = _extend_to_two_axes(np.linalg.inv(_create_evaluation_matrix(_POINT_COUNT)))


class TransposedConvolution:
    """One layer, from torch's (inputs, outputs, 4, 4) float32 `kernel` and its `bias`."""

    def __init__(self, kernel: np.ndarray, bias: np.ndarray) -> None:
        taps = kernel.reshape(*kernel.shape[:2], 2, 2, 2, 2)  # offset and phase along y, then x
        evaluated = np.einsum(
            "pa,qb,ioafbg->pqifgo",
            _TAP_EVALUATION_MATRIX,
            _TAP_EVALUATION_MATRIX,
            taps,
            optimize=True,
        )
        # For each point, this maps the inputs to the outputs of all four phases.
        self._kernel = np.ascontiguousarray(evaluated).reshape(_POINT_COUNT**2, len(kernel), -1)
        self._bias = bias

    def apply_with_relu(self, features: np.ndarray) -> np.ndarray:
        """Map (count, size, size, inputs) to (count, 2 * size, 2 * size, outputs)."""
        count, size = features.shape[:2]
        if padding := -size % _TILE_SIZE:
            padded = np.pad(features, [(0, 0), (0, padding), (0, padding), (0, 0)])
            return self.apply_with_relu(padded)[:, : 2 * size, : 2 * size]
        uncropped = np.empty((count, 2 * size + 2, 2 * size + 2, len(self._bias)), np.float32)
        row_bias = np.tile(self._bias, 2 * size + 2)
        batch_size = max(int(_BATCH_RATIO * self._kernel.size / features[0].size), 1)
        for start in range(0, count, batch_size):
            batch = slice(start, start + batch_size)
            _overlap_add(self._convolve_tiles(features[batch]), uncropped[batch])
            rows = uncropped[batch].reshape(-1, len(row_bias))
            rows += row_bias
            cv2.threshold(rows, 0, 0, cv2.THRESH_TOZERO, rows)
        return uncropped[:, 1:-1, 1:-1]

    def _convolve_tiles(self, features: np.ndarray) -> np.ndarray:
        """Return each tile's full convolution, as (count, row, 5, 2, column, 5, 2 x outputs).

        The axes of length 5 are coefficients, and those of length 2 are phases.
        """
        count, size, _, input_count = features.shape
        tile_count = size // _TILE_SIZE
        tiles = features.reshape(count, tile_count, _TILE_SIZE, tile_count, _TILE_SIZE, input_count)
        flat_tiles = tiles.transpose(2, 4, 0, 1, 3, 5).reshape(_TILE_SIZE**2, -1)
        evaluated = _TILE_EVALUATION_MATRIX @ flat_tiles
        products = evaluated.reshape(_POINT_COUNT**2, -1, input_count) @ self._kernel
        coefficients = _INTERPOLATION_MATRIX @ products.reshape(_POINT_COUNT**2, -1)
        coefficients = coefficients.reshape(
            _POINT_COUNT, _POINT_COUNT, count, tile_count, tile_count, 2, -1
        )
        return coefficients.transpose(2, 3, 0, 5, 4, 1, 6)


def _overlap_add(tiles: np.ndarray, output: np.ndarray) -> None:
    """Join `tiles` in `output`. A tile's last coefficient overlaps the next tile's first."""
    tiles[:, 1:, 0] += tiles[:, :-1, -1]
    tiles[..., 1:, 0, :] += tiles[..., :-1, -1, :]
    for output_rows, tile_rows in (
        (output[:, :-2], tiles[:, :, :-1]),
        (output[:, -2:], tiles[:, -1, -1]),
    ):
        for target, values in (
            (output_rows[:, :, :-2], tile_rows[..., :-1, :]),
            (output_rows[:, :, -2:], tile_rows[..., -1, -1, :]),
        ):
            target.reshape(values.shape, copy=False)[...] = values
