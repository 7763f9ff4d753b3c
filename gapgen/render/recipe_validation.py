"""Rejection of settings that have no effect, and of recipes that cannot be cut.

These checks apply to the settings that a user requests. They are not validators of `Recipe`,
because a recipe that a dataset or a model has stored must remain readable and rebuildable.
"""

import re
from collections.abc import Sequence

from gapgen.recipe import BUILTIN_CUTS, BUILTIN_SOURCES, Recipe, reject_settings
from gapgen.utils.plugins import is_plugin_reference

_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tgz|tar(\.(gz|bz2|xz|zst))?)$", re.IGNORECASE)
_MET_NAMES = ("met", BUILTIN_SOURCES["met"])
_FRACTURE_NAMES = ("fracture", BUILTIN_CUTS["fracture"])


def validate_recipe(recipe: Recipe, variants: Sequence[Recipe] = ()) -> None:
    """Raise `UsageError` if a setting of `recipe` has no effect, or the recipe cannot be cut.

    Args:
        recipe: The requested settings.
        variants: The recipes that a sweep or a training mix renders in place of `recipe`.
    """
    _validate_source_settings(recipe)
    validate_cut_settings(recipe, variants)


def validate_cut_settings(recipe: Recipe, variants: Sequence[Recipe] = ()) -> None:
    """Run the checks of `validate_recipe` that do not involve the source."""
    variants = variants or [recipe]
    fracture_variants = [
        variant for variant in variants if variant.get_provenance().get("cut") in _FRACTURE_NAMES
    ]
    # A user-defined cut may read `recipe.shapes`.
    if len(fracture_variants) == len(variants):
        reject_settings(recipe, ["shapes"], "with cut='fracture', which generates its own shapes")
    for variant in fracture_variants:
        from gapgen.render.cuts.fracture import validate_loose_erosion  # Slow to import.

        validate_loose_erosion(variant)


def _validate_source_settings(recipe: Recipe) -> None:
    source = recipe.source
    source_name = recipe.get_provenance()["source"]
    context = f"with source={source if isinstance(source, str) else source_name!r}"
    if source_name not in _MET_NAMES:
        reject_settings(recipe, ["catalog", "image_size"], f"{context}, which is not the Met")
    if source_name in BUILTIN_SOURCES or source_name in BUILTIN_SOURCES.values():
        reject_settings(recipe, ["image_column"], f"{context}, which has no columns to select")
        if source_name not in _MET_NAMES:
            reject_settings(recipe, ["keep_column"], f"{context}, which has no further columns")
    elif not _may_have_image_columns(recipe, source_name):
        reject_settings(recipe, ["image_column"], f"{context}, which has no image columns")


def _may_have_image_columns(recipe: Recipe, source_name: str) -> bool:
    """Return False for a list of paths, an archive or a plug-in. A directory may hold tables."""
    source = recipe.source
    if not isinstance(source, str):
        return source_name.startswith("datasets.")
    if source.startswith("hf:"):
        return True
    return not _ARCHIVE_SUFFIX.search(source) and not is_plugin_reference(source)
