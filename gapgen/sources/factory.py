"""Creation of the candidate provider for a recipe's `source` setting.

Remote sources and the `datasets` library are imported on first use, because they are slow to load.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from gapgen.errors import UsageError
from gapgen.recipe import BUILTIN_SOURCES, Recipe
from gapgen.sources.arrow import DatasetsSource, has_image_column
from gapgen.sources.collection import CollectionSource
from gapgen.sources.directory import PathListSource, is_gapgen_output, list_directory
from gapgen.sources.local_provider import SUPPORTED_SOURCES_HINT, LocalProvider
from gapgen.sources.members import CONTAINER_ROLES, get_role
from gapgen.sources.protocol import Source
from gapgen.sources.provider import CandidateProvider
from gapgen.utils.plugins import (
    hash_code,
    instantiate_plugin,
    is_plugin_reference,
    register_pickle_by_value,
    resolve_plugin,
)
from gapgen.utils.progress import logger

_TEXT_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz")
_SAVE_TO_DISK_FILENAMES = ("dataset_dict.json", "state.json")


@contextmanager
def open_source(recipe: Recipe) -> Iterator[CandidateProvider]:
    """Provide the candidates of `recipe.source`, and close the provider on exit."""
    source = _create_source(recipe)
    provider = source if isinstance(source, CandidateProvider) else LocalProvider(source, recipe)
    is_user_plugin = not type(source).__module__.startswith("gapgen.")
    if is_user_plugin:
        register_pickle_by_value(source)
        provider.code_hash = hash_code(type(source))
    with closing(provider):
        yield provider


def _create_source(recipe: Recipe) -> Source | CandidateProvider:
    setting = recipe.source
    if isinstance(setting, list | tuple):
        return PathListSource(setting, recipe.keep_column)
    if type(setting).__module__.startswith("datasets."):
        return DatasetsSource(setting, recipe.image_column, recipe.keep_column, follow_paths=True)
    if isinstance(setting, str):
        if setting.startswith("hf:"):
            from gapgen.sources.huggingface import create_hub_provider

            return create_hub_provider(recipe)
        if setting not in BUILTIN_SOURCES and not is_plugin_reference(setting):
            return _create_path_source(Path(setting), recipe)
        if setting in BUILTIN_SOURCES and Path(setting).is_dir():
            logger.warning(
                f"--source {setting} selects the built-in source. To use the directory of that "
                f"name, pass --source ./{setting}."
            )
    plugin = resolve_plugin("source", setting, BUILTIN_SOURCES)
    if isinstance(plugin, type) and issubclass(plugin, CandidateProvider):
        return plugin(recipe)  # type: ignore[call-arg]
    return instantiate_plugin("source", plugin, "images", "()")


def _create_path_source(path: Path, recipe: Recipe) -> Source | CandidateProvider:
    if path.is_dir():
        return _create_directory_source(path, recipe)
    if not path.is_file():
        raise UsageError(
            f"The source {path} is not a directory or a file. {SUPPORTED_SOURCES_HINT}"
        )
    if _is_url_table(path):
        from gapgen.sources.url_table import UrlTableProvider

        return UrlTableProvider({path: ""}, recipe)
    if get_role(path.name) not in CONTAINER_ROLES:
        raise UsageError(
            f"The source {path} is a single file of an unsupported type. {SUPPORTED_SOURCES_HINT}"
        )
    return CollectionSource({"": path}, recipe)


def _is_url_table(path: Path) -> bool:
    filename = path.name.lower()
    if filename.endswith(".parquet"):
        return not has_image_column(path)
    return filename.endswith(_TEXT_TABLE_SUFFIXES)


def _create_directory_source(root: Path, recipe: Recipe) -> Source:
    if is_gapgen_output(root):
        raise UsageError(
            f"The source {root} is a gapgen dataset, which contains pieces and not whole images. "
            f"{SUPPORTED_SOURCES_HINT}"
        )
    if any((root / filename).is_file() for filename in _SAVE_TO_DISK_FILENAMES):
        return _load_saved_dataset(root, recipe)
    files, skipped = list_directory(root)
    return CollectionSource(files, recipe, skipped)


def _load_saved_dataset(directory: Path, recipe: Recipe) -> DatasetsSource:
    import datasets

    try:
        dataset = datasets.load_from_disk(str(directory))
    except (OSError, ValueError, KeyError) as error:
        raise UsageError(f"Cannot read {directory} as a save_to_disk dataset: {error}") from None
    return DatasetsSource(dataset, recipe.image_column, recipe.keep_column, follow_paths=False)
