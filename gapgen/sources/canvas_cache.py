"""A disk cache of canvases, so that a large artwork is decoded only once."""

import contextlib
import json
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
import xxhash

from gapgen.framing import Framing
from gapgen.images.canvas import CANVAS_REVISION, Canvas
from gapgen.images.deblocking import Deblocking
from gapgen.images.decode import ImageFile, decode_photo, read_image_bytes
from gapgen.utils.files import write_file
from gapgen.utils.hashing import hash_values

_CHECKSUM_BYTES = 8


@dataclass(frozen=True)
class CanvasCache:
    """Canvases for one `framing`, compute_key by the SHA-256 of the artwork's image file.

    Each cache file holds a JSON header line, the raw uint8 pixels and a checksum. A missing or
    corrupt file is a cache miss.
    """

    directory: Path
    framing: Framing

    def load_canvas(self, file: ImageFile, sha256: str) -> Canvas:
        """Return the canvas of the artwork in `file`, decoding it on a cache miss."""
        if cached_canvas := self.find_canvas(sha256):
            return cached_canvas
        photo = decode_photo(read_image_bytes(file, sha256), self.framing.longer_side)
        return Canvas.from_photo(photo, self.framing)

    def find_canvas(self, sha256: str) -> Canvas | None:
        """Return the cached canvas, or None on a cache miss."""
        try:
            content = self._get_path(sha256).read_bytes()
        except FileNotFoundError:
            return None
        payload = memoryview(content)[:-_CHECKSUM_BYTES]
        if xxhash.xxh3_64_digest(payload) != content[-_CHECKSUM_BYTES:]:
            return None
        header_length = content.index(b"\n") + 1
        shape, scale, origin, step, deblocking_fields = json.loads(content[:header_length])
        pixels = np.frombuffer(payload[header_length:], np.uint8).reshape(shape)
        deblocking = Deblocking(*deblocking_fields) if deblocking_fields else None
        return Canvas(pixels, scale, tuple(origin), tuple(step), deblocking)

    def store_canvas(self, sha256: str, canvas: Canvas) -> None:
        deblocking_fields = astuple(canvas.deblocking) if canvas.deblocking else None
        header = [canvas.pixels.shape, canvas.scale, canvas.origin, canvas.step, deblocking_fields]
        payload = json.dumps(header).encode() + b"\n" + canvas.pixels.tobytes()
        with contextlib.suppress(OSError):  # A full disk only causes a later cache miss.
            write_file(self._get_path(sha256), payload + xxhash.xxh3_64_digest(payload), sync=False)

    def _get_path(self, sha256: str) -> Path:
        settings_hash = hash_values(astuple(self.framing), CANVAS_REVISION)[:16]
        return self.directory / f"{bytes.fromhex(sha256).hex()}-{settings_hash}.rgb"
