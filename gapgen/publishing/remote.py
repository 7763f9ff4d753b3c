"""The state of a Hub repository: its files, their hashes, and which of them gapgen generated."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from huggingface_hub import HfApi, RepoFile
from huggingface_hub.errors import RepositoryNotFoundError

from gapgen.dataset.download import MAX_METADATA_BYTES, download_file
from gapgen.dataset.generated_files import (
    CARD_FILENAMES,
    REPORT_RESULTS_FILENAME,
    has_valid_checksum,
    read_report_filenames,
)
from gapgen.dataset.manifest import (
    MANIFEST_FILENAME,
    REPORT_DIRECTORY_NAME,
    Manifest,
    read_manifest,
)
from gapgen.errors import GapgenError
from gapgen.publishing.commits import PENDING_FILENAME
from gapgen.utils import hub
from gapgen.utils.hashing import hash_bytes
from gapgen.utils.hub_names import DEFAULT_REVISION, RepoType

_SHARD_PATH_PATTERN = re.compile(r"(train|validation|test)/data-\d+-of-\d+-\w+\.arrow")
_SHA256_HEX_LENGTH = 64


@dataclass(frozen=True)
class UploadFile:
    """A file that the repository should contain, as a local path or as bytes."""

    content: Path | bytes
    size: int
    sha256: str

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(content, len(content), hash_bytes(content))

    def read_bytes(self) -> bytes:
        return self.content.read_bytes() if isinstance(self.content, Path) else self.content

    def has_same_content(self, remote_file: RepoFile | None) -> bool:
        """Compare with `remote_file` by the hash that the Hub lists for it: LFS, Xet or Git."""
        if remote_file is None or remote_file.size != self.size:
            return False
        if remote_file.lfs:
            return remote_file.lfs.sha256 == self.sha256
        if remote_file.xet_hash:
            return remote_file.xet_hash == self._compute_xet_hash()
        # Git repositories use either of two hash functions.
        algorithm = "sha256" if len(remote_file.blob_id) == _SHA256_HEX_LENGTH else "sha1"
        return remote_file.blob_id == self._compute_git_blob_id(algorithm)

    def _compute_git_blob_id(self, algorithm: str) -> str:
        return hashlib.new(algorithm, b"blob %d\0%b" % (self.size, self.read_bytes())).hexdigest()

    def _compute_xet_hash(self) -> str:
        import hf_xet  # The Hub client installs it on every platform that supports Xet.

        with TemporaryDirectory() as temporary_directory:
            if isinstance(self.content, Path):
                path = self.content
            else:
                path = Path(temporary_directory, "file")
                path.write_bytes(self.content)
            return hf_xet.hash_files([str(path)])[0].hash


@dataclass(frozen=True)
class RemoteSnapshot:
    """One commit of a repository. `commit` is None if the repository does not exist."""

    repo: str
    repo_type: RepoType
    commit: str | None = None
    private: bool | None = None
    files: dict[str, RepoFile] = field(default_factory=dict)

    @classmethod
    def from_hub(cls, repo: str, repo_type: RepoType, revision: str = DEFAULT_REVISION) -> Self:
        api = HfApi()
        try:
            info = api.repo_info(
                repo, repo_type=repo_type, revision=revision, timeout=hub.REQUEST_TIMEOUT
            )
        except RepositoryNotFoundError as error:
            if type(error) is not RepositoryNotFoundError:  # A gated repository does exist.
                raise
            return cls(repo, repo_type)
        tree = api.list_repo_tree(repo, recursive=True, revision=info.sha, repo_type=repo_type)
        files = {entry.path: entry for entry in tree if isinstance(entry, RepoFile)}
        return cls(repo, repo_type, commit=info.sha, private=info.private, files=files)

    def download_metadata_file(self, path: str) -> Path | None:
        """Download `path` into the cache. Return None if it is absent or too large."""
        remote_file = self.files.get(path)
        if self.commit is None or remote_file is None or remote_file.size > MAX_METADATA_BYTES:
            return None
        local_path = download_file(self.repo, self.commit, path, repo_type=self.repo_type)
        if UploadFile.from_bytes(local_path.read_bytes()).has_same_content(remote_file):
            return local_path
        # The cache is corrupt.
        return download_file(self.repo, self.commit, path, force=True, repo_type=self.repo_type)


@dataclass(frozen=True)
class RemoteDataset:
    """The configuration of `snapshot` whose paths start with `prefix`. It may not exist yet."""

    snapshot: RemoteSnapshot
    prefix: str

    def list_generated_paths(self) -> set[str]:
        """Return the repository paths that a push wrote, except an edited card or preview image."""
        paths = set[str]()
        if self.manifest:
            paths |= self.manifest.recorded_paths | self._list_report_paths()
        if self._pending_shard_paths is not None:
            paths |= {PENDING_FILENAME, *self._pending_shard_paths}
        # Only their checksums identify these two files, even if a manifest lists them.
        paths -= set(CARD_FILENAMES)
        paths |= {name for name in CARD_FILENAMES if self._has_valid_checksum(name)}
        return {self.prefix + path for path in paths} & self.snapshot.files.keys()

    def has_different_dataset(self, manifest: Manifest) -> bool:
        """Return whether pushing `manifest` would start to replace other puzzles."""
        if self.manifest is None:
            return False
        # A shard's path contains its split, its index and its hash.
        published_paths = {shard.path for shard in self.manifest.shards}
        new_paths = {shard.path for shard in manifest.shards}
        pending_paths = self._pending_shard_paths
        # An interrupted push lists the shards that it adds first, and those that it deletes last.
        if pending_paths and pending_paths[0] in new_paths and pending_paths[-1] in published_paths:
            return False
        return published_paths != new_paths

    @cached_property
    def manifest(self) -> Manifest | None:
        """The manifest of the published dataset, if there is one."""
        manifest_path = self._download_metadata_file(MANIFEST_FILENAME)
        if manifest_path is None:
            return None
        try:
            return read_manifest(manifest_path.parent)
        except GapgenError:  # Another program wrote this manifest.json.
            return None

    def _list_report_paths(self) -> set[str]:
        results_path = self._download_metadata_file(
            f"{REPORT_DIRECTORY_NAME}/{REPORT_RESULTS_FILENAME}"
        )
        if results_path is None:
            return set()
        filenames = read_report_filenames(results_path.parent)
        return {f"{REPORT_DIRECTORY_NAME}/{filename}" for filename in filenames}

    @cached_property
    def _pending_shard_paths(self) -> list[str] | None:
        """The shards that an interrupted push adds or deletes; None if there is no such push."""
        pending_path = self._download_metadata_file(PENDING_FILENAME)
        if pending_path is None:
            return None
        try:
            listed_paths = json.loads(pending_path.read_bytes())
            return [path for path in listed_paths if _SHARD_PATH_PATTERN.fullmatch(path)]
        except ValueError, TypeError:
            return None

    def _has_valid_checksum(self, path: str) -> bool:
        local_path = self._download_metadata_file(path)
        return local_path is not None and has_valid_checksum(local_path.read_bytes())

    def _download_metadata_file(self, relative_path: str) -> Path | None:
        return self.snapshot.download_metadata_file(self.prefix + relative_path)
