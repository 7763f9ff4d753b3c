"""Loading, hashing and pickling of plug-ins: user-defined sources, cuts, effects and solvers."""

import inspect
import io
import pickle
import pkgutil
import re
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from gapgen.errors import UsageError
from gapgen.utils.hashing import hash_bytes, hash_file, hash_values

_PLUGIN_REFERENCE = re.compile(r"(?!hf:)[A-Za-z_][\w.]*:[A-Za-z_<][\w.<>]*")
_LIBRARY_DIRECTORIES = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
_PRIVATE_CONSTANT_TYPES = (int, float, str, tuple, property, staticmethod, classmethod)
_HASH_PICKLE_PROTOCOL = 4  # Manifests store code hashes, so the protocol must not vary.


def is_plugin_reference(name: str) -> bool:
    """Return whether `name` has the form `module:Class` and is not a path with a drive letter."""
    return bool(_PLUGIN_REFERENCE.fullmatch(name)) and not Path(name).drive


def resolve_plugin(kind: str, plugin: Any, builtin_references: Mapping[str, str]) -> Any:
    """Import and return the object that `plugin` names. A non-string is returned unchanged.

    Args:
        kind: The type of plug-in, such as "solver", for error messages.
        plugin: The name of a built-in, a `module:Class` reference, a class or an instance.
            Modules are also searched for in the working directory.
        builtin_references: The `module:Class` reference of each built-in name.

    Raises:
        UsageError: The name is unknown, or the import fails.
    """
    if not isinstance(plugin, str):
        return plugin
    if plugin in builtin_references:
        return pkgutil.resolve_name(builtin_references[plugin])
    if not is_plugin_reference(plugin):
        expected = "a module:Class reference"
        if builtin_references:
            expected = f"{', '.join(builtin_references)} or {expected}"
        raise UsageError(f"There is no {kind} {plugin!r}. Expected {expected}.")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(plugin)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"Cannot load the {kind} {plugin}: {error}") from None


def instantiate_plugin(kind: str, plugin: Any, method_name: str, signature: str) -> Any:
    """Return `plugin` if it is an instance, or a new instance if it is a class.

    Args:
        kind: The type of plug-in, such as "solver", for error messages.
        plugin: A class or an instance.
        method_name: The method that the plug-in's protocol requires.
        signature: That method's parameters, such as "(task, rng)", for error messages.

    Raises:
        UsageError: The method is missing, or the constructor requires arguments.
    """
    name = get_qualified_name(plugin)
    is_class = isinstance(plugin, type)
    # `dir` omits the metaclass's attributes, such as the `__call__` that every class has.
    has_method = hasattr(plugin, method_name) and (not is_class or method_name in dir(plugin))
    if not has_method:
        raise UsageError(f"{name} is not a {kind}: it has no method {method_name}{signature}.")
    if not is_class:
        return plugin
    try:
        return plugin()
    except TypeError as error:
        raise UsageError(
            f"Cannot instantiate {name} without arguments ({error}). Give its parameters default "
            "values, or pass an instance in Python."
        ) from None


def get_qualified_name(value: Any) -> str:
    """Return the `module:name` of a class or a function, or of an instance's class."""
    definition = _get_definition(value)
    return f"{definition.__module__}:{definition.__qualname__}"


def hash_code(plugin: Any) -> str:
    """Hash the state and code of `plugin`, and the user-defined functions and constants it uses.

    Installed libraries contribute only their names. Files that the code opens are not hashed.

    Raises:
        UsageError: `plugin` cannot be pickled.
    """
    buffer = io.BytesIO()
    try:
        _CodePickler(buffer).dump((plugin, _read_module_source(_get_defining_module(plugin))))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{get_qualified_name(plugin)} cannot be pickled for workers: {error}"
        ) from None
    return hash_bytes(buffer.getvalue())


def hash_model_class(model_class: type) -> str:
    """Hash a class as `hash_code` does, but also its private constants, and never fail.

    Training sends no class to a worker, so its code may use objects that cannot be pickled.
    """
    buffer = io.BytesIO()
    source = _read_module_source(_get_defining_module(model_class))
    _ModelClassPickler(buffer).dump((model_class, source))
    return hash_bytes(buffer.getvalue())


def is_builtin_class(cls: type) -> bool:
    """Return whether gapgen defines `cls`."""
    return cls.__module__.partition(".")[0] == "gapgen"


def hash_builtin_code(cls: type) -> str:
    """Hash the modules of each gapgen package that defines `cls` or one of its base classes."""
    directories = {
        Path(inspect.getfile(base)).parent for base in cls.__mro__ if is_builtin_class(base)
    }
    paths = sorted(path for directory in directories for path in directory.glob("*.py"))
    return hash_values([hash_file(path) for path in paths])


def register_pickle_by_value(plugin: Any) -> None:
    """Make cloudpickle embed the user's module of `plugin`, which a cluster may not have."""
    module = _get_defining_module(plugin)
    if module and _is_user_module(module) and module.__name__ != "__main__":
        cloudpickle.register_pickle_by_value(module)


class _CodePickler(pickle.Pickler):
    """Serialises code by its content, for hashing. The output cannot be unpickled.

    File names and line numbers are omitted, so a class in a notebook also has a stable hash.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, _HASH_PICKLE_PROTOCOL)
        self._visited_ids: set[int] = set()

    def reducer_override(self, value: Any) -> Any:
        """Replace objects that `pickle` does not support with tuples of their content."""
        content: tuple[Any, ...]
        if isinstance(value, CodeType):
            content = (value.co_code, value.co_names, value.co_consts)
        elif isinstance(value, ModuleType):
            source = _read_module_source(value) if _is_user_module(value) else b""
            content = (value.__name__, source)
        elif isinstance(value, property):
            content = (value.fget,)
        elif isinstance(value, staticmethod | classmethod):
            content = (value.__func__,)
        else:
            return NotImplemented
        return tuple, (content,)

    def persistent_id(self, value: Any) -> Any:
        """Return a deterministic substitute for a set, class or function, and otherwise None."""
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if not isinstance(value, type | FunctionType):
            return None
        if id(value) in self._visited_ids or not _is_user_module(sys.modules.get(value.__module__)):
            return get_qualified_name(value)
        self._visited_ids.add(id(value))
        return _describe_class(value) if isinstance(value, type) else _describe_function(value)


class _ModelClassPickler(_CodePickler):
    """Also serialises tensors and private constants, and only the type of an unpicklable object."""

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented or isinstance(value, type | FunctionType):
            return reduced
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):  # Its pickle contains a memory address.
            return tuple, ((str(value.dtype), value.tolist()),)
        if "__wrapped__" in getattr(value, "__dict__", ()):  # Such as a `functools.cache`.
            return tuple, ((value.__wrapped__,),)
        if isinstance(value, BuiltinFunctionType):
            return str, (value.__qualname__,)
        try:
            value.__reduce_ex__(_HASH_PICKLE_PROTOCOL)
        except pickle.PicklingError, TypeError, RuntimeError, ValueError:
            return str, (get_qualified_name(value),)
        return NotImplemented

    def persistent_id(self, value: Any) -> Any:
        description = super().persistent_id(value)
        if isinstance(value, type) and isinstance(description, list):
            description += [
                (name, member)
                for name, member in vars(value).items()
                if name.startswith("_")
                and not name.startswith("__")
                and isinstance(member, _PRIVATE_CONSTANT_TYPES)
            ]
        return description


def _describe_class(cls: type) -> list[Any]:
    members = [
        (name, member)
        for name, member in vars(cls).items()
        # The code of `__annotate__` contains the class's position in its file.
        if not name.startswith("__annotate")
        and (not name.startswith("_") or isinstance(member, FunctionType))
    ]
    return [get_qualified_name(cls), cls.__bases__, members]


def _describe_function(function: FunctionType) -> list[Any]:
    referenced_names = sorted(_collect_referenced_names(function.__code__))
    global_values = [function.__globals__.get(name) for name in referenced_names]
    closure_values = [cell.cell_contents for cell in function.__closure__ or ()]
    return [
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        closure_values,
        global_values,
    ]


def _collect_referenced_names(code: CodeType) -> set[str]:
    """Return the global and attribute names in `code` and in its nested functions."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _collect_referenced_names(constant)
    return names


def _get_definition(value: Any) -> type | FunctionType:
    return value if isinstance(value, type | FunctionType) else type(value)


def _get_defining_module(value: Any) -> ModuleType | None:
    return sys.modules.get(_get_definition(value).__module__)


def _is_user_module(module: ModuleType | None) -> bool:
    """Return whether `module` belongs to neither Python, gapgen nor an installed library."""
    if module is None or module.__name__ == "__main__":
        return True
    filename = getattr(module, "__file__", None)
    if filename is None or module.__name__.partition(".")[0] == "gapgen":
        return False
    return not any(Path(filename).is_relative_to(directory) for directory in _LIBRARY_DIRECTORIES)


def _read_module_source(module: ModuleType | None) -> bytes:
    """Return the content of the module's file, or b"" if it has none or is `__main__`.

    A script is excluded because most of its code is unrelated to the plug-ins that it defines.
    """
    if module is None or module.__name__ == "__main__":
        return b""
    filename = getattr(module, "__file__", None)
    if not filename or not Path(filename).is_file():
        return b""
    return Path(filename).read_bytes()
