"""Downloading a dataset into the Hub client's cache, which `load_dataset` also uses."""

from collections.abc import Callable, Iterable
from pathlib import Path

from huggingface_hub import HfApi, get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError
from huggingface_hub.utils import disable_progress_bars

from gapgen.dataset.configurations import get_path_prefix, list_configurations
from gapgen.dataset.manifest import MANIFEST_FILENAME, FileRecord, Manifest, Shard, read_manifest
from gapgen.errors import GapgenError
from gapgen.utils import hub
from gapgen.utils.hub_names import HubName, RepoType
from gapgen.utils.progress import format_size, logger, track_progress

MAX_METADATA_BYTES = 64_000_000
"""The size limit for a manifest, a card or a `report.json`."""


def download_dataset(
    name: HubName, select_shards: Callable[[Manifest], Iterable[Shard]]
) -> tuple[Path, Manifest]:
    """Download one commit's metadata files, and the shards that `select_shards` returns.

    Returns:
        The dataset's directory in the cache, and its manifest.
    """
    repo = name.repo
    prefix = get_path_prefix(name.configuration)
    commit, directory = _download_manifest(name, prefix + MANIFEST_FILENAME)
    try:
        manifest = read_manifest(directory)
    except GapgenError:  # The cached file may be corrupt while the Hub's is valid.
        hub.call_hub(
            repo, lambda: download_file(repo, commit, prefix + MANIFEST_FILENAME, force=True)
        )
        manifest = read_manifest(directory)
    required_files = (*manifest.other_files, *select_shards(manifest))
    missing_files = [file for file in required_files if not _is_cached(directory, file)]
    if missing_files:
        hub.call_hub(
            repo, lambda: _download_and_verify(repo, commit, prefix, directory, missing_files)
        )
    return directory, manifest


def download_file(
    repo: str,
    revision: str,
    path: str,
    *,
    max_bytes: int | None = None,
    force: bool = False,
    repo_type: RepoType = "dataset",
) -> Path:
    """Download a file of at most `max_bytes`, by default `MAX_METADATA_BYTES`, into the cache.

    With `force`, a cached file is downloaded again.
    """
    _resolve_commit(repo, revision, path, max_bytes or MAX_METADATA_BYTES, repo_type)
    with disable_progress_bars():
        return Path(
            hf_hub_download(
                repo, path, repo_type=repo_type, revision=revision, force_download=force
            )
        )


def _download_manifest(name: HubName, path: str) -> tuple[str, Path]:
    """Return the commit and the dataset's directory. Use the cache if the Hub is unreachable."""
    repo = name.repo
    revision = name.revision
    try:
        commit = hub.call_hub(repo, lambda: _resolve_manifest_commit(name, path))
        manifest_path = hub.call_hub(repo, lambda: download_file(repo, revision, path))
    except hub.HubUnreachableError as connection_error:
        try:
            cached_path = hf_hub_download(
                repo,
                path,
                repo_type="dataset",
                revision=revision,
                local_files_only=True,
            )
        except LocalEntryNotFoundError:
            raise connection_error from None
        logger.warning(f"The Hub is unreachable. Using the cached version of {repo}.")
        return revision, Path(cached_path).parent
    return commit, manifest_path.parent


def _resolve_manifest_commit(name: HubName, path: str) -> str:
    """Return the commit hash. If the configuration is absent, the error lists those that exist."""
    try:
        return _resolve_commit(name.repo, name.revision, path, MAX_METADATA_BYTES, "dataset")
    except RemoteEntryNotFoundError:
        paths = HfApi().list_repo_files(name.repo, revision=name.revision, repo_type="dataset")
        configurations = list_configurations(set(paths))
        if not configurations:
            raise
        raise GapgenError(
            f"{name.repo} has no configuration {name.configuration!r}. Use {name.repo}:CONFIG, "
            f"where CONFIG is one of: {', '.join(configurations)}."
        ) from None


def _resolve_commit(
    repo: str, revision: str, path: str, max_bytes: int, repo_type: RepoType
) -> str:
    """Return the commit hash of `revision`. Raise if the file at `path` exceeds `max_bytes`."""
    url = hf_hub_url(repo, path, repo_type=repo_type, revision=revision)
    metadata = get_hf_file_metadata(url, timeout=hub.REQUEST_TIMEOUT)
    size = metadata.size or 0
    if size > max_bytes:
        raise GapgenError(
            f"{path} in {repo} must have at most {max_bytes:,} bytes, got {size:,}. "
            "It was not downloaded."
        )
    return metadata.commit_hash or revision


def _is_cached(directory: Path, file: FileRecord) -> bool:
    """Check a metadata file by its hash, and a shard by its size: its download was hashed."""
    if isinstance(file, Shard):
        return file.has_recorded_size(directory)
    return file.is_intact(directory)


def _download_and_verify(
    repo: str, commit: str, prefix: str, directory: Path, files: list[FileRecord]
) -> None:
    total_size = format_size(sum(file.size for file in files))
    for file in track_progress(files, f"Downloading {total_size} of {repo}", len(files), "files"):
        if file.is_intact(directory):  # An earlier attempt downloaded it.
            continue
        path = directory / file.path
        download_file(repo, commit, prefix + file.path, max_bytes=file.size, force=path.exists())
        if not file.is_intact(directory):
            path.resolve().unlink(missing_ok=True)  # In the cache, `path` is a link to a blob.
            path.unlink(missing_ok=True)
            raise GapgenError(
                f"{prefix}{file.path} in {repo} does not have the SHA-256 that "
                f"{MANIFEST_FILENAME} lists."
            )
