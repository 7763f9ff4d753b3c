"""Pose metrics against hand-computed cases: a row of three rectangles.

The rectangles are 20 px high, and 40, 20 and 10 px wide.
"""

import numpy as np
import pytest

import gapgen
from gapgen import Puzzle, Solution, Spec
from gapgen.metrics.counts import compute_metric_values
from gapgen.metrics.poses import PoseScorer
from tests.support.factories import create_image

TRUE_CENTERS = [[20, 30], [50, 30], [65, 30]]
SPEC = Spec(
    grid=2, rows=2, piece_size=40, frame_size=64, piece_count=3, mating=True, mm_per_pixel=0.5
)
PERFECT_SCORES = {
    "q_pos": 100,
    "translation_error": 0,
    "rotation_error": 0,
    "neighbour_precision": 100,
    "neighbour_recall": 100,
    "neighbour_f1": 100,
}


def create_puzzle(positions):
    pieces = np.zeros((3, 64, 64, 4), np.uint8)
    for piece, half_width in zip(pieces, (20, 10, 5), strict=True):
        piece[22:42, 32 - half_width : 32 + half_width] = 255
    is_target = np.array(positions) >= 0
    is_adjacent = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]], bool)
    adjacency = is_adjacent & is_target & is_target[:, None]
    return Puzzle(pieces, positions, centers=TRUE_CENTERS, grid=2, adjacency=adjacency)


def score_poses(
    centers=TRUE_CENTERS, rotations=(0, 0, 0), positions=(0, 1, 2), true_positions=(0, 1, 2)
):
    solution = Solution(np.array(positions), np.array(rotations, float), np.array(centers, float))
    counts = PoseScorer(create_puzzle(true_positions), SPEC).count_metrics(solution)
    return compute_metric_values(counts)


def assert_perfect_except(scores, **imperfect_scores):
    actual = {metric: scores[metric] for metric in PERFECT_SCORES}
    assert actual == pytest.approx(PERFECT_SCORES | imperfect_scores, abs=1e-6)


def test_ground_truth_is_perfect_in_any_position_and_orientation():
    assert_perfect_except(score_poses())
    assert_perfect_except(score_poses([[500, 20], [500, 50], [500, 65]], rotations=(90, 90, 90)))


def test_q_pos_is_the_fraction_of_area_in_its_true_region():
    # Half of the 400 px piece and all of the 200 px piece cover their true regions.
    scores = score_poses([[20, 30], [50, 40], [65, 30]])
    assert_perfect_except(scores, q_pos=100 * 400 / 600, translation_error=10 / 2)


def test_rotation_error_wraps_around():
    assert score_poses(rotations=(0, 0, 359))["rotation_error"] == pytest.approx(1 / 2)
    # The rotated 10 x 20 piece covers 10 x 10 of its true region, and overlaps its neighbour.
    assert_perfect_except(
        score_poses(rotations=(0, 0, 270)),
        q_pos=100 * 500 / 600,
        rotation_error=90 / 2,
        neighbour_recall=50,
        neighbour_f1=200 / 3,
    )


def test_isolated_piece_lowers_recall_but_not_precision():
    assert_perfect_except(
        score_poses([[20, 30], [50, 30], [65, 130]]),
        q_pos=200 / 3,
        translation_error=50,
        neighbour_recall=50,
        neighbour_f1=200 / 3,
    )


def test_false_contact_lowers_precision_but_not_recall():
    # The smallest piece is below the join of the other two, and touches both.
    assert_perfect_except(
        score_poses([[20, 30], [50, 30], [40, 50]]),
        q_pos=200 / 3,
        translation_error=np.hypot(25, 20) / 2,
        neighbour_precision=200 / 3,
        neighbour_f1=80,
    )


def test_unplaced_piece_has_no_coverage_and_no_contacts():
    scores = score_poses(positions=(0, 1, -1))
    assert_perfect_except(scores, q_pos=200 / 3, neighbour_recall=50, neighbour_f1=200 / 3)


def test_distractor_is_never_the_anchor_and_its_contacts_are_false():
    scores = score_poses(true_positions=(-1, 1, 2))
    assert_perfect_except(scores, neighbour_precision=50, neighbour_f1=200 / 3)
    assert_perfect_except(score_poses(positions=(-1, 1, 2), true_positions=(-1, 1, 2)))


def test_best_anchor_avoids_a_misplaced_largest_piece():
    scores = score_poses([[20, 130], [50, 30], [65, 30]])
    assert (scores["q_pos"], scores["pieces_right"], scores["joins_right"]) == (0, 0, 50)
    assert scores["translation_error_mm"] == pytest.approx(50)
    # With the smallest piece as the anchor, the 400 px piece is correct and the 800 px one is not.
    assert scores["q_pos_best_anchor"] == pytest.approx(100 * 400 / 1200)


def test_tolerances_are_a_tenth_of_the_piece_size_and_ten_degrees():
    scores = score_poses([[20, 30], [50, 33.9], [65, 34.1]])
    assert (scores["pieces_right"], scores["joins_right"]) == (50, 100)
    scores = score_poses(rotations=(0, 0, 10.5))
    assert (scores["pieces_right"], scores["joins_right"]) == (50, 50)


def test_overlapping_pieces_are_not_neighbours():
    # The smallest piece is inside its true neighbour.
    assert score_poses([[20, 30], [50, 30], [52, 30]])["neighbour_recall"] == 50
    assert score_poses([[20, 30]] * 3)["neighbour_f1"] == 0


@pytest.mark.parametrize(
    "settings", [{"grid": 3}, {"grid": 5, "erosion": 2}, {"pieces": 6, "erosion": 2}]
)
def test_fracture_scores_for_ground_truth_stacked_pieces_and_chance(settings):
    puzzle = gapgen.cut(create_image(0), cut="fracture", rotate="free", piece_size=64, **settings)
    scores = gapgen.score(puzzle, Solution(rotations=puzzle.rotations, centers=puzzle.centers))
    assert min(scores[metric] for metric in ("q_pos", "neighbour_f1", "joins_right")) > 99.9

    stacked = {"rotations": [puzzle.rotations], "centers": [np.full_like(puzzle.centers, 99)]}
    evaluation = gapgen.evaluate([puzzle], stacked)
    assert evaluation.estimates["neighbour_f1"].value < 10
    assert evaluation.chance.keys() >= evaluation.estimates.keys()
    assert 0 < evaluation.chance["q_pos"] < 25
