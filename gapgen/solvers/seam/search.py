"""Beam search for the layout with the highest score.

A layout is a (rows, columns) array of candidate indices. A candidate is anything that can fill a
cell: a piece, one view of a rotated piece, or a placeholder for an empty cell.
"""

from dataclasses import dataclass

import numpy as np

# The beam width times the cell count times the candidate count, so that larger puzzles get
# narrower beams.
_SEARCH_BUDGET = 1_000_000
_MIN_BEAM_WIDTH = 200
_MAX_BEAM_WIDTH = 2000


@dataclass(frozen=True)
class LayoutScores:
    """The log-domain terms of a layout's score, which is their sum, for N candidates."""

    seam_scores: np.ndarray
    """(axis, N, N). Entry (i, j) scores j below i on axis 0, and j to the right of i on axis 1."""
    cell_scores: np.ndarray
    """(rows, columns, N). The score of each candidate in each cell."""
    piece_indices: np.ndarray
    """(N,). The piece of each candidate. A layout has at most one candidate of each piece."""

    def score_layouts(self, layouts: np.ndarray) -> np.ndarray:
        """Return the score of each layout in `layouts`, which has shape (..., rows, columns)."""
        rows, columns = np.indices(self.cell_scores.shape[:2])
        terms = (
            self.seam_scores[0, layouts[..., :-1, :], layouts[..., 1:, :]],
            self.seam_scores[1, layouts[..., :-1], layouts[..., 1:]],
            self.cell_scores[rows, columns, layouts],
        )
        return np.sum([term.sum((-1, -2)) for term in terms], 0)

    def flip_axes(self, axes: tuple[int, ...]) -> LayoutScores:
        """Return the scores for layouts that are flipped along the grid `axes`."""
        seam_scores = [
            matrix.T if axis in axes else matrix for axis, matrix in enumerate(self.seam_scores)
        ]
        return LayoutScores(
            np.array(seam_scores), np.flip(self.cell_scores, axes), self.piece_indices
        )


def find_best_layout(scores: LayoutScores) -> np.ndarray:
    """Run a beam search from each corner of the grid, and return the best of the four layouts."""
    beam_width = _SEARCH_BUDGET // scores.cell_scores.size
    beam_width = int(np.clip(beam_width, _MIN_BEAM_WIDTH, _MAX_BEAM_WIDTH))
    layouts = [
        np.flip(_run_beam_search(scores.flip_axes(axes), beam_width), axes)
        for axes in ((), (0,), (1,), (0, 1))
    ]
    return max(layouts, key=lambda layout: float(scores.score_layouts(layout)))


def _run_beam_search(scores: LayoutScores, beam_width: int) -> np.ndarray:
    """Fill the cells in row-major order, keeping the best `beam_width` partial layouts."""
    row_count, column_count, candidate_count = scores.cell_scores.shape
    piece_count = scores.piece_indices.max() + 1
    is_same_piece = scores.piece_indices[:, None] == scores.piece_indices
    conflict_penalties = np.where(is_same_piece, -np.inf, 0).astype(np.float32)

    # One row for each partial layout. A candidate's penalty is -inf once its piece is in use.
    layouts = np.zeros((1, row_count * column_count), np.int16)
    totals = np.zeros(1, np.float32)
    penalties = np.zeros((1, candidate_count), np.float32)
    for cell, cell_scores in enumerate(scores.cell_scores.reshape(-1, candidate_count)):
        extended_totals = penalties + cell_scores + totals[:, None]
        if cell >= column_count:
            extended_totals += scores.seam_scores[0].take(layouts[:, cell - column_count], 0)
        if cell % column_count:
            extended_totals += scores.seam_scores[1].take(layouts[:, cell - 1], 0)

        kept_count = min(beam_width, len(layouts) * (piece_count - cell))
        kept_indices = np.argpartition(extended_totals, -kept_count, axis=None)[-kept_count:]
        parents, candidates = np.divmod(kept_indices, candidate_count)
        totals = extended_totals.take(kept_indices)
        layouts = layouts.take(parents, 0)
        layouts[:, cell] = candidates
        penalties = penalties.take(parents, 0)
        penalties += conflict_penalties.take(candidates, 0)
    return layouts[totals.argmax()].reshape(row_count, column_count)
