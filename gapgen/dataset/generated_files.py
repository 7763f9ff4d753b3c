"""Identifying the files of a dataset that gapgen generated, so that no user file is replaced."""

import json
import re
from pathlib import Path

from gapgen.dataset.manifest import (
    CARD_FILENAME,
    MANIFEST_FILENAME,
    REPORT_DIRECTORY_NAME,
    read_manifest,
)
from gapgen.errors import GapgenError
from gapgen.utils.hashing import hash_bytes
from gapgen.utils.ownership import list_relative_paths, validate_output_directory

PREVIEW_FILENAME = "preview.jpg"
"""The image that the card shows."""
CARD_FILENAMES = (CARD_FILENAME, PREVIEW_FILENAME)
"""The manifest does not list these files. Each ends in its own checksum."""
REPORT_RESULTS_FILENAME = "report.json"

_CHECKSUM_TRAILER = "\n<!-- Written by gapgen: {} -->\n"
_CHECKSUM_DIGITS = 16
_TRAILER_LENGTH = len(_CHECKSUM_TRAILER.format("0" * _CHECKSUM_DIGITS))

# `Dataset.map` writes these beside the shards. They contain no user data.
_DATASETS_CACHE_FILE = re.compile(r"(train|validation|test)/cache-[0-9a-f_of]+\.arrow")


def append_checksum(content: bytes) -> bytes:
    """Append the hash of a card or a preview image to it, so that an edit can be detected."""
    checksum = hash_bytes(content)[:_CHECKSUM_DIGITS]
    return content + _CHECKSUM_TRAILER.format(checksum).encode()


def has_valid_checksum(content: bytes) -> bool:
    """Return whether `content` is an unedited result of `append_checksum`.

    Git on Windows converts a card's line endings to CRLF, which does not count as an edit.
    """
    candidates = (content, content.replace(b"\r\n", b"\n"))
    return any(
        candidate == append_checksum(candidate[:-_TRAILER_LENGTH]) for candidate in candidates
    )


def is_edited(path: Path) -> bool:
    """Return whether the card or preview image at `path` was written or edited by a user."""
    if not path.exists():
        return False
    return not (path.is_file() and has_valid_checksum(path.read_bytes()))


def read_report_filenames(report_directory: Path) -> set[str]:
    """Return `report.json` and the filenames that it lists; nothing if it is not gapgen's."""
    try:
        results = json.loads((report_directory / REPORT_RESULTS_FILENAME).read_bytes())
        # Other programs also write files named report.json.
        if not {"passed", "manifest_sha256"} <= set(results):
            return set()
        listed_filenames = {name for name in results["files"] if isinstance(name, str)}
    except OSError, ValueError, LookupError, TypeError:
        return set()
    return {REPORT_RESULTS_FILENAME, *listed_filenames}


def list_report_files(report_directory: Path) -> list[str]:
    """Return the files of a report that are present in `report_directory`."""
    present_files = list_relative_paths(report_directory)
    return sorted(read_report_filenames(report_directory).intersection(present_files))


def validate_dataset_output(directory: Path, overwrite: bool, reason: str = "") -> None:
    """Raise unless `directory` is absent, empty, or a dataset that may be overwritten.

    `reason` tells the user why the existing dataset is not the requested one.
    """
    generated_files = _list_generated_files(directory)
    validate_output_directory(
        directory,
        lambda path: path in generated_files or bool(_DATASETS_CACHE_FILE.fullmatch(path)),
    )
    if (directory / MANIFEST_FILENAME).exists() and not overwrite:
        explanation = f" ({reason})" if reason else ""
        raise GapgenError(
            f"{directory} already contains a dataset{explanation}. "
            "Pass --overwrite to replace it, or choose another --out."
        )


def _list_generated_files(directory: Path) -> set[str]:
    try:
        manifest = read_manifest(directory)
    except GapgenError:
        return set()
    report_files = list_report_files(directory / REPORT_DIRECTORY_NAME)
    return {
        *manifest.recorded_paths,
        *(f"{REPORT_DIRECTORY_NAME}/{name}" for name in report_files),
        *(name for name in CARD_FILENAMES if not is_edited(directory / name)),
    }
