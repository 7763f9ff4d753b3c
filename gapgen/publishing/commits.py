"""Dividing a push into commits within the Hub's limit, so that readers never see a partial one.

A card lists its shards by name, and a shard's name contains its hash. New shards are therefore
committed first, and readers ignore them. One commit then replaces the card and all other metadata
files, and the old shards are deleted last.
"""

import json
from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass, field
from itertools import batched

from gapgen.dataset.generated_files import append_checksum
from gapgen.dataset.manifest import CARD_FILENAME
from gapgen.publishing import limits

PENDING_FILENAME = ".gapgen-pending.json"
"""Lists the shards that a push in progress adds or deletes, so that the next push can clean up."""

# Without a card, `datasets` would load the shards that have arrived as if they were the dataset.
PLACEHOLDER_CARD = append_checksum(
    b"---\nconfigs:\n- config_name: default\n  data_files: upload-is-not-finished.arrow\n---\n\n"
    b"This dataset is being uploaded, and cannot be loaded yet.\n"
)


@dataclass(frozen=True)
class PlannedCommit:
    """The changes of one commit.

    Attributes:
        uploads: The paths at which to add the dataset's files.
        deletions: The paths to delete.
        temporary_files: The content, by path, of files that a later commit replaces or deletes.
    """

    uploads: Collection[str] = ()
    deletions: Collection[str] = ()
    temporary_files: Mapping[str, bytes] = field(default_factory=dict)


def plan_commits(
    uploads: Collection[str],
    deletions: Collection[str],
    shard_paths: Container[str],
    has_dataset_card: bool,
    prefix: str,
) -> list[PlannedCommit]:
    """Return the commits that apply `uploads` and `deletions`, in order.

    Args:
        uploads: The paths of the new and changed files.
        deletions: The paths of the obsolete files.
        shard_paths: The paths of the dataset's shards.
        has_dataset_card: Whether the repository's root card lists a complete dataset.
        prefix: The configuration's path prefix, which all these paths include.
    """
    max_files = limits.MAX_FILES_PER_COMMIT
    if len(uploads) + len(deletions) <= max_files:
        return [PlannedCommit(uploads, deletions)]
    pending_path = prefix + PENDING_FILENAME
    new_shards = [path for path in uploads if path in shard_paths]
    old_shards = [path for path in deletions if path.endswith(".arrow")]
    metadata_uploads = set(uploads) - set(new_shards)
    metadata_deletions = set(deletions) - {*old_shards, pending_path}

    pending_shards = [path.removeprefix(prefix) for path in (*new_shards, *old_shards)]
    temporary_files = {pending_path: json.dumps(pending_shards).encode()}
    if not has_dataset_card:
        temporary_files[CARD_FILENAME] = PLACEHOLDER_CARD
        metadata_uploads.add(CARD_FILENAME)
    final_deletions = [*old_shards, pending_path]
    return [
        PlannedCommit(temporary_files=temporary_files),
        *(PlannedCommit(uploads=paths) for paths in batched(new_shards, max_files)),
        PlannedCommit(uploads=sorted(metadata_uploads), deletions=sorted(metadata_deletions)),
        *(PlannedCommit(deletions=paths) for paths in batched(final_deletions, max_files)),
    ]
