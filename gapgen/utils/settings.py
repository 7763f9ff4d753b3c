"""Reading settings from TOML files, and validating them with pydantic models."""

import difflib
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from gapgen.errors import UsageError

_MAX_REPORTED_ERRORS = 5


def read_toml(path: Path) -> dict[str, Any]:
    """Return the settings in a TOML file. Keys such as `Piece-Size` become `piece_size`.

    Raises:
        UsageError: The file is unreadable or invalid, or two keys name the same setting.
    """
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path} as a UTF-8 TOML recipe: {error}") from None
    settings = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name in settings:
            raise UsageError(f"{path} sets {name} twice, in different spellings. Remove one.")
        settings[name] = value
    return settings


def validate_settings[M: BaseModel](model: type[M], settings: Mapping[str, Any]) -> M:
    """Return an instance of `model` with the field values in `settings`.

    Raises:
        UsageError: A value is invalid, or a name is not a field of `model`. The message names
            each such setting, and suggests the most similar field for an unknown name.
    """
    try:
        return model.model_validate(dict(settings), extra="forbid")
    except ValidationError as error:
        raise UsageError(format_validation_error(error, model.model_fields)) from None


def partition_settings(
    settings: Mapping[str, Any], *models: type[BaseModel]
) -> list[dict[str, Any]]:
    """Return the settings that belong to each of `models`.

    Raises:
        UsageError: A name is not a field of any model.
    """
    field_names = [name for model in models for name in model.model_fields]
    for name, value in settings.items():
        if name not in field_names:
            reason = _describe_unknown_setting(name, field_names)
            raise UsageError(f"{name} = {value!r:.60}: {reason}")
    return [
        {name: value for name, value in settings.items() if name in model.model_fields}
        for model in models
    ]


def format_validation_error(error: ValidationError, field_names: Collection[str] = ()) -> str:
    """Return one line that names the invalid fields and their values.

    Args:
        error: The error that pydantic raised.
        field_names: The names to suggest in place of an unknown one.
    """
    descriptions = [
        _describe_field_error(details, field_names)
        for details in error.errors()[:_MAX_REPORTED_ERRORS]
    ]
    return "; ".join(descriptions)


def _describe_field_error(details: Mapping[str, Any], field_names: Collection[str]) -> str:
    reason = details["msg"].removeprefix("Value error, ")
    if not details["loc"]:  # A model validator's message already names its fields.
        return reason
    name = str(details["loc"][0])
    if details["type"] == "extra_forbidden":
        reason = _describe_unknown_setting(name, field_names)
    return f"{name} = {details['input']!r:.60}: {reason}"


def _describe_unknown_setting(name: str, field_names: Collection[str]) -> str:
    if similar_names := difflib.get_close_matches(name.lower(), field_names, n=1):
        return f"no such setting. Did you mean {similar_names[0]!r}?"
    return "no such setting"
