"""The source for CSV and Parquet tables of image URLs and their metadata."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from http import HTTPStatus
from pathlib import Path

import aiohttp

from gapgen.artwork import Artwork, SkippedImage
from gapgen.dataset.manifest import Origin
from gapgen.errors import GapgenError
from gapgen.images.decode import ImageFile
from gapgen.recipe import Recipe
from gapgen.sources.columns import ColumnFilter
from gapgen.sources.filters import is_accepted_by_filters
from gapgen.sources.http.client import Client, parse_url
from gapgen.sources.http.download_cache import CacheEntry, Download
from gapgen.sources.http.errors import (
    IIIF_BASE_MESSAGE,
    OPTED_OUT_MESSAGE,
    HostUnavailableError,
    PermanentError,
)
from gapgen.sources.http.iiif import complete_iiif_url, get_whole_image_url
from gapgen.sources.http.ranking import Ranking, Record
from gapgen.sources.http.remote_provider import RemoteProvider
from gapgen.sources.http.service import create_image_service, reject_opted_out_image
from gapgen.sources.http.source_monitor import HostCensus, get_authority
from gapgen.sources.splits import IGNORE_SPLITS_HINT, parse_split_name
from gapgen.sources.url_columns import UrlTable
from gapgen.spec import Credit
from gapgen.utils.hashing import hash_file, hash_values
from gapgen.utils.redaction import has_storage_signature, redact_url, redact_urls_in_text

_NOT_OPEN_ACCESS_VALUES = {"0", "0.0", "false", "f", "no", "n", "copyrighted", "other"}
_UNAUTHORISED_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_UNAVAILABLE_HOST_HINT = (
    "If the table's URLs are signed, check that they have not expired. If the host is permanently "
    "gone, remove its rows from the table."
)


class UrlTableProvider(RemoteProvider):
    """The images that the rows of one or more tables refer to.

    Only requests use a URL's credentials. Artworks and skipped images have the redacted URL.

    Args:
        table_splits: Each table's path, with the split of its rows or an empty string.
        recipe: The settings for the image column, filters, splits and ranking.
        origin: The origin to record. By default it is a hash of the tables.
        is_trusted: Whether the user supplied the tables. If not, private addresses are blocked.
    """

    credit = Credit(
        description="images from a list of URLs",
        source_id="The image's id in that list, or else its URL.",
    )

    def __init__(
        self,
        table_splits: Mapping[Path, str],
        recipe: Recipe,
        origin: Origin | None = None,
        is_trusted: bool = True,
    ) -> None:
        super().__init__(create_image_service())
        self._table_splits = table_splits
        self._recipe = recipe
        self._origin = origin
        self._split_row_counts = Counter[str]()  # Rows without a split are counted under "".
        self.allowed_private_hosts = None if is_trusted else ()
        self._census = HostCensus()
        self._column_filter = ColumnFilter(recipe.keep_column)
        # The URLs that have credentials, by source ID and redacted URL.
        self._private_urls: dict[tuple[str, str], str] = {}
        self._candidate_service = replace(
            self._image_service, validate_response=self._validate_candidate_response
        )

    def get_origin(self) -> Origin:
        if self._origin:
            return self._origin
        table_hashes = [hash_file(path) for path in self._table_splits]
        return Origin(catalog="urls", revision=hash_values(table_hashes))

    def get_split_sizes(self) -> Mapping[str, int] | None:
        # Creating the ranking reads the tables, which counts their rows.
        if self.ranking.record_count and self._has_splits():
            return self._split_row_counts
        return None

    def block_private_addresses(self) -> None:
        """Allow only the private hosts that occur in tables that the user supplied."""
        if self.allowed_private_hosts is None:
            urls = (parse_url(record["image_url"]) for record in self._read_records())
            self.allowed_private_hosts = {url.raw_host or "" for url in urls if url}

    @cached_property
    def ranking(self) -> Ranking:
        ranking = Ranking(self._count_records(self._read_records()), self._recipe.seed)
        self._exit_stack.callback(ranking.close)
        unassigned_count = self._split_row_counts[""]
        if self._has_splits() and unassigned_count:
            raise GapgenError(
                f"The source is only partly split: {unassigned_count:,} rows have no split. "
                f"{IGNORE_SPLITS_HINT}"
            )
        return ranking

    def take_candidates(
        self, count: int | None
    ) -> Iterator[tuple[Artwork, ImageFile] | SkippedImage]:
        try:
            yield from super().take_candidates(count)
        except HostUnavailableError as error:
            raise HostUnavailableError(f"{error} {_UNAVAILABLE_HOST_HINT}") from None

    def restore_artworks(
        self, artworks: Iterable[Artwork], scratch_directory: Path
    ) -> Iterator[SkippedImage]:
        for record in self._read_records():
            url = record["image_url"]
            if (public_url := redact_url(url)) != url:
                for variant in (url, get_whole_image_url(url)):
                    self._private_urls[record["id"], redact_url(variant)] = variant
                self._private_urls["", public_url] = url  # For rows whose ID has changed.
        return super().restore_artworks(artworks, scratch_directory)

    async def fetch_candidate(self, client: Client, record: Record) -> Artwork | SkippedImage:
        source_id = record["id"]
        url = record["image_url"]
        if not record["is_open_access"]:
            return SkippedImage(source_id, "not open access")
        if not parse_url(url):
            detail = "not an http or https URL" if url else "the URL cell is empty"
            return SkippedImage(source_id, "no image", detail)
        entry = CacheEntry("images", redact_url(url), private_url=url)
        try:
            download = await client.fetch_url(self._candidate_service, entry, census=self._census)
        except PermanentError as error:
            if str(error) == IIIF_BASE_MESSAGE and complete_iiif_url(url, is_iiif=True) != url:
                image_record = {**record, "image_url": get_whole_image_url(url)}
                return await self.fetch_candidate(client, image_record)
            reason = "opted out" if str(error) == OPTED_OUT_MESSAGE else "dead image"
            return SkippedImage(source_id, reason, f"{entry.url}: {error}")
        return Artwork(
            source_id,
            photo="",
            sha256=download.sha256,
            image_url=entry.url,
            metadata=record["metadata"],
            split=record["split"],
        )

    async def _fetch_stored_artwork(self, client: Client, artwork: Artwork) -> Download:
        url = artwork.image_url
        private_url = self._private_urls.get((artwork.source_id, url))
        entry = CacheEntry("images", url, private_url or self._private_urls.get(("", url), ""))
        service = self._image_service
        if not self._table_splits:
            service = replace(service, validate_response=self._validate_response_without_table)
        return await client.fetch_url(service, entry, artwork.sha256)

    def _validate_candidate_response(self, response: aiohttp.ClientResponse) -> None:
        self._image_service.validate_response(response)
        if response.ok and response.content_type != "text/html":
            reject_opted_out_image(response)

    def _validate_response_without_table(self, response: aiohttp.ClientResponse) -> None:
        if response.status in _UNAUTHORISED_STATUSES:
            raise GapgenError(
                f"{redact_url(str(response.url))} returns HTTP {response.status}. A dataset stores "
                "no credentials: if its URLs need any, pass their table with --source. Otherwise, "
                "run the same command later."
            )
        self._image_service.validate_response(response)

    def _has_splits(self) -> bool:
        return any(split != "" for split in self._split_row_counts)

    def _count_records(self, records: Iterable[Record]) -> Iterator[tuple[str, Record]]:
        """Yield each record with its ID, and count it by split and by host."""
        for record in records:
            if record["split"] or record["image_url"]:
                self._split_row_counts[record["split"]] += 1
            if record["is_open_access"] and (url := parse_url(record["image_url"])):
                self._census.add_url(record["image_url"], get_authority(url))
            yield record["id"], record

    def _read_records(self) -> Iterator[Record]:
        """Yield the record of each row that passes the filters."""
        source_ids = _SourceIds()
        for table, table_split in self._tables:
            is_iiif = "iiif" in table.image_heading.lower()
            rows = table.read_rows(self._recipe.keep_column, self._column_filter)
            for line_number, fields, kept_cells in rows:
                url = fields.pop("image_url").partition("#")[0]
                url = url and complete_iiif_url(url, is_iiif=is_iiif)
                source_id = source_ids.assign_id(fields.pop("id", ""), url)
                location = f"{table.path}, line {line_number}"
                split = self._parse_split(fields.pop("split", "") or table_split, location)
                access = fields.pop("open_access", "").lower()
                department = fields.get("department", "")
                classification = fields.pop("classification", "")
                if source_id and is_accepted_by_filters(self._recipe, department, classification):
                    cells = fields | kept_cells
                    yield {
                        "id": source_id,
                        "image_url": url,
                        "split": split,
                        "is_open_access": access not in _NOT_OPEN_ACCESS_VALUES,
                        "metadata": {
                            name: redact_urls_in_text(text) for name, text in cells.items() if text
                        },
                    }
        if self._tables:
            self._column_filter.report_columns()

    @cached_property
    def _tables(self) -> list[tuple[UrlTable, str]]:
        """Each table with its split. At least one has a URL in its image column."""
        image_column = self._recipe.image_column
        tables = [
            (UrlTable(path, image_column), split) for path, split in self._table_splits.items()
        ]
        if tables:
            first_table, _ = tables[0]
            if not any(table.has_image_urls() for table, _ in tables):
                raise first_table.create_missing_urls_error(image_column)
            self._census.content_hint = (
                f"The URLs are from the column {first_table.image_heading!r}. "
                f"{first_table.format_column_hint()}"
            )
        return tables

    def _parse_split(self, value: str, location: str) -> str:
        if not value or self._recipe.splits != "auto":
            return ""
        split = parse_split_name(value)
        if not split:
            raise GapgenError(
                f"{location}: the split must be train, validation or test, got "
                f"{redact_urls_in_text(value)!r:.40}. {IGNORE_SPLITS_HINT}"
            )
        return split


class _SourceIds:
    """Assigns source IDs without credentials. Further images of one ID get `#2`, `#3` and so on."""

    def __init__(self) -> None:
        self._url_hashes: dict[str, int] = {}  # By source ID. Hashes take less memory than URLs.
        self._numbered_ids: dict[tuple[str, int], str] = {}
        self._last_numbers: dict[str, int] = {}

    def assign_id(self, table_id: str, url: str) -> str:
        """Return the same ID for rows with the same `table_id` and image, and else a new one."""
        public_url = redact_url(url)
        base_id = redact_urls_in_text(table_id) or public_url
        if base_id == url:
            return base_id
        # A token may be all that distinguishes two images.
        url_hash = hash(public_url if has_storage_signature(url) else url)
        source_id = self._numbered_ids.get((base_id, url_hash), base_id)
        while self._url_hashes.setdefault(source_id, url_hash) != url_hash:
            number = self._last_numbers[base_id] = self._last_numbers.get(base_id, 1) + 1
            source_id = self._numbered_ids[base_id, url_hash] = f"{base_id}#{number}"
        return source_id
