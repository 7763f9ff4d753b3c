"""The files of a Hugging Face dataset, and the splits and class names that its card declares."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from huggingface_hub import HfApi, HfFileSystem, errors, hf_hub_download

from gapgen.artwork import SPLITS
from gapgen.dataset.location import REPO_ID_PATTERN
from gapgen.dataset.manifest import Origin
from gapgen.errors import GapgenError, UsageError
from gapgen.sources.arrow import ClassNames
from gapgen.sources.splits import parse_split_name
from gapgen.utils import hub

_SOURCE_PATTERN = re.compile(
    rf"hf:(?P<repo_id>{REPO_ID_PATTERN.pattern})(?::(?P<config>[^@]+))?(?:@(?P<revision>.+))?",
    re.ASCII,
)
_CARD_FILENAME = "README.md"
_SETTINGS_FILENAMES = (".huggingface.yaml", "dataset_infos.json")
_CARD_SETTINGS_PATTERN = re.compile(rb"^(configs|dataset_info)\s*:", re.MULTILINE)


@dataclass(frozen=True)
class Repository:
    """The files of one dataset configuration at one commit."""

    repo_id: str
    commit: str
    file_sizes: dict[str, int]
    """The size of each file in bytes, by name."""
    declared_splits: dict[str, str] = field(default_factory=dict)
    """The split of each file, if the card assigns files to several splits or to a held-out one."""
    class_names: ClassNames = field(default_factory=dict)

    def download_file(self, name: str) -> Path:
        return hub.call_hub(self.repo_id, lambda: _download_file(self, name))

    def get_origin(self) -> Origin:
        return Origin(catalog="hf", revision=self.commit)

    def sum_split_sizes(self, file_splits: Iterable[tuple[str, str]]) -> Counter[str] | None:
        """Return the bytes of each split, or None if a file's split is missing or unknown."""
        split_sizes = Counter[str]()
        for name, split in file_splits:
            split_sizes[parse_split_name(split)] += self.file_sizes[name]
        return split_sizes if set(split_sizes) <= set(SPLITS) else None


def resolve_repository(source: str) -> Repository:
    """Return the repository that `source`, of the form hf:USER/NAME[:CONFIG][@REVISION], names."""
    match = _SOURCE_PATTERN.fullmatch(source)
    if not match:
        raise UsageError(
            f"A Hub source must have the form hf:USER/NAME[:CONFIG][@REVISION], got {source!r}."
        )
    repo_id = match["repo_id"]
    return hub.call_hub(
        repo_id, lambda: _fetch_repository(repo_id, match["config"], match["revision"])
    )


def _fetch_repository(repo_id: str, config: str | None, revision: str | None) -> Repository:
    info = HfApi().dataset_info(
        repo_id, revision=revision, files_metadata=True, timeout=hub.REQUEST_TIMEOUT
    )
    file_sizes = {file.rfilename: file.size or 1 for file in info.siblings or ()}
    repository = Repository(repo_id, str(info.sha), dict(sorted(file_sizes.items())))
    script_name = f"{repo_id.rpartition('/')[2]}.py"
    if script_name in file_sizes:
        raise GapgenError(
            f"hf:{repo_id} is defined by the loading script {script_name}, which gapgen does not "
            f"run. If the Hub has converted it, use hf:{repo_id}@refs/convert/parquet. Otherwise "
            "download its images, and pass their directory as --source."
        )
    if config not in (None, "default") or _has_settings(repository):
        return _apply_settings(repository, config)
    return repository


def _has_settings(repository: Repository) -> bool:
    """Return whether the repository declares configurations or features."""
    if any(name in repository.file_sizes for name in _SETTINGS_FILENAMES):
        return True
    if _CARD_FILENAME not in repository.file_sizes:
        return False
    card = _download_file(repository, _CARD_FILENAME).read_bytes()
    return _CARD_SETTINGS_PATTERN.search(card) is not None


def _apply_settings(repository: Repository, config: str | None) -> Repository:
    """Restrict `repository` to the files of a configuration, as the `datasets` library does."""
    import datasets

    repo_id = repository.repo_id
    try:
        builder = datasets.load_dataset_builder(repo_id, config, revision=repository.commit)
    except (ValueError, FileNotFoundError, RuntimeError) as error:
        if isinstance(error.__cause__, errors.GatedRepoError):
            raise _create_gated_error(repo_id) from None
        # The library's message ends with example code for its API, which does not apply here.
        message = f"Cannot load hf:{repo_id}: {str(error).partition('Example')[0].strip()}"
        if isinstance(error, ValueError) and "config" in str(error).lower():
            message += f" To select a configuration, use hf:{repo_id}:CONFIG."
        raise UsageError(message) from None
    file_system = HfFileSystem()
    file_splits = {
        file_system.resolve_path(url).path: str(split)
        for split, urls in builder.config.data_files.items()
        for url in urls
        if url.startswith(f"hf://datasets/{repo_id}@")  # A dataset card may list any URL.
    }
    splits = set(file_splits.values())
    # `datasets` names unsplit data "train".
    has_splits = len(splits) > 1 or any(parse_split_name(split) in SPLITS[1:] for split in splits)
    return replace(
        repository,
        file_sizes={name: repository.file_sizes.get(name, 1) for name in sorted(file_splits)},
        declared_splits=file_splits if has_splits else {},
        class_names={
            name: feature.names
            for name, feature in (builder.info.features or {}).items()
            if isinstance(feature, datasets.ClassLabel)
        },
    )


def _download_file(repository: Repository, name: str) -> Path:
    repo_id = repository.repo_id
    try:
        return Path(hf_hub_download(repo_id, name, repo_type="dataset", revision=repository.commit))
    except errors.GatedRepoError:
        raise _create_gated_error(repo_id) from None


def _create_gated_error(repo_id: str) -> GapgenError:
    return GapgenError(
        f"hf:{repo_id} is a gated dataset. Request access on its page on the Hub, then run "
        "`hf auth login` with that account."
    )
