"""Records of selected and skipped source images, and the hashes that rank and split them."""

from dataclasses import dataclass, field, replace
from typing import Self

from gapgen.framing import Crop, Framing
from gapgen.utils.hashing import hash_values

SPLITS = ("train", "validation", "test")
HELD_OUT_PERCENT = 15
"""The percentage of photographs in the validation split, and also in the test split."""
FINGERPRINT_SHAPE = (2, 36, 32)
"""Two views, each of 32 rows of luma followed by 4 rows that hold 8 x 8 x 2 chroma values."""
METADATA_COLUMNS = (
    "title",
    "artist",
    "date",
    "period",
    "department",
    "culture",
    "medium",
    "dimensions",
    "url",
)


@dataclass(frozen=True, slots=True)
class Artwork:
    """A source image and its metadata. Each line of `artworks.jsonl` stores one."""

    source_id: str
    """The image's identifier within its source."""
    photo: str
    """The photo key, which identifies the photograph regardless of its size or catalogue record.

    For the Met it is the image path. If a source leaves it empty, the build sets it to a hash of
    the image data without metadata.
    """
    sha256: str
    """The hash of the image file."""
    image_url: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    width: int = 0
    height: int = 0
    split: str = ""
    """A source sets this only if it defines splits. Otherwise the build assigns it."""
    puzzles: int = 0
    """The number of puzzles that are cut from the image."""
    crop: Crop | None = None
    """The region of the upright image that the canvas shows; None if gapgen did not record it."""

    def with_crop(self, framing: Framing) -> Self:
        """Return a copy whose `crop` is computed from `framing`."""
        return replace(self, crop=framing.get_crop(self.width, self.height))

    def get_puzzle_name(self, layout: int | str, cut_index: int) -> str:
        """Return the name that seeds a puzzle's random streams and is the prefix of its ID."""
        return f"{hash_values('id', self.photo)[:16]}-{layout}-{cut_index}"


@dataclass(frozen=True, slots=True)
class SkippedImage:
    """A candidate image that was rejected. Each row of `skipped.csv` stores one."""

    source_id: str
    reason: str
    detail: str = ""


def assign_split(photo_key: str) -> str:
    """Return the split of a photograph.

    This must never change: one release's test images would enter another's training split.
    """
    percentile = int(hash_values(photo_key), 16) % 100
    if percentile < HELD_OUT_PERCENT:
        return "test"
    if percentile < 2 * HELD_OUT_PERCENT:
        return "validation"
    return "train"


def compute_rank(seed: int, source_id: str) -> int:
    """Return a pseudorandom 60-bit sort key. Candidates are selected in ascending order of it."""
    return int(hash_values("rank", seed, source_id)[:15], 16)
