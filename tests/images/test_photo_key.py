"""The photo key depends on the image data, and on neither the metadata nor the decoder."""

import io
import struct
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from gapgen.images.decode import decode_photo
from gapgen.images.photo_key import compute_photo_key
from gapgen.utils.hashing import hash_bytes
from tests.support.factories import create_image, encode_image

IMAGE = create_image(1, (96, 64))
JPEG_START_OF_SCAN = b"\xff\xda"
JPEG_END_OF_IMAGE = b"\xff\xd9"


def compute_key(data, min_size=64):
    return decode_photo(data, min_size, compute_key=True).key


@pytest.mark.parametrize(
    ("image_format", "options"),
    [
        ("JPEG", {}),
        ("JPEG", {"progressive": True}),
        ("PNG", {}),
        ("TIFF", {}),
        ("TIFF", {"compression": "jpeg"}),
        ("WEBP", {}),
        ("WEBP", {"lossless": True}),
        ("AVIF", {}),
        ("JPEG2000", {}),
    ],
)
def test_key_depends_on_pixels_but_not_on_metadata_or_decoding_size(image_format, options):
    exif = Image.Exif()
    exif[ExifTags.Base.Rating] = 5
    exif[ExifTags.Base.ImageDescription] = "Sunday at the lake"
    metadata = {"exif": exif, "xmp": b"<x>lake</x>", "comment": "lake"}
    untagged_file = encode_image(IMAGE, image_format, **options)
    tagged_file = encode_image(IMAGE, image_format, **metadata, **options)
    unrelated_file = encode_image(create_image(2, IMAGE.size), image_format, **options)
    assert untagged_file != tagged_file

    key = compute_key(untagged_file)

    assert compute_key(tagged_file) == key
    assert compute_key(untagged_file, min_size=8) == key
    assert compute_key(unrelated_file) != key


def test_jpeg_key_ignores_embedded_and_appended_images():
    jpeg = encode_image(IMAGE)
    thumbnail = encode_image(create_image(3, (16, 16)))
    app13_segment = b"\xff\xed" + struct.pack(">H", len(thumbnail) + 2) + thumbnail
    assert compute_key(jpeg[:2] + app13_segment + jpeg[2:] + thumbnail) == compute_key(jpeg)


def test_lossless_reencoding_keeps_the_key():
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("Title", "Lake")
    expected = compute_key(encode_image(IMAGE, "PNG"))
    assert compute_key(encode_image(IMAGE, "PNG", compress_level=1, pnginfo=png_info)) == expected
    assert compute_key(encode_image(IMAGE, "BMP")) == expected


def test_lossless_key_is_the_hash_of_the_size_and_rgba_pixels():
    gradient = Image.fromarray(np.arange(64, dtype=np.uint8).reshape(8, 8))
    rgba_bytes = b"".join(bytes([level, level, level, 255]) for level in range(64))
    assert compute_key(encode_image(gradient, "PNG")) == hash_bytes(b"8 8 " + rgba_bytes)


def test_jpeg_key_is_the_hash_of_the_scans():
    jpeg = encode_image(IMAGE)
    truncated_jpeg = jpeg.removesuffix(JPEG_END_OF_IMAGE)
    expected = hash_bytes(truncated_jpeg[jpeg.index(JPEG_START_OF_SCAN) :])
    assert compute_key(jpeg) == expected
    assert compute_key(jpeg + b"motion photo" + JPEG_END_OF_IMAGE) == expected
    assert compute_photo_key(truncated_jpeg, Image.open(io.BytesIO(jpeg))) == expected


def test_heic_key_is_the_hash_of_a_range_of_the_media_data():
    heic = Path(__file__).with_name("picture.heic").read_bytes()
    media_data = heic.partition(b"mdat")[2]
    max_metadata_bytes = 150
    starts = range(max_metadata_bytes)
    ends = range(len(media_data) - max_metadata_bytes, len(media_data) + 1)
    range_hashes = (hash_bytes(media_data[start:end]) for start, end in product(starts, ends))
    assert compute_key(heic) in range_hashes
