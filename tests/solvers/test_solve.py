import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gapgen
from gapgen.cli import main
from gapgen.dataset.puzzle_set import open_puzzles
from gapgen.solvers.config import SolverConfig

RELEASED_MODEL = Path(__file__).parents[1] / "released/model"

USER_SOLVER_SOURCE = """
from gapgen.solvers.interface import Solution

class SequentialSolver:
    def solve(self, task, rng):
        return Solution(range(len(task.pieces)), rotations=[90] * len(task.pieces))
"""


class RandomSolver:
    def __init__(self):
        self.tasks = []

    def solve(self, task, rng):
        self.tasks.append(task)
        return gapgen.Solution(rng.permutation(9))


def test_command_runs_a_user_solver(tiny_dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "user_solver.py").write_text(USER_SOLVER_SOURCE)
    command = ["solve", str(tiny_dataset), "--solver", "user_solver:SequentialSolver"]
    command += ["--out", "predictions.npz"]
    assert main(command) == 0
    with np.load("predictions.npz") as arrays:
        assert (arrays["predictions"] == np.arange(9)).all()
        assert (arrays["rotations"] == 90).all()
        assert "targets" not in arrays
    assert main(["evaluate", str(tiny_dataset), "predictions.npz"]) == 0
    assert main(command) == 2
    assert main([*command, "--overwrite"]) == 0


def test_task_contains_no_label_or_id(tiny_dataset):
    solver = RandomSolver()
    gapgen.solve(tiny_dataset, solver, limit=1)
    (task,) = solver.tasks
    assert vars(task).keys() == {
        "pieces",
        "grid",
        "distractors",
        "rows",
        "rotate",
        "mating",
        "piece_size",
        "mm_per_pixel",
    }


def test_seed_determines_random_solutions(tiny_dataset):
    first, repeated, other_seed = (
        gapgen.solve(tiny_dataset, RandomSolver, seed=seed)["predictions"] for seed in (0, 0, 1)
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other_seed)


def test_invalid_solution_is_reported_with_its_row_and_writes_nothing(tiny_dataset, tmp_path):
    class SingleCellSolver:
        def solve(self, task, rng):
            return gapgen.Solution([0] * 9)

    with pytest.raises(gapgen.GapgenError, match=r"row 0: .* cell 0 occurs 9 times"):
        gapgen.solve(tiny_dataset, SingleCellSolver(), out=tmp_path / "predictions.npz")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "best"}, "solver .*'best'"),
        ({"solver": "nowhere:Solver"}, "nowhere:Solver"),
        ({"solver": "collections:Counter"}, r"solve\(task, rng\)"),
        ({"solver": "puzzleflow"}, "gapgen solver train"),
        ({"solver": "greedy", "weights": "."}, "takes no weights"),
        ({"weights": "nowhere"}, "nowhere .*solver"),
        ({"out": "predictions.csv"}, r"\.npz"),
        ({"limit": 0}, "limit must be at least 1, got 0"),
    ],
)
def test_invalid_arguments_are_rejected(tiny_dataset, options, message):
    with pytest.raises(gapgen.GapgenError, match=message):
        gapgen.solve(tiny_dataset, **options)


@pytest.mark.parametrize("solver", ["greedy", "genetic"])
def test_classical_solvers_accept_damaged_puzzles(
    damaged_dataset, fractured_dataset, solver, capsys
):
    for dataset in (damaged_dataset, fractured_dataset):
        predictions = gapgen.solve(dataset, solver, limit=1)
        assert "the solver predicts no rotations" in capsys.readouterr().err
        assert gapgen.evaluate(dataset, predictions).aa < 60


def test_classical_solvers_and_scoring_do_not_import_torch(tiny_dataset):
    script = (
        "import sys, gapgen;"
        "gapgen.evaluate(sys.argv[1], gapgen.solve(sys.argv[1], 'greedy', limit=1));"
        "assert not {'torch', 'transformers'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, tiny_dataset], check=True)


@pytest.mark.parametrize(
    ("dataset_fixture", "expected_solver", "expected_key"),
    [("tiny_dataset", "seam", "predictions"), ("fractured_dataset", "mend", "centers")],
)
def test_default_solver_depends_on_the_cut(request, dataset_fixture, expected_solver, expected_key):
    dataset = request.getfixturevalue(dataset_fixture)
    predictions = gapgen.solve(dataset, limit=1)
    assert predictions.keys() & {"predictions", "centers"} == {expected_key}
    assert gapgen.evaluate(dataset, predictions).name == expected_solver


def test_solve_warns_of_conditions_outside_the_training_distribution(damaged_dataset, capsys):
    gapgen.solve(damaged_dataset, weights=RELEASED_MODEL, limit=1)
    expected = "not trained on quarter rotations, missing pieces, distractors"
    assert expected in capsys.readouterr().err


def test_untrained_conditions_of_pretrained_weights(damaged_dataset, fractured_dataset):
    def list_conditions(dataset):
        spec = open_puzzles(dataset, "test").spec
        config = SolverConfig.from_arguments("seam", weights=None, device="cpu", spec=spec)
        return config.list_untrained_conditions(spec)

    assert list_conditions(fractured_dataset) == ["mating pieces", "free rotations"]
    assert list_conditions(damaged_dataset) == []


def test_predictions_do_not_depend_on_the_worker_count(tiny_dataset):
    serial, parallel = (
        gapgen.solve(tiny_dataset, "greedy", workers=workers)["predictions"] for workers in (1, 2)
    )
    assert np.array_equal(serial, parallel)


def test_limit_is_scored_as_a_subset_but_a_truncated_file_is_rejected(tiny_dataset, tmp_path):
    path = tmp_path / "predictions.jsonl"
    gapgen.solve(tiny_dataset, "greedy", limit=3, out=path)
    evaluation = gapgen.evaluate(tiny_dataset, path)
    assert evaluation.puzzles == 3
    assert evaluation.subset_of == gapgen.info(tiny_dataset).rows["test"]
    assert "a subset, the first 3 of" in str(evaluation)
    assert "too small to score" in str(evaluation)

    path.write_text("\n".join(path.read_text().splitlines()[:2]))
    with pytest.raises(gapgen.GapgenError, match="missing 1 of"):
        gapgen.evaluate(tiny_dataset, path)
