import io

import numpy as np
import pytest
from PIL import Image
from skimage import data

from gapgen.images.deblocking import estimate_deblocking_strength
from tests.support.factories import encode_image


@pytest.mark.parametrize("photo_name", ["astronaut", "chelsea", "coffee", "immunohistochemistry"])
def test_lossless_file_is_deblocked_only_if_it_contains_a_decoded_jpeg(photo_name):
    photo = Image.fromarray(getattr(data, photo_name)())
    original = photo.resize((283, 283), Image.Resampling.LANCZOS)
    high_quality = Image.open(io.BytesIO(encode_image(original, "JPEG", quality=92)))
    low_quality = Image.open(io.BytesIO(encode_image(original, "JPEG", quality=40)))

    def estimate_strength(image):
        return estimate_deblocking_strength(np.asarray(image), is_lossy=False)

    assert estimate_strength(original) == 0
    assert 0 < estimate_strength(high_quality) < estimate_strength(low_quality)
