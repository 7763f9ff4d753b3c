"""Wear: a piece's paint fades, flakes off the plaster and is stained. Its mask is unchanged."""

from dataclasses import dataclass

import cv2
import numpy as np

from gapgen.render.effects.fade import create_fade_matrix
from gapgen.render.pixels import (
    compute_depth_map,
    generate_noise,
    get_bounding_box,
    paint_masked_pixels,
)

_PLASTER_RGB = np.array([216, 206, 187])
_STAIN_TRANSMITTANCE = np.array([0.62, 0.48, 0.30])  # of the darkest stain, per RGB channel
# The limits at an amount of 1.
_MAX_DESATURATION = 0.7
_MAX_PLASTER_WEIGHT = 0.4
_MAX_FLAKED_FRACTION = 0.25
_FULLY_LIT_LEVEL = 245  # about the shading level of plaster far from any paint


@dataclass(frozen=True)
class Wear:
    """Random colour damage that is independent for each piece."""

    amount: float
    """The severity, from 0 to 1."""
    piece_size: int
    """The cell size in pixels, which sets the scale of flakes and stains."""

    def __call__(self, piece: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Damage a uint8 RGBA `piece` in place, and return it."""
        fade_amount, flake_amount, stain_amount = (self.amount * rng.uniform(0.25, 1, 3)).tolist()
        region = piece[get_bounding_box(piece[..., 3] > 0)]
        mask = region[..., 3] > 0
        colours = cv2.cvtColor(region, cv2.COLOR_RGBA2RGB)
        colours = _fade_pigments(colours, fade_amount, rng)
        colours = _add_flakes(colours, mask, flake_amount, self.piece_size, rng)
        colours = _add_stains(colours, stain_amount, self.piece_size, rng)
        paint_masked_pixels(region, colours, mask)
        return piece


def _fade_pigments(colours: np.ndarray, amount: float, rng: np.random.Generator) -> np.ndarray:
    """Desaturate each channel at a different rate, and blend the result with plaster."""
    desaturation = _MAX_DESATURATION * amount * rng.uniform(0.7, 1, (3, 1))
    plaster_rgb = _sample_plaster_colour(rng, tint_std=4, brightness_std=15)
    matrix = create_fade_matrix(desaturation, _MAX_PLASTER_WEIGHT * amount, plaster_rgb)
    return cv2.transform(colours, matrix)


def _add_flakes(
    colours: np.ndarray, mask: np.ndarray, amount: float, piece_size: int, rng: np.random.Generator
) -> np.ndarray:
    """Replace ragged regions of paint with bare plaster, most often near the outline."""
    flake_scores = generate_noise(rng, mask.shape, piece_size / 4, (1, 0.8, 0.55, 0.35))
    # The bias towards the outline decays over a sixteenth of the piece size.
    flake_scores += 1.2 * cv2.exp(compute_depth_map(mask) * (-16 / piece_size))
    # A quarter of the pixels suffices to estimate the threshold.
    sampled_scores = flake_scores[::2, ::2][mask[::2, ::2]]
    flaked_count = int(_MAX_FLAKED_FRACTION * amount * len(sampled_scores))
    if not flaked_count:
        return colours
    threshold = np.partition(sampled_scores, -flaked_count)[-flaked_count]
    flake_mask = (flake_scores >= threshold).view(np.uint8) * 255

    # Paint has thickness, so a flake is shaded along its whole border. Directional light would
    # reveal the piece's rotation.
    grain = generate_noise(rng, mask.shape, piece_size / 24, (1, 1))
    shading = cv2.addWeighted(
        cv2.blur(flake_mask, (3, 3)), alpha=0.3, src2=grain, beta=8, gamma=168, dtype=cv2.CV_8U
    )
    plaster_rgb = _sample_plaster_colour(rng, tint_std=1.5, brightness_std=8)
    plaster = _colourise_levels(shading, plaster_rgb / _FULLY_LIT_LEVEL, offset=0)
    return cv2.copyTo(plaster, flake_mask, colours)


def _add_stains(
    colours: np.ndarray, amount: float, piece_size: int, rng: np.random.Generator
) -> np.ndarray:
    """Multiply the colours by mottled brown blotches, as soil and moisture leave."""
    noise = generate_noise(rng, colours.shape, piece_size / 2, (1, 0.5, 0.3, 0.2))
    coverage_bias = rng.uniform(-0.3, 0.5)
    # The uint8 density saturates where the biased noise reaches 1.5.
    density = cv2.convertScaleAbs(np.maximum(noise + coverage_bias, 0), alpha=170)
    brightness = rng.uniform(0.8, 1.2)
    tint = rng.uniform(0.97, 1.03, 3)
    absorption = amount * (1 - _STAIN_TRANSMITTANCE * brightness * tint)
    transmittance = _colourise_levels(density, -absorption, offset=255)
    return cv2.multiply(colours, transmittance, scale=1 / 255)


def _sample_plaster_colour(
    rng: np.random.Generator, tint_std: float, brightness_std: float
) -> np.ndarray:
    return _PLASTER_RGB + rng.normal(0, tint_std, 3) + rng.normal(0, brightness_std)


def _colourise_levels(levels: np.ndarray, channel_gains: np.ndarray, offset: int) -> np.ndarray:
    """Return `levels * channel_gains + offset` as uint8 RGB, for uint8 grey `levels`."""
    matrix = np.column_stack([np.diag(channel_gains), np.full(3, offset)])
    return cv2.transform(cv2.cvtColor(levels, cv2.COLOR_GRAY2RGB), matrix)
