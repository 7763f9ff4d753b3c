"""Publishing a dataset or a model on the Hugging Face Hub."""

from pathlib import Path

from huggingface_hub import get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from gapgen.dataset.location import is_hub_dataset
from gapgen.dataset.manifest import read_manifest
from gapgen.errors import GapgenError, UsageError
from gapgen.publishing.dataset_publisher import DatasetPublisher
from gapgen.publishing.limits import validate_shard_counts
from gapgen.publishing.model_preparation import is_model_directory, prepare_model_upload
from gapgen.publishing.model_publisher import ModelPublisher
from gapgen.publishing.preparation import (
    apply_license,
    check_license_stated,
    check_public_domain,
    prepare_upload,
)
from gapgen.publishing.publisher import Publisher, PushOptions, PushResult
from gapgen.utils.hub import call_hub
from gapgen.utils.hub_names import (
    DEFAULT_CONFIGURATION,
    REPO_ID_PATTERN,
    HubName,
    validate_configuration,
)
from gapgen.utils.progress import logger


def push(
    dataset: Path | str,
    repo: str,
    *,
    public: bool = False,
    dry_run: bool = False,
    license: str | None = None,
    overwrite: bool = False,
    replace_card: bool = False,
    catalog: Path | str | None = None,
    workers: int | None = None,
) -> PushResult:
    """Publish a dataset, a solver or a shape model on the Hugging Face Hub.

    Only new and changed files are uploaded, so repeating an interrupted push resumes it. The files
    of an earlier push that this version does not have are deleted, and the commit is tagged. The
    token comes from `hf auth login` or `HF_TOKEN`. A dataset is validated first. One that contains
    a credential, a local path or a source column that nobody selected is refused. A model is
    published without its logs and checkpoints, and without the IDs and thumbnails of training
    images that may be private.

    Args:
        dataset: The local directory of a dataset, a solver or a shape model.
        repo: The repository, as `USER/NAME`. It is created if it does not exist. `USER/NAME:CONFIG`
            publishes a dataset as one configuration, and leaves the others intact.
        public: Publish for anyone to read. Without it, a new repository is private, and an existing
            one must be private. An existing private repository stays private.
        dry_run: List what would be uploaded and deleted, and change nothing on the Hub.
        license: The licence of your own or of imported images, as a name or a sentence. It is saved
            in the manifest. Imported data and real fragments cannot be pushed without one.
        overwrite: Replace a different dataset or model of this name. It is not needed to resume a
            push, or to update the card, report or licence of the same dataset.
        replace_card: Replace a card on the Hub that gapgen did not write, or that was edited.
        catalog: A current CSV file of the Met's objects, to use in place of the Hub's. Before a
            public push, each Met artwork must be listed in it as public domain.
        workers: The number of processes for validation. The default is one per core.

    Returns:
        The uploaded and deleted files, the commit and its tag.

    Raises:
        UsageError: `repo` or `license` is invalid, `dataset` is not local, or a model is given a
            configuration, `license`, `catalog` or `workers`.
        GapgenError: The token or a required licence is missing, the dataset contains private data,
            validation fails, the push would replace a different dataset or files that gapgen did
            not write, or the transfer fails or times out.
    """
    name = _parse_destination(repo)
    if is_hub_dataset(dataset):
        raise UsageError(
            f"dataset must be a local dataset directory, but {dataset} is a Hub name or a snapshot "
            "in the Hub cache."
        )
    directory = Path(dataset).expanduser()
    options = PushOptions(public=public, overwrite=overwrite, replace_card=replace_card)
    publisher: Publisher
    if is_model_directory(directory):
        _reject_dataset_arguments(name, license=license, catalog=catalog, workers=workers)
        _check_token(dry_run)
        publisher = ModelPublisher(name, prepare_model_upload(directory, name.repo), options)
    else:
        manifest = apply_license(read_manifest(directory), license)
        check_license_stated(manifest)
        _check_token(dry_run)
        validate_shard_counts(manifest)
        if public:
            check_public_domain(directory, manifest, catalog)
        files = prepare_upload(directory, manifest, name, dry_run=dry_run, workers=workers)
        publisher = DatasetPublisher(name, manifest, files, options)

    operation = publisher.preview_changes if dry_run else publisher.publish_changes
    result = call_hub(name.repo, operation, publisher.repo_type)
    if public and result.private:
        logger.info(
            f"{name.repo} exists and stays private. Make it public in its settings on the Hub."
        )
    return result


def _check_token(dry_run: bool) -> None:
    if get_token() is None:
        if not dry_run:
            raise GapgenError("There is no Hub token. Run `hf auth login`, or set HF_TOKEN.")
        logger.info("There is no Hub token, so a private repository is treated as a new one.")


def _reject_dataset_arguments(name: HubName, **arguments: object) -> None:
    """Raise `UsageError` if the push of a model has an argument that only a dataset accepts."""
    if name.configuration != DEFAULT_CONFIGURATION:
        raise UsageError(
            f"A model has no configurations. Use USER/NAME, got {name.qualified_name!r}."
        )
    for argument_name, value in arguments.items():
        if value is not None:
            raise UsageError(f"{argument_name}={value!r} has no effect on a model. Remove it.")


def _parse_destination(destination: str) -> HubName:
    repo, separator, configuration = destination.partition(":")
    message = f"repo must have the form USER/NAME or USER/NAME:CONFIG, got {destination!r}."
    try:
        validate_repo_id(repo)
    except HFValidationError as error:
        raise UsageError(f"{message} {error}") from None
    if not REPO_ID_PATTERN.fullmatch(repo):
        raise UsageError(message)
    if not separator:
        return HubName(repo)
    return HubName(repo, configuration=validate_configuration(configuration))
