"""One interface to the puzzles of a stored split, a `datasets` split or a list."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

from gapgen.dataset.location import open_dataset, parse_hub_name
from gapgen.dataset.manifest import Manifest, read_manifest
from gapgen.dataset.reader import get_split_shards, read_rows
from gapgen.dataset.schema import decode_row, get_columns, get_public_columns
from gapgen.dataset.spec_inference import get_matching_spec, resolve_spec
from gapgen.errors import GapgenError, UsageError
from gapgen.puzzle import Puzzle, create_placeholder_pieces
from gapgen.spec import SPEC_COLUMN, Spec, encode_spec
from gapgen.utils.hashing import create_puzzle_id, hash_pixels, parse_puzzle_id

# The size of placeholder pieces if the spec has no `frame_size`, because it varies by puzzle.
_DEFAULT_PLACEHOLDER_SIZE = 2


class StoredDataset(NamedTuple):
    directory: Path
    manifest: Manifest


@dataclass(frozen=True)
class PuzzleSet:
    """A sequence of puzzles whose labels are in memory and whose pixels are read on demand.

    Attributes:
        spec: The properties that all the puzzles share.
        ground_truths: The ground truth and ID of each puzzle, with placeholder pieces.
        read_puzzles: Returns an iterator over the complete puzzles, in the same order.
        pixel_hashes: The hash of each puzzle's pieces, or "" where it is unknown.
        name: The dataset's directory name or Hub name. Empty for puzzles in memory.
        split: The name of the split, or "" if it is unknown.
        stored: The dataset on disk, or None for puzzles in memory.
        subset_of: The size of the whole split, if these are only its first puzzles.
        leak_warning: The manifest's warning about a known leak in the pixels, if there is one.
    """

    spec: Spec
    ground_truths: list[Puzzle]
    read_puzzles: Callable[[], Iterator[Puzzle]]
    pixel_hashes: list[str]
    name: str = ""
    split: str = ""
    stored: StoredDataset | None = None
    subset_of: int | None = None
    leak_warning: str = ""

    @property
    def is_spec_known(self) -> bool:
        """Whether every puzzle has a spec. Otherwise `spec` is only inferred from the labels."""
        return all(puzzle.spec for puzzle in self.ground_truths)

    def get_puzzle_spec(self, puzzle: Puzzle) -> Spec:
        """Return `spec` with the erosion and scale of `puzzle`, as a list can mix datasets."""
        if puzzle.spec is None:
            return self.spec
        fields = puzzle.spec.model_dump(include={"erosion", "piece_size", "mm_per_pixel"})
        return self.spec.model_copy(update=fields)

    def select_first(self, limit: int | None) -> Self:
        """Return the first `limit` puzzles, or all puzzles if `limit` is None."""
        if limit is not None and limit < 1:
            raise UsageError(f"limit must be at least 1, got {limit}.")
        if limit is None or limit >= len(self.ground_truths):
            return self
        return replace(
            self,
            ground_truths=self.ground_truths[:limit],
            read_puzzles=lambda: islice(self.read_puzzles(), limit),
            pixel_hashes=self.pixel_hashes[:limit],
            subset_of=len(self.ground_truths),
        )

    def resolve_pixel_hashes(self) -> list[str]:
        """Return every pixel hash, reading the puzzles if their IDs (release 0.1.0) have none."""
        if all(self.pixel_hashes):
            return self.pixel_hashes
        return [hash_pixels(puzzle.pieces) for puzzle in self.read_puzzles()]


def open_puzzles(dataset: Any, split: str) -> PuzzleSet:
    """Open `dataset` as a `PuzzleSet`.

    Args:
        dataset: A dataset directory, a Hub name, a `StoredPuzzles`, a `datasets.DatasetDict`, or
            any iterable of rows or puzzles.
        split: The split to open. Ignored if `dataset` is a single split already.
    """
    if isinstance(dataset, PuzzleSet):
        return dataset
    if isinstance(dataset, Path | str):
        return _open_stored_split(dataset, split)
    # An `isinstance` check for `StoredPuzzles` would import torch.
    if isinstance(getattr(dataset, "directory", None), Path):
        return _open_stored_split(dataset.directory, dataset.split)
    if isinstance(dataset, dict):
        if split not in dataset:
            raise UsageError(f"split must be one of {', '.join(dataset)}, got {split!r}.")
        return replace(open_puzzles(dataset[split], split), split=split)
    if not isinstance(dataset, Iterable) and not hasattr(dataset, "__getitem__"):
        raise UsageError(
            "dataset must be a directory, a Hub name, a dataset object or a list of puzzles, "
            f"got {type(dataset).__name__}."
        )
    if isinstance(dataset, Iterator):
        dataset = list(dataset)  # the puzzles are iterated more than once
    return _open_in_memory_puzzles(dataset)


def get_row_spec(manifest: Manifest) -> Spec:
    """Return the spec that accompanies the rows of a dataset.

    Formats 1 and 2 copied every column of the source, so their undocumented text columns may be
    private, and are not listed.
    """
    spec = manifest.spec
    if SPEC_COLUMN not in manifest.absent_columns:
        return spec
    extra_text = tuple(name for name in spec.extra_text if name in get_public_columns(None))
    return spec.model_copy(update={"extra_text": extra_text})


def _open_stored_split(dataset: Path | str, split: str) -> PuzzleSet:
    directory, manifest = open_dataset(dataset, shards=split)
    spec = get_row_spec(manifest)
    spec_column = {SPEC_COLUMN: encode_spec(spec)}
    shards = get_split_shards(manifest, split)
    label_columns = [
        column
        for column in get_columns(manifest.spec)
        if column not in ("pieces", *manifest.absent_columns)
    ]
    placeholder_size = spec.frame_size or _DEFAULT_PLACEHOLDER_SIZE
    ground_truths = []
    for row in read_rows(directory, shards, label_columns):
        pieces = create_placeholder_pieces(len(row["rotations"]), placeholder_size)
        ground_truths.append(Puzzle.from_row(row | spec_column | {"pieces": pieces}))
    return PuzzleSet(
        spec=spec,
        ground_truths=ground_truths,
        read_puzzles=lambda: (
            decode_row(row | spec_column) for row in read_rows(directory, shards)
        ),
        pixel_hashes=[parse_puzzle_id(puzzle.id)[1] for puzzle in ground_truths],
        name=str(dataset) if parse_hub_name(dataset) else directory.resolve().name,
        split=split,
        stored=StoredDataset(directory, manifest),
        leak_warning=manifest.leak_warning,
    )


def _find_manifest(rows: Any) -> Manifest | None:
    """Return the manifest of the dataset from which `datasets.load_from_disk` mapped `rows`."""
    cache_files = getattr(rows, "cache_files", ())
    directories = {Path(file["filename"]).parent.parent for file in cache_files}
    if len(directories) != 1:
        return None
    try:
        return read_manifest(directories.pop())
    except GapgenError:
        return None  # Other loaders copy the rows into a cache that has no manifest.


def _open_in_memory_puzzles(rows: Any) -> PuzzleSet:
    manifest = _find_manifest(rows)
    container_spec = get_row_spec(manifest) if manifest else getattr(rows, "spec", None)

    def read_puzzles() -> Iterator[Puzzle]:
        for row_index, row in enumerate(rows):
            puzzle = Puzzle.from_row(row)
            puzzle = replace(puzzle, spec=puzzle.spec or container_spec)
            puzzle = replace(puzzle, spec=get_matching_spec(puzzle))
            if not puzzle.id:
                puzzle = replace(puzzle, id=create_puzzle_id(str(row_index), puzzle.pieces))
            yield puzzle

    ground_truths = []
    pixel_hashes = []
    puzzle_ids: set[str] = set()
    for puzzle in read_puzzles():
        if puzzle.id in puzzle_ids:
            raise UsageError(f"Puzzle IDs must be unique, but {puzzle.id!r} is repeated.")
        puzzle_ids.add(puzzle.id)
        ground_truths.append(puzzle.without_pixels())
        # The hash in the ID is stale if the user has transformed the pieces.
        pixel_hashes.append(hash_pixels(puzzle.pieces))
    return PuzzleSet(
        spec=resolve_spec(ground_truths),
        ground_truths=ground_truths,
        read_puzzles=read_puzzles,
        pixel_hashes=pixel_hashes,
        split=str(getattr(rows, "split", None) or ""),
        leak_warning=manifest.leak_warning if manifest else "",
    )
