"""A torch dataset of piece pairs, for training a model that predicts whether two pieces join."""

from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch.utils.data import Dataset

from gapgen.dataset.codec import decode_piece
from gapgen.dataset.puzzle_set import open_puzzles
from gapgen.dataset.reader import MemoryMappedRows, get_split_shards
from gapgen.errors import UsageError
from gapgen.images.geometry.contacts import compute_contact, get_neighbour_matrix
from gapgen.images.geometry.outlines import trace_outline
from gapgen.images.geometry.pose import to_complex, to_xy
from gapgen.puzzle import Puzzle, create_placeholder_pieces
from gapgen.render.pixels import stack_channels_first
from gapgen.utils.hashing import RandomStreams

_MATCHED_POINT_COUNT = 32
_HARD_NEGATIVE_CANDIDATE_COUNT = 2
"""A hard negative is drawn from this many nearest pieces that do not touch the first piece."""
_MIN_IMAGE_SIZE = 8
_MAX_CACHED_PUZZLES = 4
_ALPHA_CHANNEL = 3


class _PieceLocation(NamedTuple):
    row_index: int
    piece_index: int


class _Pair(NamedTuple):
    first: _PieceLocation
    second: _PieceLocation
    is_join: bool
    is_hard_negative: bool = False


class _JoinGeometry(NamedTuple):
    """The `points`, `pose` and `length` of an item."""

    points: np.ndarray
    pose: np.ndarray
    length: float


class PiecePairs(Dataset[dict[str, Any]]):
    """A torch dataset of piece pairs: each join once, followed by `negatives` non-joining pairs.

    A hard negative is a pair of pieces that are close in the solved puzzle but do not touch. Any
    other negative is a random pair of one puzzle that does not touch or, if the first piece touches
    all others, a pair from two artworks.

    An item is a dict of tensors. Coordinates are in pixels of the item's images, with x to the
    right and y down. `points`, `pose` and `length` are 0 for a negative.

    - `pieces`: (2, 4, size, size) uint8 RGBA images, each centred on its piece's image.
    - `label`: bool, whether the pieces join.
    - `hard`: bool, whether the pair is a hard negative.
    - `points`: (2, 32, 2) float32 (x, y) of corresponding points along the join, in each image.
    - `pose`: (3,) float32 x, y and clockwise degrees that place the second image in the first,
      from centre to centre.
    - `length`: float32 length of the join.
    - `scale`: float32 factor by which the pair was resized. It is 1 unless a piece does not fit.
    - `rows`, `indices`: (2,) int64 row of each piece's puzzle, and the piece's index in that row.

    Args:
        dataset: A dataset directory, `USER/NAME[@revision]` on the Hub, anything else that `solve`
            accepts, or an `EndlessPuzzles`. Do not shuffle the pairs of an `EndlessPuzzles`: each
            puzzle is rendered once for its consecutive items. Its `transform` is not applied.
        split: The split to read, if `dataset` has several.
        negatives: The number of non-joining pairs for each join.
        hard: The probability, from 0 to 1, that a negative is a hard negative.
        size: The width and height of the images in pixels, at least 8. The default is the dataset's
            image size, or twice its piece size if its images differ in size.
        seed: The seed for the negatives and for the order within each pair.

    Raises:
        UsageError: An argument is out of range, or `split` does not exist. Indexing raises it if
            the dataset contains no non-joining pair.
        GapgenError: `dataset` cannot be read.

    Examples:
        >>> import gapgen
        >>> _ = gapgen.build(out="puzzles", source="sample", grid=3, piece_size=32, workers=1)
        >>> pairs = gapgen.PiecePairs("puzzles", negatives=2)
        >>> pairs[0]["pieces"].shape
        torch.Size([2, 4, 32, 32])
        >>> [bool(pairs[index]["label"]) for index in range(4)]
        [True, False, False, True]
    """

    def __init__(
        self,
        dataset: Any,
        split: str = "train",
        *,
        negatives: int = 1,
        hard: float = 0.5,
        size: int | None = None,
        seed: int = 0,
    ) -> None:
        if negatives < 0:
            raise UsageError(f"negatives must be at least 0, got {negatives}.")
        if not 0 <= hard <= 1:
            raise UsageError(f"hard must be between 0 and 1, got {hard}.")
        if size is not None and size < _MIN_IMAGE_SIZE:
            raise UsageError(f"size must be at least {_MIN_IMAGE_SIZE}, got {size}.")
        self.negatives = negatives
        self.hard = hard
        self.seed = seed
        # Shared memory lets `set_epoch` reach persistent DataLoader workers.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()
        self._reader: _EndlessPuzzleReader | _FixedPuzzleReader
        # An `isinstance` check for `EndlessPuzzles` would import a higher layer.
        if hasattr(dataset, "set_epoch") and hasattr(dataset, "recipe"):
            self._reader = _EndlessPuzzleReader(dataset)
        else:
            self._reader = _FixedPuzzleReader(dataset, split)
        spec = self._reader.spec
        self.size = size or spec.frame_size or 2 * spec.piece_size
        # The index of each puzzle's first item, followed by the number of items.
        self._item_offsets = np.cumsum([0, *self._reader.join_counts]) * (1 + negatives)

    def set_epoch(self, epoch: int) -> None:
        """Select new negatives and, for an `EndlessPuzzles`, new cuts.

        Args:
            epoch: The epoch number. The same `seed` and `epoch` give the same items.
        """
        self._epoch.fill_(epoch)
        if isinstance(self._reader, _EndlessPuzzleReader):
            self._reader.dataset.set_epoch(epoch)

    def __len__(self) -> int:
        return int(self._item_offsets[-1])

    def __getitem__(self, index: int) -> dict[str, Any]:
        # Indexing a range resolves a negative index, and raises IndexError if it is out of bounds.
        pair = self._sample_pair(range(len(self))[index])
        pieces = [self._reader.read_piece(location) for location in (pair.first, pair.second)]
        outlines = [trace_outline(cv2.extractChannel(piece, _ALPHA_CHANNEL)) for piece in pieces]
        scale = self._compute_scale(outlines)
        if pair.is_join:
            geometry = self._compute_join_geometry(pair, outlines, scale)
        else:
            geometry = _JoinGeometry(np.zeros((2, _MATCHED_POINT_COUNT, 2)), np.zeros(3), 0.0)
        images = [self._fit_to_image(piece, scale) for piece in pieces]
        return {
            "pieces": torch.from_numpy(stack_channels_first(images)),
            "label": torch.tensor(pair.is_join),
            "hard": torch.tensor(pair.is_hard_negative),
            "points": torch.tensor(geometry.points, dtype=torch.float32),
            "pose": torch.tensor(geometry.pose, dtype=torch.float32),
            "length": torch.tensor(geometry.length, dtype=torch.float32),
            "scale": torch.tensor(scale, dtype=torch.float32),
            "rows": torch.tensor([pair.first.row_index, pair.second.row_index]),
            "indices": torch.tensor([pair.first.piece_index, pair.second.piece_index]),
        }

    def _sample_pair(self, item_index: int) -> _Pair:
        row_index = int(self._item_offsets.searchsorted(item_index, "right")) - 1
        index_in_puzzle = item_index - int(self._item_offsets[row_index])
        join_index, index_in_join = divmod(index_in_puzzle, 1 + self.negatives)
        is_join = index_in_join == 0
        rng = RandomStreams(self.seed, f"{int(self._epoch)} {item_index}")("pair")

        joins = np.argwhere(np.triu(get_neighbour_matrix(self._reader.read_labels(row_index))))
        if len(joins) == 0:  # Missing pieces can leave an endless puzzle without a join.
            joins = np.array([[0, 1]])
            is_join = False
        first_index, second_index = rng.permutation(joins[join_index % len(joins)]).tolist()
        first = _PieceLocation(row_index, first_index)
        if is_join:
            return _Pair(first, _PieceLocation(row_index, second_index), is_join=True)
        return self._sample_negative(first, rng)

    def _sample_negative(self, first: _PieceLocation, rng: np.random.Generator) -> _Pair:
        """Pair `first` with a piece that it does not join."""
        labels = self._reader.read_labels(first.row_index)
        is_candidate = ~get_neighbour_matrix(labels)[first.piece_index]
        is_candidate[first.piece_index] = False

        target_indices = np.flatnonzero(is_candidate & labels.is_target_piece)
        if len(target_indices) > 0 and rng.random() < self.hard:
            offsets = labels.centers[target_indices] - labels.centers[first.piece_index]
            indices_by_distance = target_indices[np.linalg.norm(offsets, axis=1).argsort()]
            piece_index = int(rng.choice(indices_by_distance[:_HARD_NEGATIVE_CANDIDATE_COUNT]))
            second = _PieceLocation(first.row_index, piece_index)
            return _Pair(first, second, is_join=False, is_hard_negative=True)

        if is_candidate.any():
            second = _PieceLocation(first.row_index, int(rng.choice(np.flatnonzero(is_candidate))))
        else:
            second = self._sample_from_other_group(labels.group, rng)
        return _Pair(first, second, is_join=False)

    def _sample_from_other_group(self, group: str, rng: np.random.Generator) -> _PieceLocation:
        """Return a random piece of an artwork or fresco other than `group`."""
        row_count = len(self._reader.join_counts)
        start_row_index = int(rng.integers(row_count))
        for row_offset in range(row_count):
            row_index = (start_row_index + row_offset) % row_count
            labels = self._reader.read_labels(row_index)
            if labels.group != group:
                return _PieceLocation(row_index, int(rng.integers(len(labels.pieces))))
        raise UsageError(
            f"negatives={self.negatives} requires pieces that do not join, but a piece joins all "
            "others in its puzzle, and all puzzles are of one artwork. Pass negatives=0."
        )

    def _compute_scale(self, outlines: list[np.ndarray]) -> float:
        """Return the factor, at most 1, at which both outlines fit in an item's image."""
        max_radius = max(np.abs(to_xy(outline)).max(initial=0) for outline in outlines)
        # Half a pixel of tolerance keeps a piece that fills its image at its original size.
        return min(self.size / 2 / max(max_radius - 0.5, 1), 1)

    def _compute_join_geometry(
        self, pair: _Pair, outlines: list[np.ndarray], scale: float
    ) -> _JoinGeometry:
        labels = self._reader.read_labels(pair.first.row_index)
        first_index = pair.first.piece_index
        second_index = pair.second.piece_index

        # With a frame size of 0, the contact points are relative to the image centres.
        contact = compute_contact(labels, first_index, second_index, outlines[0], outlines[1], 0)
        contact_points = np.array([contact.first_points, contact.second_points])
        sample_positions = np.linspace(0, len(contact.gaps) - 1, _MATCHED_POINT_COUNT)
        points = contact_points[:, sample_positions.round().astype(int)] * scale + self.size / 2

        canvas_offset = to_complex(labels.centers[second_index] - labels.centers[first_index])
        canvas_to_first_image = np.exp(-1j * np.radians(labels.rotations[first_index]))
        x, y = to_xy(scale * canvas_offset * canvas_to_first_image)
        rotation_degrees = labels.rotations[second_index] - labels.rotations[first_index]
        pose = np.array([x, y, rotation_degrees % 360], np.float64)
        return _JoinGeometry(points, pose, contact.length * scale)

    def _fit_to_image(self, piece: np.ndarray, scale: float) -> np.ndarray:
        """Resize `piece` by `scale`, and centre it in a (size, size, 4) image."""
        offset = (self.size - 1 - scale * (len(piece) - 1)) / 2
        matrix = np.array([[scale, 0, offset], [0, scale, offset]])
        return cv2.warpAffine(piece, matrix, (self.size, self.size), flags=cv2.INTER_NEAREST)


class _FixedPuzzleReader:
    """Reads puzzles whose labels are known in advance. Stored pieces are decoded one at a time."""

    def __init__(self, dataset: Any, split: str) -> None:
        puzzles = open_puzzles(dataset, split)
        self.spec = puzzles.spec
        self._labels = [_strip_to_labels(puzzle) for puzzle in puzzles.ground_truths]
        self.join_counts = [int(get_neighbour_matrix(labels).sum()) // 2 for labels in self._labels]
        self._rows: MemoryMappedRows | list[Puzzle]
        if puzzles.stored:
            directory, manifest = puzzles.stored
            self._rows = MemoryMappedRows(directory, get_split_shards(manifest, puzzles.split))
        else:
            self._rows = list(puzzles.read_puzzles())

    def read_labels(self, row_index: int) -> Puzzle:
        return self._labels[row_index]

    def read_piece(self, location: _PieceLocation) -> np.ndarray:
        row_index, piece_index = location
        if isinstance(self._rows, MemoryMappedRows):
            return decode_piece(self._rows.get_encoded_piece(row_index, piece_index))
        return np.ascontiguousarray(self._rows[row_index].pieces[piece_index])


class _EndlessPuzzleReader:
    """Renders the puzzles of an `EndlessPuzzles` on demand, and caches the latest few."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.spec = dataset.spec
        # A puzzle's joins are unknown until it is cut, so each is allotted three joins per two
        # pieces. Its real joins are repeated or truncated to that number.
        self.join_counts = [3 * dataset.recipe.piece_count // 2] * len(dataset)
        self._cached_puzzles: dict[tuple[int, int], Puzzle] = {}

    def read_labels(self, row_index: int) -> Puzzle:
        cache_key = (self.dataset.epoch, row_index)
        if cache_key not in self._cached_puzzles:
            if len(self._cached_puzzles) == _MAX_CACHED_PUZZLES:
                oldest_key = next(iter(self._cached_puzzles))
                del self._cached_puzzles[oldest_key]
            item = self.dataset.render_item(row_index, self.dataset.epoch)
            self._cached_puzzles[cache_key] = Puzzle.from_row(item)
        return self._cached_puzzles[cache_key]

    def read_piece(self, location: _PieceLocation) -> np.ndarray:
        return self.read_labels(location.row_index).pieces[location.piece_index]


def _strip_to_labels(puzzle: Puzzle) -> Puzzle:
    """Drop the pixels and all metadata but the group, to keep pickling for workers cheap."""
    return replace(
        puzzle,
        pieces=create_placeholder_pieces(len(puzzle.pieces), 1),
        metadata={"fresco": puzzle.group},
    )
