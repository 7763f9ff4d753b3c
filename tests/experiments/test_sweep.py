import numpy as np
import pytest

import gapgen
from gapgen.cli import main
from tests.support.factories import read_artwork_records

CALL_MARKER = "SequentialSolver.solve"


class SequentialSolver:
    """Assigns the cells in ascending order, or for `step=-1` in descending order."""

    def __init__(self, step=1):
        self.step = step

    def solve(self, task, rng):
        print(CALL_MARKER)  # a counter variable would change the solver's hash in the cache key
        return gapgen.Solution(np.arange(len(task.pieces))[:: self.step])


@pytest.fixture
def settings(image_directory, tmp_path):
    return {
        "source": image_directory,
        "out": tmp_path / "sweep",
        "n": 3,
        "piece_size": 32,
        "shapes": "square",
        "workers": 1,
    }


def test_sweep_scores_every_combination_on_the_same_artworks(settings):
    vary = {"grid": [2, 3], "erosion": [0, 2]}
    result = gapgen.sweep(vary, [SequentialSolver(), "greedy"], **settings)
    datasets = list((result.path / "datasets").iterdir())
    assert [gapgen.info(dataset).rows for dataset in datasets] == [{"test": 3}] * 4
    assert len({tuple(read_artwork_records(dataset)) for dataset in datasets}) == 1
    curve_filenames = [path.name for path in result.curves if path.is_file()]
    assert curve_filenames == ["grid.pdf", "grid.png", "erosion.pdf", "erosion.png"]
    puzzle_counts = result.to_pandas().groupby(["grid", "erosion", "solver"]).size()
    assert puzzle_counts.tolist() == [3] * 8
    assert str(gapgen.compare(result.results)) == str(result.table)


def test_sweep_reuses_results_until_the_solver_changes(settings, capsys, monkeypatch):
    # Plotting would take most of the time, and the test above covers it.
    monkeypatch.setattr("gapgen.experiments.sweep.plot_curves", lambda *arguments: None)

    def run_sweep(solver):
        result = gapgen.sweep({"grid": [2, 3]}, solver, **settings)
        return str(result), capsys.readouterr().out.count(CALL_MARKER)

    summary, call_count = run_sweep(SequentialSolver())
    assert call_count == 6
    assert run_sweep(SequentialSolver()) == (summary, 0)
    _, call_count = run_sweep(SequentialSolver(step=-1))
    assert call_count == 6


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--vary source=a,b", "'source'"),
        ("--vary erosion", "--vary"),
        ("--vary erosion=1,1.0", "same"),
        ("--vary erosion=0,99", "99"),
        ("--vary erosion=0 --solver best", "'best'"),
    ],
)
def test_invalid_arguments_write_nothing(image_directory, tmp_path, capsys, flags, message):
    output_directory = tmp_path / "sweep"
    arguments = ["--source", str(image_directory), "--out", str(output_directory), *flags.split()]
    assert main(["sweep", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not output_directory.exists()


def test_sweep_rejects_a_directory_with_user_files(settings):
    settings["out"].mkdir()
    (settings["out"] / "notes.txt").write_text("user content")
    with pytest.raises(gapgen.GapgenError, match="did not write"):
        gapgen.sweep({"wear": [0]}, "greedy", **settings)
