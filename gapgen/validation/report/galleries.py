"""Galleries of a dataset's masks. Reference outlines are omitted, as a report may be published."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gapgen.validation.sampling import PieceSample
from gapgen.validation.shapes.features import FEATURES, MASK_SIZE

_COLUMN_COUNT = 10
_RANDOM_ROW_COUNT = 4
_MARGIN = 16
_CAPTION_HEIGHT = 34
_CAPTION_OFFSET = 4
_FONT_SIZE = 16
_FOREGROUND_GREY = 60
_BACKGROUND_GREY = 255
_FORMAT_BY_FEATURE = {"area": ",.0f", "solidity": ".3f", "circularity": ".3f", "concavities": ".0f"}


def draw_random_masks(pieces: PieceSample) -> Image.Image:
    mask_count = min(len(pieces), _COLUMN_COUNT * _RANDOM_ROW_COUNT)
    return _draw_gallery([pieces.get_mask(index) for index in range(mask_count)])


def draw_mask_ranges(pieces: PieceSample) -> Image.Image:
    """Draw a row of masks for each of four features, from its minimum to its maximum."""
    ranks = np.linspace(0, len(pieces) - 1, _COLUMN_COUNT).round().astype(int)
    masks = []
    captions = []
    for feature_name, format_spec in _FORMAT_BY_FEATURE.items():
        values = pieces.features[:, FEATURES.index(feature_name)]
        for index in np.argsort(values, kind="stable")[ranks]:
            masks.append(pieces.get_mask(index))
            captions.append(f"{feature_name} {values[index]:{format_spec}}")
    return _draw_gallery(masks, captions)


def _draw_gallery(masks: Sequence[np.ndarray], captions: Sequence[str] = ()) -> Image.Image:
    tile_width = MASK_SIZE + _MARGIN
    tile_height = MASK_SIZE + (_CAPTION_HEIGHT if captions else _MARGIN)
    row_count = math.ceil(len(masks) / _COLUMN_COUNT)
    gallery_size = (_COLUMN_COUNT * tile_width + _MARGIN, row_count * tile_height + _MARGIN)
    gallery = Image.new("L", gallery_size, _BACKGROUND_GREY)
    drawing = ImageDraw.Draw(gallery)
    font = ImageFont.load_default(_FONT_SIZE)
    for index, mask in enumerate(masks):
        row, column = divmod(index, _COLUMN_COUNT)
        left = _MARGIN + column * tile_width
        top = _MARGIN + row * tile_height
        gallery.paste(_FOREGROUND_GREY, (left, top), Image.fromarray(mask))
        if captions:
            caption_position = (left + MASK_SIZE // 2, top + MASK_SIZE + _CAPTION_OFFSET)
            drawing.text(caption_position, captions[index], _FOREGROUND_GREY, font, anchor="ma")
    return gallery
