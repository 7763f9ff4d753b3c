"""Derives a command's flags and help from the signature and docstring of an API function."""

import inspect
import re
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import docstring_parser
from cyclopts import Parameter

import gapgen
from gapgen.recipe import Recipe

# A sentence of a parameter's description that starts with these words is left out of the help.
_PYTHON_ONLY_SENTENCE = re.compile(r" In Python,.*?\.(?= |$)")
_HIDDEN_DEFAULTS = (None, (), "")


@dataclass(frozen=True)
class Command:
    """A command that takes the parameters of one function of the `gapgen` API."""

    function_name: str
    positional: Sequence[str] = ()
    """The parameters that are positional on the command line, in order. The rest are flags."""
    omitted: Sequence[str] = ()
    """The parameters that have no flag."""
    handler: Callable[..., int | None] | None = None
    """Receives the arguments that the user typed, by name, and returns the exit code. Its own
    named parameters add flags or replace the function's. By default the result is printed."""

    def create_function(self) -> Callable[..., int | None]:
        """Import the API function, and return a function whose signature cyclopts can parse."""
        api_function = getattr(gapgen, self.function_name)
        parameters = self._create_parameters(api_function)
        positional_parameters = [
            parameters.pop(name).replace(kind=inspect.Parameter.POSITIONAL_ONLY)
            for name in self.positional
        ]
        flags = [flag.replace(kind=inspect.Parameter.KEYWORD_ONLY) for flag in parameters.values()]
        signature = inspect.Signature([*positional_parameters, *flags])

        def run_command(*args: Any, **kwargs: Any) -> int | None:
            arguments = signature.bind(*args, **kwargs).arguments
            if self.handler:
                return self.handler(**arguments)
            print(api_function(**arguments))
            return None

        run_command.__signature__ = signature  # type: ignore[attr-defined]
        run_command.__annotations__ = {
            name: parameter.annotation for name, parameter in signature.parameters.items()
        }
        return run_command

    def _create_parameters(self, api_function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
        parameters: dict[str, inspect.Parameter] = {}
        descriptions: dict[str, str] = {}
        for function in filter(None, [api_function, self.handler]):
            parameters |= inspect.signature(function).parameters
            descriptions |= _read_descriptions(function)
        takes_recipe = Recipe.model_fields.keys() <= parameters.keys()

        def get_group(name: str) -> str:
            if name in self.positional:
                return "Arguments"
            return "Recipe" if takes_recipe and name in Recipe.model_fields else "Options"

        return {
            name: _create_flag(parameter, descriptions[name], get_group(name))
            for name, parameter in parameters.items()
            if parameter.kind is not parameter.VAR_KEYWORD and name not in self.omitted
        }


def _read_descriptions(function: Callable[..., Any]) -> dict[str, str]:
    """Return the help text of each parameter that the docstring of `function` describes."""
    docstring = docstring_parser.parse(inspect.getdoc(function) or "")
    descriptions = {}
    for entry in docstring.params:
        text = " ".join(str(entry.description).split())
        descriptions[entry.arg_name.lstrip("*")] = _PYTHON_ONLY_SENTENCE.sub("", text)
    return descriptions


def _create_flag(parameter: inspect.Parameter, help_text: str, group: str) -> inspect.Parameter:
    """Return `parameter` with its command-line type and help.

    Only typed arguments reach the API function, so the flag's default is merely displayed.
    """
    flag_type = _get_flag_type(parameter.annotation)
    default = parameter.default
    if default is parameter.empty:
        options = Parameter(help=help_text, group=group)
        return parameter.replace(annotation=Annotated[flag_type, options])
    if default is not False and default not in _HIDDEN_DEFAULTS:
        help_text += f" [default: {default}]"
    options = Parameter(help=help_text, group=group, show_default=False)
    return parameter.replace(annotation=Annotated[flag_type | None, options], default=None)


def _get_flag_type(annotation: Any) -> Any:
    """Narrow a parameter's type to what a shell can pass: paths and plug-ins arrive as text."""
    members = get_args(annotation) if get_origin(annotation) is types.UnionType else (annotation,)
    if any(get_origin(member) is Sequence for member in members):
        return list[str]
    if any(member in (str, Path, Any) for member in members):
        return str
    return annotation
