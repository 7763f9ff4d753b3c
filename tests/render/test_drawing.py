import numpy as np

from gapgen.render.drawing import draw_puzzles
from tests.support.cutting import cut_puzzle


def test_sheet_shows_pieces_in_both_panels_and_marks_shuffled_distractors():
    grey_pixels = np.full((144, 144, 3), 200, np.uint8)
    puzzle = cut_puzzle(pixels=grey_pixels, cut="fracture", rotate="free", missing=2, distractors=9)
    shuffled, solved = np.hsplit(np.asarray(draw_puzzles([puzzle])), 2)
    assert np.ptp(shuffled, axis=-1).max() > 60
    assert np.ptp(solved, axis=-1).max() <= 60
    assert (shuffled == 200).all(-1).any()
    assert (solved == 200).all(-1).any()
