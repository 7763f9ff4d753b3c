"""The text about puzzles that may appear in results, tables and pages, which users share.

Datasets of earlier releases can contain signed URLs, local paths and columns such as `exif`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile

from gapgen.dataset.schema import get_public_columns
from gapgen.puzzle import Puzzle
from gapgen.utils.local_paths import remove_local_directories, shorten_local_ids
from gapgen.utils.redaction import redact_urls_in_text

# One shared directory, such as `test`, is part of a source's layout and not of a local path.
_MIN_LOCAL_PATH_DEPTH = 2
_DIRECTORY = re.compile(r"[^/\\]*[/\\]")
_EXIF_COLUMN = "exif"


def redact_text(text: str) -> str:
    """Remove the credentials of URLs and the directories of local paths from `text`."""
    return remove_local_directories(redact_urls_in_text(text))


def get_public_metadata(puzzle: Puzzle) -> dict[str, str]:
    """Return the redacted documented columns of `puzzle`, and those that its spec lists."""
    columns = get_public_columns(puzzle.spec)
    return redact_metadata(
        {column: text for column, text in puzzle.metadata.items() if column in columns}
    )


def redact_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    """Return `metadata` without EXIF data, credentials and local directories."""
    return {
        column: redact_text(text) for column, text in metadata.items() if column != _EXIF_COLUMN
    }


def redact_source_ids(source_ids: Iterable[str]) -> dict[str, str]:
    """Map each source ID to a unique label without credentials or shared leading directories."""
    unique_ids = sorted(set(source_ids))
    shortened_ids = shorten_local_ids(unique_ids)
    directory_prefix = _find_directory_prefix(unique_ids)
    occurrences: Counter[str] = Counter()
    labels = {}
    for source_id in unique_ids:
        label = redact_text(
            shortened_ids.get(source_id) or source_id.removeprefix(directory_prefix)
        )
        occurrences[label] += 1
        # Distinct artworks must stay distinct, because they are the units of paired tests.
        labels[source_id] = label if occurrences[label] == 1 else f"{label} ({occurrences[label]})"
    return labels


def _find_directory_prefix(source_ids: Sequence[str]) -> str:
    """Return the local directory path with which all `source_ids` start, or an empty string."""
    paths = [source_id for source_id in source_ids if "://" not in source_id]
    levels = zip(*map(_DIRECTORY.findall, paths), strict=False)
    shared = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
    return "".join(shared) if len(shared) >= _MIN_LOCAL_PATH_DEPTH else ""
