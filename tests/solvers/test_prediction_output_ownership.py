import numpy as np
import pytest

import gapgen
from tests.support.factories import read_directory_contents


def test_solve_rejects_foreign_prediction_file_despite_overwrite(tiny_dataset, tmp_path):
    output_path = tmp_path / "predictions.npz"
    np.savez(output_path, predictions=np.zeros(3))
    original_contents = read_directory_contents(tmp_path)

    with pytest.raises(gapgen.UsageError, match="did not write"):
        gapgen.solve(tiny_dataset, "greedy", out=output_path, overwrite=True)

    assert read_directory_contents(tmp_path) == original_contents
