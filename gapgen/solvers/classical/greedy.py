"""The greedy solver of Pomeranz, Shemesh and Ben-Shahar (2011): placer, segmenter and shifter.

A layout is a 2D array of piece indices, with -1 for an empty cell. Two pieces are "best buddies"
if each is the other's most compatible neighbour on the corresponding side.
"""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from gapgen.solvers.classical.dissimilarity import compute_dissimilarities
from gapgen.solvers.interface import Solution, Task, create_solution_from_layout

_SEED_PIECE_COUNT = 10
_DIRECTIONS = ((1, 0), (0, 1), (-1, 0), (0, -1))  # down, right, up and left, as (row, column)
_EMPTY = -1


class Greedy:
    """Grows a layout from one piece, best buddies first, and regrows it from its best segment."""

    def solve(self, task: Task, rng: np.random.Generator) -> Solution:
        search = _GreedySearch(compute_dissimilarities(task), task.shape)
        seed_pieces = rng.permutation(len(task.pieces))[:_SEED_PIECE_COUNT].tolist()
        best_layout = max(map(search.find_local_optimum, seed_pieces), key=search.score_layout)
        return create_solution_from_layout(best_layout.ravel(), len(task.pieces))


class _GreedySearch:
    """The search for one puzzle. Its matrices are indexed by (direction, piece, neighbour)."""

    def __init__(self, dissimilarities: np.ndarray, grid_shape: tuple[int, int]) -> None:
        dissimilarities = np.concatenate([dissimilarities, dissimilarities.transpose(0, 2, 1)])
        lower_quartiles = np.quantile(dissimilarities, 0.25, axis=2, keepdims=True)
        self._compatibilities = np.exp(-dissimilarities / (lower_quartiles + 1e-9))
        is_best_match = dissimilarities.argmin(2)[..., None] == np.arange(dissimilarities.shape[1])
        is_reverse_best_match = np.roll(is_best_match, 2, 0).transpose(0, 2, 1)
        self._is_best_buddy = is_best_match & is_reverse_best_match
        self._grid_shape = grid_shape

    def find_local_optimum(self, seed_piece: int) -> np.ndarray:
        """Grow a layout from `seed_piece`, and regrow it until its score stops improving."""
        layout = self._complete_layout(np.array([[seed_piece]]))
        while True:
            best_alternative = max(self._generate_alternatives(layout), key=self.score_layout)
            if self.score_layout(best_alternative) <= self.score_layout(layout):
                return layout
            layout = best_alternative

    def score_layout(self, layout: np.ndarray) -> tuple[int, float]:
        """Return the count of adjacent best buddies and, for ties, the total compatibility."""
        buddy_count = sum(map(np.sum, _get_seam_values(self._is_best_buddy, layout)))
        compatibility = sum(map(np.sum, _get_seam_values(self._compatibilities, layout)))
        return int(buddy_count), float(compatibility)

    def _generate_alternatives(self, layout: np.ndarray) -> Iterator[np.ndarray]:
        """Yield layouts regrown from the largest segment, and from each shift by one cell.

        If opposite borders of the image look alike, they match each other, and the placer
        produces a layout that is cyclically shifted by one cell.
        """
        yield self._complete_layout(self._find_largest_segment(layout))
        padded_layout = np.pad(layout, 1, constant_values=_EMPTY)
        for direction in _DIRECTIONS:
            yield self._complete_layout(np.roll(padded_layout, direction, (0, 1))[1:-1, 1:-1])

    def _find_largest_segment(self, layout: np.ndarray) -> np.ndarray:
        """Return the largest region that best buddies connect, cropped to its bounding box."""
        # Even coordinates are cells, and the entries between them are seams.
        lattice = np.zeros([2 * length - 1 for length in self._grid_shape], bool)
        lattice[::2, ::2] = True
        lattice[1::2, ::2], lattice[::2, 1::2] = _get_seam_values(self._is_best_buddy, layout)
        lattice_labels, _ = ndimage.label(lattice)
        segment_labels = lattice_labels[::2, ::2]
        is_in_segment = segment_labels == np.bincount(segment_labels.ravel()).argmax()
        bounding_box = np.ix_(is_in_segment.any(1), is_in_segment.any(0))
        return np.where(is_in_segment, layout, _EMPTY)[bounding_box]

    def _complete_layout(self, partial_layout: np.ndarray) -> np.ndarray:
        placer = _Placer(self._compatibilities, self._is_best_buddy, self._grid_shape)
        return placer.complete_layout(partial_layout)


class _Placer:
    """Fills one layout greedily, on a canvas that lets it grow in every direction."""

    def __init__(
        self, compatibilities: np.ndarray, is_best_buddy: np.ndarray, grid_shape: tuple[int, int]
    ) -> None:
        self._compatibilities = compatibilities
        self._is_best_buddy = is_best_buddy
        self._grid_shape = grid_shape
        self._piece_count = compatibilities.shape[1]
        canvas_shape = (2 * grid_shape[0] + 1, 2 * grid_shape[1] + 1)
        self._canvas = np.full(canvas_shape, _EMPTY)
        self._is_open_cell = np.zeros(canvas_shape, bool)
        self._is_unplaced = np.ones(self._piece_count, bool)
        # Totals over the pieces next to each cell. The last two have an entry for each piece.
        self._neighbour_counts = np.zeros(canvas_shape, int)
        self._compatibility_sums = np.zeros((*canvas_shape, self._piece_count))
        self._buddy_counts = np.zeros((*canvas_shape, self._piece_count))

    def complete_layout(self, partial_layout: np.ndarray) -> np.ndarray:
        """Return a full layout that contains the whole array `partial_layout`, at any offset."""
        row_count, column_count = self._grid_shape
        partial_rows, partial_columns = partial_layout.shape
        self._is_open_cell[partial_rows:-1, partial_columns:-1] = True
        for row, column in np.argwhere(partial_layout != _EMPTY).tolist():
            self._add_piece(row + row_count, column + column_count, partial_layout[row, column])

        while (open_counts := np.where(self._is_open_cell, self._neighbour_counts, 0)).any():
            max_count = open_counts.max()
            rows, columns = np.nonzero(open_counts == max_count)
            # The mean compatibility is under 1, so a best buddy of every neighbour always wins.
            is_unanimous_buddy = self._buddy_counts[rows, columns] == max_count
            scores = is_unanimous_buddy + self._compatibility_sums[rows, columns] / max_count
            best_index = int(np.where(self._is_unplaced, scores, -1).argmax())
            cell_index, piece = divmod(best_index, self._piece_count)
            self._add_piece(rows[cell_index], columns[cell_index], piece)
        return self._canvas[self._canvas != _EMPTY].reshape(self._grid_shape)

    def _add_piece(self, row: int, column: int, piece: int) -> None:
        self._canvas[row, column] = piece
        self._is_unplaced[piece] = False
        self._is_open_cell[row, column] = False

        # Close the cells that are too far from this one to be in the same grid.
        row_count, column_count = self._grid_shape
        self._is_open_cell[: max(row - row_count + 1, 0)] = False
        self._is_open_cell[row + row_count :] = False
        self._is_open_cell[:, : max(column - column_count + 1, 0)] = False
        self._is_open_cell[:, column + column_count :] = False

        for direction, (row_offset, column_offset) in enumerate(_DIRECTIONS):
            neighbour_cell = (row + row_offset, column + column_offset)
            self._neighbour_counts[neighbour_cell] += 1
            self._compatibility_sums[neighbour_cell] += self._compatibilities[direction, piece]
            self._buddy_counts[neighbour_cell] += self._is_best_buddy[direction, piece]


def _get_seam_values(matrices: np.ndarray, layout: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the entries of `matrices` for the vertical and the horizontal pairs in `layout`."""
    return matrices[0, layout[:-1], layout[1:]], matrices[1, layout[:, :-1], layout[:, 1:]]
