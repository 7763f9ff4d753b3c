"""Finding the settings of a recorded recipe that `rebuild` cannot restore by itself."""

from gapgen.dataset.manifest import DatasetSettings
from gapgen.recipe import BUILTIN_CUTS, BUILTIN_SOURCES
from gapgen.utils.hub_names import is_pinned_name
from gapgen.vae.saved_model import SHIPPED_SHAPE_MODELS

_BUILTIN_VALUES_BY_SETTING = {
    "source": BUILTIN_SOURCES,
    "shapes": (*SHIPPED_SHAPE_MODELS, "square"),
    "cut": BUILTIN_CUTS,
    "effect": (),
}


def get_custom_settings(settings: DatasetSettings) -> dict[str, str]:
    """Return the recorded value of each setting that refers to the author's files or code.

    A user must pass these settings to `rebuild`.
    """
    recipe = settings.recipe or {}
    custom_settings = {}
    for name, builtin_values in _BUILTIN_VALUES_BY_SETTING.items():
        value = recipe.get(name)
        if value and str(value) not in builtin_values:
            custom_settings[name] = format_setting_value(value)
    if _has_downloadable_source(settings):
        custom_settings.pop("source", None)
    if is_pinned_name(str(recipe.get("shapes"))):
        del custom_settings["shapes"]
    return custom_settings


def format_setting_value(value: object) -> str:
    """Format a recorded setting, joining the items of a list with commas."""
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _has_downloadable_source(settings: DatasetSettings) -> bool:
    """Return whether the images came from a Hub dataset or from a table of URLs."""
    source = str((settings.recipe or {}).get("source"))
    catalog = settings.origin.catalog
    return catalog == "urls" or (catalog == "hf" and source.startswith("hf:"))
