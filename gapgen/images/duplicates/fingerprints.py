"""An image's fingerprint: two thumbnails, or *views*, of its centre square and of the whole image.

A view is a (36, 32) uint8 array: 32 x 32 luma values, followed by 8 x 8 x 2 chroma values.
"""

from typing import Protocol

import cv2
import numpy as np
from PIL import Image

from gapgen.artwork import FINGERPRINT_SHAPE
from gapgen.images.decode import Photo

THUMBNAIL_SIZE = FINGERPRINT_SHAPE[2]
"""The width and height of a view's luma."""
CHROMA_SIZE = 8
"""The width and height of a view's chroma."""
FINGERPRINT_DECODE_SIZE = 4 * THUMBNAIL_SIZE
"""Decoding an image at more than this size does not improve its fingerprint."""
CENTRE_VIEW = 0
"""The index of the view of the centre square."""
WHOLE_VIEW = 1
"""The index of the view of the whole image."""


class Fingerprints(Protocol):
    """A sequence of fingerprints, in memory or on disk."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> np.ndarray: ...


def compute_fingerprint(photo: Photo) -> np.ndarray:
    """Return the (2, 36, 32) uint8 fingerprint of `photo`."""
    rows, columns = photo.pixels.shape[:2]
    reduction = max(1, min(rows, columns) // FINGERPRINT_DECODE_SIZE)
    image = Image.fromarray(photo.pixels)
    if reduction > 1:
        image = image.reduce(reduction)
    # The boxes have fractional coordinates, so that the views of resized copies are aligned.
    width = columns / reduction
    height = rows / reduction
    square_size = min(photo.width, photo.height)
    left = width * (1 - square_size / photo.width) / 2
    top = height * (1 - square_size / photo.height) / 2
    boxes = {
        CENTRE_VIEW: (left, top, width - left, height - top),
        WHOLE_VIEW: (0, 0, width, height),
    }
    fingerprint = np.empty(FINGERPRINT_SHAPE, np.uint8)
    for view_index, box in boxes.items():
        thumbnail = np.asarray(
            image.resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.BILINEAR, box)
        )
        ycrcb = cv2.cvtColor(photo.convert_to_srgb(thumbnail), cv2.COLOR_RGB2YCrCb)
        chroma = cv2.resize(ycrcb, (CHROMA_SIZE, CHROMA_SIZE), interpolation=cv2.INTER_AREA)[
            ..., 1:
        ]
        fingerprint[view_index, :THUMBNAIL_SIZE] = ycrcb[..., 0]
        fingerprint[view_index, THUMBNAIL_SIZE:] = chroma.reshape(-1, THUMBNAIL_SIZE)
    return fingerprint


def get_luma(view: np.ndarray) -> np.ndarray:
    """Return the (32, 32) luma of a view."""
    return view[:THUMBNAIL_SIZE]


def get_chroma(view: np.ndarray) -> np.ndarray:
    """Return the (8, 8, 2) Cr and Cb of a view."""
    return view[THUMBNAIL_SIZE:].reshape(CHROMA_SIZE, CHROMA_SIZE, 2)
