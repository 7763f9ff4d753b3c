"""Sampling of the outline VAE with NumPy, so that build workers need not import torch."""

import cv2
import numpy as np

from gapgen.images.masks import fill_boxes, rasterise_outlines
from gapgen.utils.threads import limit_blas_threads
from gapgen.vae import subdivision

BEND_UNIT = 0.2
"""The decoder's unit of bend, in radians."""
MIN_COMPONENT_STD = 0.01
"""The smallest standard deviation of a mixture component, in that unit."""

_MAX_LOG_STD = 5  # prevents an overflow
_BATCH_SIZE = 32


class OutlineSampler:
    """Samples masks from the state dict of an `OutlineVAE` with `level_count` levels."""

    def __init__(self, weights: dict[str, np.ndarray], level_count: int) -> None:
        self._weights = {name: array.astype(np.float32) for name, array in weights.items()}
        self._decoders = [NumpyDecoder(self._weights, name) for name in ("coarse", "fine")]
        self._stages = subdivision.get_stages(level_count)

    def sample(self, rng: np.random.Generator, count: int, size: int) -> np.ndarray:
        masks = np.empty((count, size, size), bool)
        for start in range(0, count, _BATCH_SIZE):
            outlines = self.sample_outlines(rng, min(_BATCH_SIZE, count - start))
            masks[start : start + _BATCH_SIZE] = fill_boxes(rasterise_outlines(outlines, size))
        return masks

    def sample_outlines(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return complex (count, points) outlines, randomly rotated and mirrored."""
        polygons = subdivision.create_initial_polygons(count)
        with limit_blas_threads():
            latents = self._sample_latents(rng, count)
            stage_decoders = [
                (decoder, stage_bias)
                for decoder in self._decoders
                for stage_bias in decoder.compute_stage_biases(latents)
            ]
            for stage, (decoder, stage_bias) in zip(self._stages, stage_decoders, strict=True):
                contexts = subdivision.compute_contexts(polygons, stage)
                mixtures = decoder.predict_mixtures(contexts, stage_bias)
                bends = _sample_bends(rng, mixtures).reshape(-1, count)
                polygons = subdivision.split_edges(polygons, stage, bends)
        rotated = subdivision.restore_corners(polygons) * np.exp(2j * np.pi * rng.random(count))
        mirrored = rotated[::-1].conj()
        return np.where(rng.random(count) < 0.5, rotated, mirrored).T

    def _sample_latents(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Sample the mixture prior, with the Gumbel-max trick for the component."""
        logits = self._weights["prior_logits"]
        component_indices = np.argmax(logits + rng.gumbel(size=(count, len(logits))), axis=1)
        means = self._weights["prior_means"][component_indices]
        stds = np.exp(self._weights["prior_log_spreads"][component_indices])
        return means + stds * rng.standard_normal(means.shape, np.float32)


class NumpyDecoder:
    """The mixture-density network whose float32 `weights` have the key prefix `name`."""

    def __init__(self, weights: dict[str, np.ndarray], name: str) -> None:
        self._from_context = weights[f"{name}.from_context.weight"].T.copy()
        self._from_latent = weights[f"{name}.from_latent"]
        self._from_stage = weights[f"{name}.from_stage"][:, None]
        prefix = f"{name}.layers"
        layer_count = sum(key.startswith(f"{prefix}.") for key in weights) // 2  # weight and bias
        self._layers = [
            (weights[f"{prefix}.{index}.weight"], weights[f"{prefix}.{index}.bias"][:, None])
            for index in range(layer_count)
        ]

    def compute_stage_biases(self, latents: np.ndarray) -> np.ndarray:
        """Return the first layer's bias for each stage and latent, as (stages, count, width)."""
        return latents @ self._from_latent + self._from_stage

    def predict_mixtures(self, contexts: np.ndarray, stage_bias: np.ndarray) -> np.ndarray:
        """Return logits, means and log standard deviations, as (3, components, splits * count).

        `contexts` is (splits, count, CONTEXT_SIZE), and `stage_bias` is (count, width).
        """
        projected = contexts.reshape(-1, subdivision.CONTEXT_SIZE) @ self._from_context
        projected.reshape(-1, *stage_bias.shape)[...] += stage_bias
        hidden = _apply_relu(projected).T
        for layer_index, (weight, bias) in enumerate(self._layers):
            if layer_index > 0:
                hidden = _apply_relu(hidden)
            hidden = weight @ hidden
            hidden += bias
        return hidden.reshape(3, -1, len(projected))


def _apply_relu(values: np.ndarray) -> np.ndarray:
    """Set negative `values` to 0 in place. OpenCV is several times faster at this than NumPy."""
    return cv2.threshold(values, 0, 0, cv2.THRESH_TOZERO, values)[1]


def _sample_bends(rng: np.random.Generator, mixtures: np.ndarray) -> np.ndarray:
    """Return one bend in radians from each of the (3, components, count) `mixtures`."""
    logits, means, log_stds = mixtures
    component_count, bend_count = logits.shape
    cumulative_weights = np.exp(logits - logits.max(0))
    for component_index in range(1, component_count):  # cumsum is slow along a short axis
        cumulative_weights[component_index] += cumulative_weights[component_index - 1]
    thresholds = cumulative_weights[-1] * rng.random(bend_count, np.float32)
    component_indices = (cumulative_weights[:-1] < thresholds).view(np.uint8).sum(0, np.uint8)

    flat_indices = component_indices * np.intp(bend_count) + np.arange(bend_count)
    stds = np.exp(np.minimum(log_stds.take(flat_indices), _MAX_LOG_STD))
    stds += np.float32(MIN_COMPONENT_STD)
    noise = rng.standard_normal(bend_count, np.float32)
    bends = (means.take(flat_indices) + stds * noise) * BEND_UNIT
    return np.minimum(np.maximum(bends, -subdivision.MAX_BEND), subdivision.MAX_BEND)
