"""Validation, metrics, model cards, loader processes and network sizes of `train_solver`."""

import csv
import json

import numpy as np
import pytest
import torch
import yaml

import gapgen
from gapgen.solvers.batch_loader import BatchLoader
from gapgen.solvers.batches import DatasetBatches, GeneratedBatches
from gapgen.solvers.learned import LearnedSolver
from gapgen.solvers.mend.solver import Mend
from gapgen.solvers.model_card import render_model_card
from gapgen.solvers.seam.solver import Seam
from gapgen.solvers.settings import TrainingSettings
from gapgen.utils.training.model_files import WEIGHTS_FILENAME
from tests.support.factories import read_directory_contents

SMALL_PUZZLES = {"grid": 2, "piece_size": 32, "shapes": "square"}


class OverfittingSolver(LearnedSolver):
    """Training increases `value`, and the validation loss is `value` itself."""

    def __init__(self):
        super().__init__()
        self.value = torch.nn.Parameter(torch.zeros(()))
        self.register_buffer("call_count", torch.zeros(()))

    def loss(self, puzzles):
        self.call_count += 1
        if not self.training:
            return self.value + 0
        brightness = np.mean([puzzle.pieces.mean() for puzzle in puzzles]) / 255
        return -self.value * (brightness + torch.rand(()))

    def solve(self, task, rng):
        return gapgen.Solution(np.arange(len(task.pieces)))


def read_metrics(model_directory):
    return list(csv.DictReader((model_directory / "metrics.csv").read_text().splitlines()))


def test_validation_matches_evaluate_and_keeps_the_best_model(tiny_dataset, tmp_path):
    settings = {"dataset": tiny_dataset, "steps": 5, "batch": 2}
    output_directory = tmp_path / "model"
    gapgen.train_solver(
        OverfittingSolver, output_directory, eval_every=2, eval_puzzles=1000, **settings
    )
    rows = read_metrics(output_directory)
    assert [row["step"] for row in rows if row["val_loss"]] == ["2", "4", "5"]

    best_directory = output_directory / "best"
    best_model = OverfittingSolver.load(best_directory)
    assert best_model.value.item() == pytest.approx(float(rows[1]["val_loss"]))
    predictions = gapgen.solve(
        tiny_dataset, OverfittingSolver, weights=best_directory, split="validation"
    )
    evaluation = gapgen.evaluate(tiny_dataset, predictions, split="validation")
    assert float(rows[1]["val_sra"]) == pytest.approx(evaluation.estimates["sra"].value)
    assert (best_directory / "artworks.npz").is_file()
    assert "| Step | 5 | 2 |" in (output_directory / "README.md").read_text()

    gapgen.train_solver(OverfittingSolver, tmp_path / "unvalidated", eval_every=0, **settings)
    expected_weights = (tmp_path / "unvalidated" / WEIGHTS_FILENAME).read_bytes()
    assert (output_directory / WEIGHTS_FILENAME).read_bytes() == expected_weights


def test_resuming_with_other_workers_reproduces_every_file(tiny_dataset, tmp_path, monkeypatch):
    settings = {"dataset": tiny_dataset, "steps": 5, "batch": 1, "eval_every": 3}
    gapgen.train_solver(OverfittingSolver, tmp_path / "expected", **settings)
    load_batch = BatchLoader.load_batch

    def interrupt_at_step_4(self, step):
        if step == 4:
            raise KeyboardInterrupt
        return load_batch(self, step)

    with monkeypatch.context() as patch:
        patch.setattr(BatchLoader, "load_batch", interrupt_at_step_4)
        with pytest.raises(KeyboardInterrupt):
            gapgen.train_solver(OverfittingSolver, tmp_path / "resumed", **settings)
    resumed = gapgen.train_solver(OverfittingSolver, tmp_path / "resumed", workers=2, **settings)
    assert resumed.steps_run == 2
    assert [row["step"] for row in read_metrics(resumed.path)] == list("12345")
    assert (resumed.path / "curves.png").is_file()
    assert any((resumed.path / "tensorboard").glob("*tfevents*"))
    assert read_directory_contents(resumed.path) == read_directory_contents(tmp_path / "expected")
    assert str(tiny_dataset.parent.parent) not in (resumed.path / "README.md").read_text()


@pytest.mark.parametrize("first_step", [0, 150])
def test_loader_loads_each_reused_batch_once(first_step):
    class IndexBatches:
        reuse_count = 3
        load_count = 0

        def get_batch(self, step, batch_size, share):
            self.load_count += 1
            return step // 300 * 100 + step % 100

    batches = IndexBatches()
    with BatchLoader(batches, 450, 1, range(1), workers=1) as loader:
        batch_indices = [loader.load_batch(step) for step in range(first_step, 450)]
    expected = [*range(100)] * 3 + [*range(100, 200), *range(100, 150)]
    assert batch_indices == expected[first_step:]
    assert batches.load_count == 200


def test_validation_batches_use_only_validation_artworks(tiny_dataset, image_directory):
    recipe = gapgen.Recipe(source=image_directory, **SMALL_PUZZLES)
    for batches in (
        DatasetBatches(tiny_dataset, 0, "validation"),
        GeneratedBatches(recipe, split="validation"),
    ):
        assert {artwork.split for artwork in batches.artworks} == {"validation"}
        (shared_puzzle,) = batches.get_batch(0, 2, share=range(1, 2))
        np.testing.assert_array_equal(shared_puzzle.pieces, batches.get_batch(0, 2)[1].pieces)


def test_source_without_validation_split_trains_by_default(image_directory, tmp_path):
    settings = {"source": image_directory, "splits": "train", "n": 3, "steps": 1, **SMALL_PUZZLES}
    with pytest.raises(gapgen.UsageError, match="require a validation split"):
        gapgen.train_solver(OverfittingSolver, tmp_path / "model", eval_every=1, **settings)
    gapgen.train_solver(OverfittingSolver, tmp_path / "model", batch=1, **settings)
    assert list(read_metrics(tmp_path / "model")[0]) == ["step", "loss"]


def test_network_size_is_part_of_the_cache_key(tiny_dataset, tmp_path):
    arguments = {"out": tmp_path / "model", "dataset": tiny_dataset, "steps": 1, "batch": 1}
    gapgen.train_solver("seam", network_size="small", **arguments)
    assert json.loads((tmp_path / "model" / "config.json").read_text())["token"] == 64
    with pytest.raises(gapgen.UsageError, match="network_size was 'small' and is now 'large'"):
        gapgen.train_solver("seam", network_size="large", **arguments)


@pytest.mark.parametrize("solver_class", [Seam, Mend])
def test_network_sizes_increase(solver_class):
    small, base, large = (
        solver_class.untrained(None, TrainingSettings(network_size=size)).num_parameters()
        for size in ("small", "base", "large")
    )
    assert small < base < large


def test_card_escapes_text_and_omits_local_paths(tmp_path):
    record = {
        "solver": "Custom",
        "training": {"steps": 1, "backbone": str(tmp_path)},
        "recipe": {"department": "<script>|[a](b)\n# /home/ada/private/list.csv"},
        "mix": False,
        "artworks": 1,
        "seed": 0,
    }
    card = render_model_card(OverfittingSolver(), record, {}, has_curves=False)
    assert yaml.safe_load(card.split("---\n")[1])["library_name"] == "gapgen"
    assert r"&lt;script&gt;\|\[a\](b) # list.csv" in card
    assert str(tmp_path) not in card
    assert "RePAIR" in card
