"""A dataset's self-description: the properties of its puzzles, and the credits for its content."""

from functools import lru_cache
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from gapgen.errors import UsageError

SPEC_COLUMN = "gapgen_spec"
"""The text column that repeats the spec in every row, so that any container preserves it."""
MATING_FRAME_CELLS = 2
"""The width and height of a mating piece's image, in cells."""
_ASSUMED_PIECE_COUNT = 25  # Estimates the size of loose puzzles whose piece count varies.

Rotation = Literal["none", "quarter", "free"]


class Spec(BaseModel):
    """The properties that all puzzles of a dataset share.

    Readers, metrics, validation and the dataset card depend on the spec, and not on the recipe.

    Attributes:
        grid: The number of columns of cells; 0 for loose puzzles, which have no grid.
        rows: The number of rows of cells; 0 for loose puzzles.
        piece_size: The size of a cell in pixels. For loose puzzles, the typical size of a piece.
        frame_size: The width and height of each piece's image in pixels; None if it varies.
        piece_count: The number of pieces per puzzle, including distractors; None if it varies.
        distractors: The number of pieces per puzzle from other images; None if it varies.
        rotate: How pieces are rotated: "none", "quarter" (by multiples of 90 degrees) or "free".
        mating: Whether adjacent pieces have complementary edges. The ground truth then includes
            `centers` and `adjacency`.
        erosion: The mean depth in pixels by which the outlines are eroded.
        wear: The strength of each piece's colour damage, from 0 to 1.
        fade: The strength of the whole image's fading, from 0 to 1.
        recoloured: Whether anything other than `wear` and `fade` may have changed the colours.
        extra_text: The names of the non-standard text columns, such as a source's class labels.
        lifelike: Whether the shapes are meant to match real fragments. Validation then tests that.
        real: Whether the pieces are scans of real fragments.
        mm_per_pixel: The physical scale of the pieces; None if it is unknown.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    grid: int = Field(ge=0)
    rows: int = Field(ge=0)
    piece_size: int = Field(ge=1)
    frame_size: int | None
    piece_count: int | None
    distractors: int | None = 0
    rotate: Rotation = "none"
    mating: bool = False
    erosion: float = 0
    wear: float = 0
    fade: float = 0
    recoloured: bool = False
    extra_text: tuple[str, ...] = ()
    lifelike: bool = False
    real: bool = False
    mm_per_pixel: float | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _validate_layout(self) -> Self:
        is_grid = self.grid > 0 and self.rows > 0 and bool(self.frame_size)
        is_loose = self.grid == 0 and self.rows == 0 and self.mating
        if not (is_grid or is_loose):
            raise ValueError(
                "a spec requires positive grid, rows and frame_size, or for loose puzzles grid=0, "
                f"rows=0 and mating=True, got grid={self.grid}, rows={self.rows}, "
                f"frame_size={self.frame_size} and mating={self.mating}"
            )
        return self

    @property
    def cells(self) -> int:
        """The number of cells; 0 for loose puzzles."""
        return self.rows * self.grid

    @property
    def missing(self) -> int | None:
        """The number of cells without a piece; None if it varies or the puzzles are loose."""
        if not self.grid or self.piece_count is None or self.distractors is None:
            return None
        return self.cells - self.piece_count + self.distractors

    @property
    def canvas_pixels(self) -> int:
        """The approximate area of a puzzle in pixels, which sets the size of shards and samples."""
        return (self.cells or self.piece_count or _ASSUMED_PIECE_COUNT) * self.piece_size**2

    @property
    def layout(self) -> str:
        """The layout as display text, such as "4 x 6" or "loose pieces"."""
        return f"{self.rows} x {self.grid}" if self.grid else "loose pieces"


def encode_spec(spec: Spec) -> str:
    """Return the value of `SPEC_COLUMN`: compact JSON without the fields that have defaults."""
    return spec.model_dump_json(exclude_defaults=True)


@lru_cache(maxsize=64)
def decode_spec(text: str) -> Spec:
    """Parse a value of `SPEC_COLUMN`. The rows of a dataset share one cached `Spec` object."""
    try:
        return Spec.model_validate_json(text)
    except ValidationError:
        raise UsageError(f"{SPEC_COLUMN} must be a spec as JSON, got {text!r:.80}.") from None


class Credit(BaseModel):
    """The origin and terms of a dataset's images or shapes, as plain text for the dataset card.

    Attributes:
        description: A noun phrase, such as "photographs from our excavation".
        license: A licence identifier, such as "cc-by-4.0". If it is empty, the recipe's `license`
            setting may supply one.
        terms: The terms of use, in one or two sentences.
        attribution: The attribution notice that the card must contain.
        source_id: A description of the values in the `source_id` column.
        limits: Known limitations that users of the dataset should be aware of.

    Examples:
        >>> import gapgen
        >>> gapgen.Credit(description="photographs from our excavation", license="cc0-1.0").license
        'cc0-1.0'
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    description: str
    license: str = ""
    terms: str = ""
    attribution: str = ""
    source_id: str = ""
    limits: tuple[str, ...] = ()
