"""Shows the fields of settings models as keywords of the functions that take `**settings`."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, get_args, get_type_hints

from pydantic import BaseModel

_SETTINGS_ENTRY = "**settings:"
_DOCSTRING_WIDTH = 92


def document_settings[T: Callable[..., Any]](*models: type[BaseModel]) -> Callable[[T], T]:
    """Expand `**settings` in a signature and docstring, for `help`, notebooks and the CLI.

    The decorated function or class annotates `**settings` with `Unpack` of a `TypedDict`, which
    gives each keyword's type. `models` give the defaults and descriptions. The `**settings` entry
    must be the last one under `Args:`.
    """
    fields = {name: field for model in models for name, field in model.model_fields.items()}

    def expand_settings(target: T) -> T:
        signature = inspect.signature(target)
        *parameters, settings_parameter = signature.parameters.values()
        (keywords_type,) = get_args(settings_parameter.annotation)
        keyword_types = get_type_hints(keywords_type)
        parameters += [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=field.default,
                annotation=keyword_types[name],
            )
            for name, field in fields.items()
        ]
        target.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        if target.__doc__:  # `python -OO` removes docstrings.
            descriptions = {name: field.description for name, field in fields.items()}
            target.__doc__ = _replace_settings_entry(inspect.cleandoc(target.__doc__), descriptions)
        return target

    return expand_settings


def _replace_settings_entry(docstring: str, descriptions: dict[str, str | None]) -> str:
    before_entry, _, from_entry = docstring.partition(f"    {_SETTINGS_ENTRY}")
    _, separator, later_sections = from_entry.partition("\n\n")
    entries = [
        textwrap.fill(
            f"{name}: {description}",
            _DOCSTRING_WIDTH,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
            break_on_hyphens=False,
        )
        for name, description in descriptions.items()
    ]
    return before_entry + "\n".join(entries) + separator + later_sections
