"""Synchronising one configuration of a dataset repository with the files of a dataset."""

from gapgen.dataset.card.repository_card import is_listed_in_card, render_repository_card
from gapgen.dataset.card.writer import get_version_tag
from gapgen.dataset.configurations import get_path_prefix, list_configurations
from gapgen.dataset.generated_files import PREVIEW_FILENAME, has_valid_checksum
from gapgen.dataset.manifest import CARD_FILENAME, MANIFEST_FILENAME, Manifest
from gapgen.errors import GapgenError
from gapgen.publishing.commits import PLACEHOLDER_CARD, PlannedCommit, plan_commits
from gapgen.publishing.limits import list_quota_notices
from gapgen.publishing.publisher import Publisher, PushOptions, PushResult, TargetState
from gapgen.publishing.remote import RemoteDataset, RemoteSnapshot, UploadFile
from gapgen.utils.hub_names import DEFAULT_CONFIGURATION, HubName


class DatasetPublisher(Publisher):
    """Changes only the files of one configuration, and the root card that lists all of them."""

    def __init__(
        self, name: HubName, manifest: Manifest, files: dict[str, UploadFile], options: PushOptions
    ) -> None:
        """`files` are keyed by their paths in the dataset directory."""
        self._prefix = get_path_prefix(name.configuration)
        super().__init__(
            name,
            "dataset",
            options,
            tag=get_version_tag(manifest, name.configuration),
            description=f"{sum(manifest.rows.values()):,} puzzles",
            large_paths={self._prefix + shard.path for shard in manifest.shards},
        )
        self._manifest = manifest
        self._files = {self._prefix + path: file for path, file in files.items()}

    def create_target_state(self, remote: RemoteSnapshot) -> TargetState:
        published = RemoteDataset(remote, self._prefix)
        if not self.options.overwrite and published.has_different_dataset(self._manifest):
            raise GapgenError(
                f"{self.name.qualified_name} contains a different dataset, whose files the push "
                f"would delete. To keep both, push to a new configuration, {self.name.repo}:CONFIG."
                " Pass --overwrite to replace it."
            )
        generated_paths = published.list_generated_paths()
        card_paths = {CARD_FILENAME, self._prefix + CARD_FILENAME}
        # Without a manifest, the image is unrelated to gapgen.
        if self._prefix + MANIFEST_FILENAME in generated_paths:
            card_paths.add(self._prefix + PREVIEW_FILENAME)

        manifests = self._read_other_manifests(remote) | {self.name.configuration: self._manifest}
        if manifests.keys() == {DEFAULT_CONFIGURATION}:
            return TargetState(self._files, generated_paths, card_paths)
        if self._prefix:
            base_card, is_updatable = _read_root_card(remote, self.name.configuration)
            if is_updatable:
                generated_paths.add(CARD_FILENAME)
        else:
            base_card = self._files[CARD_FILENAME].read_bytes()
        root_card = render_repository_card(self.name.repo, manifests, base_card)
        files = self._files | {CARD_FILENAME: UploadFile.from_bytes(root_card)}
        return TargetState(files, generated_paths, card_paths)

    def list_notices(self, is_private: bool) -> list[str]:
        return list_quota_notices(self._manifest, is_private)

    def plan_commits(self, changes: PushResult, remote: RemoteSnapshot) -> list[PlannedCommit]:
        return plan_commits(
            changes.uploaded,
            changes.deleted,
            self.large_paths,
            has_dataset_card=CARD_FILENAME in remote.files
            and bool(list_configurations(remote.files)),
            prefix=self._prefix,
        )

    def _read_other_manifests(self, remote: RemoteSnapshot) -> dict[str, Manifest]:
        manifests = {}
        for configuration in list_configurations(remote.files):
            if configuration == self.name.configuration:
                continue
            prefix = get_path_prefix(configuration)
            manifest = RemoteDataset(remote, prefix).manifest
            if manifest is None:
                raise GapgenError(
                    f"Nothing was pushed, because {prefix}{MANIFEST_FILENAME} in {self.name.repo} "
                    f"is unreadable, so the card could not list the configuration {configuration}. "
                    "Upgrade gapgen, or push to another repository."
                )
            manifests[configuration] = manifest
        return manifests


def _read_root_card(remote: RemoteSnapshot, configuration: str) -> tuple[bytes | None, bool]:
    """Return the card whose text to preserve, and whether it may change without `replace_card`."""
    path = remote.download_metadata_file(CARD_FILENAME)
    if path is None:
        return None, False
    card = path.read_bytes()
    if has_valid_checksum(card):
        describes_default = MANIFEST_FILENAME in remote.files and card != PLACEHOLDER_CARD
        return (card if describes_default else None), True
    configurations = list_configurations(remote.files)
    if not configurations:  # The card describes other data.
        return None, False
    # An edited card keeps its text, but a user's own entry may already have this name.
    is_new = configuration not in configurations
    return card, not (is_new and is_listed_in_card(configuration, card, remote.repo))
