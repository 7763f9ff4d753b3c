"""Downloading the Met's catalogue from the Hugging Face Hub into gapgen's cache."""

import os
import tempfile
from http import HTTPStatus
from pathlib import Path

from filelock import FileLock
from huggingface_hub import DatasetInfo, HfApi, constants, errors, hf_hub_url
from huggingface_hub.hf_api import RepoSibling

from gapgen.errors import GapgenError
from gapgen.sources.cache import get_cache_subdirectory
from gapgen.sources.http.download_cache import CacheEntry, Download
from gapgen.utils import hub
from gapgen.utils.files import commit_temporary_file
from gapgen.utils.hashing import hash_file
from gapgen.utils.progress import format_size, logger

CATALOG_REPO_ID = "metmuseum/openaccess"

_PRIMARY_FILENAME = "openaccess.csv.gz"
_FALLBACK_FILENAME = "metadata_images.csv.gz"
# Each catalogue's usual path in the repository, in order of preference. The path is the cache key,
# even if the file has moved.
_CATALOG_PATHS = {
    _PRIMARY_FILENAME: _PRIMARY_FILENAME,
    _FALLBACK_FILENAME: f"source/{_FALLBACK_FILENAME}",
}
_MAX_CATALOG_BYTES = 1_000_000_000
# Without a token, the Hub returns 401 for a repository that does not exist.
_MISSING_REPOSITORY_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.NOT_FOUND)


def fetch_catalog(*, require_latest: bool = False) -> Download | None:
    """Return the primary catalogue, or else the fallback, or None if the Hub has neither.

    A cached result is reused unless `require_latest` is true. An outage raises `GapgenError`,
    because falling back to another catalogue would change the dataset.
    """
    api = _create_hub_api()
    cache_directory = get_cache_subdirectory("catalog")
    cache_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_directory.with_name("catalog.lock")):
        if require_latest:
            return _download_with_retries(api, require_latest=True)
        for filename in _CATALOG_PATHS:
            if cached_download := _get_cache_entry(api, filename).find_download():
                return cached_download
        primary_entry = _get_cache_entry(api, _PRIMARY_FILENAME)
        if primary_entry.read_failure():
            return None
        download = _download_with_retries(api, require_latest=False)
        if download is None:
            primary_entry.write_failure("removed")
        return download


def clear_cached_removal() -> None:
    """Make the next `fetch_catalog` query the Hub again, if it had no catalogue last time."""
    _get_cache_entry(_create_hub_api(), _PRIMARY_FILENAME).delete_failure()


def _create_hub_api() -> HfApi:
    """Return a client without a token, as an expired one would make the catalogue seem removed."""
    endpoint = os.environ.get("HF_ENDPOINT") or constants.ENDPOINT
    return HfApi(endpoint.rstrip("/"), token=False)


def _get_cache_entry(api: HfApi, filename: str) -> CacheEntry:
    path = _CATALOG_PATHS[filename]
    url = hf_hub_url(CATALOG_REPO_ID, path, repo_type="dataset", endpoint=api.endpoint)
    return CacheEntry("catalog", url)


def _download_with_retries(api: HfApi, require_latest: bool) -> Download | None:
    try:
        return hub.call_hub(CATALOG_REPO_ID, lambda: _download_catalog(api, require_latest))
    except GapgenError as error:
        raise GapgenError(
            f"{error} Alternatives are --catalog FILE, --catalog api and --source DIRECTORY."
        ) from None


def _download_catalog(api: HfApi, require_latest: bool) -> Download | None:
    info = _fetch_repository_info(api)
    if info is None or (file := _find_catalog_file(info)) is None:
        return None
    if (file.size or 0) > _MAX_CATALOG_BYTES:
        raise GapgenError(
            f"The Met's catalogue {file.rfilename} has {format_size(file.size or 0)}, which "
            f"exceeds the limit of {format_size(_MAX_CATALOG_BYTES)}."
        )
    filename = Path(file.rfilename).name
    commit = str(info.sha)
    if require_latest:
        # A separate entry leaves the catalogue that builds use unchanged, so they stay repeatable.
        entry = CacheEntry("catalog", f"{commit}/{filename}")
    else:
        entry = _get_cache_entry(api, filename)
    if cached_download := entry.find_download():
        return cached_download
    logger.info(f"Downloading the Met's catalogue {filename} ({format_size(file.size or 0)}).")
    return _download_file(api, file, commit, entry)


def _fetch_repository_info(api: HfApi) -> DatasetInfo | None:
    """Return the repository's commit and files, or None if it does not exist."""
    try:
        return api.dataset_info(CATALOG_REPO_ID, files_metadata=True, timeout=hub.REQUEST_TIMEOUT)
    except errors.HfHubHTTPError as error:
        is_gated = isinstance(error, errors.GatedRepoError)
        if error.response.status_code in _MISSING_REPOSITORY_STATUSES and not is_gated:
            return None
        raise


def _find_catalog_file(info: DatasetInfo) -> RepoSibling | None:
    """Return the preferred catalogue, from any directory of the repository."""
    for filename in _CATALOG_PATHS:
        for file in info.siblings or ():
            if Path(file.rfilename).name == filename:
                return file
    return None


def _download_file(api: HfApi, file: RepoSibling, commit: str, entry: CacheEntry) -> Download:
    entry.directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry.directory) as temporary_directory:
        temporary_path = Path(
            api.hf_hub_download(
                CATALOG_REPO_ID,
                file.rfilename,
                repo_type="dataset",
                revision=commit,
                local_dir=temporary_directory,
            )
        )
        sha256 = hash_file(temporary_path)
        if file.lfs and sha256 != file.lfs.sha256:
            raise GapgenError(
                f"The download of the Met's catalogue is corrupt: its SHA-256 is {sha256}, "
                f"expected {file.lfs.sha256}. Run the same command again."
            )
        commit_temporary_file(temporary_path, entry.get_path(sha256, commit))
    return Download(entry.get_path(sha256, commit), sha256, commit)
