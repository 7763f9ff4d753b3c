"""Training in two CPU processes that communicate over the loopback interface."""

import csv
import multiprocessing
import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

import gapgen
from gapgen.solvers.batch_loader import BatchLoader
from gapgen.solvers.learned import LearnedSolver

SETTINGS = {"steps": 4, "batch": 3, "learning_rate": 0.1, "eval_every": 2, "device": "cpu"}
LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"


class BrightnessSolver(LearnedSolver):
    """Learns the mean brightness. It has no `forward`, no `solve`, and an unused parameter."""

    def __init__(self):
        super().__init__()
        self.brightness = torch.nn.Parameter(torch.zeros(()))
        self.unused = torch.nn.Parameter(torch.ones(()))

    def loss(self, puzzles):
        targets = torch.tensor([float(puzzle.pieces.mean()) / 255 for puzzle in puzzles])
        return (self.brightness - targets).square().mean()


def run_rank(rank, dataset, output_directory):
    """Train, interrupt and resume. Rank 1 has its own output path, as on another machine."""
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    arguments = {"out": Path(output_directory) / f"rank-{rank}", "dataset": dataset, **SETTINGS}
    load_batch = BatchLoader.load_batch

    def interrupt_at_step_3(self, step):
        if step == 3:
            raise KeyboardInterrupt
        puzzles = load_batch(self, step)
        assert len(puzzles) == 2 - rank
        return puzzles

    with (
        patch.object(BatchLoader, "load_batch", interrupt_at_step_3),
        pytest.raises(KeyboardInterrupt),
    ):
        gapgen.train_solver(BrightnessSolver, **arguments)
    with pytest.raises(gapgen.UsageError, match="steps was 4 and is now 5"):
        gapgen.train_solver(BrightnessSolver, **arguments | {"steps": 5})
    assert gapgen.train_solver(BrightnessSolver, **arguments).steps_run == 2
    assert gapgen.train_solver(BrightnessSolver, **arguments).steps_run == 0


def read_losses(model_directory):
    rows = csv.DictReader((model_directory / "metrics.csv").read_text().splitlines())
    return [float(row["loss"]) for row in rows]


def test_two_processes_resume_and_match_one_process(tiny_dataset, tmp_path):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    environment = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, __file__, tiny_dataset, tmp_path]
    subprocess.run(command, env=environment, check=True, timeout=300)
    assert [path.name for path in tmp_path.iterdir()] == ["rank-0"]

    expected = gapgen.train_solver(
        BrightnessSolver, tmp_path / "single", dataset=tiny_dataset, **SETTINGS
    )
    assert read_losses(tmp_path / "rank-0") == pytest.approx(read_losses(expected.path), rel=1e-5)
    torch.testing.assert_close(
        BrightnessSolver.load(tmp_path / "rank-0").state_dict(),
        BrightnessSolver.load(expected.path).state_dict(),
    )


if __name__ == "__main__":
    import gapgen.solvers.training_run  # Forking after the imports halves their cost.

    other_rank = multiprocessing.get_context("fork").Process(
        target=run_rank, args=(1, *sys.argv[1:]), daemon=True
    )
    other_rank.start()
    run_rank(0, *sys.argv[1:])
    other_rank.join()
    sys.exit(other_rank.exitcode)
