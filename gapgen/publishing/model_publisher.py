"""Synchronising a model repository with the files of a solver or a shape model."""

import json

from gapgen.dataset.manifest import CARD_FILENAME
from gapgen.errors import GapgenError
from gapgen.publishing.publisher import Publisher, PushOptions, TargetState
from gapgen.publishing.remote import RemoteSnapshot, UploadFile
from gapgen.utils.hashing import hash_file, hash_values
from gapgen.utils.hub_names import HubName
from gapgen.utils.training.model_files import CONFIG_FILENAME, WEIGHTS_FILENAME

FILE_LIST_FILENAME = "gapgen-files.json"
"""The SHA-256 of each file that a push wrote, by its path. The next push replaces only these."""

_IDENTIFYING_FILENAMES = (CONFIG_FILENAME, WEIGHTS_FILENAME)
_VERSION_HASH_LENGTH = 12


class ModelPublisher(Publisher):
    """Publishes a model in a single commit."""

    def __init__(self, name: HubName, files: dict[str, UploadFile], options: PushOptions) -> None:
        version_hash = hash_values([files[path].sha256 for path in _IDENTIFYING_FILENAMES])
        super().__init__(
            name,
            "model",
            options,
            tag=f"v-{version_hash[:_VERSION_HASH_LENGTH]}",
            description="a model",
            large_paths={WEIGHTS_FILENAME},
        )
        file_list = json.dumps({path: file.sha256 for path, file in files.items()}, indent=2)
        self._files = files | {FILE_LIST_FILENAME: UploadFile.from_bytes(file_list.encode())}

    def create_target_state(self, remote: RemoteSnapshot) -> TargetState:
        published_hashes = _read_file_list(remote)
        has_different_model = any(
            path in remote.files and not self._files[path].has_same_content(remote.files[path])
            for path in _IDENTIFYING_FILENAMES
        )
        if published_hashes and has_different_model and not self.options.overwrite:
            raise GapgenError(
                f"{self.name.repo} contains a different model. Pass --overwrite to replace it, or "
                "push to another repository."
            )
        generated_paths = {FILE_LIST_FILENAME, *published_hashes} if published_hashes else set()
        card_path = remote.download_metadata_file(CARD_FILENAME)
        if card_path is None or hash_file(card_path) != published_hashes.get(CARD_FILENAME):
            generated_paths.discard(CARD_FILENAME)
        return TargetState(self._files, generated_paths & remote.files.keys(), {CARD_FILENAME})


def _read_file_list(remote: RemoteSnapshot) -> dict[str, str]:
    """Return the hashes that the last push recorded, or nothing if there was no push."""
    path = remote.download_metadata_file(FILE_LIST_FILENAME)
    try:
        return dict(json.loads(path.read_bytes())) if path else {}
    except TypeError, ValueError:
        return {}
