"""The sample format that an image file declares, and the conversion of its levels to 8 bits.

The levels of black and white depend only on the file's header, and never on its pixel values.
"""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, Any, Self

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

BIG_TIFF_SIGNATURE = b"II+\0"
TIFF_WHITE_IS_ZERO = 0
TIFF_BLACK_IS_ZERO = 1
TIFF_RGB = 2

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
_DTYPE_KINDS = {1: "u", 2: "i", 3: "f"}  # By the value of TIFF's SampleFormat tag.
_PNG_BIT_DEPTH_OFFSET = 24
_JPEG_2000_SIZE_MARKER = b"\xff\x4f\xff\x51"
_JPEG_2000_BIT_DEPTH_OFFSET = 42  # From the start of the codestream.


@dataclass(frozen=True)
class SampleFormat:
    """The encoding of one channel of one pixel.

    Attributes:
        kind: NumPy's dtype kind: "u" (unsigned), "i" (signed) or "f" (floating point).
        bit_depth: The number of bits per sample.
        is_inverted: Whether level 0 is white instead of black.
    """

    kind: str
    bit_depth: int
    is_inverted: bool = False

    @classmethod
    def from_tiff_tags(cls, tags: Mapping[int, Any]) -> Self:
        photometric = get_tiff_tag(tags, ExifTags.Base.PhotometricInterpretation, TIFF_RGB)
        return cls(
            kind=_DTYPE_KINDS.get(get_tiff_tag(tags, ExifTags.Base.SampleFormat), "u"),
            bit_depth=get_tiff_tag(tags, ExifTags.Base.BitsPerSample),
            is_inverted=photometric == TIFF_WHITE_IS_ZERO,
        )

    @property
    def max_level(self) -> int:
        """The level of full intensity."""
        if self.kind == "f":
            return 1
        return 2 ** (self.bit_depth - 1 if self.kind == "i" else self.bit_depth) - 1

    def scale_to_8_bit(self, levels: np.ndarray) -> np.ndarray:
        """Convert `levels` to uint8. Levels outside 0 to `max_level` are clipped, and NaN is 0."""
        if self.kind != "f" and levels.itemsize * 8 == self.bit_depth:
            # Pillow stores unsigned 32-bit samples as signed, and signed 8-bit ones as unsigned.
            levels = levels.astype(f"{self.kind}{levels.itemsize}", copy=False)
        scaled_levels = scale_levels(levels, self.max_level)
        return 255 - scaled_levels if self.is_inverted else scaled_levels


def scale_levels(levels: np.ndarray, max_level: int) -> np.ndarray:
    """Map the range from 0 to `max_level` linearly to uint8."""
    clipped_levels = np.nan_to_num(levels.clip(0, max_level).astype(np.float32), copy=False)
    return cv2.convertScaleAbs(clipped_levels, alpha=255 / max_level)


def get_unscaled_sample_format(image: Image.Image) -> SampleFormat | None:
    """Return the format of the levels in `image`, or None if Pillow has scaled them to 8 bits."""
    is_high_depth = image.mode.startswith("I") or image.mode == "F"
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        sample_format = SampleFormat.from_tiff_tags(image.tag_v2)
        is_signed_8_bit = image.mode == "L" and sample_format.kind == "i"
        return sample_format if is_high_depth or is_signed_8_bit else None
    if not is_high_depth:
        return None
    # In all other formats, Pillow scales integer levels of more than 8 bits to 16 bits.
    return SampleFormat("f", 32) if image.mode == "F" else SampleFormat("u", 16)


def read_bit_depth(data: bytes, image: Image.Image) -> int:
    """Return the bits per sample of the file `data`, which is open as the unloaded `image`."""
    if (tags := read_tiff_tags(io.BytesIO(data))) is not None:
        return SampleFormat.from_tiff_tags(tags).bit_depth
    match image.format:
        case "PNG":
            return data[_PNG_BIT_DEPTH_OFFSET]
        case "JPEG2000":
            offset = data.index(_JPEG_2000_SIZE_MARKER) + _JPEG_2000_BIT_DEPTH_OFFSET
            return (data[offset] & 0x7F) + 1
        case "PPM":
            assert isinstance(image, ImageFile.ImageFile)
            match image.mode, image.tile[0].args:
                case "I" | "F", _:
                    return 16 if image.mode == "I" else 32
                case _, (str(), int(max_level)):
                    return max_level.bit_length()
    return image.info.get("bit_depth", 8)


def read_tiff_tags(file: IO[bytes]) -> Mapping[int, Any] | None:
    """Return the tags of the first image in `file`, or None if it is not a TIFF file."""
    file.seek(0)
    header = file.read(16)
    is_big_tiff = header.startswith(BIG_TIFF_SIGNATURE)
    if not (is_big_tiff or header.startswith(_TIFF_SIGNATURES)):
        return None
    tags = TiffImagePlugin.ImageFileDirectory_v2(header if is_big_tiff else header[:8])
    file.seek(tags.next)
    tags.load(file)
    return tags


def get_tiff_tag(tags: Mapping[int, Any], tag: ExifTags.Base, default: int = 1) -> int:
    """Return the first value of an integer tag."""
    return int(np.ravel(tags.get(tag, default))[0])


def restore_wrapped_highlights(image: Image.Image, data: bytes, bit_depth: int) -> None:
    """Correct `image`, decoded from the JPEG 2000 file `data` of more than 8 bits, in place.

    Pillow rounds the highest colour and alpha levels to 256, which wraps around to 0.
    """
    pixels = np.array(image)
    if pixels.dtype != np.uint8 or pixels.all():
        return
    levels = decode_levels(data)
    if levels is not None and levels.shape == pixels.shape:
        pixels[(pixels == 0) & (levels >= 2 ** (bit_depth - 1))] = 255
        image.frombytes(pixels.tobytes())


def decode_levels(data: bytes) -> np.ndarray | None:
    """Return the grey, RGB or RGBA levels that OpenCV decodes from `data`, or None if it fails."""
    try:
        levels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        return None
    if levels is None or levels.ndim == 2:
        return levels
    return levels[..., [2, 1, 0, 3][: levels.shape[2]]]
