import pytest
import torch

import gapgen
from gapgen.solvers.seam.solver import Seam


def test_training_restarts_with_a_smaller_batch_after_out_of_memory_error(
    tiny_dataset, tmp_path, monkeypatch
):
    original_loss = Seam.loss

    def compute_loss_of_single_puzzle(self, puzzles):
        if len(puzzles) > 1:
            raise torch.OutOfMemoryError
        return original_loss(self, puzzles)

    monkeypatch.setattr(Seam, "loss", compute_loss_of_single_puzzle)
    output_directory = tmp_path / "model"
    with pytest.raises(gapgen.GapgenError, match="smaller batch"):
        gapgen.train_solver("seam", output_directory, dataset=tiny_dataset, steps=1, batch=2)

    result = gapgen.train_solver("seam", output_directory, dataset=tiny_dataset, steps=1, batch=1)

    assert result.steps_run == 1
