"""Fading: a whole puzzle blends into mottled plaster, and each piece's lighting varies slightly."""

import cv2
import numpy as np

from gapgen.render.pixels import generate_noise, paint_masked_pixels

_PLASTER_RGB = np.array([178, 168, 160])
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
_MAX_DESATURATION = 0.3
# Standard deviations in 8-bit levels.
_PLASTER_BRIGHTNESS_STD = 14
_PLASTER_TINT_STD = 3
_MOTTLE_STD = 5
# Standard deviations of a piece's gain.
_LIGHT_BRIGHTNESS_STD = 0.05
_LIGHT_TINT_STD = 0.01


class Fade:
    """The fading of one puzzle, by an `amount` from 0 to 1.

    The constructor's `rng` sets the strength and the plaster colour, which all pieces share.
    """

    def __init__(self, amount: float, piece_size: int, rng: np.random.Generator) -> None:
        self._amount = amount
        self._piece_size = piece_size
        plaster_weight = amount * rng.uniform(0.6, 1)
        desaturation = _MAX_DESATURATION * amount * rng.random()
        plaster_rgb = (
            _PLASTER_RGB
            + rng.normal(0, _PLASTER_BRIGHTNESS_STD)
            + rng.normal(0, _PLASTER_TINT_STD, 3)
        )
        self._colour_matrix = create_fade_matrix(desaturation, plaster_weight, plaster_rgb)

    def __call__(self, piece: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Fade a uint8 RGBA `piece` in place, and return it."""
        brightness = rng.normal(0, _LIGHT_BRIGHTNESS_STD)
        tint = rng.normal(0, _LIGHT_TINT_STD, (3, 1))
        channel_gains = 1 + self._amount * (brightness + tint)
        colours = cv2.cvtColor(piece, cv2.COLOR_RGBA2RGB)
        colours = cv2.transform(colours, channel_gains * self._colour_matrix)

        mottle = generate_noise(rng, piece.shape, self._piece_size / 3, (1, 0.6, 0.45, 0.4))
        mottle = cv2.cvtColor(mottle, cv2.COLOR_GRAY2RGB)
        mottle_weight = _MOTTLE_STD * self._amount
        colours = cv2.addWeighted(colours, 1, mottle, mottle_weight, 0, dtype=cv2.CV_8U)
        paint_masked_pixels(piece, colours, piece[..., 3] > 0)
        return piece


def create_fade_matrix(
    desaturation: float | np.ndarray, plaster_weight: float, plaster_rgb: np.ndarray
) -> np.ndarray:
    """Return the 3 x 4 affine colour transform that desaturates, then blends with `plaster_rgb`.

    Both fractions are from 0 to 1. `desaturation` may have shape (3, 1), to differ by channel.
    """
    desaturation_matrix = np.eye(3) * (1 - desaturation) + desaturation * _LUMA_WEIGHTS
    return np.column_stack(
        [desaturation_matrix * (1 - plaster_weight), plaster_weight * plaster_rgb]
    )
