"""The datasets of a sweep: test splits of the same artworks, with different build settings."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from gapgen.artwork import HELD_OUT_PERCENT
from gapgen.builder.dataset_builder import DatasetBuilder, StoredSelection
from gapgen.builder.provenance import Provenance
from gapgen.builder.selection.cache import get_cached_selection
from gapgen.builder.selection.quotas import DEFAULT_SPLIT_WEIGHTS
from gapgen.dataset.manifest import ARTWORKS_FILENAME
from gapgen.dataset.workspace import Workspace
from gapgen.errors import GapgenError, UsageError
from gapgen.recipe import RENDER_SETTINGS, Recipe, create_recipe
from gapgen.render.renderer import Renderer
from gapgen.sources.provider import CandidateProvider
from gapgen.utils.executors import WorkerPool
from gapgen.utils.hashing import hash_file, hash_values

_MAX_VARIANTS = 200
_VARIABLE_SETTINGS = {
    *RENDER_SETTINGS,
    "grid",
    "pieces",
    "mean_pieces",
    "piece_size",
    "fit",
    "seed",
}
_ABSOLUTE_PATH = re.compile(r"(\w+:)*[/\\~]")  # with an optional drive, or a prefix such as `real:`
_MAX_SLUG_LENGTH = 50
_SLUG_HASH_LENGTH = 4


@dataclass(frozen=True)
class Variant:
    """One combination of the varied settings.

    Attributes:
        settings: The value of each varied setting, without local paths and objects.
        recipe: The complete settings.
    """

    settings: dict[str, Any]
    recipe: Recipe

    @property
    def name(self) -> str:
        """The settings as text, such as `grid=3, erosion=2`."""
        return ", ".join(f"{key}={format_setting(value)}" for key, value in self.settings.items())

    @property
    def directory_name(self) -> str:
        """The name of the variant's dataset directory."""
        return create_filename(self.name)


def create_filename(text: str) -> str:
    """Return a portable filename for `text`. A hash distinguishes texts with the same slug."""
    slug = re.sub(r"[^A-Za-z0-9]+", "-", text)[:_MAX_SLUG_LENGTH]
    return f"{slug}-{hash_values(text)[:_SLUG_HASH_LENGTH]}"


def create_variants(base_recipe: Recipe, vary: Mapping[str, Sequence[Any]]) -> list[Variant]:
    """Return every combination of the values in `vary`. The last setting changes fastest."""
    vary = {name.strip().replace("-", "_"): values for name, values in vary.items()}
    _validate_varied_settings(vary)
    variants = []
    for values in product(*vary.values()):
        recipe = create_recipe(base_recipe, only="test", **dict(zip(vary, values, strict=True)))
        display_values = recipe.get_provenance() | {"shapes": Path(recipe.shapes).name}
        settings = {name: display_values.get(name, getattr(recipe, name)) for name in vary}
        variants.append(Variant(settings, recipe))

    variant_names = set()
    for variant in variants:
        if variant.name in variant_names:
            raise UsageError(
                f"Two variants have the name {variant.name!r}, because two --vary values are the "
                "same or have the same name. Remove or rename one."
            )
        variant_names.add(variant.name)
    return variants


def select_shared_artworks(
    base_recipe: Recipe,
    variants: Sequence[Variant],
    source: CandidateProvider,
    pool: WorkerPool,
    cache_directory: Path,
) -> Path:
    """Select the test artworks that all variants share, and return the directory that lists them.

    The artworks are large enough for the largest canvas. `base_recipe.n` counts test puzzles.

    Raises:
        GapgenError: The test split has too few artworks.
    """
    default_count = None
    if source.default_n:
        default_count = source.default_n * HELD_OUT_PERCENT // 100
    test_count = base_recipe.get_puzzle_count(default_count)

    total_count: int | str = "all"
    if test_count and source.is_remote:  # Download only until the test split is large enough.
        total_count = _estimate_total_count(test_count, base_recipe, source)
    largest_recipe = max((variant.recipe for variant in variants), key=_get_canvas_area)
    selection = get_cached_selection(
        create_recipe(largest_recipe, n=total_count, seed=base_recipe.seed),
        source,
        cache_directory,
        lambda: nullcontext(pool),
        max_puzzles=test_count or None,
        is_pinned=True,
    )

    available_count = sum(artwork.puzzles for artwork in selection.artworks)
    if test_count and available_count < test_count:
        raise GapgenError(
            f"The source yields only {available_count:,} test puzzles, but n is {test_count:,}. "
            "Decrease --n, or increase --per-image."
        )
    return selection.directory


def build_variant(
    variant: Variant,
    selection_directory: Path,
    source: CandidateProvider,
    pool: WorkerPool,
    output_directory: Path,
    overwrite: bool,
) -> None:
    """Build the dataset of `variant` from the artworks in `selection_directory`, or resume it."""
    renderer = Renderer.from_recipe(variant.recipe)
    provenance = Provenance.from_recipe(variant.recipe, renderer, source)
    # Recording the shared selection makes a dataset stale when the selection changes.
    selection_hash = hash_file(selection_directory / ARTWORKS_FILENAME)
    related_dataset_hashes = [*provenance.related_dataset_hashes, selection_hash]
    DatasetBuilder(
        recipe=variant.recipe,
        renderer=renderer,
        source=source,
        provenance=replace(provenance, related_dataset_hashes=related_dataset_hashes),
        pool=pool,
        workspace=Workspace.from_output(output_directory),
        overwrite=overwrite,
        stored_selection=StoredSelection(selection_directory),
    ).build_dataset()


def _validate_varied_settings(vary: Mapping[str, Sequence[Any]]) -> None:
    if not vary or any(isinstance(values, str) or len(values) == 0 for values in vary.values()):
        raise UsageError(
            "vary must give at least one setting a list of values, such as --vary erosion=0,2,4, "
            f"got {vary!r:.100}."
        )
    if fixed_names := vary.keys() - _VARIABLE_SETTINGS:
        raise UsageError(
            f"A sweep cannot vary {min(fixed_names)!r}. "
            f"The variable settings are {', '.join(sorted(_VARIABLE_SETTINGS))}."
        )
    variant_count = math.prod(len(values) for values in vary.values())
    if variant_count > _MAX_VARIANTS:
        raise UsageError(
            f"vary has {variant_count:,} combinations, but the limit is {_MAX_VARIANTS}."
        )


def _estimate_total_count(test_count: int, recipe: Recipe, source: CandidateProvider) -> int:
    """Return the `n` for which the test split has `test_count` puzzles."""
    if recipe.splits == "test":
        return test_count
    split_weights = source.get_split_sizes() or DEFAULT_SPLIT_WEIGHTS
    puzzles_per_test_puzzle = sum(split_weights.values()) / split_weights.get("test", 1)
    return math.ceil(test_count * puzzles_per_test_puzzle)


def _get_canvas_area(recipe: Recipe) -> int:
    return recipe.framing.width * recipe.framing.height


def format_setting(value: Any) -> str:
    """Return the display text of a setting's value, which contains no absolute path."""
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, list | tuple):
        return " ".join(value)
    text = str(value)
    if _ABSOLUTE_PATH.match(text):
        # The name enters results and tables. The hash distinguishes paths with the same last part.
        return f"{Path(text).name}-{hash_values(text)[:_SLUG_HASH_LENGTH]}"
    return text
