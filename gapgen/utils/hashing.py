"""Platform-independent hashes, and the puzzle IDs and random streams derived from them."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

_PIXEL_HASH_LENGTH = 12  # hexadecimal digits
_PUZZLE_ID = re.compile(rf"(.*)-px([0-9a-f]{{{_PIXEL_HASH_LENGTH}}})", re.DOTALL)


def hash_values(*values: object) -> str:
    """Return the hexadecimal SHA-256 of JSON-serialisable `values`."""
    return hash_bytes(json.dumps(values, sort_keys=True).encode())


def hash_bytes(data: bytes) -> str:
    """Return the hexadecimal SHA-256 of `data`."""
    return hashlib.sha256(data).hexdigest()


def hash_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the content of `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_pixels(pieces: np.ndarray) -> str:
    """Return a short hash of a puzzle's RGBA `pieces`, which depends on their order."""
    return xxhash.xxh3_64_hexdigest(np.ascontiguousarray(pieces).data)[:_PIXEL_HASH_LENGTH]


def create_puzzle_id(name: str, pieces: np.ndarray) -> str:
    """Return the ID `<name>-px<pixel hash>`. A pixel hash that `name` already has is replaced.

    The hash prevents predictions from being scored against a puzzle with different pixels.
    """
    base_name, _ = parse_puzzle_id(name)
    return f"{base_name}-px{hash_pixels(pieces)}"


def parse_puzzle_id(puzzle_id: str) -> tuple[str, str]:
    """Return the name and the pixel hash in `puzzle_id`. The hash is "" for release 0.1.0's IDs."""
    if match := _PUZZLE_ID.fullmatch(puzzle_id):
        return match[1], match[2]
    return puzzle_id, ""


@dataclass(frozen=True)
class RandomStreams:
    """A factory for the independent random generators of one puzzle.

    Each effect uses its own label, so enabling one effect does not change the draws of another.
    """

    seed: int
    puzzle_name: str

    def __call__(self, label: str) -> np.random.Generator:
        """Return a new generator that is seeded by `seed`, `puzzle_name` and `label`."""
        return np.random.default_rng(int(hash_values(self.seed, self.puzzle_name, label), 16))
