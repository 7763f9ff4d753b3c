"""Decoding image files to upright, opaque 8-bit RGB, as an image viewer displays them."""

import functools
import io
import math
import struct
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np
import pillow_heif
from PIL import (
    ExifTags,
    Image,
    ImageCms,
    ImageOps,
    JpegImagePlugin,
    UnidentifiedImageError,
)

from gapgen.errors import GapgenError
from gapgen.framing import CHROMA_BLOCK_SIZE
from gapgen.images.levels import (
    TIFF_BLACK_IS_ZERO,
    TIFF_RGB,
    TIFF_WHITE_IS_ZERO,
    SampleFormat,
    decode_levels,
    get_tiff_tag,
    get_unscaled_sample_format,
    read_bit_depth,
    read_tiff_tags,
    restore_wrapped_highlights,
)
from gapgen.images.photo_key import compute_photo_key
from gapgen.utils.hashing import hash_bytes

MAX_FILE_BYTES = 256_000_000
MAX_PIXELS = 80_000_000
MAX_JPEG_PIXELS = 500_000_000
"""The limit for baseline JPEGs, which can be downscaled while they are decoded."""

_JPEG_SIGNATURE = b"\xff\xd8\xff"
_NON_JPEG_FORMATS = ("PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF", "HEIF", "JPEG2000", "PPM")
_LOSSY_FORMATS = ("JPEG", "MPO", "WEBP", "AVIF", "HEIF", "JPEG2000")
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)  # EXIF orientations that swap width and height
_MAX_DARK_LEVEL = 16  # The 8-bit level of white in 12-bit data that is declared as 16-bit.
_CORRUPT_DATA_ERRORS = (
    OSError,
    SyntaxError,
    ValueError,
    TypeError,
    LookupError,
    EOFError,
    RuntimeError,
    struct.error,
)
_PILLOW_LIMIT_LOCK = threading.Lock()

pillow_heif.register_heif_opener()
# This module of Pillow warns about corrupt EXIF data, which the decoder ignores.
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")

ImageFile = Path | Callable[[], bytes]
"""The path of an image file, or a picklable function that returns the file's content."""


class BadImageError(GapgenError):
    """An image is unusable. `reason` and `detail` are stored in `skipped.csv`."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason} ({self.detail})" if self.detail else self.reason


@dataclass(frozen=True)
class Photo:
    """A decoded image, which is upright, opaque and possibly downscaled."""

    pixels: np.ndarray
    """(rows, columns, 3) uint8 RGB, in the colour space of `profile`."""
    width: int
    """The upright width at the file's full resolution."""
    height: int
    """The upright height at the file's full resolution."""
    profile: bytes | None = None
    """An ICC profile that has not been applied, because applying it after resizing is cheaper."""
    reduction: int = 1
    """The file's pixels per decoded pixel, along each axis. It is a power of 2."""
    is_lossy: bool = False
    """Whether the file's format can have compression artifacts."""
    bit_depth: int = 8
    """The bits per sample that the file declares. Only `decode_photo` sets it."""
    key: str = ""
    """The result of `compute_photo_key`, if it was requested from `decode_photo`."""

    @property
    def is_too_dark(self) -> bool:
        """Whether a file of more than 8 bits uses at most the lowest 16th of its range."""
        return self.bit_depth > 8 and bool(self.pixels.max() <= _MAX_DARK_LEVEL)

    def convert_to_srgb(self, pixels: np.ndarray) -> np.ndarray:
        """Apply `profile` to `pixels`, which are a cropped or resized part of this photo."""
        transform = _create_srgb_transform(self.profile, "RGB")
        return np.asarray(transform.apply(Image.fromarray(pixels))) if transform else pixels


def read_image_bytes(file: ImageFile, sha256: str) -> bytes:
    """Return the content of `file`, and raise `GapgenError` unless its hash is `sha256`."""
    if not isinstance(file, Path):
        data = file()
    elif file.is_file():
        data = file.read_bytes()
    else:
        data = b""
    if hash_bytes(data) != sha256:
        raise GapgenError(
            f"{file} has changed or been deleted since it was selected. Run the command again."
        )
    return data


def decode_photo(data: bytes, min_size: int, *, compute_key: bool = False) -> Photo:
    """Decode an image file.

    Args:
        data: The content of the file.
        min_size: A large image is downscaled, but neither side to below this many pixels.
        compute_key: Whether to compute `Photo.key`.

    Raises:
        BadImageError: The data is not an image, is corrupt, or has too many pixels.
    """
    with _translate_decoder_errors():
        image = open_image(io.BytesIO(data))
        bit_depth = read_bit_depth(data, image)
        full_size = image.size
        image.draft(None, (min_size, min_size))
        validate_pixel_count(image.size)
        image.load()
        if image.format == "JPEG2000" and bit_depth > 8:
            restore_wrapped_highlights(image, data, bit_depth)
        photo = convert_to_photo(image, min_size, full_size)
        key = compute_photo_key(data, image) if compute_key else ""
        return replace(photo, bit_depth=bit_depth, key=key)


def open_image(file: IO[bytes]) -> Image.Image:
    """Read the header of an image. The format is detected from the content.

    The pixels are not decoded, except those of a TIFF file that Pillow does not support.

    Raises:
        BadImageError: The file is not an image, is corrupt, or has too many pixels.
    """
    is_jpeg = file.read(len(_JPEG_SIGNATURE)) == _JPEG_SIGNATURE
    file.seek(0)
    with _translate_decoder_errors():
        image = _open_jpeg(file) if is_jpeg else _open_non_jpeg(file)
    is_baseline_jpeg = is_jpeg and not image.info.get("progressive")
    validate_pixel_count(image.size, MAX_JPEG_PIXELS if is_baseline_jpeg else MAX_PIXELS)
    return image


def convert_to_photo(
    image: Image.Image, min_size: int, full_size: tuple[int, int] | None = None
) -> Photo:
    """Convert a PIL image of any mode and EXIF orientation.

    Args:
        image: The image, which is not modified.
        min_size: A large image is downscaled, but neither side to below this many pixels.
        full_size: The (width, height) of the file, if `Image.draft` has reduced `image`.
    """
    width, height = full_size or image.size
    orientation = _read_orientation(image)
    profile = image.info.get("icc_profile")
    is_lossy = image.format in _LOSSY_FORMATS
    decoder_reduction = 1 << round(math.log2(max(width, height) / max(image.size)))
    image = _convert_to_opaque_8_bit(image)
    extra_reduction = _choose_extra_reduction(min(image.size), min_size, decoder_reduction)
    if extra_reduction > 1:
        image = image.reduce(extra_reduction)
    if orientation > 1:
        image = _apply_orientation(image, orientation)
    if orientation in _TRANSPOSING_ORIENTATIONS:
        width, height = height, width
    if image.mode != "RGB":
        transform = _create_srgb_transform(profile, image.mode)
        image = transform.apply(image) if transform else image.convert("RGB")
        profile = None
    return Photo(
        pixels=np.asarray(image),
        width=width,
        height=height,
        profile=profile,
        reduction=decoder_reduction * extra_reduction,
        is_lossy=is_lossy,
    )


def validate_pixel_count(size: tuple[int, int], max_pixels: int = MAX_PIXELS) -> None:
    """Raise `BadImageError` if an image of `size` (width, height) exceeds `max_pixels`."""
    if math.prod(size) > max_pixels:
        raise _create_too_large_error(max_pixels)


def _create_too_large_error(max_pixels: int) -> BadImageError:
    return BadImageError("too large", f"over {max_pixels // 10**6} megapixels")


@contextmanager
def _translate_decoder_errors() -> Iterator[None]:
    """Convert the exceptions that Pillow raises for invalid files to `BadImageError`."""
    try:
        yield
    except UnidentifiedImageError:
        raise BadImageError("not an image") from None
    except Image.DecompressionBombError:
        raise _create_too_large_error(MAX_PIXELS) from None
    except _CORRUPT_DATA_ERRORS as error:
        if isinstance(error, OSError) and error.errno:
            raise  # An errno indicates an I/O failure, and not a corrupt image.
        raise BadImageError("broken image", str(error)) from None


def _open_jpeg(file: IO[bytes]) -> Image.Image:
    """Read a JPEG's header without Pillow's pixel limit, which the Met's largest images exceed."""
    with _PILLOW_LIMIT_LOCK:
        previous_limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = None
        try:
            return JpegImagePlugin.JpegImageFile(file)
        finally:
            Image.MAX_IMAGE_PIXELS = previous_limit


def _open_non_jpeg(file: IO[bytes]) -> Image.Image:
    try:
        return Image.open(file, formats=_NON_JPEG_FORMATS)
    except UnidentifiedImageError:
        if (image := _decode_high_depth_tiff(file)) is None:
            raise
        return image


def _choose_extra_reduction(shorter_side: int, min_size: int, decoder_reduction: int) -> int:
    """Return the largest power of 2 that leaves `shorter_side` at least twice `min_size`.

    The total reduction divides the block size, so that a block-aligned cell has whole pixels.
    """
    factor = 1
    while shorter_side >= 4 * min_size * factor and decoder_reduction * factor < CHROMA_BLOCK_SIZE:
        factor *= 2
    return factor


def _read_orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except _CORRUPT_DATA_ERRORS:
        return 1  # Viewers ignore corrupt EXIF data.


def _apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    upright_image = image.copy()
    upright_image.info.clear()  # `exif_transpose` serialises all tags, which may be corrupt.
    upright_image.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(upright_image, in_place=True)
    return upright_image


def _decode_high_depth_tiff(file: IO[bytes]) -> Image.Image | None:
    """Decode a grey or RGB TIFF of more than 8 bits with OpenCV; otherwise return None.

    Pillow rejects many of these files, such as RGB with 12-bit, signed or floating-point samples.
    """
    tags = read_tiff_tags(file)
    if tags is None:
        return None
    sample_format = SampleFormat.from_tiff_tags(tags)
    photometric = get_tiff_tag(tags, ExifTags.Base.PhotometricInterpretation)
    is_grey_or_rgb = photometric in (TIFF_WHITE_IS_ZERO, TIFF_BLACK_IS_ZERO, TIFF_RGB)
    if sample_format.bit_depth <= 8 or not is_grey_or_rgb:
        return None
    has_separate_planes = get_tiff_tag(tags, ExifTags.Base.PlanarConfiguration) == 2
    is_half_float = sample_format.kind == "f" and sample_format.bit_depth == 16
    if is_half_float or (has_separate_planes and photometric == TIFF_RGB):
        return None  # OpenCV cannot decode the former, and scrambles the latter.
    width = get_tiff_tag(tags, ExifTags.Base.ImageWidth)
    height = get_tiff_tag(tags, ExifTags.Base.ImageLength)
    validate_pixel_count((width, height))
    file.seek(0)
    levels = decode_levels(file.read(MAX_FILE_BYTES))
    if levels is None:
        return None
    # OpenCV shifts samples of 10 to 14 bits to 16 bits.
    sample_format = replace(sample_format, bit_depth=8 * levels.itemsize)
    image = Image.fromarray(sample_format.scale_to_8_bit(levels))
    image.info["icc_profile"] = tags.get(ExifTags.Base.InterColorProfile)
    return image


def _convert_to_opaque_8_bit(image: Image.Image) -> Image.Image:
    """Return `image` in mode L, RGB or CMYK, composited over a white background."""
    if sample_format := get_unscaled_sample_format(image):
        levels = np.asarray(image)
        grey = sample_format.scale_to_8_bit(levels)
        if "transparency" in image.info:
            grey[levels == image.info["transparency"]] = 255
        return Image.fromarray(grey)
    mode = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    foreground = image if image.mode == f"{mode}A" else image.convert(f"{mode}A")
    composite = Image.new(mode, image.size, "white")
    composite.paste(foreground, mask=foreground)
    return composite


@functools.lru_cache(maxsize=32)
def _create_srgb_transform(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the conversion to sRGB, or None if `profile` is absent, unusable or already sRGB."""
    if not profile:
        return None
    try:
        srgb_profile = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb_profile, mode, "RGB")
    except ImageCms.PyCMSError:
        return None  # Viewers ignore a profile that is corrupt, or is for another colour space.
    return None if mode == "RGB" and _is_identity(transform) else transform


def _is_identity(transform: ImageCms.ImageCmsTransform) -> bool:
    """Return whether `transform` changes an 8 x 8 x 8 lattice of RGB colours by at most 1 level."""
    colours = (np.indices((8, 8, 8)).reshape(3, 8, 64).T * (255 // 7)).astype(np.uint8)
    return np.allclose(np.asarray(transform.apply(Image.fromarray(colours))), colours, atol=1)
