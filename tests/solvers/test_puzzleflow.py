"""PuzzleFlow, with a tiny random vision transformer as its backbone."""

import json
import sys

import numpy as np
import pytest
import torch

import gapgen
from gapgen.solvers.puzzleflow import PuzzleFlow, assign_cells_greedily
from gapgen.solvers.settings import TrainingSettings
from tests.support.factories import create_image

BACKBONE_WIDTH = 32


@pytest.fixture(scope="module")
def backbone_directory(tmp_path_factory):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.ViTConfig(
        num_hidden_layers=1,
        num_attention_heads=2,
        hidden_size=BACKBONE_WIDTH,
        intermediate_size=BACKBONE_WIDTH,
        image_size=32,
        patch_size=8,
    )
    directory = tmp_path_factory.mktemp("vit")
    transformers.ViTModel(config).save_pretrained(directory)
    return str(directory)


@pytest.fixture
def model(backbone_directory):
    torch.manual_seed(0)
    settings = TrainingSettings(backbone=backbone_directory, resolution=16)
    return PuzzleFlow.untrained(gapgen.Recipe(grid=3), settings)


@pytest.fixture(scope="module")
def puzzle():
    return gapgen.cut(create_image(0), grid=3, piece_size=32)


def train_model(model_directory, dataset, backbone_directory):
    settings = {"backbone": backbone_directory, "resolution": 16, "steps": 2, "batch": 2}
    gapgen.train_solver("puzzleflow", model_directory, dataset=dataset, **settings)


def test_solve_runs_the_backbone_once(model, puzzle):
    backbone_outputs = []
    model.backbone.register_forward_hook(
        lambda module, args, output: backbone_outputs.append(output)
    )
    model.eval().solve(gapgen.Task(puzzle.pieces, grid=3), np.random.default_rng(0))
    assert len(backbone_outputs) == 1


def test_minimising_the_loss_solves_the_training_puzzle(model, puzzle):
    optimiser = torch.optim.Adam(model.parameters(), lr=5e-3, fused=True)
    for _ in range(50):
        optimiser.zero_grad()
        model.loss([puzzle, puzzle]).backward()
        optimiser.step()
    solution = model.eval().solve(gapgen.Task(puzzle.pieces, grid=3), np.random.default_rng(0))
    np.testing.assert_array_equal(solution.positions, puzzle.positions)


def test_greedy_assignment_omits_the_least_confident_piece():
    log_probs = np.log([[0.6, 0.4], [0.9, 0.1], [0.7, 0.3]])
    assert assign_cells_greedily(log_probs, placed_count=2).tolist() == [-1, 0, 1]


def test_solve_rejects_another_grid(model, puzzle):
    with pytest.raises(gapgen.UsageError, match="require grid=3x3, got grid=2x2"):
        model.solve(gapgen.Task(puzzle.pieces[:4], grid=2), np.random.default_rng(0))


def test_trained_model_is_self_contained(backbone_directory, damaged_dataset, tmp_path):
    model_directory = tmp_path / "model"
    train_model(model_directory, damaged_dataset, backbone_directory)
    assert backbone_directory not in (model_directory / "config.json").read_text()
    predictions = gapgen.solve(damaged_dataset, "puzzleflow", weights=model_directory, limit=3)
    omitted_counts = (predictions["predictions"] == -1).sum(1)
    assert (omitted_counts == 1).all()


def test_weights_cannot_be_loaded_by_another_solver(model, tiny_dataset, tmp_path):
    model.save_pretrained(tmp_path)
    with pytest.raises(gapgen.UsageError, match=r"Expected weights of Seam.*weights of PuzzleFlow"):
        gapgen.solve(tiny_dataset, "seam", weights=tmp_path)


def test_default_architecture_matches_the_paper(model):
    assert model.head[0].out_features == 4 * BACKBONE_WIDTH
    assert model.time[0].in_features == BACKBONE_WIDTH // 4
    assert model.backbone.is_activation_checkpointing


def test_config_of_release_0_1_0_loads_with_its_architecture(model, puzzle, tmp_path):
    config = {key: model.config[key] for key in ("grid", "vision", "resolution")}
    released_model = PuzzleFlow(
        **config, activation="gelu", head_width=BACKBONE_WIDTH, time_width=192, time_scale=1000
    )
    released_model.eval().save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config | {"_class_name": "PuzzleFlow"}))
    inputs = {
        "features": released_model.encode_pieces(puzzle.pieces)[None],
        "positions": torch.arange(9)[None],
        "time": torch.tensor([0.3]),
    }
    assert torch.allclose(PuzzleFlow.load(tmp_path)(**inputs), released_model(**inputs), atol=1e-5)


def test_rectangular_grid_trains_and_solves(backbone_directory, build_dataset, tmp_path):
    dataset = build_dataset(grid="2x3", n=7)
    train_model(tmp_path / "model", dataset, backbone_directory)
    predictions = gapgen.solve(dataset, weights=tmp_path / "model")["predictions"]
    assert sorted(predictions[0]) == list(range(6))


def test_missing_transformers_affects_only_puzzleflow(tiny_dataset, puzzle, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(gapgen.GapgenError, match=r'pip install "gapgen\[solvers\]"'):
        gapgen.train_solver("puzzleflow", tmp_path / "model", dataset=tiny_dataset)
    assert gapgen.solve([puzzle], "seam")["predictions"].shape == (1, 9)
