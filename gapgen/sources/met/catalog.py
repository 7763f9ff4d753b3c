"""Listing the Met's candidate objects, from a CSV catalogue or from the API's object list."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from gapgen.dataset.manifest import Origin
from gapgen.errors import GapgenError, UsageError
from gapgen.recipe import Recipe
from gapgen.sources.filters import is_accepted_by_filters, normalise_department
from gapgen.sources.http.download_cache import CacheEntry, Download
from gapgen.sources.http.errors import PermanentError
from gapgen.sources.http.ranking import Ranking, Record
from gapgen.sources.met.api import get_api_root
from gapgen.sources.met.catalog_download import (
    CATALOG_REPO_ID,
    clear_cached_removal,
    fetch_catalog,
)
from gapgen.sources.met.records import IMAGE_URL_FIELDS, METADATA_FIELDS, resolve_kept_fields
from gapgen.utils.hashing import hash_file, hash_values
from gapgen.utils.progress import logger
from gapgen.utils.tables import Columns, read_table

type ApiFetcher = Callable[[CacheEntry], Download]
"""A blocking function that downloads an API URL through the cache."""

_COLUMNS: Columns = {
    **dict.fromkeys(("objectID", "isPublicDomain", "objectName", "classification"), ()),
    **dict.fromkeys((*METADATA_FIELDS.values(), *IMAGE_URL_FIELDS.values()), ()),
    "objectURL": ("Link Resource",),
}
_BOOLEAN_VALUES = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", ""), False),
}
# An integer, which may have been saved with leading zeros or as a float.
_OBJECT_ID_PATTERN = re.compile(r"0*(?P<digits>\d+)(\.0+)?", re.ASCII)
_ORIGINAL_URL_FIELD = IMAGE_URL_FIELDS["original"]
_WEB_URL_FIELD = IMAGE_URL_FIELDS["web"]


class Catalog(Ranking):
    """The Met's candidate records in rank order.

    Attributes:
        origin: The kind of catalogue, and its revision.
        has_image_urls: Whether any record has an image URL. If not, each requires an API request.
    """

    def __init__(self, origin: Origin, records: Iterable[Record], recipe: Recipe) -> None:
        self.origin = origin
        self.has_image_urls = False
        image_url_field = IMAGE_URL_FIELDS[recipe.image_size]

        def iterate_records() -> Iterator[tuple[str, Record]]:
            for record in records:
                if record.get(image_url_field):
                    self.has_image_urls = True
                yield record["objectID"], record

        super().__init__(iterate_records(), recipe.seed)


def load_catalog(recipe: Recipe, fetch_from_api: ApiFetcher) -> Catalog:
    """Load the catalogue that `recipe.catalog` names. `hub` falls back to `api` if removed."""
    if recipe.catalog not in ("hub", "api"):
        return _load_file_catalog(Path(recipe.catalog), recipe)
    if recipe.catalog == "hub":
        if download := fetch_catalog():
            return _load_hub_catalog(download, recipe)
        logger.info(
            f"The Met's catalogue has been removed from {CATALOG_REPO_ID}, so the API is used. "
            "Run `gapgen cache --prune catalog` to check the Hub again."
        )
    return _load_api_catalog(recipe, fetch_from_api)


def find_withdrawn_objects(object_ids: Iterable[str], catalog_path: Path | None) -> list[str]:
    """Return the `object_ids` that a catalogue does not list as public domain.

    If `catalog_path` is None, the latest catalogue on the Hub is used.
    """
    if catalog_path is None:
        download = fetch_catalog(require_latest=True)
        if download is None:
            raise GapgenError(f"The Hub has no catalogue of the Met in {CATALOG_REPO_ID}.")
        catalog_path = download.path
    records = _read_catalog_records(catalog_path, Recipe(catalog=catalog_path))
    public_domain_ids = {record["objectID"] for record in records if record["isPublicDomain"]}
    return [object_id for object_id in object_ids if object_id not in public_domain_ids]


def _load_file_catalog(path: Path, recipe: Recipe) -> Catalog:
    if not path.is_file():
        raise UsageError(f"--catalog must be hub, api or an existing CSV file, got {path}.")
    origin = Origin(catalog="file", revision=hash_file(path))
    return Catalog(origin, _read_catalog_records(path, recipe), recipe)


def _load_hub_catalog(download: Download, recipe: Recipe) -> Catalog:
    origin = Origin(catalog="hub", revision=download.commit or download.sha256)
    try:
        return Catalog(origin, _read_catalog_records(download.path, recipe), recipe)
    except UsageError:
        raise  # The error is in the filters, and not in the file.
    except GapgenError as error:
        raise GapgenError(
            f"The Met's catalogue is invalid: {error} Use --catalog FILE or --catalog api, or run "
            "`gapgen cache --prune catalog` to download it again."
        ) from None


def _load_api_catalog(recipe: Recipe, fetch_from_api: ApiFetcher) -> Catalog:
    try:
        object_ids = _fetch_object_ids(recipe, fetch_from_api)
    except GapgenError:
        # If the API fails too, a network problem is more likely than a removed catalogue.
        clear_cached_removal()
        raise
    origin = Origin(catalog="api", revision=hash_values(object_ids))
    return Catalog(origin, ({"objectID": str(object_id)} for object_id in object_ids), recipe)


def _read_catalog_records(path: Path, recipe: Recipe) -> Iterator[Record]:
    """Yield the records of a CSV catalogue that pass the recipe's filters."""
    image_url_field = IMAGE_URL_FIELDS[recipe.image_size]
    kept_fields = resolve_kept_fields(recipe.keep_column)
    columns = {**_COLUMNS, **dict.fromkeys(kept_fields, ())}
    required_columns = ["objectID", "isPublicDomain", "title", *kept_fields]
    if recipe.department:
        required_columns.append("department")
    if recipe.classification:
        required_columns.append("classification")
    departments = set()
    has_rows = False
    has_accepted_rows = False
    for line_number, row in read_table(path, columns, required_columns):
        has_rows = True
        if _ORIGINAL_URL_FIELD in row and image_url_field not in row:
            raise GapgenError(
                f"{path} has no column named {image_url_field}, which --image-size "
                f"{recipe.image_size} requires."
            )
        record = _parse_catalog_row(row, path, line_number)
        department = row.get("department", "")
        departments.add(department)
        if is_accepted_by_filters(recipe, department, row.get("classification", "")):
            has_accepted_rows = True
            yield record
    if not has_rows:
        raise GapgenError(f"{path} has no rows.")
    _validate_departments(recipe, departments)
    if not has_accepted_rows:
        raise UsageError(
            f"No object in the catalogue matches department={list(recipe.department)} and "
            f"classification={list(recipe.classification)}."
        )


def _parse_catalog_row(row: dict[str, str], path: Path, line_number: int) -> Record:
    """Return the non-empty fields of `row`, with `objectID` and `isPublicDomain` normalised."""
    id_match = _OBJECT_ID_PATTERN.fullmatch(row["objectID"])
    if id_match is None:
        raise GapgenError(
            f"{path}, line {line_number}: objectID must be a non-negative integer, "
            f"got {row['objectID']!r}."
        )
    is_public_domain = _BOOLEAN_VALUES.get(row["isPublicDomain"].lower())
    if is_public_domain is None:
        raise GapgenError(
            f"{path}, line {line_number}: isPublicDomain must be true or false, "
            f"got {row['isPublicDomain']!r}."
        )
    record: dict[str, Any] = {field: text for field, text in row.items() if text}
    record["objectID"] = id_match["digits"]
    record["isPublicDomain"] = is_public_domain
    if _ORIGINAL_URL_FIELD not in row and row.get(_WEB_URL_FIELD):
        # The fallback catalogue lists only web-size images. If the URL that is derived here fails,
        # the API provides the correct one.
        record[_ORIGINAL_URL_FIELD] = row[_WEB_URL_FIELD].replace("/web-large/", "/original/")
    return record


def _validate_departments(recipe: Recipe, known_departments: set[str]) -> None:
    known_keys = set(map(normalise_department, known_departments))
    for department in recipe.department:
        if normalise_department(department) not in known_keys:
            choices = "; ".join(sorted(known_departments - {""}))
            raise UsageError(f"Unknown department {department!r}. Expected one of: {choices}.")


def _fetch_object_ids(recipe: Recipe, fetch_from_api: ApiFetcher) -> list[int]:
    """Return the sorted IDs of all objects in the recipe's departments.

    The search endpoint could filter further, but it returns at most 10,000 results.
    """
    endpoint = "objects"
    if recipe.department:
        department_ids = _fetch_department_ids(recipe, fetch_from_api)
        endpoint += "?departmentIds=" + "|".join(map(str, department_ids))
    object_ids = _fetch_json(endpoint, fetch_from_api).get("objectIDs") or ()
    return sorted(set(object_ids))


def _fetch_department_ids(recipe: Recipe, fetch_from_api: ApiFetcher) -> list[int]:
    departments = _fetch_json("departments", fetch_from_api)["departments"]
    ids_by_name = {entry["displayName"]: entry["departmentId"] for entry in departments}
    _validate_departments(recipe, set(ids_by_name))
    requested_keys = set(map(normalise_department, recipe.department))
    return sorted(
        department_id
        for name, department_id in ids_by_name.items()
        if normalise_department(name) in requested_keys
    )


def _fetch_json(endpoint: str, fetch_from_api: ApiFetcher) -> Any:
    url = f"{get_api_root()}/v1/{endpoint}"
    try:
        download = fetch_from_api(CacheEntry("catalog", url))
    except PermanentError as error:
        raise GapgenError(
            f"The Met's API does not serve {url} ({error}). Use --source DIRECTORY, or run "
            "`gapgen cache --prune catalog` and try again."
        ) from None
    return json.loads(download.path.read_bytes())
