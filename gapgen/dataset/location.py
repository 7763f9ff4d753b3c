"""Opening a dataset from a local directory or from a Hub repository."""

from collections.abc import Callable, Iterable
from pathlib import Path

from gapgen.dataset.manifest import MANIFEST_FILENAME, Manifest, Shard, read_manifest
from gapgen.dataset.reader import get_split_shards
from gapgen.utils.hub_names import REPO_ID_PATTERN, HubName, parse_hub_name

__all__ = ["REPO_ID_PATTERN", "HubName", "is_hub_dataset", "open_dataset", "parse_hub_name"]


def is_hub_dataset(dataset: Path | str) -> bool:
    """Return whether `dataset` is a Hub name or a cached snapshot, and is therefore read-only."""
    if parse_hub_name(dataset):
        return True
    # The files of a snapshot are links to blobs.
    return (Path(dataset) / MANIFEST_FILENAME).is_symlink()


def open_dataset(
    dataset: Path | str, *, shards: bool | str | Callable[[Manifest], Iterable[Shard]] = True
) -> tuple[Path, Manifest]:
    """Return the directory and the manifest of a dataset, downloading it if it is on the Hub.

    Args:
        dataset: A local directory, or `USER/NAME[:CONFIG][@REVISION]` on the Hub.
        shards: The shards to download along with the metadata files: True for all, False for none,
            the name of a split, or a function that selects them. A local dataset ignores it.
    """

    def select_shards(manifest: Manifest) -> Iterable[Shard]:
        if isinstance(shards, bool):
            return manifest.shards if shards else ()
        if isinstance(shards, str):
            return get_split_shards(manifest, shards)
        return shards(manifest)

    if hub_name := parse_hub_name(dataset):
        # The Hub client is slow to import, and local datasets do not need it.
        from gapgen.dataset.download import download_dataset

        return download_dataset(hub_name, select_shards)
    directory = Path(dataset).expanduser()
    return directory, read_manifest(directory)
