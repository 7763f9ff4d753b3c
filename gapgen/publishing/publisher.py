"""Synchronising a Hub repository with the files of a dataset or a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, constants
from huggingface_hub.utils import disable_progress_bars

from gapgen.dataset.manifest import CARD_FILENAME
from gapgen.errors import GapgenError
from gapgen.publishing.commits import PlannedCommit
from gapgen.publishing.remote import RemoteSnapshot, UploadFile
from gapgen.utils.hub import apply_request_timeout, run_upload
from gapgen.utils.hub_names import DEFAULT_CONFIGURATION, DEFAULT_REVISION, HubName, RepoType
from gapgen.utils.progress import create_progress_bar, format_size, logger

_MAX_LISTED_PATHS = 5


@dataclass(frozen=True)
class PushResult:
    """The changes that a push made, or that a dry run would make. `str()` lists them.

    Attributes:
        repo: The repository, as `USER/NAME`.
        tag: The tag of this version. Pass it to `load_dataset` as `revision`.
        private: Whether the repository is private; None if the Hub did not say.
        uploaded: The size in bytes of each new or changed file, by its path in the repository.
        deleted: The paths of the files of an earlier push that this version does not have.
        commit: The hash of the tagged commit; None after a dry run.
        configuration: The dataset's configuration, which is `default` at the repository's root.
        repo_type: `dataset` or `model`.
    """

    repo: str
    tag: str
    private: bool | None
    uploaded: dict[str, int]
    deleted: list[str]
    commit: str | None = None
    configuration: str = DEFAULT_CONFIGURATION
    repo_type: Literal["dataset", "model"] = "dataset"

    def __str__(self) -> str:
        url_prefix = "datasets/" if self.repo_type == "dataset" else ""
        location = f"{constants.ENDPOINT}/{url_prefix}{self.repo}"
        if self.private is not None:
            location += " (private)" if self.private else " (public)"
        total_size = format_size(sum(self.uploaded.values()))
        upload_summary = f"{len(self.uploaded)} files ({total_size}) to {location}"
        if self.commit is None:
            return self._format_dry_run(upload_summary)
        if self.uploaded or self.deleted:
            outcome = f"Pushed {upload_summary}, deleted {len(self.deleted)}"
        else:
            outcome = f"{location} is up to date"
        return f"{outcome}; its tag is {self.tag}.\n{self._format_usage()}"

    def _format_usage(self) -> str:
        if self.repo_type == "model":
            return f"Pass {self.repo} to --weights for a solver, or to --shapes for a shape model."
        arguments = HubName(self.repo, configuration=self.configuration).format_load_arguments()
        return f"from datasets import load_dataset; puzzles = load_dataset({arguments})"

    def _format_dry_run(self, upload_summary: str) -> str:
        lines = [f"upload {format_size(size):>8}  {path}" for path, size in self.uploaded.items()]
        lines += [f"delete {'':>8}  {path}" for path in self.deleted]
        lines.append(
            f"Dry run: would push {upload_summary}, delete {len(self.deleted)} and tag {self.tag}."
        )
        return "\n".join(lines)


class PushOptions(NamedTuple):
    """The arguments of `push` that permit exposing or replacing files."""

    public: bool
    overwrite: bool
    replace_card: bool


class TargetState(NamedTuple):
    """What a push writes and may replace. All paths are relative to the repository's root.

    Attributes:
        files: The files that the repository should contain.
        generated_paths: The files of earlier pushes. Those that are not in `files` are deleted.
        card_paths: The user's files that `replace_card` permits replacing.
    """

    files: dict[str, UploadFile]
    generated_paths: set[str]
    card_paths: set[str]

    def list_outdated_paths(self, remote: RemoteSnapshot) -> list[str]:
        """Return the paths of the files that `remote` lacks, or has with other content."""
        return [
            path
            for path, file in self.files.items()
            if not file.has_same_content(remote.files.get(path))
        ]


class Publisher(ABC):
    """Makes a repository contain a set of files, and deletes the obsolete files of earlier pushes.

    Each call starts from the repository's current state, so a failed call is safe to retry.

    Args:
        name: The repository and the configuration.
        repo_type: The type of the repository.
        options: What the user permits.
        tag: The tag for the last commit.
        description: What is published, for commit messages.
        large_paths: The files that are uploaded from disk one at a time, and verified by hash.
    """

    def __init__(
        self,
        name: HubName,
        repo_type: RepoType,
        options: PushOptions,
        *,
        tag: str,
        description: str,
        large_paths: set[str],
    ) -> None:
        self.name = name
        self.repo_type = repo_type
        self.options = options
        self.large_paths = large_paths
        self._repo = name.repo
        self._tag = tag
        self._description = description
        self._api = HfApi()
        self._has_logged_notices = False
        # A commit can succeed although its response is lost. A retry then finds fewer changes, so
        # the result reports those of the first attempt.
        self._first_attempt_changes: PushResult | None = None

    @abstractmethod
    def create_target_state(self, remote: RemoteSnapshot) -> TargetState:
        """Return the state to publish. Raise if it replaces other content without `overwrite`."""

    def list_notices(self, is_private: bool) -> list[str]:
        """Return the messages to log before the first upload."""
        return []

    def plan_commits(self, changes: PushResult, remote: RemoteSnapshot) -> list[PlannedCommit]:
        """Return the commits that apply `changes`, in order."""
        return [PlannedCommit(changes.uploaded, changes.deleted)]

    def preview_changes(self) -> PushResult:
        """Return the changes that `publish_changes` would make."""
        _, changes = self._compute_changes(self._fetch_snapshot())
        return changes

    def publish_changes(self) -> PushResult:
        """Create the repository if needed, then commit, verify and tag the changes."""
        remote = self._fetch_snapshot()
        if remote.commit is None:
            self._api.create_repo(
                self._repo, repo_type=self.repo_type, private=not self.options.public, exist_ok=True
            )
            remote = self._fetch_snapshot()
        target, changes = self._compute_changes(remote)
        commit = remote.commit
        if changes.uploaded or changes.deleted:
            if self._first_attempt_changes is None:
                self._first_attempt_changes = changes
            commit = self._commit_changes(target, changes, remote)
            self._verify_changes(target, changes, self._fetch_snapshot(commit))
        self._api.create_tag(
            self._repo, tag=changes.tag, revision=commit, repo_type=self.repo_type, exist_ok=True
        )
        return replace(self._first_attempt_changes or changes, commit=commit)

    def _fetch_snapshot(self, revision: str = DEFAULT_REVISION) -> RemoteSnapshot:
        return RemoteSnapshot.from_hub(self._repo, self.repo_type, revision)

    def _compute_changes(self, remote: RemoteSnapshot) -> tuple[TargetState, PushResult]:
        """Compare with `remote`. Raise if the push would expose the files or lose user data."""
        if remote.commit and not remote.private and not self.options.public:
            raise GapgenError(
                f"{self._repo} is public, so anyone could read the {self.repo_type}. Pass --public "
                "to confirm that, or push to a private repository."
            )
        target = self.create_target_state(remote)
        outdated_paths = target.list_outdated_paths(remote)
        self._validate_overwrites(remote.files.keys() & set(outdated_paths), target)
        private = remote.private if remote.commit else not self.options.public
        if outdated_paths and not self._has_logged_notices:
            self._has_logged_notices = True
            for notice in self.list_notices(bool(private)):
                logger.info(notice)
        return target, PushResult(
            repo=self._repo,
            tag=self._tag,
            private=private,
            uploaded={path: target.files[path].size for path in sorted(outdated_paths)},
            deleted=sorted(target.generated_paths - target.files.keys()),
            configuration=self.name.configuration,
            repo_type=self.repo_type,
        )

    def _validate_overwrites(self, overwritten_paths: set[str], target: TargetState) -> None:
        """Raise if a user's file would be overwritten, except a card with `replace_card`."""
        foreign_paths = overwritten_paths - target.generated_paths
        if protected_paths := sorted(foreign_paths - target.card_paths):
            raise GapgenError(
                f"The push would replace files in {self._repo} that gapgen did not write: "
                f"{', '.join(protected_paths[:_MAX_LISTED_PATHS])}. Remove them, or push to "
                "another repository."
            )
        if foreign_paths and not self.options.replace_card:
            raise GapgenError(
                f"{self.name.qualified_name} has a card that gapgen did not write, or that was "
                "edited. Pass --replace-card to replace it, or push to another repository."
            )

    def _commit_changes(
        self, target: TargetState, changes: PushResult, remote: RemoteSnapshot
    ) -> str:
        """Apply `changes` in as many commits as needed, and return the hash of the last."""
        large_file_count = len(self.large_paths.intersection(changes.uploaded))
        head_commit = str(remote.commit)
        with (
            create_progress_bar("Uploading", large_file_count, "files") as progress,
            disable_progress_bars(),
        ):
            for commit in self.plan_commits(changes, remote):
                head_commit = self._create_commit(commit, target, head_commit, progress.update)
        return head_commit

    # The client replaces its session after a connection error, so the timeout is applied again.
    @apply_request_timeout()
    def _create_commit(
        self,
        commit: PlannedCommit,
        target: TargetState,
        parent_commit: str,
        on_large_file_uploaded: Callable[[], object],
    ) -> str:
        contents = {path: target.files[path].content for path in commit.uploads}
        contents.update(commit.temporary_files)
        additions = {path: CommitOperationAdd(path, content) for path, content in contents.items()}
        deletions = [CommitOperationDelete(path) for path in sorted(commit.deletions)]
        # Xet records its progress only when an upload call ends, so each file gets its own call.
        for path in sorted(self.large_paths.intersection(additions)):
            self._upload_large_file(additions[path], target.files[path].sha256)
            on_large_file_uploaded()
        self._upload_files([additions[path] for path in additions if path not in self.large_paths])

        changes_metadata = CARD_FILENAME in additions or set(commit.uploads) - self.large_paths
        action = "Publish" if changes_metadata else "Move shards for"
        return self._api.create_commit(
            self._repo,
            [*additions.values(), *deletions],
            repo_type=self.repo_type,
            commit_message=f"{action} {self._description} with gapgen",
            parent_commit=parent_commit,
        ).oid

    def _upload_files(self, additions: list[CommitOperationAdd]) -> None:
        """Upload the content of the large files among `additions`, without committing it."""
        run_upload(
            lambda: self._api.preupload_lfs_files(
                self._repo, additions, repo_type=self.repo_type, free_memory=False
            ),
            byte_count=sum(addition.upload_info.size for addition in additions),
        )

    def _upload_large_file(self, addition: CommitOperationAdd, expected_sha256: str) -> None:
        self._upload_files([addition])
        if addition.upload_info.sha256.hex() != expected_sha256:
            raise GapgenError(
                f"{addition.path_in_repo} changed during the push: it does not have the SHA-256 "
                f"{expected_sha256}."
            )

    def _verify_changes(
        self, target: TargetState, changes: PushResult, remote: RemoteSnapshot
    ) -> None:
        undeleted_paths = sorted(remote.files.keys() & changes.deleted)
        mismatched_paths = target.list_outdated_paths(remote) + undeleted_paths
        if mismatched_paths:
            raise GapgenError(
                f"After the commit, {self._repo} still differs in "
                f"{', '.join(mismatched_paths[:_MAX_LISTED_PATHS])}, so it was not tagged. Check "
                "that no .gitignore in the repository excludes these files, and push again."
            )
