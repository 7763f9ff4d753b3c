"""Every encoding of an image decodes to the pixels that an image viewer displays."""

import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps

from gapgen.framing import Framing
from gapgen.images.canvas import Canvas
from gapgen.images.decode import BadImageError, decode_photo
from tests.support.factories import create_image, encode_image

RGB_IMAGE = create_image(1, (96, 64))
GREY_IMAGE = RGB_IMAGE.convert("L")
LOSSY_TOLERANCE = 6  # mean absolute error, in grey levels


def render_canvas(data, fit="crop"):
    framing = Framing(64, 64, fit)
    return Canvas.from_photo(decode_photo(data, 64), framing).to_array(framing).astype(int)


def assert_decodes_to(data, expected_image, tolerance=0):
    """Compare the canvas with the centre square of the 96 x 64 `expected_image`."""
    expected_pixels = np.asarray(expected_image.convert("RGB"))[:, 16:80]
    assert np.abs(render_canvas(data) - expected_pixels).mean() <= tolerance


def create_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "BMP", "PPM", "JPEG2000"])
def test_lossless_format_decodes_exactly(image_format):
    assert_decodes_to(encode_image(RGB_IMAGE, image_format), RGB_IMAGE)


@pytest.mark.parametrize("image_format", ["JPEG", "WEBP", "AVIF"])
def test_lossy_format_decodes_approximately(image_format):
    assert_decodes_to(encode_image(RGB_IMAGE, image_format), RGB_IMAGE, LOSSY_TOLERANCE)


def test_heic_decodes_approximately():
    data = Path(__file__).with_name("picture.heic").read_bytes()
    assert_decodes_to(data, RGB_IMAGE, LOSSY_TOLERANCE)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(image_format, orientation):
    inverse_orientation = {6: 8, 8: 6}.get(orientation, orientation)
    tagged_image = RGB_IMAGE.copy()
    tagged_image.info["exif"] = create_exif(inverse_orientation).tobytes()
    stored_image = ImageOps.exif_transpose(tagged_image)
    data = encode_image(stored_image, image_format, exif=create_exif(orientation))

    assert_decodes_to(data, RGB_IMAGE, LOSSY_TOLERANCE)
    photo = decode_photo(data, 64)
    assert (photo.width, photo.height) == RGB_IMAGE.size


def test_corrupt_exif_and_icc_profile_are_ignored():
    data = encode_image(RGB_IMAGE, exif=b"Exif\0\0invalid", icc_profile=b"invalid")
    assert_decodes_to(data, RGB_IMAGE, LOSSY_TOLERANCE)


def test_icc_profile_is_applied():
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    bgr_profile = (
        srgb_profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    )
    bgr_image = Image.merge("RGB", RGB_IMAGE.split()[::-1])
    assert_decodes_to(encode_image(bgr_image, "PNG", icc_profile=bgr_profile), RGB_IMAGE, 2)
    assert_decodes_to(encode_image(RGB_IMAGE, "PNG", icc_profile=srgb_profile), RGB_IMAGE)
    assert_decodes_to(encode_image(GREY_IMAGE, "PNG", icc_profile=srgb_profile), GREY_IMAGE)


@pytest.mark.parametrize(("image_format", "options"), [("JPEG", {"quality": 95}), ("TIFF", {})])
def test_cmyk_is_converted_to_rgb(image_format, options):
    data = encode_image(RGB_IMAGE.convert("CMYK"), image_format, **options)
    assert_decodes_to(data, RGB_IMAGE, tolerance=2)


def test_greyscale_palette_and_one_bit_images_are_converted_to_rgb():
    palette_image = RGB_IMAGE.quantize()
    for image in (GREY_IMAGE, palette_image, RGB_IMAGE.convert("1")):
        assert_decodes_to(encode_image(image, "PNG"), image)
    assert_decodes_to(encode_image(palette_image, "GIF"), palette_image)


def test_16_bit_and_float_levels_are_scaled_without_clipping():
    levels = np.asarray(GREY_IMAGE).astype(np.uint16) * 257
    for image_format in ("PNG", "TIFF", "PPM"):
        assert_decodes_to(encode_image(Image.fromarray(levels), image_format), GREY_IMAGE)
    for tiff_levels in (levels.astype(">u2"), levels / np.float32(65535)):
        assert_decodes_to(encode_image(Image.fromarray(tiff_levels), "TIFF"), GREY_IMAGE)
    bgr_levels = np.asarray(RGB_IMAGE)[..., ::-1].astype(np.uint16) * 257
    assert_decodes_to(cv2.imencode(".png", bgr_levels)[1].tobytes(), RGB_IMAGE)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparent_pixels_become_white(mode):
    left_half = (0, 0, 48, 64)
    image = RGB_IMAGE.quantize(255) if mode == "P" else RGB_IMAGE.convert(mode)
    expected_image = image.convert("RGB")
    expected_image.paste("white", left_half)
    if mode == "P":
        transparent_index = 255
        image.paste(transparent_index, left_half)
        image.putpalette([*image.getpalette()[: 3 * transparent_index], 9, 9, 9])
        image.info["transparency"] = transparent_index
    else:
        alpha = Image.new("L", image.size, 255)
        alpha.paste(0, left_half)
        image.putalpha(alpha)
    assert_decodes_to(encode_image(image, "PNG"), expected_image)


def test_stretch_keeps_the_whole_image():
    luma = render_canvas(encode_image(RGB_IMAGE, "PNG"), fit="stretch") @ (0.299, 0.587, 0.114)
    assert np.abs(luma - GREY_IMAGE.resize((64, 64))).mean() < 2


@pytest.mark.parametrize("image_format", ["JPEG", "BMP"])
def test_large_image_is_downscaled_and_reports_its_full_size(image_format):
    data = encode_image(RGB_IMAGE.resize((1152, 768), Image.Resampling.LANCZOS), image_format)
    photo = decode_photo(data, 64)
    assert (photo.width, photo.height) == (1152, 768)
    assert 64 <= len(photo.pixels) < 4 * 64
    assert_decodes_to(data, RGB_IMAGE, LOSSY_TOLERANCE)


@pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin", "ignore:::PIL.Image")
@pytest.mark.parametrize(
    "image_format", ["JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP", "AVIF", "JPEG2000"]
)
def test_corrupt_file_raises_only_bad_image_error(image_format):
    data = encode_image(RGB_IMAGE, image_format)
    with pytest.raises(BadImageError):
        decode_photo(data[: len(data) // 2], 64)
    rng = np.random.default_rng(0)
    for _ in range(40):
        corrupt_data = np.frombuffer(data, np.uint8).copy()
        corrupt_data[rng.integers(200, size=3)] = rng.integers(256, size=3)
        try:
            assert render_canvas(corrupt_data.tobytes()).shape == (64, 64, 3)
        except BadImageError as error:
            assert error.reason in ("not an image", "broken image", "too large")


def test_pixel_limit_is_checked_from_the_header():
    jpeg = encode_image(RGB_IMAGE, "JPEG")
    bmp = encode_image(RGB_IMAGE, "BMP")
    oversized_jpeg = jpeg.replace(struct.pack(">HH", 64, 96), struct.pack(">HH", 60000, 60000), 1)
    oversized_bmp = bmp[:18] + struct.pack("<ii", 30000, 30000) + bmp[26:]
    for data in (oversized_jpeg, oversized_bmp):
        with pytest.raises(BadImageError, match="too large"):
            decode_photo(data, 64)


def test_jpeg_as_large_as_the_mets_largest_bypasses_pillows_pixel_limit():
    pillow_limit = Image.MAX_IMAGE_PIXELS

    photo = decode_photo(encode_image(Image.new("L", (20_700, 9_000), 90)), 640)

    assert (photo.width, photo.height) == (20_700, 9_000)
    assert photo.pixels.mean().round() == 90
    assert pillow_limit == Image.MAX_IMAGE_PIXELS
