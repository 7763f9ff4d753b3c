import numpy as np
import pytest

import gapgen
from tests.support.repair import create_loose_puzzle, write_v2_puzzle


@pytest.fixture(scope="session")
def repair_dataset(tmp_path_factory):
    """An import of three RePAIR puzzles: valid, disconnected and overlapping. Do not modify it."""
    root = tmp_path_factory.mktemp("repair-dataset")
    source = root / "source"
    write_v2_puzzle(source, "puzzle_1_RP_group_1", create_loose_puzzle(1, 5))
    separating_offsets = np.array([[0, 0], [375, 375]])
    write_v2_puzzle(source, "puzzle_2_RP_group_1", create_loose_puzzle(2, 2), separating_offsets)
    overlapping_puzzle = create_loose_puzzle(3, 2)
    inward_offsets = 0.1 * (overlapping_puzzle.centers[0] - overlapping_puzzle.centers)
    write_v2_puzzle(source, "puzzle_3_RP_group_2", overlapping_puzzle, inward_offsets)
    return gapgen.import_dataset(source, root / "dataset").path
