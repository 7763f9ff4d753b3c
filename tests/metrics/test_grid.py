"""PA, AA and SRA against hand-computed cases. Unless stated, piece i belongs in cell i."""

from itertools import permutations, product

import numpy as np
import pytest

from gapgen import Solution
from gapgen.metrics.counts import compute_metric_values, pool_counts
from gapgen.metrics.grid import compute_chance_scores, count_best_orientation, count_grid_metrics
from tests.support.cutting import create_spec


def create_solution(positions, rotations=0):
    return Solution(np.array(positions), np.zeros(len(positions)) + rotations)


def count_3x3(solution, is_blank=None):
    return count_grid_metrics(solution, create_solution(range(9)), (3, 3), is_blank)


def compute_mean_scores(solutions, ground_truth, shape):
    counts = [count_grid_metrics(solution, ground_truth, shape) for solution in solutions]
    return compute_metric_values(pool_counts(counts))


@pytest.mark.parametrize(
    ("positions", "pa", "aa", "sra"),
    [
        (range(9), 1, 9, 12),
        # Two corners are swapped, and each loses its two pairs.
        ([8, 1, 2, 3, 4, 5, 6, 7, 0], 0, 7, 8),
        # Neighbours 0 and 1 are swapped: the pairs 0-1, 0-3, 1-2 and 1-4 are lost.
        ([1, 0, 2, 3, 4, 5, 6, 7, 8], 0, 7, 8),
        # Every row is rolled right: all six vertical pairs remain, and one pair in each row.
        ([1, 2, 0, 4, 5, 3, 7, 8, 6], 0, 0, 9),
        # Mirrored: all neighbours are adjacent, but only vertical pairs keep their order.
        ([2, 1, 0, 5, 4, 3, 8, 7, 6], 0, 3, 6),
        # Transposed: all neighbours are adjacent, but along the other axis.
        ([0, 3, 6, 1, 4, 7, 2, 5, 8], 0, 3, 0),
        # Shifted by one cell: 1-2, 4-5 and 7-8 wrap around, and 5-8 is the only vertical loss.
        ([1, 2, 3, 4, 5, 6, 7, 8, 0], 0, 0, 8),
    ],
)
def test_counts_for_unrotated_pieces(positions, pa, aa, sra):
    expected = {"pa": (pa, 1), "aa": (aa, 9), "sra": (sra, 12)}
    assert count_3x3(create_solution(positions)) == expected


def test_wrongly_rotated_centre_loses_its_cell_and_four_pairs():
    solution = create_solution(range(9), [0, 0, 0, 0, 90, 0, 0, 0, 0])
    assert count_3x3(solution) == {"pa": (0, 1), "aa": (8, 9), "sra": (8, 12)}


@pytest.mark.parametrize(
    ("rotation", "correct_count"), [(358, 9), (-2, 9), (13, 9), (14, 0), (183, 0)]
)
def test_rotations_wrap_around_and_have_a_tolerance(rotation, correct_count):
    ground_truth = create_solution(range(9), 3)
    counts = count_grid_metrics(create_solution(range(9), rotation), ground_truth, (3, 3))
    assert counts["aa"] == (correct_count, 9)


def test_rotated_assembly_is_correct_only_in_the_best_orientation():
    ground_truth = create_solution(range(4))
    # A clockwise rotation moves the top left piece to the top right. Relative to that assembly,
    # the image of each piece is rotated 90 degrees counter-clockwise.
    rotated = create_solution([1, 3, 0, 2], 90)
    assert count_grid_metrics(rotated, ground_truth, (2, 2))["aa"] == (0, 4)
    assert count_best_orientation(rotated, ground_truth, (2, 2))["pa"] == (1, 1)
    inconsistent = create_solution([1, 3, 0, 2], 270)
    assert count_best_orientation(inconsistent, ground_truth, (2, 2))["pa"] == (0, 1)


def test_non_square_grid_can_only_be_rotated_by_180_degrees():
    ground_truth = create_solution(range(6))
    counts = count_grid_metrics(ground_truth, ground_truth, (2, 3))
    assert counts == {"pa": (1, 1), "aa": (6, 6), "sra": (7, 7)}
    rotated_180 = create_solution([5, 4, 3, 2, 1, 0], 180)
    assert count_best_orientation(rotated_180, ground_truth, (2, 3))["pa"] == (1, 1)
    rotated_90 = create_solution([1, 3, 5, 0, 2, 4], 90)
    assert count_best_orientation(rotated_90, ground_truth, (2, 3))["aa"] == (0, 6)


def test_pairs_with_a_missing_piece_are_not_counted():
    ground_truth = create_solution([0, 1, 2, 3, 5, 6, 7, 8])
    counts = count_grid_metrics(ground_truth, ground_truth, (3, 3))
    assert counts == {"pa": (1, 1), "aa": (8, 8), "sra": (8, 8)}
    counts = count_grid_metrics(create_solution([4, 1, 2, 3, 5, 6, 7, 8]), ground_truth, (3, 3))
    assert counts == {"pa": (0, 1), "aa": (7, 8), "sra": (6, 8)}


@pytest.mark.parametrize(
    ("positions", "expected"),
    [
        ([0, 1, 2, -1], {"pa": (1, 1), "aa": (3, 3), "sra": (2, 2)}),
        ([0, 1, 2, 3], {"pa": (0, 1), "aa": (3, 3), "sra": (2, 2)}),
        ([0, -1, 2, 1], {"pa": (0, 1), "aa": (2, 3), "sra": (1, 2)}),
    ],
)
def test_placed_distractor_fails_pa_and_adds_nothing_to_aa_or_sra(positions, expected):
    solution = create_solution(positions, [0, 0, 0, 90])
    assert count_grid_metrics(solution, create_solution([0, 1, 2, -1]), (2, 2)) == expected


def test_blank_pieces_are_interchangeable_only_with_each_other():
    is_blank = np.isin(np.arange(9), [0, 1, 8])
    permuted_blanks = create_solution([8, 0, 2, 3, 4, 5, 6, 7, 1], np.where(is_blank, 90, 0))
    assert count_3x3(permuted_blanks, is_blank) == {"pa": (1, 1), "aa": (9, 9), "sra": (12, 12)}
    # Swapping blank 0 with the centre loses blank-blank, blank-3 and the centre's four pairs.
    swapped_centre = create_solution([4, 1, 2, 3, 0, 5, 6, 7, 8])
    assert count_3x3(swapped_centre, is_blank) == {"pa": (0, 1), "aa": (7, 9), "sra": (6, 12)}


def test_interchangeable_blanks_never_lower_a_score():
    rng = np.random.default_rng(0)
    for _ in range(100):
        solution = create_solution(rng.permutation(9))
        strict = count_3x3(solution)
        lenient = count_3x3(solution, is_blank=rng.random(9) < 0.4)
        assert all(lenient[metric] >= strict[metric] for metric in strict)


@pytest.mark.parametrize(("grid", "aa", "sra"), [(3, 11.1, 8.3), (5, 4.0, 3.3), (20, 0.25, 0.24)])
def test_chance_scores_match_published_values(grid, aa, sra):
    actual = compute_chance_scores(create_spec(grid=grid), grid**2, distractor_count=0)
    assert actual == pytest.approx({"pa": 0, "aa": aa, "sra": sra}, abs=0.04)


def test_chance_scores_with_distractors_and_rotations_match_enumeration():
    all_positions = [cells for cells in permutations([-1, 0, 1, 2, 3], 3) if -1 in cells]
    all_rotations = product([0, 90, 180, 270], repeat=3)
    solutions = [
        create_solution(positions, rotations)
        for positions, rotations in product(all_positions, all_rotations)
    ]
    expected = compute_mean_scores(solutions, create_solution([0, 1, -1]), (2, 2))
    spec = create_spec(grid=2, missing=2, distractors=1, rotate="quarter")
    assert compute_chance_scores(spec, 3, distractor_count=1) == pytest.approx(expected)


def test_chance_scores_on_a_non_square_grid_match_enumeration():
    solutions = map(create_solution, permutations(range(6)))
    expected = compute_mean_scores(solutions, create_solution(range(6)), (2, 3))
    actual = compute_chance_scores(create_spec(grid="2x3"), 6, distractor_count=0)
    assert actual == pytest.approx(expected)
