"""The NumPy samplers compute the same functions as the torch models."""

import numpy as np
import pytest
import torch

from gapgen.vae.outline import OutlineVAE
from gapgen.vae.outline_sampler import NumpyDecoder
from gapgen.vae.paper import PaperVAE
from gapgen.vae.paper_sampler import PaperSampler, postprocess_mask
from gapgen.vae.saved_model import SHIPPED_SHAPE_MODELS, read_shape_model
from gapgen.vae.subdivision import CONTEXT_SIZE


def get_numpy_weights(model):
    return {name: tensor.numpy() for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize("decoder_name", ["coarse", "fine"])
def test_outline_decoder_matches_torch(decoder_name):
    model = OutlineVAE.from_pretrained(SHIPPED_SHAPE_MODELS["outline"], low_cpu_mem_usage=False)
    decoder = NumpyDecoder(get_numpy_weights(model), decoder_name)
    rng = np.random.default_rng(0)
    latents = rng.standard_normal((3, model.config["latent"]), np.float32)
    stage_biases = decoder.compute_stage_biases(latents)
    contexts = rng.standard_normal((len(stage_biases), 2, 3, CONTEXT_SIZE), np.float32)
    stage_mixtures = list(map(decoder.predict_mixtures, contexts, stage_biases, strict=True))
    with torch.no_grad():
        expected = getattr(model, decoder_name)(torch.tensor(latents), list(torch.tensor(contexts)))
    mixtures = np.concatenate(stage_mixtures, axis=2)
    assert mixtures.ravel() == pytest.approx(expected.numpy().ravel(), rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("channels", [None, (4,), (2, 3, 4, 5, 6, 7)])
def test_paper_decoder_matches_torch(channels):
    torch.manual_seed(0)
    model = PaperVAE(channels) if channels else PaperVAE.from_saved(read_shape_model("paper"))
    latents = np.random.default_rng(0).standard_normal((27, 64), np.float32)  # two batches
    expected = model.decode(torch.tensor(latents))[:, 0].detach().numpy()
    logits = PaperSampler(get_numpy_weights(model)).decode(latents)
    np.testing.assert_allclose(logits, expected, atol=1e-3)


def test_paper_masks_are_cleaned_decoder_output_with_margin():
    sampler = PaperSampler(read_shape_model("paper").weights)
    latents = np.random.default_rng(0).standard_normal((10, 64), np.float32)
    expected = [postprocess_mask(logits > 0) for logits in sampler.decode(latents)]
    assert np.array_equal(sampler.sample(np.random.default_rng(0), 10, 128), expected)
    for size in (16, 101, 256):
        masks = sampler.sample(np.random.default_rng(0), 10, size)
        assert masks.mean() == pytest.approx(np.mean(expected), abs=0.02)


def test_diffusers_loads_shipped_paper_model():
    model = PaperVAE.from_pretrained(SHIPPED_SHAPE_MODELS["paper"], low_cpu_mem_usage=False)
    logits = model.decode(torch.zeros(2, 64))
    assert logits.shape == (2, 1, 128, 128)
    assert logits.dtype == torch.float32
    assert logits[0, 0, 48:80, 48:80].mean() > 0 > logits[0, 0, :8, :8].mean()
