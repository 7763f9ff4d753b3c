"""Parsing `USER/NAME[:CONFIG][@REVISION]`. This module does not import the Hub client."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

from gapgen.errors import UsageError

type RepoType = Literal["dataset", "model"]

REPO_ID_PATTERN = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
DEFAULT_REVISION = "main"
DEFAULT_CONFIGURATION = "default"
"""The name of the dataset at the root of a repository."""

_REVISION_PATTERN = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*")
_PINNED_NAME_PATTERN = re.compile(rf"{REPO_ID_PATTERN.pattern}@[0-9a-f]{{40,64}}", re.ASCII)
# A configuration is a directory in the cache, so its name must be valid and distinct on Windows
# and on case-insensitive file systems.
_CONFIGURATION_PATTERN = re.compile(
    r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))(?=.{1,64}$)[a-z0-9]+([._-][a-z0-9]+)*"
)


class HubName(NamedTuple):
    """The parts of `USER/NAME[:CONFIG][@REVISION]`."""

    repo: str
    revision: str = DEFAULT_REVISION
    configuration: str = DEFAULT_CONFIGURATION

    @property
    def qualified_name(self) -> str:
        """`USER/NAME`, followed by `:CONFIG` unless the configuration is the default."""
        if self.configuration == DEFAULT_CONFIGURATION:
            return self.repo
        return f"{self.repo}:{self.configuration}"

    def format_load_arguments(self) -> str:
        """Format the arguments with which `datasets.load_dataset` loads this dataset."""
        arguments = f'"{self.repo}"'
        if self.configuration != DEFAULT_CONFIGURATION:
            arguments += f', "{self.configuration}"'
        if self.revision != DEFAULT_REVISION:
            arguments += f', revision="{self.revision}"'
        return arguments


def parse_hub_name(name: Path | str, base_directory: Path = Path()) -> HubName | None:
    """Parse `USER/NAME[:CONFIG][@REVISION]`, or return None if `name` is a local path.

    A mistyped path must not download another user's files, so `USER/NAME` is a local path if
    `base_directory` has a directory named `USER`. An explicit revision overrides that rule.
    """
    if not isinstance(name, str) or (base_directory / name).exists():
        return None
    qualified_name, _, revision = name.partition("@")
    repo, separator, configuration = qualified_name.partition(":")
    if not REPO_ID_PATTERN.fullmatch(repo):
        return None
    if not revision and (base_directory / repo).parent.is_dir():
        return None
    if revision and not _REVISION_PATTERN.fullmatch(revision):
        raise UsageError(f"The revision must be a branch, tag or commit name, got {revision!r}.")
    configuration = validate_configuration(configuration) if separator else DEFAULT_CONFIGURATION
    return HubName(repo, revision or DEFAULT_REVISION, configuration)


def is_pinned_name(name: str) -> bool:
    """Return whether `name` is `USER/NAME@COMMIT`, with a full commit hash."""
    return bool(_PINNED_NAME_PATTERN.fullmatch(name))


def is_valid_configuration(configuration: str) -> bool:
    return bool(_CONFIGURATION_PATTERN.fullmatch(configuration))


def validate_configuration(configuration: str) -> str:
    """Return `configuration`, or raise `UsageError` if it is not a portable directory name."""
    if not is_valid_configuration(configuration):
        raise UsageError(
            "A configuration name must have 1 to 64 lowercase letters and digits, which single "
            "hyphens, underscores or dots may separate, and must not be a Windows device name "
            f"such as con, got {configuration!r}."
        )
    return configuration
