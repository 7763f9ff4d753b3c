import numpy as np
from PIL import Image

from gapgen.artwork import Artwork
from gapgen.builder.selection.inspection import inspect_images
from gapgen.recipe import create_recipe
from gapgen.utils.executors import open_thread_pool
from gapgen.utils.hashing import hash_bytes
from tests.support.factories import encode_image


def test_12_bit_levels_in_16_bit_file_are_skipped_as_too_dark():
    levels = np.random.default_rng(0).integers(0, 4096, (64, 64), np.uint16)
    data = encode_image(Image.fromarray(levels), "PNG")
    entry = (Artwork("dark.png", photo="", sha256=hash_bytes(data)), lambda: data)
    with open_thread_pool(1) as pool:
        (image,) = inspect_images([entry], create_recipe(grid=2, piece_size=32), pool, None)
    assert image.candidate.rejection.reason == "too dark"
