"""The last step of every build and import."""

from collections.abc import Mapping, Sequence

from gapgen.dataset.card.writer import write_card
from gapgen.dataset.manifest import DatasetSettings, Shard
from gapgen.dataset.workspace import Workspace
from gapgen.dataset.writer import write_manifest


def finalise_dataset(
    workspace: Workspace,
    settings: DatasetSettings,
    shards_by_split: Mapping[str, Sequence[Shard]],
    *,
    overwrite: bool,
    skip_counts: Mapping[str, int] | None = None,
) -> None:
    """Write the manifest and the card, and move the dataset to its output directory.

    The caller holds the lock of `workspace`, and has written the shards and `artworks.jsonl`.

    Args:
        workspace: Contains the staged files.
        settings: The dataset's description, for the manifest.
        shards_by_split: The shards of each non-empty split, in order.
        overwrite: Whether to replace a dataset in the output directory.
        skip_counts: The number of skipped images for each reason.
    """
    content_directory = workspace.staging.content_directory
    manifest = write_manifest(content_directory, settings, shards_by_split, skip_counts or {})
    write_card(content_directory, manifest)
    workspace.commit_dataset(overwrite)
