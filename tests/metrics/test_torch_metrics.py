import doctest
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import gapgen
from gapgen.metrics import GridMetrics, PoseMetrics, torch_metrics
from gapgen.metrics.logits import decode_logits

CELLS = torch.arange(4)[None]


def compute_values(metrics):
    return {name: float(value) for name, value in metrics.compute().items()}


def evaluate_values(puzzles, predictions):
    estimates = gapgen.evaluate(puzzles, predictions).estimates
    return {name: estimate.value for name, estimate in estimates.items()}


def remove_padding(values, mask):
    return np.fromiter((row[keep].numpy() for row, keep in zip(values, mask, strict=True)), object)


@pytest.fixture(autouse=True)
def skip_chance_estimation(monkeypatch):
    for kind in ("GRID", "POSE"):
        monkeypatch.setattr(f"gapgen.metrics.evaluation._{kind}_SAMPLES_PER_PUZZLE", 1)


@pytest.mark.parametrize("use_logits", [False, True])
def test_grid_metrics_equal_evaluate(use_logits):
    rng = np.random.default_rng(0)
    puzzles = []
    for target_count, distractor_count in [(6, 0), (6, 2), (4, 1), (5, 0), (5, 3), (6, 0)]:
        positions = rng.permutation([*rng.permutation(6)[:target_count], *[-1] * distractor_count])
        pieces = np.zeros((len(positions), 8, 8, 4), np.uint8)
        rotations = 90 * rng.integers(4, size=len(positions))
        puzzles.append(gapgen.Puzzle(pieces, positions, rotations, grid=3, rows=2))
    batch = gapgen.collate(puzzles)
    cells = batch["positions"].clone()
    cells[1:4, :4] = cells[1:4, :4].roll(1, dims=1)
    rotations = batch["rotations"].clone()
    rotations[5, 0] += 90
    preds = cells
    if use_logits:
        preds = 5 * (cells[..., None] == torch.arange(6)).bfloat16()
        preds[~batch["mask"]] = torch.nan

    metrics = GridMetrics("2x3")
    for rows in (slice(0, 2), slice(2, None)):
        metrics(
            preds[rows],
            batch["positions"][rows],
            rotations=rotations[rows],
            target_rotations=batch["rotations"][rows],
            mask=batch["mask"][rows],
        )
    predictions = {
        "predictions": remove_padding(cells, batch["mask"]),
        "rotations": remove_padding(rotations, batch["mask"]),
    }
    expected = evaluate_values(puzzles, predictions)
    assert 0 < expected["pa"] < 100
    assert compute_values(metrics) == {name: expected[name] for name in ("pa", "aa", "sra")}


def test_pose_metrics_equal_evaluate(image_directory):
    settings = {"cut": "fracture", "pieces": "3-6", "rotate": "free", "distractors": 1}
    dataset = gapgen.EndlessPuzzles(source=image_directory, n=10, piece_size=24, **settings)
    puzzles = [gapgen.Puzzle.from_row(dataset[index]) for index in range(3)]
    larger_pieces = np.pad(puzzles[0].pieces, [(0, 0), (1, 2), (1, 2), (0, 0)])
    spec = dataset.spec.model_copy(update={"frame_size": None})
    puzzles[0] = replace(puzzles[0], pieces=larger_pieces)
    puzzles = [replace(puzzle, spec=spec) for puzzle in puzzles]
    batch = gapgen.collate(puzzles)
    assert not batch["mask"].all()
    noise = torch.randn(batch["centers"].shape, generator=torch.Generator().manual_seed(0))
    centers = batch["centers"] + 2 * noise
    rotations = batch["rotations"] + 5 * noise[..., 0]

    metrics = PoseMetrics(spec)
    metrics.update(centers, batch, rotations=rotations)
    predictions = {
        "centers": remove_padding(centers, batch["mask"]),
        "rotations": remove_padding(rotations, batch["mask"]),
    }
    expected = evaluate_values(puzzles, predictions)
    assert 0 < expected["q_pos"] < 100
    assert compute_values(metrics) == pytest.approx(expected, rel=1e-12)


def test_conflicting_logits_are_decoded_one_to_one():
    logits = np.array([[5, 5, -np.inf], [9, 0, 0], [0, 0, 0.1]])
    assert decode_logits(logits, 3, 0).tolist() == [1, 0, 2]
    assert decode_logits(logits, 3, 1).tolist() == [1, 0, -1]


def test_distractor_class_selects_the_piece_to_leave_out():
    logits = np.array([[3.0, 0, 9], [1, 0, 0], [0, 1, 0]])
    assert decode_logits(logits, 2, 1).tolist() == [-1, 0, 1]


def test_counts_are_summed_across_ranks():
    other_rank = GridMetrics(2)
    other_rank.update(CELLS.flip(1).repeat(3, 1), CELLS.repeat(3, 1))
    metrics = GridMetrics(
        2,
        dist_sync_fn=lambda counts, group: [counts, other_rank.counts],
        distributed_available_fn=lambda: True,
    )
    metrics.update(CELLS, CELLS)
    assert compute_values(metrics) == {"pa": 25, "aa": 25, "sra": 25}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"preds": CELLS * 0}, "one-to-one cells.*occurs 4 times"),
        ({"preds": CELLS[0]}, r"got \(1, 4\) and \(4,\)"),
        ({"preds": torch.zeros(1, 4, 9)}, "cell count, 4"),
        ({"preds": torch.full((1, 4, 4), torch.nan)}, "NaN"),
        ({"target": CELLS + 1}, "target does not fit a 2 x 2 grid"),
        ({"rotations": CELLS}, "requires target_rotations"),
        ({"mask": CELLS[0]}, "mask must have shape"),
    ],
)
def test_invalid_update_is_rejected(arguments, message):
    with pytest.raises(gapgen.GapgenError, match=message):
        GridMetrics(2).update(**{"preds": CELLS, "target": CELLS} | arguments)


def test_docstring_examples_run():
    results = doctest.testmod(torch_metrics)
    assert results.attempted > 0
    assert results.failed == 0


def test_package_does_not_import_torch():
    script = "import sys, gapgen.metrics; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
