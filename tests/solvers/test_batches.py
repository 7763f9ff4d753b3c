"""Batches of generated training puzzles."""

import numpy as np

import gapgen
from gapgen.solvers import batches
from gapgen.solvers.batches import GeneratedBatches
from tests.support.factories import create_image_directory


def test_generated_batches_are_distinct_reproducible_and_from_the_train_split(image_directory):
    recipe = gapgen.Recipe(source=image_directory, grid=3, piece_size=32)
    generated = GeneratedBatches(recipe, gapgen.LearnedSolver.mix)
    assert {artwork.split for artwork in generated.artworks} == {"train"}

    step_count = generated.epoch_size + 5  # so that some artworks are used twice
    puzzles = [generated.get_batch(step, 1)[0] for step in range(step_count)]
    assert len({puzzle.pieces.tobytes() for puzzle in puzzles}) == step_count
    assert {puzzle.grid for puzzle in puzzles} == {3, 4, 5}
    np.testing.assert_array_equal(generated.get_batch(7, 1)[0].pieces, puzzles[7].pieces)


def test_distractor_canvases_keep_their_resampling_scale(tmp_path, monkeypatch):
    distractor_loaders = []

    def record_loaders(canvas, renderer, streams, loaders):
        distractor_loaders.extend(loaders)

    monkeypatch.setattr(batches, "render_puzzle", record_loaders)
    source = create_image_directory(tmp_path / "images", 6, (60, 60))
    recipe = gapgen.Recipe(source=source, grid=3, piece_size=32, rotate="free", distractors=2)
    GeneratedBatches(recipe).get_batch(step=0, batch_size=3)
    assert len(distractor_loaders) == 6
    assert all(1.6 <= load_canvas().scale < 3.2 for load_canvas in distractor_loaders)
