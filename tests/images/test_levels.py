"""Levels follow the sample format that a file declares, whatever its pixel values are."""

import io
import struct

import cv2
import numpy as np
import pytest
from PIL import Image

from gapgen.images.decode import convert_to_photo, decode_photo, open_image
from gapgen.utils.hashing import hash_bytes

SIZE = 64
RGB_LEVELS = np.random.default_rng(0).integers(0, 256, (SIZE, SIZE, 3))
RGB_LEVELS[0, :2] = [[0], [255]]
GREY_LEVELS = RGB_LEVELS[..., 0]
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB = range(3)
MAX_LEVELS = {"u12": 4095, "u16": 65535, "i16": 32767, "u32": 2**32 - 1, "i32": 2**31 - 1}
MAX_LEVELS |= {"f32": 1, "f64": 1}


def encode_tiff(levels, sample_type, photometric):
    """Return an uncompressed TIFF file. `sample_type` is a dtype kind and a bit depth."""
    kind, bit_depth = sample_type[0], int(sample_type[1:])
    if bit_depth == 12:
        bits = np.unpackbits(levels.astype(">u2").reshape(-1, 1).view(np.uint8), axis=1)
        samples = np.packbits(bits[:, 4:]).tobytes()
    else:
        samples = levels.astype(f"<{kind}{bit_depth // 8}").tobytes()
    header_size = 8
    tags = {256: SIZE, 257: SIZE, 258: bit_depth, 259: 1, 262: photometric, 273: header_size}
    tags |= {277: levels.size // SIZE**2, 278: SIZE, 279: len(samples), 339: " uif".index(kind)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", header_size + len(samples))
    return header + samples + struct.pack("<H", len(tags)) + entries + bytes(4)


def encode_16_bit(levels, extension):
    options = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if extension == ".jp2" else []
    bgr_levels = np.atleast_3d(levels)[..., ::-1].astype(np.uint16)
    return cv2.imencode(extension, bgr_levels, options)[1].tobytes()


def assert_levels_equal(photo, expected):
    assert np.abs(photo.pixels - np.atleast_3d(expected).astype(float)).max() <= 1


@pytest.mark.parametrize("brightness", [1, 0.05, 0.003])
@pytest.mark.parametrize("photometric", [WHITE_IS_ZERO, BLACK_IS_ZERO, RGB])
@pytest.mark.parametrize("sample_type", MAX_LEVELS)
def test_tiff_levels_follow_the_declared_format(sample_type, photometric, brightness):
    expected = brightness * (RGB_LEVELS if photometric == RGB else GREY_LEVELS)
    stored = 255 - expected if photometric == WHITE_IS_ZERO else expected
    data = encode_tiff(stored / 255 * MAX_LEVELS[sample_type], sample_type, photometric)

    photo = decode_photo(data, SIZE)

    assert_levels_equal(photo, expected)
    assert photo.is_too_dark == (brightness < 1)
    assert_levels_equal(convert_to_photo(open_image(io.BytesIO(data)), SIZE), expected)


@pytest.mark.parametrize("sample_type", ["i8", "i16", "f32"])
def test_levels_outside_the_declared_range_are_clipped(sample_type):
    max_level = MAX_LEVELS.get(sample_type, 127)
    levels = np.resize([-100, 0, max_level, max_level if max_level > 1 else 200], (SIZE, SIZE))
    photo = decode_photo(encode_tiff(levels, sample_type, BLACK_IS_ZERO), SIZE)
    assert photo.pixels[0, :4, 0].tolist() == [0, 0, 255, 255]


@pytest.mark.parametrize("max_level", [255, 4095, 4096, 65535])
@pytest.mark.parametrize("pattern", [GREY_LEVELS, RGB_LEVELS], ids=["grey", "rgb"])
@pytest.mark.parametrize("extension", [".png", ".pnm", ".jp2"])
def test_16_bit_levels_do_not_depend_on_their_maximum(extension, pattern, max_level):
    levels = pattern * max_level // 255
    photo = decode_photo(encode_16_bit(levels, extension), SIZE)
    assert_levels_equal(photo, levels / 257)
    assert photo.is_too_dark == (max_level < 65535)


@pytest.mark.parametrize(("magic", "expected"), [(b"P5", GREY_LEVELS), (b"P6", RGB_LEVELS)])
def test_ppm_levels_follow_maxval(magic, expected):
    samples = (expected * 4095 // 255).astype(">u2").tobytes()
    data = b"%s %d %d 4095\n%s" % (magic, SIZE, SIZE, samples)
    assert_levels_equal(decode_photo(data, SIZE), expected)


@pytest.mark.parametrize(("dtype", "max_level"), [("u2", 65535), ("i4", 65535), ("f4", 1)])
def test_levels_of_pil_image_follow_its_mode(dtype, max_level):
    expected = GREY_LEVELS / 20
    image = Image.fromarray((expected / 255 * max_level).astype(dtype))
    assert_levels_equal(convert_to_photo(image, SIZE), expected)


def test_8_bit_image_is_never_too_dark():
    data = encode_tiff(GREY_LEVELS // 16, "u8", BLACK_IS_ZERO)
    assert not decode_photo(data, SIZE).is_too_dark


@pytest.mark.parametrize(
    ("sample_type", "max_level"), [("u16", 255), ("u16", 4095), ("f32", 1), ("f32", 255)]
)
def test_key_of_rgb_tiff_hashes_levels_scaled_to_their_range(sample_type, max_level):
    data = encode_tiff(RGB_LEVELS * max_level / 255, sample_type, RGB)
    rgba_pixels = np.dstack([RGB_LEVELS, np.full((SIZE, SIZE), 255)]).astype(np.uint8)
    expected_key = hash_bytes(b"64 64 " + rgba_pixels.tobytes())
    assert decode_photo(data, SIZE, compute_key=True).key == expected_key
