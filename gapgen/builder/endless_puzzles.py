"""A torch dataset that cuts new puzzles in every epoch."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Unpack

import cloudpickle
import cv2
import numpy as np
import torch
from torch.utils.data import Dataset, get_worker_info

from gapgen.artwork import METADATA_COLUMNS, SPLITS, Artwork
from gapgen.builder.dataset_recipe import (
    create_dataset_recipe,
    is_dataset_reference,
    open_dataset_source,
)
from gapgen.builder.epoch_tracker import EpochTracker, is_called_by_data_loader
from gapgen.builder.selection.cache import get_cached_selection
from gapgen.builder.shards import render_artwork
from gapgen.dataset.location import open_dataset
from gapgen.dataset.puzzle_set import get_row_spec
from gapgen.dataset.reader import get_split_shards, read_artworks
from gapgen.errors import GapgenError, UsageError
from gapgen.images.augment import create_augmented_canvas
from gapgen.images.canvas import Canvas
from gapgen.images.decode import ImageFile, Photo, decode_photo, read_image_bytes
from gapgen.keywords import RecipeKeywords
from gapgen.recipe import Recipe, create_recipe
from gapgen.render.distractors import select_distractor_sources, validate_distractor_sources
from gapgen.render.pixels import stack_channels_first
from gapgen.render.recipe_validation import validate_recipe
from gapgen.render.renderer import Renderer
from gapgen.sources.cache import get_cache_subdirectory
from gapgen.sources.canvas_cache import CanvasCache
from gapgen.sources.factory import open_source
from gapgen.sources.provider import CandidateProvider
from gapgen.spec import SPEC_COLUMN, encode_spec
from gapgen.utils.executors import open_process_pool
from gapgen.utils.hashing import RandomStreams, create_puzzle_id
from gapgen.utils.signatures import document_settings

# Canvases are not cached once the cache's disk has less free space than this.
_MIN_FREE_BYTES = 5 * 10**9
_MAX_EPOCH = torch.iinfo(torch.int64).max

# Passes an epoch from `__getitems__` to `__getitem__`, which a subclass may override.
_assigned_epoch: ContextVar[int | None] = ContextVar("assigned_epoch", default=None)


@document_settings(Recipe)
class EndlessPuzzles(Dataset[dict[str, Any]]):
    """One split of the dataset that `build` would create, with new cuts in every epoch.

    An item depends only on the arguments, the epoch and its index. Without `augment`, epoch 0
    equals the built dataset.

    Until `set_epoch` is called, the train split advances automatically: each time a DataLoader
    batches an index, it gets the next epoch of that index. Call `set_epoch` before each pass in a
    distributed or resumed run, with `batch_size=None`, or inside another dataset. If a DataLoader
    repeats a training puzzle, a warning is issued once. The other splits, and reads outside a
    DataLoader, change only through `set_epoch`.

    Each item is a dict with the strings `id`, `source_id`, `gapgen_spec` and the metadata columns,
    and with these tensors:

    - `pieces`: uint8 RGBA, of shape (pieces, 4, size, size).
    - `rotations`: float32 counter-clockwise degrees, of shape (pieces,).
    - `centers`: float32 (x, y) canvas pixels, of shape (pieces, 2); -1 for a distractor.
    - For a grid: `positions` (int64 row-major cells, -1 for a distractor) and `blank` (bool), both
      of shape (pieces,), and the scalars `grid`, `rows` and `scale`.
    - For mating pieces: `adjacency`, bool of shape (pieces, pieces).

    Args:
        recipe: A `Recipe`, a TOML file of settings, or the name of a shipped recipe. It may also
            be a built dataset's directory or Hub name, which supplies the settings and the
            artworks of each split. A local `source` and any plug-ins must then be passed again.
        split: train, validation or test.
        workers: The number of processes that select the artworks, if the selection is not cached.
            None starts one per CPU core.
        augment: Whether each puzzle is cut from a random crop of its artwork, with a random
            horizontal flip and colour change. They differ in every epoch, including epoch 0.
        transform: A function that takes an item and returns its replacement.
        **settings: Fields of `Recipe`, which override those of `recipe`.

    Attributes:
        recipe: The complete settings.
        renderer: The recipe's cut and effects.
        spec: The properties of the puzzles.
        artworks: The artworks of the split. Each yields up to `per_image` consecutive items.

    Raises:
        UsageError: A setting or `split` is invalid.
        GapgenError: The split has too few artworks, or an image has changed or is missing.

    Examples:
        >>> import gapgen
        >>> puzzles = gapgen.EndlessPuzzles(source="sample", grid=3, piece_size=32)
        >>> puzzles.set_epoch(1)
        >>> len(puzzles), puzzles[0]["pieces"].shape
        (9, torch.Size([9, 4, 32, 32]))
    """

    def __init__(
        self,
        recipe: Recipe | Path | str | None = None,
        *,
        split: str = "train",
        workers: int | None = 1,
        augment: bool = False,
        transform: Callable[[dict[str, Any]], Any] | None = None,
        **settings: Unpack[RecipeKeywords],
    ) -> None:
        if split not in SPLITS:
            raise UsageError(f"split must be one of {', '.join(SPLITS)}, got {split!r}.")
        if transform is not None and not callable(transform):
            raise UsageError(f"transform must be callable, got {type(transform).__name__}.")
        self.augment = augment
        self.transform = transform
        if isinstance(recipe, Path | str) and is_dataset_reference(recipe):
            extra_text = self._load_dataset_artworks(recipe, split, settings)
        else:
            extra_text = self._select_artworks(create_recipe(recipe, **settings), split, workers)
        self.spec = self.renderer.spec.model_copy(update={"extra_text": extra_text})
        validate_distractor_sources(self.recipe, split, len(self.artworks))
        self._first_item_indices = np.cumsum([0, *(artwork.puzzles for artwork in self.artworks)])
        self._is_train_split = split == "train"
        self._epoch_tracker = EpochTracker(len(self))

    @property
    def epoch(self) -> int:
        """The epoch that was last set. It starts at 0."""
        return self._epoch_tracker.epoch

    def set_epoch(self, epoch: int) -> None:
        """Select the cuts of an epoch. Call this on every rank before each pass over the loader.

        After the first call, the epoch does not advance automatically.

        Args:
            epoch: A non-negative integer. Running DataLoader workers also receive it.

        Raises:
            UsageError: `epoch` is negative or not an integer.
        """
        if not isinstance(epoch, Integral) or not 0 <= int(epoch) <= _MAX_EPOCH:
            raise UsageError(f"epoch must be a non-negative 64-bit integer, got {epoch!r}.")
        self._epoch_tracker.set_epoch(int(epoch))

    def canvas(self, index: int) -> np.ndarray:
        """Return the uncut canvas of an artwork.

        Args:
            index: An index into `artworks`.

        Returns:
            A uint8 RGB array of shape (height, width, 3).
        """
        return self._load_canvas(self.artworks[index].sha256).to_array(self.recipe.framing)

    def read_photo(self, index: int, min_size: int) -> Photo:
        """Decode the uncropped image of an artwork.

        Args:
            index: An index into `artworks`.
            min_size: A large image may be decoded at a reduced size of at least this many pixels.

        Returns:
            The decoded image.

        Raises:
            GapgenError: The image file has changed or is missing.
        """
        return self._decode_photo(self.artworks[index].sha256, min_size)

    def render_item(self, index: int, epoch: int) -> dict[str, Any]:
        """Render an item of any epoch, without `transform`.

        Args:
            index: The index of the item.
            epoch: A non-negative integer.

        Returns:
            The item's columns.
        """
        if get_worker_info() is not None and cv2.getNumThreads() > 1:
            cv2.setNumThreads(0)  # Each worker should use one core, as torch arranges for itself.
        index = range(len(self))[index]  # Resolves a negative index, and raises IndexError.
        artwork_index = int(self._first_item_indices.searchsorted(index, "right")) - 1
        artwork = self.artworks[artwork_index]
        index_in_artwork = index - int(self._first_item_indices[artwork_index])
        cut_index = epoch * self.recipe.per_image + index_in_artwork
        distractor_sources = select_distractor_sources(
            self.recipe, self.artworks, artwork_index, epoch
        )
        load_canvas = self._load_canvas
        if self.augment:
            # Distractors are augmented too, or their colours would identify them.
            puzzle_name = artwork.get_puzzle_name(self.recipe.layout, cut_index)
            load_canvas = partial(self._create_augmented_canvas, puzzle_name)
        name, puzzle, scale = render_artwork(
            self.renderer, artwork, cut_index, distractor_sources, load_canvas
        )

        arrays = puzzle.to_columns() | {"pieces": stack_channels_first(puzzle.pieces)}
        item: dict[str, Any] = {
            "id": create_puzzle_id(name, puzzle.pieces),
            **{column: torch.from_numpy(array) for column, array in arrays.items()},
            "source_id": artwork.source_id,
            **dict.fromkeys((*METADATA_COLUMNS, *self.spec.extra_text), ""),
            **artwork.metadata,
            SPEC_COLUMN: encode_spec(self.spec),
        }
        if puzzle.grid:
            item["scale"] = torch.tensor(scale)
        return item

    def __len__(self) -> int:
        return int(self._first_item_indices[-1])

    def __getitem__(self, index: int) -> Any:
        epoch = _assigned_epoch.get()
        if epoch is None:
            epoch = self.epoch
            # The epoch cannot advance here: an enclosing dataset may read one index repeatedly.
            if self._is_train_split and is_called_by_data_loader():
                self._epoch_tracker.record_read(index)
        item = self.render_item(index, epoch)
        return item if self.transform is None else self.transform(item)

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """Return the items of a batch. A DataLoader calls this in place of `__getitem__`."""
        if not self._is_train_split:
            return [self[index] for index in indices]
        items = []
        for index, epoch in zip(indices, self._epoch_tracker.assign_epochs(indices), strict=True):
            with _assigned_epoch.set(epoch):
                items.append(self[index])
        return items

    def __getstate__(self) -> dict[str, Any]:
        """Serialise user-defined plug-ins with cloudpickle, which a worker can always load."""
        state = self.__dict__.copy()
        state["recipe"] = self.renderer.recipe  # This copy refers to no plug-in object.
        plugin_state = {name: state.pop(name) for name in ("renderer", "transform", "_image_files")}
        return state | {"_plugin_state": cloudpickle.dumps(plugin_state)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__dict__.update(cloudpickle.loads(self.__dict__.pop("_plugin_state")))

    def _set_recipe(self, recipe: Recipe) -> None:
        validate_recipe(recipe)
        self.recipe = recipe
        self.renderer = Renderer.from_recipe(recipe)
        self._canvas_cache = CanvasCache(get_cache_subdirectory("canvases"), self.renderer.framing)

    def _select_artworks(self, recipe: Recipe, split: str, workers: int | None) -> tuple[str, ...]:
        """Select artworks as a build does, and return the names of their extra text columns."""
        self._set_recipe(recipe)
        with open_source(recipe) as source:
            selection = get_cached_selection(
                recipe, source, self._canvas_cache.directory, partial(open_process_pool, workers)
            )
            self.artworks = self._get_split_artworks(selection.artworks, split)
            self._image_files = self._get_image_files(source, is_restored=source.is_ready())
        text_columns = {column for artwork in selection.artworks for column in artwork.metadata}
        return tuple(sorted(text_columns - set(METADATA_COLUMNS)))

    def _load_dataset_artworks(
        self, dataset: Path | str, split: str, settings: Mapping[str, Any]
    ) -> tuple[str, ...]:
        """Load a dataset's artworks, and return the names of their extra text columns."""
        directory, manifest = open_dataset(dataset, shards=False)
        self._set_recipe(create_dataset_recipe(manifest, settings))
        get_split_shards(manifest, split)  # Raises if the dataset has no such split.
        extra_text = get_row_spec(manifest).extra_text
        text_columns = {*METADATA_COLUMNS, *extra_text}
        self.artworks = []
        for artwork in self._get_split_artworks(list(read_artworks(directory)), split):
            metadata = {
                name: text for name, text in artwork.metadata.items() if name in text_columns
            }
            self.artworks.append(replace(artwork, metadata=metadata))
        with open_dataset_source(
            self.recipe, manifest, has_source_override="source" in settings
        ) as source:
            self._image_files = self._get_image_files(source, is_restored=False)
        return extra_text

    def _get_split_artworks(self, selected: Sequence[Artwork], split: str) -> list[Artwork]:
        artworks = [
            artwork.with_crop(self.renderer.framing)
            for artwork in selected
            if artwork.split == split
        ]
        if not artworks:
            raise GapgenError(
                f"The {split} split is empty: none of the {len(selected):,} selected "
                "artworks belongs to it. Increase n, or use a source with more images."
            )
        return artworks

    def _get_image_files(
        self, source: CandidateProvider, *, is_restored: bool
    ) -> dict[str, ImageFile]:
        """Make the images of `artworks` readable, and return their files by SHA-256."""
        if not is_restored:
            scratch_directory = self._canvas_cache.directory
            unavailable_images = list(source.restore_artworks(self.artworks, scratch_directory))
            if unavailable_images:
                raise GapgenError(
                    f"The image {unavailable_images[0].source_id} has changed or disappeared "
                    "since it was selected."
                )
        return {artwork.sha256: source.get_image_file(artwork) for artwork in self.artworks}

    def _create_augmented_canvas(self, puzzle_name: str, sha256: str) -> Canvas:
        framing = self.renderer.framing
        photo = self._decode_photo(sha256, framing.longer_side)
        rng = RandomStreams(self.recipe.seed, f"{puzzle_name} {sha256}")("augment")
        return create_augmented_canvas(photo, framing, rng)

    def _decode_photo(self, sha256: str, min_size: int) -> Photo:
        return decode_photo(read_image_bytes(self._image_files[sha256], sha256), min_size)

    def _load_canvas(self, sha256: str) -> Canvas:
        canvas = self._canvas_cache.find_canvas(sha256)
        if canvas is None:
            canvas = self._canvas_cache.load_canvas(self._image_files[sha256], sha256)
            directory = self._canvas_cache.directory
            if not directory.is_dir() or shutil.disk_usage(directory).free > _MIN_FREE_BYTES:
                self._canvas_cache.store_canvas(sha256, canvas)
        return canvas
