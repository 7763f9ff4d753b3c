"""Downloading a model into the Hub client's cache. No code and no pickle is downloaded."""

from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from huggingface_hub import HfApi, hf_hub_download, try_to_load_from_cache
from huggingface_hub.utils import disable_progress_bars

from gapgen.errors import GapgenError
from gapgen.utils import hub
from gapgen.utils.hub_names import HubName
from gapgen.utils.progress import logger
from gapgen.utils.training.model_files import (
    CONFIG_FILENAME,
    TRAINING_ARTWORKS_FILENAME,
    TRAINING_RECORD_FILENAME,
    WEIGHTS_FILENAME,
)

"""A solver's training artworks, which the contamination warning needs."""

_ARTWORK_ARRAY_NAMES = ("source_ids", "photos", "fingerprints")
_REQUIRED_FILENAMES = (CONFIG_FILENAME, WEIGHTS_FILENAME)


def download_model(name: HubName) -> Path:
    """Return the snapshot directory of one commit. Use the cache if the Hub is unreachable."""
    try:
        directory = hub.call_hub(name.repo, lambda: _download_files(name), "model")
    except hub.HubUnreachableError:
        cached_directory = find_cached_model(name)
        if cached_directory is None:
            raise
        logger.warning(f"The Hub is unreachable. Using the cached version of {name.repo}.")
        directory = cached_directory
    if (directory / TRAINING_ARTWORKS_FILENAME).exists():
        read_artwork_arrays(
            directory / TRAINING_ARTWORKS_FILENAME
        )  # Raises if the file is invalid.
    return directory


def find_cached_model(name: HubName) -> Path | None:
    """Return the snapshot directory if it has the config and the weights. No request is sent."""
    for filename in _REQUIRED_FILENAMES:
        cached_path = try_to_load_from_cache(name.repo, filename, revision=name.revision)
        if not isinstance(cached_path, str):
            return None
    return Path(str(cached_path)).parent


def read_artwork_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read the arrays of an `artworks.npz`, and reject pickled objects."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            return {name: arrays[name] for name in _ARTWORK_ARRAY_NAMES}
    except BadZipFile, EOFError, KeyError, TypeError, ValueError:
        raise GapgenError(
            f"{path} must contain the arrays {', '.join(_ARTWORK_ARRAY_NAMES)}, without pickled "
            "objects."
        ) from None


def _download_files(name: HubName) -> Path:
    model_info = HfApi().model_info(name.repo, revision=name.revision, timeout=hub.REQUEST_TIMEOUT)
    remote_filenames = {sibling.rfilename for sibling in model_info.siblings or ()}
    for filename in _REQUIRED_FILENAMES:
        if filename not in remote_filenames:
            raise GapgenError(f"{name.repo} is not a gapgen model: it has no {filename}.")
    with disable_progress_bars():
        # A download by revision name records its commit in the cache, for offline use.
        directory = Path(hf_hub_download(name.repo, CONFIG_FILENAME, revision=name.revision)).parent
        # The weights are last, so that an interrupted download does not count as cached.
        for filename in (TRAINING_RECORD_FILENAME, TRAINING_ARTWORKS_FILENAME, WEIGHTS_FILENAME):
            if filename in remote_filenames:
                hf_hub_download(name.repo, filename, revision=directory.name)
    return directory
