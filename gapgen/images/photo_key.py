"""The photo key: a hash that identifies a photograph and determines its split.

The key must survive metadata edits, renaming and library upgrades. It therefore hashes only the
image data: the pixels if decoding is exact, and the compressed data if decoders may round
differently. It must never change: one release's test images would enter another's training split.
"""

import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from gapgen.images.levels import (
    BIG_TIFF_SIGNATURE,
    TIFF_RGB,
    decode_levels,
    get_tiff_tag,
    read_tiff_tags,
    scale_levels,
)
from gapgen.utils.hashing import hash_bytes

_JPEG_START_OF_SCAN = 0xDA
_JPEG_END_OF_IMAGE = 0xD9
_JPEG_2000_START_OF_TILE = b"\xff\x90\x00\x0a"
_WEBP_FILE_HEADER_BYTES = 12
_CHUNK_HEADER_BYTES = (
    8  # A WebP chunk or an ISO box starts with a type and a size, of 4 bytes each.
)
_FULL_BOX_HEADER_BYTES = 4  # The body of an ISO "full box" starts with a version and flags.
_HEIF_METADATA_ITEM_TYPES = (b"Exif", b"mime", b"uri ")
_MAX_12_BIT_LEVEL = 2**12 - 1
_MAX_16_BIT_LEVEL = 2**16 - 1


class _ByteRange(NamedTuple):
    offset: int
    length: int


def compute_photo_key(data: bytes, image: Image.Image) -> str:
    """Return the key of the image file whose content is `data` and that decodes to `image`."""
    image = _normalise_rgb_tiff(data) or image
    compressed_data = _extract_compressed_data(data, image)
    if compressed_data:
        return hash_bytes(compressed_data)
    is_high_depth = image.mode.startswith("I") or image.mode == "F"
    pixels = np.asarray(image, "<f4") if is_high_depth else image.convert("RGBA")
    return hash_bytes(b"%d %d " % image.size + pixels.tobytes())


def _normalise_rgb_tiff(data: bytes) -> Image.Image | None:
    """Return the pixels to hash for a high-depth RGB TIFF, or None to hash the decoded pixels.

    The levels are scaled by the smallest common range that contains them. This is part of the
    key's definition, and does not affect the pixels of a puzzle.
    """
    tags = read_tiff_tags(io.BytesIO(data))
    if (
        tags is None
        or data.startswith(BIG_TIFF_SIGNATURE)
        or get_tiff_tag(tags, ExifTags.Base.PhotometricInterpretation) != TIFF_RGB
        or get_tiff_tag(tags, ExifTags.Base.SamplesPerPixel) != 3
        or get_tiff_tag(tags, ExifTags.Base.BitsPerSample) <= 8
    ):
        return None
    levels = decode_levels(data)
    if levels is None or levels.shape[2:] != (3,):
        return None
    if levels.dtype.kind == "f":
        levels = np.nan_to_num(levels.astype(np.float32))
        limits_by_range = {1: 2, 255: 510}  # Highlights may be twice as bright as white.
    else:
        limits_by_range = {255: 255, _MAX_12_BIT_LEVEL: _MAX_12_BIT_LEVEL}
    max_level = levels.max()
    if levels.dtype == np.uint16 and max_level > _MAX_12_BIT_LEVEL:
        return None
    ranges = (level_range for level_range, limit in limits_by_range.items() if max_level <= limit)
    return Image.fromarray(scale_levels(levels, min(ranges, default=_MAX_16_BIT_LEVEL)))


def _extract_compressed_data(data: bytes, image: Image.Image) -> bytes:
    """Return the file's encoded pixels without metadata, or b"" if decoding them is exact."""
    match image.format:
        case "JPEG":
            return _extract_jpeg_scans(data)
        case "WEBP":
            return b"".join(_iterate_lossy_webp_chunks(data))
        case "JPEG2000":
            return _extract_jpeg_2000_tiles(data)
        case "TIFF":
            return b"".join(_iterate_jpeg_tiff_segments(data, image))
        case "HEIF" | "AVIF":
            return _extract_heif_items(data)
        case _:
            return b""


def _extract_jpeg_scans(data: bytes) -> bytes:
    """Return the bytes from the first scan to the end-of-image marker.

    All segments that contain metadata or a thumbnail precede the first scan.
    """
    offset = 2  # Skip the start-of-image marker.
    while 0 <= (offset := data.find(b"\xff", offset)) < len(data) - 1:
        marker = data[offset + 1]
        if marker == _JPEG_START_OF_SCAN:
            # `bytes.find` is several times slower than NumPy for a two-byte pattern.
            remainder = np.frombuffer(data, np.uint8, offset=offset)
            is_end_marker = (remainder[:-1] == 0xFF) & (remainder[1:] == _JPEG_END_OF_IMAGE)
            scan_length = int(is_end_marker.argmax())  # 0 if the marker is missing
            return data[offset : offset + scan_length] if scan_length else data[offset:]
        # The restart, start-of-image and end-of-image markers have no length field.
        has_length = 0xC0 <= marker < 0xFF and not 0xD0 <= marker <= _JPEG_END_OF_IMAGE
        if has_length:
            offset += 2 + int.from_bytes(data[offset + 2 : offset + 4])
        else:
            offset += 1
    return b""


def _iterate_lossy_webp_chunks(data: bytes) -> Iterator[bytes]:
    """Yield the chunks that contain a lossy image or an animation frame."""
    offset = _WEBP_FILE_HEADER_BYTES
    while offset < len(data):
        header = data[offset : offset + _CHUNK_HEADER_BYTES]
        end = offset + _CHUNK_HEADER_BYTES + int.from_bytes(header[4:], "little")
        if header[:4] in (b"VP8 ", b"ANMF"):
            yield data[offset:end]
        offset = end + end % 2  # Chunks are padded to an even length.


def _extract_jpeg_2000_tiles(data: bytes) -> bytes:
    """Return the codestream from its first tile. The file may be a bare codestream."""
    codestream = next(
        (body for box_type, body in _iterate_boxes(data) if box_type == b"jp2c"), data
    )
    return codestream.partition(_JPEG_2000_START_OF_TILE)[2]


def _iterate_jpeg_tiff_segments(data: bytes, image: Image.Image) -> Iterator[bytes]:
    """Yield the strips or tiles of a TIFF, if they are JPEG-compressed."""
    assert isinstance(image, TiffImagePlugin.TiffImageFile)
    if "jpeg" not in image.info["compression"]:
        return
    for offsets_tag, lengths_tag in (
        (TiffImagePlugin.STRIPOFFSETS, TiffImagePlugin.STRIPBYTECOUNTS),
        (TiffImagePlugin.TILEOFFSETS, TiffImagePlugin.TILEBYTECOUNTS),
    ):
        offsets = image.tag_v2.get(offsets_tag, ())
        lengths = image.tag_v2.get(lengths_tag, ())
        yield from _read_byte_ranges(data, list(map(_ByteRange, offsets, lengths, strict=False)))


def _extract_heif_items(data: bytes) -> bytes:
    """Return the items of a HEIC or AVIF file that are not metadata, sorted by content."""
    meta_box = dict(_iterate_boxes(data)).get(b"meta", b"")
    meta_children = dict(_iterate_boxes(meta_box[_FULL_BOX_HEADER_BYTES:]))
    metadata_item_ids = set(_iterate_metadata_item_ids(meta_children.get(b"iinf", b"")))
    byte_ranges = [
        byte_range
        for item_id, byte_range in _iterate_item_extents(meta_children.get(b"iloc", b""))
        if item_id not in metadata_item_ids
    ]
    return b"".join(sorted(_read_byte_ranges(data, byte_ranges)))


def _iterate_metadata_item_ids(item_info_box: bytes) -> Iterator[int]:
    """Yield the IDs of the EXIF, XMP and other metadata items in the body of an `iinf` box."""
    version = int.from_bytes(item_info_box[:1])
    entry_count_bytes = 4 if version > 0 else 2
    for _, entry in _iterate_boxes(item_info_box[_FULL_BOX_HEADER_BYTES + entry_count_bytes :]):
        entry_version = int.from_bytes(entry[:1])
        id_end = _FULL_BOX_HEADER_BYTES + (4 if entry_version == 3 else 2)
        type_start = id_end + 2  # Skip the protection index.
        if entry[type_start : type_start + 4] in _HEIF_METADATA_ITEM_TYPES:
            yield int.from_bytes(entry[_FULL_BOX_HEADER_BYTES:id_end])


def _iterate_item_extents(item_location_box: bytes) -> Iterator[tuple[int, _ByteRange]]:
    """Yield the item ID and file range of each extent in the body of an `iloc` box.

    ISO/IEC 14496-12 defines the layout. The counts in a corrupt file are bounded by the box's size.
    """
    position = 0

    def read_integer(byte_count: int) -> int:
        nonlocal position
        position += byte_count
        return int.from_bytes(item_location_box[position - byte_count : position])

    version = read_integer(_FULL_BOX_HEADER_BYTES) >> 24
    offset_bytes, length_bytes = divmod(read_integer(1), 16)
    base_offset_bytes, index_bytes = divmod(read_integer(1), 16)
    id_bytes = 2 if version < 2 else 4
    item_count = read_integer(id_bytes)
    for _ in range(item_count):
        if position >= len(item_location_box):
            return
        item_id = read_integer(id_bytes)
        construction_method = read_integer(2) & 0xF if version else 0
        read_integer(2)  # Skip the data reference index.
        base_offset = read_integer(base_offset_bytes)
        if not length_bytes:
            continue
        extent_count = read_integer(2)
        for _ in range(min(extent_count, len(item_location_box) - position)):
            if version:
                read_integer(index_bytes)  # Skip the extent index.
            offset = base_offset + read_integer(offset_bytes)
            length = read_integer(length_bytes)
            if construction_method == 0:  # With other methods, the offset is not in the file.
                yield item_id, _ByteRange(offset, length)


def _iterate_boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and the body of each box, in the ISO base media file format."""
    offset = 0
    while offset + _CHUNK_HEADER_BYTES <= len(data):
        header_size = _CHUNK_HEADER_BYTES
        box_size = int.from_bytes(data[offset : offset + 4])
        if box_size == 0:  # The box extends to the end of the data.
            box_size = len(data) - offset
        elif box_size == 1:  # A 64-bit size follows the type.
            header_size += 8
            box_size = int.from_bytes(data[offset + _CHUNK_HEADER_BYTES : offset + header_size])
        yield data[offset + 4 : offset + 8], data[offset + header_size : offset + box_size]
        offset += max(box_size, header_size)


def _read_byte_ranges(data: bytes, byte_ranges: list[_ByteRange]) -> list[bytes]:
    """Return the content of `byte_ranges`, or nothing if their total length exceeds the file's."""
    if sum(length for _, length in byte_ranges) > len(data):
        return []
    return [data[offset : offset + length] for offset, length in byte_ranges]
