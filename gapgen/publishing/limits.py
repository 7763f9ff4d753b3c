"""The Hub's limits, and the errors and notices that they imply for a dataset."""

from gapgen.dataset.manifest import Manifest
from gapgen.errors import GapgenError
from gapgen.utils.progress import format_size

MAX_FILES_PER_COMMIT = 100
MAX_FILES_PER_DIRECTORY = 10_000
FREE_PRIVATE_STORAGE_BYTES = 100 * 10**9
MAX_VIEWER_BYTES = 5 * 10**9

_METADATA_FILES_PER_SPLIT = 2  # dataset_info.json and state.json


def validate_shard_counts(manifest: Manifest) -> None:
    """Raise `GapgenError` if a split has more files than the Hub accepts in one directory."""
    for split, shards in manifest.splits.items():
        if len(shards) + _METADATA_FILES_PER_SPLIT > MAX_FILES_PER_DIRECTORY:
            raise GapgenError(
                f"The {split} split has {len(shards):,} shards, and the Hub accepts at most "
                f"{MAX_FILES_PER_DIRECTORY:,} files in a directory. Publish fewer puzzles in one "
                "dataset."
            )


def list_quota_notices(manifest: Manifest, is_private: bool) -> list[str]:
    """Return a message for each storage or viewer limit that will affect the dataset."""
    sizes_by_split = {
        split: sum(shard.size for shard in shards) for split, shards in manifest.splits.items()
    }
    total_size = sum(sizes_by_split.values())
    notices = []
    if is_private and total_size > FREE_PRIVATE_STORAGE_BYTES:
        notices.append(
            f"This dataset has {format_size(total_size)}, and a free account has "
            f"{format_size(FREE_PRIVATE_STORAGE_BYTES)} of private storage in total."
        )
    if is_private:
        notices.append("A private dataset has no viewer on the Hub without a paid plan.")
    truncated_splits = [split for split, size in sizes_by_split.items() if size > MAX_VIEWER_BYTES]
    if truncated_splits:
        notices.append(
            f"The viewer shows only the first {format_size(MAX_VIEWER_BYTES)} of "
            f"{' and '.join(truncated_splits)}."
        )
    return notices
