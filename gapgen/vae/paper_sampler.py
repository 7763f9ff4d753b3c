"""Sampling of the paper's VAE with NumPy, so that build workers need not import torch."""

from itertools import product

import cv2
import numpy as np

from gapgen.images.masks import extract_largest_component, resize_mask
from gapgen.utils.threads import limit_blas_threads
from gapgen.vae.transposed_convolution import TransposedConvolution

MASK_SIZE = 128
"""The width and height of the model's input and output, in pixels."""

_CLOSING_RADIUS = 2
_KERNEL_OFFSETS = np.arange(-_CLOSING_RADIUS, _CLOSING_RADIUS + 1)
_CLOSING_KERNEL = (np.hypot(_KERNEL_OFFSETS, _KERNEL_OFFSETS[:, None]) <= _CLOSING_RADIUS).astype(
    np.uint8
)
_BATCH_SIZE = 25


class PaperSampler:
    """Samples masks from the state dict of a `PaperVAE`, by decoding standard normal latents."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        weights = {name: array.astype(np.float32) for name, array in weights.items()}
        layer_count = sum(name.startswith("decoder.") for name in weights) // 2
        layers = [
            (weights[f"decoder.{index}.weight"], weights[f"decoder.{index}.bias"])
            for index in range(1, 2 * layer_count, 2)  # the even modules are ReLUs
        ]
        self._hidden_layers = [TransposedConvolution(kernel, bias) for kernel, bias in layers[:-1]]
        self._last_kernel, self._last_bias = layers[-1]
        self._projection = weights["from_latent.weight"].T.copy()
        self._projection_bias = weights["from_latent.bias"]
        self._feature_map_size = MASK_SIZE >> layer_count

    def sample(self, rng: np.random.Generator, count: int, size: int) -> np.ndarray:
        latents = rng.standard_normal((count, len(self._projection)), np.float32)
        masks = (postprocess_mask(logits > 0) for logits in self.decode(latents))
        return np.stack([_resize_mask(mask, size) for mask in masks])

    def decode(self, latents: np.ndarray) -> np.ndarray:
        """Return the (count, 128, 128) logits of (count, latent) float32 `latents`."""
        with limit_blas_threads():
            batches = np.split(latents, range(_BATCH_SIZE, len(latents), _BATCH_SIZE))
            return np.concatenate([self._decode_batch(batch) for batch in batches])

    def _decode_batch(self, latents: np.ndarray) -> np.ndarray:
        projected = np.maximum(latents @ self._projection + self._projection_bias, 0)
        features = projected.reshape(
            len(latents), -1, self._feature_map_size, self._feature_map_size
        )
        features = features.transpose(0, 2, 3, 1)
        for layer in self._hidden_layers:
            features = layer.apply_with_relu(features)
        return np.stack([self._apply_last_layer(image) for image in features])

    def _apply_last_layer(self, features: np.ndarray) -> np.ndarray:
        """Map (size, size, channels) features to (2 * size, 2 * size) logits."""
        size, _, channels = features.shape
        taps = self._last_kernel.reshape(channels, 16).T @ features.reshape(-1, channels).T
        taps = taps.reshape(2, 2, 2, 2, size, size)  # offset and phase along y, then along x
        phases = np.full((2, 2, size + 1, size + 1), self._last_bias.item(), np.float32)
        for y, x in product(range(2), repeat=2):
            phases[:, :, y : y + size, x : x + size] += taps[y, :, x]
        return phases.transpose(2, 0, 3, 1).reshape(2 * size + 2, -1)[1:-1, 1:-1]


def postprocess_mask(mask: np.ndarray) -> np.ndarray:
    """Keep the largest component, fill its holes and close with a disk, as the paper does."""
    margin = _CLOSING_RADIUS  # without one, closing would join the shape to the border
    component = extract_largest_component(mask).view(np.uint8)
    padded = cv2.copyMakeBorder(component, margin, margin, margin, margin, cv2.BORDER_CONSTANT)
    closed = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, _CLOSING_KERNEL)
    return closed[margin:-margin, margin:-margin].astype(bool)


def _resize_mask(mask: np.ndarray, size: int) -> np.ndarray:
    """Scale a mask with its margin to a cell of `size` pixels. An empty mask fills the cell."""
    if size != MASK_SIZE:
        mask = extract_largest_component(resize_mask(mask, size, size))
    return mask if mask.any() else np.ones((size, size), bool)
