"""Resolving a model's name to a local directory, and downloading it if it is on the Hub.

The Hub client is slow to import, so it is imported only for a Hub name.
"""

from pathlib import Path

from gapgen.errors import UsageError
from gapgen.utils.hub_names import DEFAULT_CONFIGURATION, HubName, is_pinned_name, parse_hub_name


def resolve_model_directory(name: Path | str) -> Path:
    """Return the directory of a model, given a local path or `USER/NAME[@REVISION]` on the Hub."""
    hub_name = _parse_model_name(name)
    if hub_name is None:
        return Path(name).expanduser()
    from gapgen.utils.model_download import download_model

    return download_model(hub_name)


def resolve_weights_directory(name: str) -> Path:
    """Return a directory with at least the config and the weights of the model `name`.

    Unlike `resolve_model_directory`, it sends no request for a cached `USER/NAME@COMMIT`.
    """
    if is_pinned_name(name) and (hub_name := _parse_model_name(name)):
        from gapgen.utils.model_download import find_cached_model

        if cached_directory := find_cached_model(hub_name):
            return cached_directory
    return resolve_model_directory(name)


def pin_model_name(name: str, base_directory: Path) -> str | None:
    """Download a Hub model and return `USER/NAME@COMMIT`, or return None for a local path."""
    hub_name = _parse_model_name(name, base_directory)
    if hub_name is None:
        return None
    snapshot_directory = resolve_weights_directory(f"{hub_name.repo}@{hub_name.revision}")
    return f"{hub_name.repo}@{snapshot_directory.name}"


def _parse_model_name(name: Path | str, base_directory: Path = Path()) -> HubName | None:
    hub_name = parse_hub_name(name, base_directory)
    if hub_name and hub_name.configuration != DEFAULT_CONFIGURATION:
        raise UsageError(f"A model has no configurations. Use USER/NAME[@REVISION], got {name!r}.")
    return hub_name
