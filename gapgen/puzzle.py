"""The in-memory representation of a puzzle."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from gapgen.errors import UsageError
from gapgen.spec import MATING_FRAME_CELLS, SPEC_COLUMN, Spec, decode_spec

LABEL_DTYPES: dict[str, type] = {
    "positions": np.int64,
    "rotations": np.float32,
    "centers": np.float32,
    "blank": np.bool_,
    "adjacency": np.bool_,
}
_CHANNEL_COUNT = 4  # RGBA


@dataclass(frozen=True)
class Puzzle:
    """The N shuffled pieces of a puzzle and their ground truth. Fields match dataset columns.

    A grid puzzle requires `positions` and `grid`. A loose puzzle has no grid, and requires
    `centers` and `adjacency`. Lists and torch tensors are converted to NumPy arrays. Canvas
    coordinates are in pixels, from the top left corner, with x to the right and y downwards.

    Attributes:
        pieces: (N, S, S, 4) uint8 RGBA images. Alpha is 0 or 255, and RGB is 0 where alpha is 0.
        positions: (N,) int64 cell indices, `row * grid + column`; -1 for a distractor. None for a
            loose puzzle.
        rotations: (N,) float32 angles in degrees by which the pieces were rotated
            counter-clockwise. The default is 0.
        centers: (N, 2) float32 canvas coordinates (x, y) of the centre of each piece's image in
            the solved puzzle; (-1, -1) for a distractor. The default is the centre of its cell.
        blank: (N,) bool, whether each piece is too uniform to distinguish from other uniform
            pieces. None for a loose puzzle.
        grid: The number of columns of cells; 0 for a loose puzzle.
        adjacency: (N, N) bool, whether two pieces share an edge. None unless the pieces mate.
        rows: The number of rows of cells. The default is `grid`.
        id: The puzzle's identifier in its dataset.
        source_id: The identifier of the image that the puzzle was cut from.
        metadata: The non-empty text columns, such as `title` and `artist`.
        spec: The spec of the puzzle's dataset or recipe, or None if it is unknown. Some pose
            metrics depend on its `erosion`, `piece_size` and `mm_per_pixel`.

    Raises:
        UsageError: A required field is missing, or an array has the wrong shape or dtype.

    Examples:
        >>> import numpy as np
        >>> import gapgen
        >>> pieces = np.full((4, 32, 32, 4), 255, np.uint8)
        >>> puzzle = gapgen.Puzzle(pieces, positions=[3, 0, 1, 2], grid=2)
        >>> puzzle.canvas_shape
        (64, 64)
        >>> puzzle.centers[0].tolist()
        [48.0, 48.0]
    """

    pieces: np.ndarray
    positions: Any = None
    rotations: Any = None
    centers: Any = None
    blank: Any = None
    grid: int = 0
    adjacency: Any = None
    rows: int = 0
    id: str = ""
    source_id: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)
    spec: Spec | None = None

    def __post_init__(self) -> None:
        self._set_field("pieces", _validate_pieces(self.pieces))
        required_labels = ("positions",) if self.grid else ("centers", "adjacency")
        if missing_labels := [name for name in required_labels if getattr(self, name) is None]:
            raise UsageError(
                "A puzzle needs positions and grid, or centers and adjacency, got "
                f"grid={self.grid} and no {' or '.join(missing_labels)}."
            )
        piece_count = len(self.pieces)
        for name in LABEL_DTYPES:
            if (values := getattr(self, name)) is not None:
                self._set_field(name, _validate_label(name, values, piece_count))
        if not self.rows:
            self._set_field("rows", self.grid)
        if self.rotations is None:
            self._set_field("rotations", np.zeros(piece_count, np.float32))
        if self.centers is None:
            centers = compute_cell_centers(self.positions, self.grid, self.piece_size)
            centers[~self.is_target_piece] = -1
            self._set_field("centers", centers)

    def __eq__(self, other: object) -> bool:
        return are_fields_equal(self, other)

    def _set_field(self, name: str, value: Any) -> None:
        """Assign a field during initialisation, although the dataclass is frozen."""
        object.__setattr__(self, name, value)

    @classmethod
    def from_row(cls, row: Self | Mapping[str, Any]) -> Self:
        """Convert one dataset row to a puzzle.

        Args:
            row: A row of a Hugging Face dataset in any format, or an item of `StoredPuzzles` or
                `EndlessPuzzles`. Its `pieces` may be a list of images, or an array or tensor of
                shape (N, S, S, 4) or (N, 4, S, S).

        Returns:
            The puzzle. If `row` is already a `Puzzle`, it is returned unchanged.

        Raises:
            UsageError: `row` lacks a required column, or is a batch of rows.
        """
        if isinstance(row, cls):
            return row
        expected = "Expected a Puzzle, or a dataset row with a 'pieces' column"
        if not isinstance(row, Mapping):
            raise UsageError(f"{expected}, got {type(row).__name__}.")
        if "pieces" not in row:
            raise UsageError(f"{expected}, got the columns {list(row)}.")
        spec_json = row.get(SPEC_COLUMN)
        return cls(
            _stack_channels_last(row["pieces"]),
            **{name: row.get(name) for name in LABEL_DTYPES},
            grid=int(row.get("grid", 0)),
            rows=int(row.get("rows", 0)),
            id=row.get("id", ""),
            source_id=row.get("source_id", ""),
            metadata={name: value for name, value in row.items() if _is_metadata(name, value)},
            spec=decode_spec(str(spec_json)) if spec_json else None,
        )

    @property
    def is_target_piece(self) -> np.ndarray:
        """(N,) bool: True for a piece of the puzzle's own image, and False for a distractor."""
        return self.positions >= 0 if self.grid else (self.centers != -1).any(axis=1)

    @property
    def distractors(self) -> int:
        """The number of pieces from other images."""
        return int(np.sum(~self.is_target_piece))

    @property
    def group(self) -> str:
        """The puzzle's fresco or artwork. Puzzles of different groups are independent samples."""
        return self.metadata.get("fresco") or self.source_id or self.id

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns of cells."""
        return self.rows, self.grid

    @property
    def piece_size(self) -> int:
        """The size of a cell in pixels. The image of a mating piece is larger than a cell."""
        frame_size = self.pieces.shape[1]
        return frame_size if self.adjacency is None else frame_size // MATING_FRAME_CELLS

    @property
    def canvas_shape(self) -> tuple[int, int]:
        """The canvas's (height, width) in pixels. A loose puzzle's canvas encloses its pieces."""
        if self.grid:
            return self.rows * self.piece_size, self.grid * self.piece_size
        width, height = np.ceil(self.centers.max(axis=0) + self.piece_size).astype(int).tolist()
        return height, width

    def without_pixels(self) -> Self:
        """Drop the pixels, to keep many puzzles' labels in memory.

        Returns:
            A copy whose `pieces` is a read-only array of zeros that has the same shape and uses no
            memory.
        """
        piece_count, frame_size = self.pieces.shape[:2]
        return replace(self, pieces=create_placeholder_pieces(piece_count, frame_size))

    def to_columns(self) -> dict[str, np.ndarray]:
        """Convert the puzzle to dataset columns.

        Returns:
            `pieces` and each label that is not None, by name. A grid puzzle also has `grid` and
            `rows`, as 0-dimensional arrays.
        """
        names = ["pieces", *LABEL_DTYPES]
        if self.grid:
            names += ["grid", "rows"]
        columns = {name: getattr(self, name) for name in names}
        return {name: np.asarray(value) for name, value in columns.items() if value is not None}


def create_placeholder_pieces(piece_count: int, frame_size: int) -> np.ndarray:
    """Return read-only transparent pieces, which use no memory."""
    return np.broadcast_to(np.uint8(0), (piece_count, frame_size, frame_size, _CHANNEL_COUNT))


def compute_cell_centers(positions: np.ndarray, column_count: int, cell_size: int) -> np.ndarray:
    """Return the (N, 2) float32 canvas coordinates (x, y) of the cells at `positions`."""
    cells = np.stack([positions % column_count, positions // column_count], axis=1)
    return ((cells + 0.5) * cell_size).astype(np.float32)


def to_numpy(values: Any) -> np.ndarray:
    """Convert a list, a PIL image or a tensor, which may be on a GPU or require gradients."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def are_fields_equal(first: Any, second: Any) -> bool:
    """Implement `==` for a dataclass that holds arrays or tensors, comparing them by value."""
    return type(first) is type(second) and all(
        _are_values_equal(getattr(first, attribute.name), getattr(second, attribute.name))
        for attribute in fields(first)
    )


def _are_values_equal(first: Any, second: Any) -> bool:
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_are_values_equal, first, second, strict=True))
    if hasattr(first, "shape") or hasattr(second, "shape"):
        return np.array_equal(to_numpy(first), to_numpy(second))
    return bool(first == second)


def _validate_pieces(values: Any) -> np.ndarray:
    pieces = to_numpy(values)
    is_square_rgba = pieces.ndim == 4 and pieces.shape[2:] == (pieces.shape[1], _CHANNEL_COUNT)
    if not is_square_rgba or pieces.dtype != np.uint8:
        raise UsageError(
            "pieces must have dtype uint8 and shape (N, S, S, 4), got "
            f"{pieces.dtype} and {pieces.shape}."
        )
    return pieces


def _validate_label(name: str, values: Any, piece_count: int) -> np.ndarray:
    """Return `values` as an array with the dtype and shape of the label `name`."""
    label: np.ndarray = to_numpy(values).astype(LABEL_DTYPES[name], copy=False)
    matrix_shapes = {"centers": (piece_count, 2), "adjacency": (piece_count, piece_count)}
    expected_shape = matrix_shapes.get(name, (piece_count,))
    if label.shape != expected_shape:
        raise UsageError(f"{name} must have shape {expected_shape}, got {label.shape}.")
    return label


def _stack_channels_last(images: Any) -> np.ndarray:
    """Return a row's `pieces` as one array with the channel axis last."""
    if hasattr(images, "shape"):
        pieces = to_numpy(images)
    else:
        try:
            pieces = np.stack([to_numpy(image) for image in images])
        except ValueError:
            raise UsageError("pieces must be one or more images of equal size.") from None
    if pieces.ndim == 4 and pieces.shape[1] == _CHANNEL_COUNT and pieces.shape[3] != _CHANNEL_COUNT:
        return np.ascontiguousarray(pieces.transpose(0, 2, 3, 1))
    if pieces.ndim == 5:
        raise UsageError(
            f"pieces must have 4 dimensions, got shape {pieces.shape}. Pass one row, not a batch."
        )
    return pieces


def _is_metadata(name: str, value: Any) -> bool:
    return isinstance(value, str) and bool(value) and name not in ("id", "source_id", SPEC_COLUMN)
