"""Writing in-memory puzzles as a dataset."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any

from gapgen.artwork import METADATA_COLUMNS, SPLITS, Artwork
from gapgen.builder.finalise import finalise_dataset
from gapgen.dataset.card.license_terms import validate_license
from gapgen.dataset.generated_files import validate_dataset_output
from gapgen.dataset.manifest import DatasetSettings, Shard, get_library_versions
from gapgen.dataset.reader import read_rows
from gapgen.dataset.schema import Row, encode_row, normalise_column_name
from gapgen.dataset.spec_inference import infer_spec, resolve_spec
from gapgen.dataset.summary import DatasetSummary, info
from gapgen.dataset.workspace import Workspace
from gapgen.dataset.writer import compute_rows_per_shard, write_selection, write_shard
from gapgen.errors import UsageError
from gapgen.puzzle import Puzzle
from gapgen.render.pipeline import find_blank_pieces
from gapgen.spec import Credit, Spec
from gapgen.utils.hashing import hash_pixels
from gapgen.utils.settings import validate_settings
from gapgen.validation.integrity.labels import find_label_error

_DEFAULT_IMAGES_CREDIT = Credit(
    description="puzzles that the builder made", source_id="The puzzle's artwork."
)
_DEFAULT_SHAPES_CREDIT = Credit(
    description="", license="custom-shapes", terms="They are the builder's own."
)
# An iterator's length is unknown, so shards are sized as for a dataset with this many rows.
_ASSUMED_ROW_COUNT = 3200


def write_dataset(
    puzzles_by_split: Mapping[str, Iterable[Puzzle | Mapping[str, Any]]],
    out: Path | str,
    *,
    license: str = "",
    images: Credit = _DEFAULT_IMAGES_CREDIT,
    shapes: Credit = _DEFAULT_SHAPES_CREDIT,
    spec: Mapping[str, Any] | None = None,
    canvas_revision: int | None = None,
    overwrite: bool = False,
) -> DatasetSummary:
    """Validate the labels of puzzles, and write them as a dataset.

    Puzzles with the same `source_id` count as one artwork, and must be in one split. A puzzle
    without a `source_id` counts as a separate artwork.

    Args:
        puzzles_by_split: The `Puzzle`s or dataset rows of train, validation and test. Splits may
            be omitted. Each is iterated once, so a generator is accepted.
        out: The dataset's directory.
        license: The licence of the images, as the dataset card should state it.
        images: The attribution of the images, for the card.
        shapes: The attribution of the piece shapes, for the card.
        spec: Fields of `Spec` that cannot be inferred from the puzzles, such as `erosion` and
            `mm_per_pixel`. They default to the puzzles' own `spec`. `extra_text` must list the
            custom metadata fields unless the first puzzle has all of them.
        canvas_revision: For puzzles from another gapgen dataset, the `canvas_revision` of its
            manifest. It preserves the record of a known leak in the pixels.
        overwrite: Replace another dataset in `out` once the new one is complete.

    Returns:
        The summary of the dataset, with its `path` and the `rows` of each split.

    Raises:
        UsageError: A split name, label or `spec` field is invalid, the puzzles differ in their
            grid or cell size, or an artwork is in two splits.
        GapgenError: `out` contains data that must not be replaced.

    Examples:
        >>> import gapgen
        >>> from PIL import Image
        >>> image = Image.radial_gradient("L")
        >>> puzzles = (gapgen.cut(image, grid=2, piece_size=32, seed=seed) for seed in range(3))
        >>> gapgen.write_dataset({"test": puzzles}, "gradients", license="cc0-1.0").rows
        {'test': 3}
    """
    _validate_split_names(puzzles_by_split)
    if license:
        license = validate_license(license)
    spec_overrides = dict(spec or {})
    workspace = Workspace.from_output(out)
    staging = workspace.staging
    with workspace.lock_unless_build_pending():
        validate_dataset_output(staging.output_directory, overwrite)
        staging.clear_work()
        try:
            writer = _PuzzleWriter(staging.content_directory, spec_overrides.get("extra_text"))
            temporary_shards = {
                split: writer.write_split(split, puzzles_by_split.get(split, ()))
                for split in SPLITS
            }
            dataset_spec = writer.create_spec(spec_overrides)
            shards_by_split = {
                split: writer.rewrite_shards(split, shards, dataset_spec)
                for split, shards in temporary_shards.items()
                if shards
            }
            settings = DatasetSettings(
                spec=dataset_spec,
                images=images,
                shapes=shapes,
                license=license,
                versions=get_library_versions(),
                canvas_revision=canvas_revision,
                names_artworks=all(puzzle.source_id for puzzle in writer.ground_truths),
            )
            write_selection(staging.content_directory, writer.artworks.values(), (), None)
            finalise_dataset(workspace, settings, shards_by_split, overwrite=overwrite)
        finally:
            staging.clear_work()  # Iterators cannot be resumed, so partial output is useless.
    return info(staging.output_directory)


def _validate_split_names(puzzles_by_split: object) -> None:
    if not isinstance(puzzles_by_split, Mapping):
        received = type(puzzles_by_split).__name__
    elif not set(puzzles_by_split) <= set(SPLITS):
        received = f"the keys {list(puzzles_by_split)!r:.100}"
    else:
        return
    raise UsageError(
        f"puzzles_by_split must be a dict with keys from {', '.join(SPLITS)}, got {received}."
    )


class _PuzzleWriter:
    """Writes shards, and collects what the manifest needs to know about their puzzles.

    Attributes:
        ground_truths: The puzzles that were written, without their pixels.
        artworks: Their artworks, by source ID.
    """

    def __init__(self, directory: Path, extra_text: tuple[str, ...] | None) -> None:
        """Write into `directory`. If `extra_text` is None, the first puzzle determines it."""
        self.ground_truths: list[Puzzle] = []
        self.artworks: dict[str, Artwork] = {}
        self._directory = directory
        self._extra_text = extra_text

    def write_split(self, split: str, items: Iterable[Puzzle | Mapping[str, Any]]) -> list[Shard]:
        remaining_items = iter(items)
        first_items = list(islice(remaining_items, 1))
        if not first_items:
            return []
        spec = infer_spec(map(Puzzle.from_row, first_items))
        if self._extra_text is None:
            self._extra_text = spec.extra_text
        spec = spec.model_copy(update={"extra_text": tuple(self._extra_text)})

        rows = self._encode_rows(split, chain(first_items, remaining_items))
        row_batches = batched(rows, compute_rows_per_shard(spec, _ASSUMED_ROW_COUNT))
        # The shard count and the spec are provisional until `rewrite_shards` replaces them.
        return [
            write_shard(self._directory, split, shard_index, 0, row_batch, spec)
            for shard_index, row_batch in enumerate(row_batches)
        ]

    def create_spec(self, overrides: Mapping[str, Any]) -> Spec:
        """Return the spec that all puzzles share, updated with `overrides`."""
        fields = {
            **dict(resolve_spec(self.ground_truths)),
            "lifelike": False,  # The caller may have altered the shapes.
            **overrides,
            "extra_text": self._extra_text or (),
        }
        return validate_settings(Spec, fields)

    def rewrite_shards(self, split: str, shards: list[Shard], spec: Spec) -> list[Shard]:
        """Replace the shards from `write_split` with shards whose rows contain the final `spec`."""
        final_shards = []
        for index, shard in enumerate(shards):
            rows = read_rows(self._directory, [shard])
            final_shards.append(write_shard(self._directory, split, index, len(shards), rows, spec))
            (self._directory / shard.path).unlink()
        return final_shards

    def _encode_rows(
        self, split: str, items: Iterable[Puzzle | Mapping[str, Any]]
    ) -> Iterator[Row]:
        for row_index, item in enumerate(items):
            puzzle = Puzzle.from_row(item)
            scale = float(item.get("scale", 1)) if isinstance(item, Mapping) else 1.0
            default_name = f"{split}-{row_index:06d}"
            if puzzle.grid and puzzle.blank is None:
                puzzle = replace(puzzle, blank=find_blank_pieces(puzzle.pieces))
            self.ground_truths.append(puzzle.without_pixels())
            # This raises if the puzzle's layout differs from that of the first puzzle.
            spec = infer_spec([self.ground_truths[0], puzzle])
            artwork = self._create_artwork(puzzle, split, puzzle.source_id or default_name)
            self._register_artwork(artwork)
            row = encode_row(puzzle.id or default_name, puzzle, artwork, scale=scale)
            if label_error := find_label_error(row, spec):
                raise UsageError(f"Puzzle {row_index} of {split}: {label_error}.")
            yield row

    def _create_artwork(self, puzzle: Puzzle, split: str, source_id: str) -> Artwork:
        """Return the artwork of `puzzle`. The hash of its pieces replaces that of an image file."""
        metadata = {
            normalise_column_name(key): str(value) for key, value in puzzle.metadata.items()
        }
        if unknown_fields := metadata.keys() - {*METADATA_COLUMNS, *(self._extra_text or ())}:
            raise UsageError(
                f"{source_id!r} has the metadata field {min(unknown_fields)!r}, which the first "
                "puzzle lacks. List all custom fields in spec={'extra_text': [...]}."
            )
        pixel_hash = hash_pixels(puzzle.pieces)
        height, width = puzzle.canvas_shape
        return Artwork(
            source_id=source_id,
            photo=pixel_hash,
            sha256=pixel_hash,
            metadata=metadata,
            width=width,
            height=height,
            split=split,
        )

    def _register_artwork(self, artwork: Artwork) -> None:
        """Count one puzzle for `artwork`, and keep the record from its first puzzle."""
        recorded = self.artworks.get(artwork.source_id, artwork)
        if recorded.split != artwork.split:
            raise UsageError(
                f"The artwork {artwork.source_id!r} is in both {recorded.split} and "
                f"{artwork.split}. Puzzles with the same source_id must be in one split."
            )
        self.artworks[artwork.source_id] = replace(recorded, puzzles=recorded.puzzles + 1)
