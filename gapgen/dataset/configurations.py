"""The layout of a Hub repository that holds several datasets.

The default configuration is at the root, and each named one is in `configs/NAME/`.
"""

from collections.abc import Collection

from gapgen.dataset.manifest import MANIFEST_FILENAME
from gapgen.utils.hub_names import DEFAULT_CONFIGURATION, is_valid_configuration

_CONFIGURATIONS_DIRECTORY = "configs"


def get_path_prefix(configuration: str) -> str:
    """Return the text that precedes each of a dataset's paths in its repository."""
    if configuration == DEFAULT_CONFIGURATION:
        return ""
    return f"{_CONFIGURATIONS_DIRECTORY}/{configuration}/"


def list_configurations(repository_paths: Collection[str]) -> list[str]:
    """Return the configurations that have a manifest, in alphabetical order."""
    directory_names = {path.split("/")[1] for path in repository_paths if "/" in path}
    return sorted(
        name
        for name in {DEFAULT_CONFIGURATION, *filter(is_valid_configuration, directory_names)}
        if get_path_prefix(name) + MANIFEST_FILENAME in repository_paths
    )
