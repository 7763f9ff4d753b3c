"""The image codec for stored pieces."""

import struct

import cv2
import numpy as np
from isal import isal_zlib

from gapgen.errors import GapgenError

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_RGBA_8_BIT = (8, 6, 0, 0, 0)  # bit depth, colour type, compression, filter method, interlace
_PNG_FILTER_UP = 2
_COMPRESSION_LEVEL = 1
_ZLIB_HEADER = b"\x78\x01"
_STORED_PREFIX_BYTES = 16


def encode_piece(piece: np.ndarray) -> bytes:
    """Encode a (height, width, 4) uint8 image as PNG.

    Pillow and OpenCV cannot use ISA-L's deflate, which is over 4 times as fast as theirs.
    """
    height, width = piece.shape[:2]
    rows = piece.reshape(height, -1)
    # Each scanline is its filter type, followed by its difference from the row above.
    scanlines = np.empty((height, 1 + rows.shape[1]), np.uint8)
    scanlines[:, 0] = _PNG_FILTER_UP
    scanlines[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=scanlines[1:, 1:])
    return b"".join(
        (
            _PNG_SIGNATURE,
            _encode_chunk(b"IHDR", struct.pack(">2I5B", width, height, *_PNG_RGBA_8_BIT)),
            _encode_chunk(b"IDAT", _compress_reproducibly(scanlines.ravel().data)),
            _encode_chunk(b"IEND", b""),
        )
    )


def decode_piece(data: bytes) -> np.ndarray:
    """Decode a stored piece to a (height, width, 4) uint8 RGBA array.

    `data` is PNG, or lossless WebP in datasets of releases up to 0.2.0.
    """
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED) if data else None
    if pixels is None or pixels.ndim != 3:
        raise GapgenError("A piece is not a colour image.")
    has_alpha = pixels.shape[2] == 4
    return cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGBA if has_alpha else cv2.COLOR_BGR2RGBA)


def _compress_reproducibly(data: memoryview) -> bytes:
    """Return a zlib stream whose bytes depend only on `data`.

    ISA-L's output for a stream without history varies with the compressor's memory address, in
    about one process in a hundred. The first bytes are therefore written as an uncompressed block,
    and given to the compressor as its history.
    """
    prefix = bytes(data[:_STORED_PREFIX_BYTES])
    stored_block = struct.pack("<BHH", 0, len(prefix), len(prefix) ^ 0xFFFF) + prefix
    compressor = isal_zlib.compressobj(_COMPRESSION_LEVEL, wbits=-isal_zlib.MAX_WBITS, zdict=prefix)
    compressed_blocks = compressor.compress(data[len(prefix) :]) + compressor.flush()
    return _ZLIB_HEADER + stored_block + compressed_blocks + isal_zlib.adler32(data).to_bytes(4)


def _encode_chunk(chunk_type: bytes, payload: bytes) -> bytes:
    body = chunk_type + payload
    return len(payload).to_bytes(4) + body + isal_zlib.crc32(body).to_bytes(4)
