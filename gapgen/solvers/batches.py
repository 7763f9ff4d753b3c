"""Batches of training puzzles, read from a dataset or generated from a source.

A batch depends only on the step index, so a resumed run receives the same batches.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from gapgen.artwork import Artwork
from gapgen.dataset.location import open_dataset
from gapgen.dataset.reader import MemoryMappedRows, get_split_shards, read_artworks
from gapgen.dataset.schema import decode_row
from gapgen.framing import Framing
from gapgen.images.augment import create_augmented_canvas
from gapgen.images.canvas import CANVAS_REVISION, Canvas
from gapgen.images.duplicates.fingerprints import FINGERPRINT_DECODE_SIZE, compute_fingerprint
from gapgen.puzzle import Puzzle
from gapgen.recipe import Recipe, create_recipe
from gapgen.render.distractors import select_distractor_sources
from gapgen.render.pipeline import render_puzzle
from gapgen.render.recipe_validation import validate_recipe
from gapgen.render.renderer import Renderer
from gapgen.solvers.contamination import read_split_fingerprints
from gapgen.spec import Spec
from gapgen.utils.hashing import RandomStreams, hash_values
from gapgen.utils.plugins import hash_code, is_plugin_reference, resolve_plugin
from gapgen.utils.progress import logger
from gapgen.vae.saved_model import SHIPPED_SHAPE_MODELS
from gapgen.vae.shapes import hash_shapes

REUSE_BLOCK_SIZE = 100
"""The number of consecutive batches that are repeated together before new ones are cut."""


class BatchSource(Protocol):
    """The training data or the validation data of one run."""

    spec: Spec
    provenance: dict[str, Any] | None
    """The recipe of the puzzles as JSON values, if they have one."""
    artworks: list[Artwork]
    """The artworks of the split."""
    epoch_size: int
    """The number of puzzles in an epoch."""
    content_hash: str
    """A hash that, with the other hashes and `provenance`, identifies the sequence of puzzles."""
    shapes_hash: str | None
    """The hash of the user's shape models or outlines, if the puzzles are cut with any."""
    plugin_hashes: dict[str, str]
    """The code hash of each user-defined source, cut and effect, by its role."""
    reuse_count: int
    """The number of steps that use each batch."""

    def get_batch(self, step: int, batch_size: int, share: range | None = None) -> list[Puzzle]:
        """Return the puzzles of `step` at the indices `share`, or by default all of them."""
        ...

    def get_spec(self, step: int) -> Spec:
        """Return the spec of the puzzles of `step`."""
        ...

    def load_fingerprints(self) -> np.ndarray | None:
        """Return the fingerprints of `artworks`, or None if there are none."""
        ...


class DatasetBatches:
    """The memory-mapped `split` of a dataset, shuffled in each epoch."""

    def __init__(self, dataset: Path | str, seed: int, split: str = "train") -> None:
        self._seed = seed
        self._split = split
        self.reuse_count = 1
        self._directory, self._manifest = open_dataset(dataset, shards=split)
        if self._manifest.leak and split == "train":
            logger.warning(self._manifest.leak_warning)
        shards = get_split_shards(self._manifest, split)
        self._rows = MemoryMappedRows(self._directory, shards)
        self.spec = self._manifest.spec
        self.provenance = self._manifest.recipe
        self.artworks = [
            artwork for artwork in read_artworks(self._directory) if artwork.split == split
        ]
        self.epoch_size = len(self._rows)
        self.content_hash = hash_values(seed, [shard.sha256 for shard in shards])
        self.shapes_hash: str | None = None
        self.plugin_hashes: dict[str, str] = {}

    def get_batch(self, step: int, batch_size: int, share: range | None = None) -> list[Puzzle]:
        row_indices = _sample_indices(self._seed, self.epoch_size, step, batch_size)
        return [decode_row(self._rows[row_indices[index]]) for index in share or range(batch_size)]

    def get_spec(self, step: int) -> Spec:
        return self.spec

    def load_fingerprints(self) -> np.ndarray | None:
        return read_split_fingerprints(self._directory, self._manifest, self._split)


class GeneratedBatches:
    """Puzzles with new cuts of the artworks in one split of a source.

    Args:
        recipe: The source and the puzzle settings.
        recipe_overrides: Each batch applies one of these to `recipe`, at random. May be empty.
        reuse_count: The number of steps that use each batch.
        split: The split to use. The train split also gets new crops and colours.
    """

    def __init__(
        self,
        recipe: Recipe,
        recipe_overrides: Sequence[dict[str, Any]] = (),
        reuse_count: int = 1,
        split: str = "train",
    ) -> None:
        # This imports torch, which the workers of `DatasetBatches` do not need.
        from gapgen.builder.endless_puzzles import EndlessPuzzles

        self._seed = recipe.seed
        self._split = split
        self.reuse_count = reuse_count
        recipes = [create_recipe(recipe, **overrides) for overrides in recipe_overrides or [{}]]
        validate_recipe(recipe, recipes)
        self._renderers = [Renderer.from_recipe(variant).for_split(split) for variant in recipes]
        self._split_puzzles = EndlessPuzzles(recipe, split=split)
        self.spec = self._split_puzzles.spec
        self.provenance: dict[str, Any] | None = recipe.get_provenance()
        self.artworks = self._split_puzzles.artworks
        self.epoch_size = len(self.artworks)
        self.content_hash = hash_values(
            bool(recipe_overrides),
            [artwork.sha256 for artwork in self.artworks],
            self._split_puzzles.renderer.hash_plugins(),
            CANVAS_REVISION,
        )
        self.shapes_hash = _hash_custom_shapes(recipes)
        self.plugin_hashes = _hash_plugins(recipe, self._renderers)

    def get_batch(self, step: int, batch_size: int, share: range | None = None) -> list[Puzzle]:
        batch_index = self._get_batch_index(step)
        renderer = self._select_renderer(batch_index)
        artwork_indices = _sample_indices(self._seed, self.epoch_size, batch_index, batch_size)
        return [
            self._render_puzzle(renderer, artwork_indices[index], batch_index, index)
            for index in share or range(batch_size)
        ]

    def get_spec(self, step: int) -> Spec:
        return self._select_renderer(self._get_batch_index(step)).spec

    def load_fingerprints(self) -> np.ndarray:
        photos = (
            self._split_puzzles.read_photo(index, FINGERPRINT_DECODE_SIZE)
            for index in range(len(self.artworks))
        )
        return np.stack([compute_fingerprint(photo) for photo in photos])

    def _get_batch_index(self, step: int) -> int:
        block_index = step // (REUSE_BLOCK_SIZE * self.reuse_count)
        return block_index * REUSE_BLOCK_SIZE + step % REUSE_BLOCK_SIZE

    def _create_streams(self, name: str) -> RandomStreams:
        """Return random streams that no other split shares, so that none repeats a cut."""
        prefix = "" if self._split == "train" else f"{self._split} "
        return RandomStreams(self._seed, prefix + name)

    def _select_renderer(self, batch_index: int) -> Renderer:
        rng = self._create_streams(f"step {batch_index}")("vary")
        return self._renderers[rng.integers(len(self._renderers))]

    def _render_puzzle(
        self, renderer: Renderer, artwork_index: int, batch_index: int, puzzle_index: int
    ) -> Puzzle:
        """Render one puzzle, independently of the others in its batch."""
        streams = self._create_streams(f"step {batch_index} puzzle {puzzle_index}")
        create_canvas = partial(
            self._create_canvas, framing=renderer.framing, rng=streams("augment")
        )
        distractor_indices = select_distractor_sources(
            renderer.recipe, range(len(self.artworks)), artwork_index, batch_index
        )[: renderer.recipe.distractors]
        distractor_loaders = [partial(create_canvas, index) for index in distractor_indices]
        return render_puzzle(create_canvas(artwork_index), renderer, streams, distractor_loaders)

    def _create_canvas(
        self, artwork_index: int, framing: Framing, rng: np.random.Generator
    ) -> Canvas:
        photo = self._split_puzzles.read_photo(artwork_index, framing.longer_side)
        if self._split != "train":
            return Canvas.from_photo(photo, framing)
        return create_augmented_canvas(photo, framing, rng)


def _hash_custom_shapes(recipes: Sequence[Recipe]) -> str | None:
    names = dict.fromkeys(recipe.shapes for recipe in recipes)
    hashes = [hash_shapes(name) for name in names if name not in (*SHIPPED_SHAPE_MODELS, "square")]
    return hash_values(hashes) if hashes else None


def _hash_plugins(recipe: Recipe, renderers: Sequence[Renderer]) -> dict[str, str]:
    """Return one hash for each role that a user-defined plug-in has in any of `renderers`."""
    hashes_by_role = defaultdict(list)
    for renderer in renderers:
        for role, code_hash in renderer.hash_plugins().items():
            hashes_by_role[role].append(code_hash)
    source = recipe.source
    if isinstance(source, str) and is_plugin_reference(source):
        source = resolve_plugin("source", source, {})
    if hasattr(source, "images"):
        source_class = source if isinstance(source, type) else type(source)
        hashes_by_role["source"].append(hash_code(source_class))
    return {role: hash_values(hashes) for role, hashes in hashes_by_role.items()}


def _sample_indices(seed: int, epoch_size: int, batch_index: int, batch_size: int) -> list[int]:
    """Return the item indices of one batch, which can span the end of an epoch."""
    item_indices = []
    for sample_index in range(batch_index * batch_size, (batch_index + 1) * batch_size):
        epoch, offset = divmod(sample_index, epoch_size)
        item_indices.append(int(_get_epoch_permutation(seed, epoch_size, epoch)[offset]))
    return item_indices


@lru_cache(maxsize=2)
def _get_epoch_permutation(seed: int, epoch_size: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(epoch_size)
