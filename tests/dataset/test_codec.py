import io

import numpy as np
import pytest
from PIL import Image

from gapgen import GapgenError
from gapgen.dataset.codec import decode_piece, encode_piece
from tests.support.factories import encode_image

PIECE = np.random.default_rng(0).integers(0, 256, (9, 14, 4), np.uint8)
ENCODED_PIECE = encode_piece(PIECE)


def test_encoded_piece_is_a_valid_lossless_png():
    image = Image.open(io.BytesIO(ENCODED_PIECE))
    assert image.format == "PNG"
    assert np.array_equal(image, PIECE)
    Image.open(io.BytesIO(ENCODED_PIECE)).verify()  # Checks the CRC of each chunk.


def test_decode_inverts_encode():
    assert np.array_equal(decode_piece(ENCODED_PIECE), PIECE)


def test_decode_reads_png_from_another_encoder():
    assert np.array_equal(decode_piece(encode_image(Image.fromarray(PIECE), "PNG")), PIECE)


@pytest.mark.parametrize(
    "data",
    [b"", ENCODED_PIECE[:60], ENCODED_PIECE[:50] + bytes(4) + ENCODED_PIECE[54:]],
    ids=["empty", "truncated", "corrupt"],
)
def test_decode_rejects_invalid_data(data):
    with pytest.raises(GapgenError, match="not a colour image"):
        decode_piece(data)
