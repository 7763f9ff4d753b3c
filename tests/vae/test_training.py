import json
from pathlib import Path

import numpy as np
import pytest

from gapgen.cli import main
from gapgen.errors import GapgenError
from gapgen.utils.training import loop
from gapgen.utils.training.model_files import (
    CONFIG_FILENAME,
    TRAINING_RECORD_FILENAME,
    WEIGHTS_FILENAME,
)
from gapgen.vae import training
from gapgen.vae.gallery import sample_shapes
from gapgen.vae.outline import OutlineVAE
from gapgen.vae.recipe import load_training_recipe
from gapgen.vae.saved_model import SHIPPED_SHAPE_MODELS
from gapgen.vae.shapes import hash_shapes
from gapgen.vae.training import train_shapes


@pytest.fixture
def recipe_path(tmp_path):
    path = tmp_path / "recipe.toml"
    path.write_text("steps = 3\nbatch = 1\n")
    return path


def raise_interrupt(completed_steps, total_steps, loss):
    raise KeyboardInterrupt


class SmallOutlineVAE(OutlineVAE):
    """An architecture that trains in a few hundred steps."""

    def __new__(cls):
        return OutlineVAE(levels=4, coarse_levels=3, coarse_widths=(48, 48), fine_widths=(16,))


@pytest.mark.parametrize(
    ("mask", "steps", "tolerance"),
    [(np.hypot(*np.indices((64, 64)) - 31.5) < 32, 80, 0.05), (np.tri(64, dtype=bool), 200, 0.15)],
    ids=["disc", "triangle"],
)
def test_outline_model_learns_area_of_training_mask(mask, steps, tolerance, tmp_path, monkeypatch):
    """An untrained model's masks fill about 0.35 of their box."""
    monkeypatch.setitem(training._MODEL_CLASSES, "outline", SmallOutlineVAE)
    recipe = load_training_recipe(steps=steps, batch=16, learning_rate=0.02)
    result = training.train_on_masks([mask], tmp_path / "model", recipe, device="cpu")
    areas = sample_shapes(str(result.output_directory), count=100).mean((1, 2))
    assert np.median(areas) == pytest.approx(mask.mean(), rel=tolerance)


@pytest.mark.parametrize("model", ["outline", "paper"])
def test_resumed_run_equals_uninterrupted_run(triangles, recipe_path, tmp_path, monkeypatch, model):
    settings = {"model": model, "recipe": recipe_path, "device": "cpu"}
    uninterrupted = tmp_path / "uninterrupted"
    resumed = tmp_path / "resumed"
    train_shapes(triangles, uninterrupted, **settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        train_shapes(triangles, resumed, on_step=raise_interrupt, **settings)
    assert not resumed.exists()
    with pytest.raises(GapgenError, match="seed was 0 and is now 1"):
        train_shapes(triangles, resumed, seed=1, **settings)

    assert train_shapes(triangles, resumed, **settings).steps_run == 2
    assert hash_shapes(str(resumed)) == hash_shapes(str(uninterrupted))
    assert train_shapes(triangles, resumed, **settings).steps_run == 0
    expected_filenames = {CONFIG_FILENAME, WEIGHTS_FILENAME, TRAINING_RECORD_FILENAME}
    assert {path.name for path in resumed.iterdir()} == expected_filenames
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize("relative_path", ["out", "out/notes.txt", "out.partial"])
def test_existing_user_file_is_preserved(triangles, recipe_path, tmp_path, relative_path):
    user_file = tmp_path / relative_path
    user_file.parent.mkdir(exist_ok=True)
    user_file.write_text("user data")
    original_paths = set(tmp_path.rglob("*"))
    with pytest.raises(GapgenError):
        train_shapes(triangles, tmp_path / "out", recipe=recipe_path)
    assert set(tmp_path.rglob("*")) == original_paths
    assert user_file.read_text() == "user data"


def test_concurrent_run_with_same_output_is_rejected(triangles, recipe_path, tmp_path):
    settings = {"out": tmp_path / "out", "recipe": recipe_path, "steps": 1}

    def start_second_run(completed_steps, total_steps, loss):
        with pytest.raises(GapgenError, match="Another process"):
            train_shapes(triangles, **settings)

    assert train_shapes(triangles, on_step=start_second_run, **settings).steps_run == 1


@pytest.mark.parametrize(
    ("recipe_text", "message"),
    [
        ("steps = 0", "steps"),
        ("epochs = 3", "epochs"),
        ("model = 'gan'", "model"),
        ("steps =", "Cannot read"),
        ("learning_rate = 1e9\nbatch = 2", "diverged"),
    ],
)
def test_invalid_recipe_raises(triangles, recipe_path, tmp_path, recipe_text, message):
    recipe_path.write_text(recipe_text)
    with pytest.raises(GapgenError, match=message):
        train_shapes(triangles, tmp_path / "out", recipe=recipe_path)


def test_unknown_device_is_rejected(triangles, tmp_path):
    with pytest.raises(GapgenError, match="device"):
        train_shapes(triangles, tmp_path / "out", device="abacus")


@pytest.mark.parametrize("model", ["outline", "paper"])
def test_recipe_file_matches_defaults_and_shipped_training_record(model):
    recipe = load_training_recipe(Path(__file__).parents[2] / "vae" / f"{model}.toml")
    record = json.loads((SHIPPED_SHAPE_MODELS[model] / TRAINING_RECORD_FILENAME).read_text())
    assert recipe == load_training_recipe(model=model)
    assert recipe.model_dump() == record["recipe"]


def test_cli_trains_and_samples_model(triangles, tmp_path, capsys):
    model_directory = str(tmp_path / "model")
    sheet_path = tmp_path / "masks.png"
    assert main(["vae", "train", str(triangles), "--out", model_directory, "--steps", "2"]) == 0
    assert "6 fragments" in capsys.readouterr().out
    assert main(["vae", "sample", model_directory, "--out", str(sheet_path), "--count", "3"]) == 0
    assert sheet_path.exists()
