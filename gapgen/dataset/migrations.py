"""Migrating the manifests of earlier formats. Format 1 had a recipe and no spec."""

from typing import Any

from gapgen.credits import (
    CUSTOM_IMAGES_CREDIT,
    FRACTURE_CREDIT,
    IMPORTED_IMAGES_CREDIT,
    IMPORTED_SHAPES_CREDIT,
    MET_CREDIT,
    SAMPLE_CREDIT,
    get_shapes_credit,
)
from gapgen.recipe import BUILTIN_CUTS, DATASET_PLACEHOLDER, Recipe
from gapgen.spec import SPEC_COLUMN, Credit

_IMAGE_CREDITS_BY_SOURCE = {
    "met": MET_CREDIT,
    "sample": SAMPLE_CREDIT,
    "imported": IMPORTED_IMAGES_CREDIT,
}
_SETTINGS_COPIED_TO_SPEC = ("grid", "piece_size", "distractors", "rotate", "erosion", "wear")


def migrate_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Convert the JSON content of a format 1 manifest to format 2. The shards need no change."""
    stored_settings = content["recipe"]
    recipe = Recipe(
        **{name: value for name, value in stored_settings.items() if name in Recipe.model_fields}
    )
    if recipe.cut not in BUILTIN_CUTS or recipe.effect:
        raise ValueError("Format 1 supports only the built-in cuts and effects.")
    is_imported = stored_settings["source"] == "imported"
    files = content["other_files"]
    private_files = [file for file in files if file["path"] == "skipped.csv"]
    return content | {
        "format_version": 2,
        "spec": _create_spec_fields(recipe, stored_settings),
        "images": _IMAGE_CREDITS_BY_SOURCE.get(recipe.source, CUSTOM_IMAGES_CREDIT),
        "shapes": IMPORTED_SHAPES_CREDIT if is_imported else _get_cut_credit(recipe),
        "license": recipe.license,
        "recipe": None if is_imported else _create_provenance(recipe, stored_settings),
        "canvas_revision": None if is_imported else 1,
        "names_artworks": not is_imported,
        "absent_columns": ["rows"],
        "other_files": [file for file in files if file not in private_files],
        "private_files": private_files,
    }


def migrate_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """Convert the JSON content of a format 2 manifest, whose rows have no spec, to format 3."""
    absent_columns = [*content.get("absent_columns", ()), SPEC_COLUMN]
    return content | {"format_version": 3, "absent_columns": absent_columns}


def _create_spec_fields(recipe: Recipe, stored_settings: dict[str, Any]) -> dict[str, Any]:
    uses_outline_model = recipe.cut == "grid" and recipe.shapes == "outline"
    has_altered_outlines = recipe.erosion > 0 or recipe.rotate == "free"
    return {
        **{name: stored_settings[name] for name in _SETTINGS_COPIED_TO_SPEC},
        "rows": recipe.grid,
        "frame_size": recipe.frame_size,
        "piece_count": recipe.piece_count,
        "mating": recipe.cut == "fracture",
        "lifelike": uses_outline_model and not has_altered_outlines,
    }


def _create_provenance(recipe: Recipe, stored_settings: dict[str, Any]) -> dict[str, Any]:
    """Return the source, the grid and the non-default settings, without local paths."""
    non_default_settings = {
        name: stored_settings[name]
        for name, value in recipe
        if value != Recipe.model_fields[name].default
    }
    provenance = {"source": recipe.source, "grid": recipe.grid} | non_default_settings
    provenance.pop("license", None)  # Format 2 has a separate field for it.
    if recipe.exclude:
        provenance["exclude"] = [DATASET_PLACEHOLDER] * len(recipe.exclude)
    return provenance


def _get_cut_credit(recipe: Recipe) -> Credit:
    return FRACTURE_CREDIT if recipe.cut == "fracture" else get_shapes_credit(recipe.shapes)
