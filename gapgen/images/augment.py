"""Training-time augmentation of artworks: random crops, horizontal flips and colour changes."""

from dataclasses import replace

import cv2
import numpy as np

from gapgen.framing import CHROMA_BLOCK_SIZE, Framing
from gapgen.images.canvas import Canvas
from gapgen.images.decode import Photo

_LOG_ASPECT_RATIO_STD = 0.12
_FULL_SIZE_CROP_PROBABILITY = 0.4
_CROP_SCALE_RANGE = (0.7, 1)
_FLIP_PROBABILITY = 0.5

_RANDOM_HUE_PROBABILITY = 0.3
_HUE_SHIFT_STD = 0.2  # radians
_GREYSCALE_PROBABILITY = 0.08
_SATURATION_RANGE = (0.7, 1.3)
_CONTRAST_RANGE = (0.75, 1.1)


def create_augmented_canvas(photo: Photo, framing: Framing, rng: np.random.Generator) -> Canvas:
    """Return a canvas of a random crop of `photo`, resampled as in a dataset build.

    The image stays upright, and many crops span its shorter side, as a dataset's crops do. Both
    properties indicate where a piece belongs, so the model must be able to learn them.
    """
    left, top, width, height = _sample_crop(photo, framing, rng)
    cropped_pixels = photo.pixels[top : top + height, left : left + width]
    cropped_photo = replace(
        photo,
        pixels=cv2.transform(cropped_pixels, _sample_colour_transform(rng)),
        width=width * photo.reduction,
        height=height * photo.reduction,
    )
    canvas = Canvas.from_photo(cropped_photo, replace(framing, fit="stretch"))
    return canvas.flip_horizontally() if rng.random() < _FLIP_PROBABILITY else canvas


def _sample_crop(
    photo: Photo, framing: Framing, rng: np.random.Generator
) -> tuple[int, int, int, int]:
    """Return the left, top, width and height of a random crop of `photo.pixels`."""
    photo_height, photo_width = photo.pixels.shape[:2]
    photo_size = np.array([photo_width, photo_height])
    largest_crop = framing.get_largest_crop(photo_width, photo_height)
    aspect_factor = np.exp(rng.normal(0, _LOG_ASPECT_RATIO_STD))
    scale = 1 if rng.random() < _FULL_SIZE_CROP_PROBABILITY else rng.uniform(*_CROP_SCALE_RANGE)

    stretch = np.array([aspect_factor, 1 / aspect_factor]) ** 0.5
    stretched_size = np.array([largest_crop.width, largest_crop.height]) * stretch
    scale_to_fit = min((photo_size / stretched_size).min(), 1)
    crop_size = np.maximum((stretched_size * (scale * scale_to_fit)).round().astype(int), 1)

    # The offset favours the centre, and is aligned with the JPEG chroma blocks, as in a build.
    offset = rng.beta(1.5, 1.5, 2) * (photo_size - crop_size)
    block_size = CHROMA_BLOCK_SIZE // photo.reduction
    left, top = (offset // block_size * block_size).astype(int).tolist()
    width, height = crop_size.tolist()
    return left, top, width, height


def _sample_colour_transform(rng: np.random.Generator) -> np.ndarray:
    """Return a 3 x 4 affine map of RGB that changes hue, saturation, contrast and brightness."""
    if rng.random() < _RANDOM_HUE_PROBABILITY:
        hue_shift = rng.uniform(-np.pi, np.pi)
    else:
        hue_shift = rng.normal(0, _HUE_SHIFT_STD)
    saturation = 0 if rng.random() < _GREYSCALE_PROBABILITY else rng.uniform(*_SATURATION_RANGE)
    contrast = rng.uniform(*_CONTRAST_RANGE)
    unchanged_grey_level = rng.uniform(0, 255)

    hue_rotation, _ = cv2.Rodrigues(np.full(3, hue_shift / np.sqrt(3)))  # about the grey axis
    grey_projection = np.full((3, 3), 1 / 3)
    matrix = contrast * (grey_projection + saturation * (hue_rotation - grey_projection))
    return np.c_[matrix, np.full(3, (1 - contrast) * unchanged_grey_level)]
