"""Training, resuming and saving solvers with `train_solver`."""

import shutil
import subprocess
import sys

import pytest
import torch
from PIL import Image, ImageOps

import gapgen
from gapgen.cli import main
from gapgen.solvers.batches import DatasetBatches, GeneratedBatches
from gapgen.solvers.learned import LearnedSolver
from gapgen.solvers.seam.solver import Seam
from gapgen.utils.training import loop
from gapgen.vae.saved_model import SHIPPED_SHAPE_MODELS
from tests.support.factories import read_directory_contents

GENERATED = {"dataset": None, "source": "sample"}


class PieceCountSolver(LearnedSolver):
    """A minimal custom solver, which learns the number of pieces in a puzzle."""

    def __init__(self):
        super().__init__()
        self.piece_count = torch.nn.Parameter(torch.zeros(1))

    def loss(self, puzzles):
        return (self.piece_count - len(puzzles[0].positions)).square().sum()

    def solve(self, task, rng):
        return gapgen.Solution(rng.permutation(len(task.pieces)))


class UnstableSolver(PieceCountSolver):
    """Has buffers that float16 cannot represent, and a NaN loss at `nan_steps` or no puzzles."""

    nan_steps = ()

    def __init__(self):
        super().__init__()
        self.batch_norm = torch.nn.BatchNorm1d(1)
        self.register_buffer("integers", torch.tensor([2049, 70_001, 2**40 + 1]))
        self.register_buffer("booleans", torch.tensor([True, False]))
        self.register_buffer("large_float", torch.tensor([1e6]))
        self.register_buffer("precise_floats", torch.tensor([1e-8, 2049]))
        self.step_count = 0

    def loss(self, puzzles):
        if not puzzles:
            return self.piece_count.sum() * torch.nan
        inputs = torch.randn(4, 1)
        if self.step_count in self.nan_steps:
            inputs.fill_(torch.nan)
        self.step_count += 1
        return super().loss(puzzles) + self.batch_norm(inputs).sum()


def test_importing_the_training_module_does_not_import_torch():
    script = (
        "import sys, typing;"
        "from gapgen.solvers.training import train_solver;"
        "typing.get_type_hints(train_solver);"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_custom_solver_trains_and_solves(tiny_dataset, tmp_path):
    model_directory = tmp_path / "model"
    trained = gapgen.train_solver(
        PieceCountSolver, model_directory, dataset=tiny_dataset, steps=60, batch=1, learning_rate=1
    )
    assert trained.steps_run == 60
    assert round(PieceCountSolver.load(model_directory).piece_count.item()) == 9
    predictions = gapgen.solve(tiny_dataset, PieceCountSolver, weights=model_directory)
    assert predictions["predictions"].shape[1] == 9


def test_train_command_writes_a_seam_model_that_scores_above_chance(tiny_dataset, tmp_path):
    model_directory = tmp_path / "model"
    options = ["--steps", "20", "--batch", "1", "--out", str(model_directory)]
    assert main(["solver", "train", str(tiny_dataset), *options]) == 0
    assert (model_directory / "diffusion_pytorch_model.safetensors").is_file()
    predictions = gapgen.solve(tiny_dataset, weights=model_directory, workers=1)
    evaluation = gapgen.evaluate(tiny_dataset, predictions)
    assert evaluation.estimates["sra"].low > 2 * evaluation.chance["sra"]


def test_step_with_nan_loss_is_skipped(tiny_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(UnstableSolver, "nan_steps", (2,))
    gapgen.train_solver(UnstableSolver, tmp_path / "model", dataset=tiny_dataset, steps=6, batch=1)
    model = UnstableSolver.load(tmp_path / "model")
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())
    assert model.batch_norm.num_batches_tracked == 5


def test_saving_preserves_buffers_that_float16_cannot_represent(tiny_dataset, tmp_path):
    gapgen.train_solver(UnstableSolver, tmp_path / "model", dataset=tiny_dataset, steps=1, batch=1)
    loaded_model = UnstableSolver.load(tmp_path / "model")
    for name, expected in UnstableSolver().named_buffers(recurse=False):
        assert loaded_model.get_buffer(name).equal(expected)


def test_divergence_keeps_the_last_finite_checkpoint(tiny_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    settings = {"dataset": tiny_dataset, "steps": 30, "batch": 1}
    get_batch = DatasetBatches.get_batch

    def get_empty_batch_from_step_4(self, step, *arguments):
        return get_batch(self, step, *arguments) if step < 4 else []

    with monkeypatch.context() as patch:
        patch.setattr(DatasetBatches, "get_batch", get_empty_batch_from_step_4)
        with pytest.raises(gapgen.GapgenError, match=r"diverged.*checkpoint is kept"):
            gapgen.train_solver(UnstableSolver, tmp_path / "model", **settings)
    assert gapgen.train_solver(UnstableSolver, tmp_path / "model", **settings).steps_run == 26


def test_resumed_run_matches_uninterrupted_run(image_directory, tmp_path, monkeypatch):
    settings = {"source": image_directory, "grid": 2, "piece_size": 32, "steps": 4, "batch": 1}
    expected_directory = tmp_path / "uninterrupted"
    resumed_directory = tmp_path / "resumed"
    gapgen.train_solver(Seam, expected_directory, **settings)
    get_batch = GeneratedBatches.get_batch

    def interrupt_at_step_2(self, step, *arguments):
        if step == 2:
            raise KeyboardInterrupt
        return get_batch(self, step, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(GeneratedBatches, "get_batch", interrupt_at_step_2)
        with pytest.raises(KeyboardInterrupt):
            gapgen.train_solver(Seam, resumed_directory, **settings)
    assert gapgen.train_solver(Seam, resumed_directory, **settings).steps_run == 2
    assert read_directory_contents(resumed_directory) == read_directory_contents(expected_directory)


def test_completed_model_is_never_retrained_or_overwritten(tiny_dataset, tmp_path):
    arguments = {"solver": PieceCountSolver, "out": tmp_path / "model", "dataset": tiny_dataset}
    gapgen.train_solver(**arguments, steps=1)
    assert gapgen.train_solver(**arguments, steps=1).steps_run == 0
    with pytest.raises(gapgen.UsageError, match=r"already exists.*steps was 1 and is now 2"):
        gapgen.train_solver(**arguments, steps=2)


def test_changed_solver_code_is_named(tiny_dataset, tmp_path, monkeypatch):
    arguments = {"solver": PieceCountSolver, "out": tmp_path / "model", "dataset": tiny_dataset}
    gapgen.train_solver(**arguments, steps=1)
    monkeypatch.setattr(PieceCountSolver, "loss", lambda self, puzzles: self.piece_count.sum())
    with pytest.raises(gapgen.UsageError, match=r": the code of the solver changed\."):
        gapgen.train_solver(**arguments, steps=1)


def test_changed_shape_model_is_named(image_directory, tmp_path):
    shapes = shutil.copytree(SHIPPED_SHAPE_MODELS["outline"], tmp_path / "shapes")
    settings = {
        "source": image_directory,
        "grid": 2,
        "piece_size": 32,
        "shapes": shapes,
        "steps": 1,
    }
    gapgen.train_solver(PieceCountSolver, tmp_path / "model", **settings)
    shutil.copytree(SHIPPED_SHAPE_MODELS["outline-0.1"], shapes, dirs_exist_ok=True)
    with pytest.raises(gapgen.UsageError, match=r": the shape model changed\."):
        gapgen.train_solver(PieceCountSolver, tmp_path / "model", **settings)


def test_output_with_the_staging_suffix_receives_every_file(tiny_dataset, tmp_path):
    gapgen.train_solver(PieceCountSolver, tmp_path / "x.partial", dataset=tiny_dataset, steps=1)
    assert [path.name for path in tmp_path.iterdir()] == ["x.partial"]
    assert PieceCountSolver.load(tmp_path / "x.partial").piece_count.item() != 0
    assert (tmp_path / "x.partial" / "artworks.npz").is_file()


def test_solve_warns_about_near_duplicates_of_training_artworks(
    tiny_dataset, image_directory, build_dataset, tmp_path, capsys
):
    model_directory = tmp_path / "model"
    settings = {"grid": 2, "piece_size": 32, "shapes": "square"}
    gapgen.train_solver(
        PieceCountSolver, model_directory, source=image_directory, steps=1, **settings
    )
    gapgen.solve(tiny_dataset, PieceCountSolver, weights=model_directory, split="test")
    assert "were trained on" not in capsys.readouterr().err

    mirrored_source = tmp_path / "mirrored"
    mirrored_source.mkdir()
    for path in sorted(image_directory.iterdir())[:6]:
        mirrored_image = ImageOps.mirror(Image.open(path).resize((240, 180)))
        mirrored_image.save(mirrored_source / f"mirrored-{path.stem}.png")
    mirrored_dataset = build_dataset(source=mirrored_source, **settings)
    gapgen.solve(mirrored_dataset, PieceCountSolver, weights=model_directory, split="train")
    assert "These weights were trained on" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("solver", "settings", "message"),
    [
        ("greedy", {}, "solver='greedy' is not trainable"),
        ("seam", {"dataset": None}, "requires a dataset"),
        ("seam", {"grid": 4, "mix": True}, "dataset cannot be combined with grid, mix"),
        ("seam", {"backbone": "small"}, "Seam does not support backbone"),
        ("seam", {"reuse": 2}, "reuse=2 has no effect with a dataset"),
        ("puzzleflow", {"resolution": 32, "weights": "base"}, "resolution=32 has no effect"),
        ("seam", GENERATED | {"license": "mit"}, "license='mit' has no effect in training"),
        ("seam", GENERATED | {"per_image": 2}, "per_image=2 has no effect"),
        ("mend", GENERATED | {"mix": True, "rotate": "quarter"}, "rotate='quarter' has no effect"),
        ("mend", GENERATED | {"mix": True, "shapes": "paper"}, "shapes='paper' has no effect"),
        ("seam", {"network_size": "base", "weights": "x"}, "network_size='base' has no effect"),
        ("puzzleflow", {"network_size": "small"}, "PuzzleFlow does not support network_size"),
        ("seam", {"workers": 0}, "workers must be at least 1"),
        ("seam", {"eval_every": -1}, "eval_every must be at least 0"),
        ("seam", {"eval_every": 0, "eval_puzzles": 4}, "eval_puzzles=4 has no effect"),
        ("seam", {"steps": 0}, "steps"),
        ("seam", {"steps": 1, "epochs": 1}, "mutually exclusive"),
        ("seam", {"device": "abacus"}, "abacus"),
    ],
)
def test_invalid_arguments_write_no_files(tiny_dataset, tmp_path, solver, settings, message):
    with pytest.raises(gapgen.UsageError, match=message):
        gapgen.train_solver(solver, tmp_path / "model", **{"dataset": tiny_dataset} | settings)
    assert not list(tmp_path.iterdir())
