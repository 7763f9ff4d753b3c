"""The recipe and the source of a built dataset, for cutting new puzzles from its artworks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gapgen.builder.rebuild import open_original_source, restore_recipe
from gapgen.dataset.card.provenance import get_custom_settings
from gapgen.dataset.location import parse_hub_name
from gapgen.dataset.manifest import Manifest
from gapgen.errors import UsageError
from gapgen.recipe import RENDER_SETTINGS, Recipe, create_recipe, list_shipped_recipes
from gapgen.sources.provider import CandidateProvider

_OVERRIDABLE_SETTINGS = {"source", "seed", *RENDER_SETTINGS}


def is_dataset_reference(recipe: Path | str) -> bool:
    """Return whether `recipe` names a dataset, and not a TOML file or a shipped recipe."""
    path = Path(recipe).expanduser()
    if path.is_dir():
        return str(recipe) not in list_shipped_recipes()
    return path.suffix != ".toml" and parse_hub_name(recipe) is not None


def create_dataset_recipe(manifest: Manifest, settings: Mapping[str, Any]) -> Recipe:
    """Return the recipe in `manifest`, overridden by `settings`.

    Raises:
        UsageError: The dataset was imported, a setting would select other artworks, or the
            dataset's custom source, shapes, cut or effect is missing from `settings`.
    """
    if manifest.recipe is None:
        raise UsageError(
            "An imported dataset has no source images to cut new puzzles from. Use StoredPuzzles."
        )
    if fixed_names := settings.keys() - _OVERRIDABLE_SETTINGS:
        raise UsageError(
            f"With a dataset, only {', '.join(sorted(_OVERRIDABLE_SETTINGS))} can be set, got "
            f"{', '.join(sorted(fixed_names))}. To keep only its splits, pass it as splits_from."
        )
    custom_settings = get_custom_settings(manifest)
    for name, recorded_value in custom_settings.items():
        if settings.get(name) is None:
            raise UsageError(
                f"The dataset was built with a custom {name} ({recorded_value}), whose location "
                f"it does not record. Pass {name}=... as well."
            )
    restored_names = {"source", *custom_settings}
    recipe = restore_recipe(manifest, {name: settings.get(name) for name in restored_names})
    overrides = {name: value for name, value in settings.items() if name not in restored_names}
    return create_recipe(recipe, **overrides)


@contextmanager
def open_dataset_source(
    recipe: Recipe, manifest: Manifest, *, has_source_override: bool
) -> Iterator[CandidateProvider]:
    """Open the source of a dataset's artworks, whose URLs are not trusted."""
    with open_original_source(recipe, manifest, has_source_override=has_source_override) as source:
        source.block_private_addresses()
        yield source
