"""Finding and removing the names of local directories, which reveal user and project names."""

import re
from collections.abc import Collection
from itertools import takewhile
from pathlib import PurePosixPath

_SEPARATOR = r"[\\/]+"
_NAME = r"""[^\s\\/"<>|:]+"""
_DIRECTORY = rf"{_NAME}(?: {_NAME}){{0,3}}{_SEPARATOR}"  # The name may have up to four words.
_ROOT_NAME = "(?:home|Users|root|mnt|Volumes|scratch|tmp)"
_USER_DIRECTORY_NAME = "(?:Desktop|Documents|Downloads|Dropbox|OneDrive|Photos|Pictures)"
_PATH_STARTS = (
    rf"/(?:home|Users)/(?:{_DIRECTORY}|{_NAME})",
    rf"/(?:{_ROOT_NAME}|var/folders|private/var|run/media)/",
    rf"(?:home|Users)/{_DIRECTORY}{_USER_DIRECTORY_NAME}/",
    rf"[A-Za-z]:\\+(?=[^\W_]){_DIRECTORY}",
    rf"[A-Za-z]:/(?=\w\w){_DIRECTORY}",
    rf"\\\\(?=[^\W_]){_DIRECTORY}{_DIRECTORY}",
    r"file://+(?:[A-Za-z]:/)?",
    rf"~/{_DIRECTORY}",
)
# A path starts after a delimiter, or after the name of the archive that contains it.
_PATH_BOUNDARY = r"(?:(?<![\w./\\+%~-])|(?<=\.zip/|\.tar/|\.tgz/)|(?<=\.gz/))"
# The first alternative consumes a URL, whose path may resemble a local one.
_TEXT_PATTERN = re.compile(
    rf"""https?://[^\s"<>]+|{_PATH_BOUNDARY}"""
    rf"(?P<directories>(?:{'|'.join(_PATH_STARTS)})(?:{_DIRECTORY})*)"
)
_ABSOLUTE_FILE_PATH_PATTERN = re.compile(r"/[^/]+/.+\.[A-Za-z]\w{1,3}")
# An archive stores absolute paths without their first slash.
_ROOT_AND_USER_PATTERN = re.compile(rf"(?:[A-Za-z]:?/)?{_ROOT_NAME}/[^/]+/")


def has_local_path(text: str) -> bool:
    """Return whether `text` contains a path in a user's file system, outside any web URL."""
    return _has_separator(text) and any(
        match["directories"] for match in _TEXT_PATTERN.finditer(text)
    )


def remove_local_directories(text: str) -> str:
    """Reduce each local path in `text` to its filename."""
    while has_local_path(text):
        text = _TEXT_PATTERN.sub(lambda match: "" if match["directories"] else match[0], text)
    return text


def shorten_local_ids(source_ids: Collection[str]) -> dict[str, str]:
    """Map each source ID that is a local path to a relative path without local directories.

    `home/ada/1.jpg` counts as a local path only if every ID starts with `home/ada/`, because `home`
    may also be the name of a class.
    """
    paths = {source_id: source_id.replace("\\", "/") for source_id in source_ids}
    if not _ROOT_AND_USER_PATTERN.match(_get_shared_directories(paths.values())):
        paths = {source_id: path for source_id, path in paths.items() if _is_local_path(source_id)}
    shared_directories = _get_shared_directories(paths.values())
    if not _ROOT_AND_USER_PATTERN.search(shared_directories):  # A user's name may follow them.
        return {source_id: PurePosixPath(path).name for source_id, path in paths.items()}
    return {source_id: path.removeprefix(shared_directories) for source_id, path in paths.items()}


def _get_shared_directories(paths: Collection[str]) -> str:
    """Return the leading directories of all `paths`, with a trailing slash, or an empty string."""
    levels = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    shared_levels = takewhile(lambda names: len(set(names)) == 1, levels)
    return "".join(f"{names[0]}/" for names in shared_levels)


def _is_local_path(text: str) -> bool:
    match = _TEXT_PATTERN.match(text)
    return bool((match and match["directories"]) or _ABSOLUTE_FILE_PATH_PATTERN.fullmatch(text))


def _has_separator(text: str) -> bool:
    return "/" in text or "\\" in text
