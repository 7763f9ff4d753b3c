import numpy as np
import pytest


@pytest.fixture(scope="session")
def ground_truth(tiny_dataset, read_ground_truth):
    """The labels of the test split of `tiny_dataset`. Do not modify them."""
    return read_ground_truth(tiny_dataset)


@pytest.fixture(scope="session")
def swapped_positions(ground_truth):
    """The true positions, except that two opposite corners of the first puzzle are swapped."""
    positions = ground_truth["predictions"].copy()
    positions[0] = np.array([8, 1, 2, 3, 4, 5, 6, 7, 0])[positions[0]]
    return positions


@pytest.fixture(scope="session")
def swapped_scores(swapped_positions):
    """The expected (PA, AA, SRA) of `swapped_positions`: 1 puzzle, 2 pieces and 4 pairs wrong."""
    puzzle_count = len(swapped_positions)
    error_rates = np.array([1, 2 / 9, 4 / 12]) / puzzle_count
    return pytest.approx(tuple(100 - 100 * error_rates))
