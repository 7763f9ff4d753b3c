import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from threadpoolctl import threadpool_limits

from gapgen.errors import GapgenError
from gapgen.images.fragments import read_fragments, stretch_mask
from gapgen.utils.training.model_files import CONFIG_FILENAME, WEIGHTS_FILENAME
from gapgen.vae.saved_model import SHIPPED_SHAPE_MODELS, read_shape_model
from gapgen.vae.shapes import hash_shapes, load_shapes
from gapgen.validation.reference import load_shipped_reference
from gapgen.validation.shapes.features import measure_features

TORCH_FREE_SAMPLING_SCRIPT = """
import sys
import numpy as np
from gapgen.vae.shapes import load_shapes

load_shapes("paper")
load_shapes("square")
masks = load_shapes("outline").sample(np.random.default_rng(0), 10, 128)
sys.stdout.buffer.write(masks.tobytes())
assert "torch" not in sys.modules
"""


def sample_masks(name, count=10, size=128, seed=0):
    return load_shapes(name).sample(np.random.default_rng(seed), count, size)


@pytest.fixture
def model_directory(tmp_path):
    """A modifiable copy of the shipped outline model."""
    return shutil.copytree(SHIPPED_SHAPE_MODELS["outline"], tmp_path / "model")


@pytest.mark.parametrize(("count", "size"), [(150, 16), (33, 101), (40, 128), (1, 1024)])
@pytest.mark.parametrize("name", ["outline", "square"])
def test_masks_are_connected_and_touch_all_sides(name, count, size, assert_fills_box):
    masks = sample_masks(name, count, size)
    assert masks.shape == (count, size, size)
    for mask in masks:
        assert_fills_box(mask)


@pytest.mark.parametrize("name", SHIPPED_SHAPE_MODELS)
def test_masks_are_distinct_and_depend_only_on_generator(name):
    with threadpool_limits(1):
        single_threaded_masks = sample_masks(name, 25)
    original_thread_count = torch.get_num_threads()
    torch_rng_state = torch.manual_seed(5).get_state()
    with threadpool_limits(3):
        torch.set_num_threads(3)
        masks = sample_masks(name, 25)
        assert torch.get_num_threads() == 3
    torch.set_num_threads(original_thread_count)
    assert np.array_equal(masks, single_threaded_masks)
    assert torch.equal(torch_rng_state, torch.get_rng_state())
    assert len({mask.tobytes() for mask in [*masks, *sample_masks(name, 25, seed=1)]}) == 50


def test_subprocess_samples_same_masks_without_importing_torch():
    output = subprocess.check_output([sys.executable, "-c", TORCH_FREE_SAMPLING_SCRIPT])
    assert output == sample_masks("outline").tobytes()


def test_outline_masks_are_isotropic_and_independent_of_batch_index():
    batches = np.array([sample_masks("outline", 25, 24, seed) for seed in range(100)])
    mean_mask = batches.mean((0, 1))
    for transformed in (np.rot90(mean_mask), mean_mask[::-1], mean_mask.T):
        assert np.abs(mean_mask - transformed).max() < 0.06
    areas = batches.mean((2, 3))
    standard_error = areas.std() / np.sqrt(len(batches))
    assert np.abs(areas.mean(0) - areas.mean()).max() < 4 * standard_error


def test_outline_masks_match_training_fragments(real_data):
    """The model learns its coarse form from all fragments, and its edges from the traced ones."""
    real_features = {
        Path(name).stem: measure_features(stretch_mask(mask, 128))
        for name, mask in read_fragments(real_data / "repair/silhouettes")
    }
    (traced_subset,) = load_shipped_reference("stretched").subsets
    expected = np.mean([real_features[name] for name in traced_subset.fragments], 0)
    coarse_indices = [0, 2, 3]  # area, aspect ratio and solidity
    expected[coarse_indices] = np.mean(list(real_features.values()), 0)[coarse_indices]
    generated_features = [measure_features(mask) for mask in sample_masks("outline", 2000)]
    relative_errors = np.abs(np.mean(generated_features, 0) / expected - 1)
    assert (relative_errors < [0.03] * 6 + [0.06] * 2).all()


def test_hash_depends_on_weights_and_not_on_path(model_directory):
    assert hash_shapes("square") == ""
    assert hash_shapes(str(model_directory)) == hash_shapes("outline") != hash_shapes("paper")
    weights = read_shape_model("outline").weights
    weights["prior_means"] = weights["prior_means"] + 1
    safetensors.numpy.save_file(weights, model_directory / WEIGHTS_FILENAME)
    assert hash_shapes(str(model_directory)) != hash_shapes("outline")


def test_shipped_models_are_small_and_contain_no_path():
    paths = [path for directory in SHIPPED_SHAPE_MODELS.values() for path in directory.iterdir()]
    assert sum(path.stat().st_size for path in paths) < 15e6
    assert not any("/" in path.read_text() for path in paths if path.suffix == ".json")


@pytest.mark.parametrize("function", [load_shapes, hash_shapes])
@pytest.mark.parametrize("name", ["", "outlines", "./user/model"])
def test_unknown_name_is_rejected(name, function):
    with pytest.raises(GapgenError, match=f"shapes must be .* got {name!r}"):
        function(name)


@pytest.mark.parametrize(
    ("filename", "content", "message"),
    [
        (WEIGHTS_FILENAME, None, "not a shape model"),
        (WEIGHTS_FILENAME, b"truncated", "not a valid safetensors file"),
        (WEIGHTS_FILENAME, safetensors.numpy.save({"a": np.zeros(1)}), "do not match"),
        (WEIGHTS_FILENAME, safetensors.numpy.save({"a": np.full(1, np.nan)}), "not finite"),
        (CONFIG_FILENAME, b"[]", "does not describe"),
        (CONFIG_FILENAME, json.dumps({"_class_name": "PaperVAE"}).encode(), "do not match"),
    ],
    ids=["missing", "truncated", "wrong keys", "nan", "not an object", "wrong class"],
)
def test_corrupt_model_is_rejected(model_directory, filename, content, message):
    (model_directory / filename).unlink()
    if content:
        (model_directory / filename).write_bytes(content)
    with pytest.raises(GapgenError, match=message):
        load_shapes(str(model_directory))
