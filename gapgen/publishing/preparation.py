"""Preparing a local dataset for a push: licence, privacy and validation checks, and its files."""

import re
from collections.abc import Iterable
from pathlib import Path

from gapgen.dataset.card.license_terms import LicenseTerms, has_real_outlines, validate_license
from gapgen.dataset.card.writer import render_card
from gapgen.dataset.generated_files import (
    CARD_FILENAMES,
    PREVIEW_FILENAME,
    is_edited,
    list_report_files,
)
from gapgen.dataset.manifest import (
    CARD_FILENAME,
    MANIFEST_FILENAME,
    REPORT_DIRECTORY_NAME,
    Manifest,
    read_manifest,
)
from gapgen.dataset.reader import read_artworks
from gapgen.errors import GapgenError, UsageError
from gapgen.publishing.privacy import check_data_privacy, check_document_privacy
from gapgen.publishing.remote import UploadFile
from gapgen.utils.files import write_file
from gapgen.utils.hub_names import HubName
from gapgen.utils.progress import logger
from gapgen.validation.validate import validate

_LISTED_SHARD_PATTERN = re.compile(rb"\w+/data-\d+-of-\d+-\w+\.arrow")
_MAX_LISTED_ARTWORKS = 10


def apply_license(manifest: Manifest, license: str | None) -> Manifest:
    """Return `manifest` with the `license` that the user states, if there is one."""
    if license is None:
        return manifest
    if manifest.images.license and not has_real_outlines(manifest):
        raise UsageError(
            "--license applies only to your own or imported images, and these images already have "
            f"the licence {manifest.images.license!r}. Omit --license."
        )
    return manifest.model_copy(update={"license": validate_license(license)})


def check_license_stated(manifest: Manifest) -> None:
    """Raise if real fragments or imported data have no licence. Warn if other images have none."""
    if (manifest.spec.real or has_real_outlines(manifest)) and not manifest.license:
        raise GapgenError(
            "This dataset contains real fragments or their outlines, which are third-party data. "
            "Find out the terms under which you may share them, and state those with --license."
        )
    if LicenseTerms.from_settings(manifest).name is not None:
        return
    if manifest.recipe is None:
        raise GapgenError(
            "Imported data has no known licence. Find out the terms under which you may "
            "share it, and state them with --license."
        )
    logger.warning(
        "No licence is stated for the images, and the card says so. Pass --license to state one."
    )


def check_public_domain(directory: Path, manifest: Manifest, catalog: Path | str | None) -> None:
    """Raise if the Met's current catalogue no longer lists an artwork as public domain."""
    if (manifest.recipe or {}).get("source") != "met":
        return
    # The Met's HTTP client is slow to import, and other datasets do not need it.
    from gapgen.sources.met.catalog import find_withdrawn_objects

    object_ids = [artwork.source_id for artwork in read_artworks(directory)]
    catalog_path = Path(catalog).expanduser() if catalog else None
    try:
        withdrawn_ids = find_withdrawn_objects(object_ids, catalog_path)
    except GapgenError as error:
        raise GapgenError(
            "Nothing was pushed, because the artworks could not be checked against a current "
            f"catalogue of the Met. Pass --catalog FILE to supply one. {error}"
        ) from None
    if withdrawn_ids:
        listed_ids = ", ".join(withdrawn_ids[:_MAX_LISTED_ARTWORKS])
        if len(withdrawn_ids) > _MAX_LISTED_ARTWORKS:
            listed_ids += ", ..."
        raise GapgenError(
            f"The Met's catalogue no longer lists {len(withdrawn_ids):,} artworks as public "
            f"domain: {listed_ids}. Nothing was pushed. Run `gapgen cache --prune catalog`, and "
            "build the dataset again."
        )


def prepare_upload(
    directory: Path, manifest: Manifest, name: HubName, *, dry_run: bool, workers: int | None
) -> dict[str, UploadFile]:
    """Validate the dataset, and return the files to publish as `name`, by their relative paths.

    If the licence in `manifest` differs from the stored one, it is saved, except in a dry run.
    """
    data_paths = [file.path for file in manifest.files]
    reject_external_links(directory, [MANIFEST_FILENAME, *CARD_FILENAMES, *data_paths])
    if all(file.has_recorded_size(directory) for file in manifest.files):  # Or validation fails.
        check_data_privacy(directory, manifest)
    is_license_changed = manifest.license != read_manifest(directory).license
    edited_card = _read_edited_card(directory, manifest, is_license_changed)
    if is_license_changed and not dry_run:
        write_file(directory / MANIFEST_FILENAME, manifest.to_json())

    report = validate(directory, workers=workers)
    if not report.passed:
        failures = "".join(f"\n  {failure}" for failure in report.failures)
        raise GapgenError(f"Validation failed, so nothing was pushed. See {report.path}:{failures}")

    # Validation writes the report, and restores a missing preview image.
    report_filenames = list_report_files(directory / REPORT_DIRECTORY_NAME)
    report_paths = [f"{REPORT_DIRECTORY_NAME}/{filename}" for filename in report_filenames]
    unlisted_paths = [PREVIEW_FILENAME, *report_paths]
    reject_external_links(directory, unlisted_paths)

    files = {
        file.path: UploadFile(directory / file.path, file.size, file.sha256)
        for file in manifest.files
    }
    for path in unlisted_paths:
        files[path] = UploadFile.from_bytes((directory / path).read_bytes())
    # The manifest is serialised again, because a stored one of format 1 contains the local paths
    # of excluded datasets.
    files[MANIFEST_FILENAME] = UploadFile.from_bytes(manifest.to_json().encode())
    card = edited_card or render_card(directory, manifest, report.results, name)
    files[CARD_FILENAME] = UploadFile.from_bytes(card)
    check_document_privacy(manifest, files)
    return files


def _read_edited_card(
    directory: Path, manifest: Manifest, is_license_changed: bool
) -> bytes | None:
    """Return the card if a user edited it. It is uploaded unchanged, so it must match the data."""
    path = directory / CARD_FILENAME
    if not is_edited(path):
        return None
    card = path.read_bytes()
    remedy = "Correct it, or move it out of the dataset."
    listed_shards = set(_LISTED_SHARD_PATTERN.findall(card))
    if listed_shards != {shard.path.encode() for shard in manifest.shards}:
        raise GapgenError(f"{path} was edited and does not list this dataset's shards. {remedy}")
    if is_license_changed and manifest.license.encode() not in card:
        raise GapgenError(
            f"{path} was edited and does not name the licence {manifest.license!r}. {remedy}"
        )
    logger.warning(
        f"{CARD_FILENAME} was edited, so it is uploaded unchanged. Check its load_dataset example "
        "and its statistics."
    )
    return card


def reject_external_links(directory: Path, relative_paths: Iterable[str]) -> None:
    """Raise if one of `relative_paths` resolves to a file outside `directory`."""
    resolved_directory = directory.resolve()
    for relative_path in relative_paths:
        path = directory / relative_path
        if not path.resolve().is_relative_to(resolved_directory):
            raise GapgenError(
                f"{path} links to a file outside the directory, so nothing was pushed. Replace "
                "the link with a regular file."
            )
