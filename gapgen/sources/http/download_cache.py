"""The cache of downloads and of failed URLs.

A download is named `URL_HASH-CONTENT_HASH[-COMMIT][.gz]`, so its content can be verified on use.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

from gapgen.errors import GapgenError
from gapgen.sources.cache import CacheSection, get_cache_subdirectory
from gapgen.utils.files import write_file
from gapgen.utils.hashing import hash_file, hash_values
from gapgen.utils.redaction import has_storage_signature

_URL_HASH_LENGTH = 32
_SUBDIRECTORY_NAME_LENGTH = 3  # Spreads the files of a section over 4,096 directories.


@dataclass(frozen=True)
class Download:
    """A file in the cache."""

    path: Path
    sha256: str
    commit: str = ""
    """The Hub commit that the file came from, if it is a catalogue."""


@dataclass(frozen=True)
class CacheEntry:
    """The cached downloads and the cached failure of one URL.

    Attributes:
        section: The section of the cache.
        url: The URL under which downloads are stored, and which a dataset may publish.
        private_url: The same URL with its credentials, if it requires any.
    """

    section: CacheSection
    url: str
    private_url: str = field(default="", repr=False)

    @property
    def request_url(self) -> str:
        return self.private_url or self.url

    @property
    def directory(self) -> Path:
        return self._get_directory(self.section)

    def get_path(self, sha256: str, commit: str = "") -> Path:
        """Return the path for the download whose content has the hash `sha256`."""
        if not re.fullmatch(r"[0-9a-f]{64}", sha256):
            raise GapgenError(f"sha256 must be 64 lowercase hexadecimal digits, got {sha256!r}.")
        filename = f"{self._url_hash}-{sha256}"
        if commit:
            filename += f"-{commit}"
        if self.url.endswith(".gz"):
            filename += ".gz"
        return self.directory / filename

    def find_download(self, expected_sha256: str = "") -> Download | None:
        """Return an intact download, with `expected_sha256` if set. Delete corrupt ones."""
        if not expected_sha256 and self._has_token:
            if not self._reference_path.exists():
                return None
            expected_sha256 = self._reference_path.read_text("utf-8", errors="replace")
        for path in sorted(self.directory.glob(f"{self._url_hash}-*")):
            _, sha256, *commit_parts = path.stem.split("-")
            if expected_sha256 and sha256 != expected_sha256:
                continue
            if hash_file(path) == sha256:
                return Download(path, sha256, commit="".join(commit_parts))
            path.unlink(missing_ok=True)
        return None

    def write_reference(self, sha256: str) -> None:
        """Record which download belongs to `private_url`, if a token may select the content."""
        if self._has_token:
            write_file(self._reference_path, sha256)

    def read_failure(self) -> str | None:
        """Return the cached reason why the URL failed, if there is one."""
        try:
            return self._failure_path.read_text("utf-8", errors="replace") or None
        except FileNotFoundError:
            return None

    def write_failure(self, reason: str) -> None:
        write_file(self._failure_path, reason)

    def delete_failure(self) -> None:
        self._failure_path.unlink(missing_ok=True)

    @property
    def _url_hash(self) -> str:
        return hash_values(self.url)[:_URL_HASH_LENGTH]

    @property
    def _request_url_hash(self) -> str:
        return hash_values(self.request_url)[:_URL_HASH_LENGTH]

    @property
    def _has_token(self) -> bool:
        return self.request_url != self.url and not has_storage_signature(self.request_url)

    @property
    def _reference_path(self) -> Path:
        return self.directory / f"{self._request_url_hash}.sha256"

    @property
    def _failure_path(self) -> Path:
        # A catalogue's failure is stored with the catalogue, so that one prune deletes both.
        directory = self._get_directory("catalog" if self.section == "catalog" else "failures")
        return directory / f"{self._request_url_hash}.txt"

    def _get_directory(self, section: CacheSection) -> Path:
        return get_cache_subdirectory(section) / self._url_hash[:_SUBDIRECTORY_NAME_LENGTH]
