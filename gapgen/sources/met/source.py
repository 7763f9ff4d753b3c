"""The `met` source, which resolves each catalogue entry to an object record and an image."""

import json
from functools import cached_property

from yarl import URL

from gapgen.artwork import Artwork, SkippedImage
from gapgen.credits import MET_CREDIT
from gapgen.dataset.manifest import Origin
from gapgen.recipe import Recipe
from gapgen.sources.filters import is_accepted_by_filters
from gapgen.sources.http.client import Client
from gapgen.sources.http.download_cache import CacheEntry, Download
from gapgen.sources.http.errors import PermanentError
from gapgen.sources.http.ranking import Record
from gapgen.sources.http.remote_provider import RemoteProvider
from gapgen.sources.met import records
from gapgen.sources.met.api import create_api_service, get_api_root, get_record_url
from gapgen.sources.met.catalog import Catalog, load_catalog
from gapgen.utils.progress import format_duration, logger
from gapgen.utils.redaction import redact_url


class Met(RemoteProvider):
    """The Met's public-domain objects that have an image and are not fragments."""

    default_n = 20_000
    credit = MET_CREDIT

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self._recipe = recipe
        self._kept_fields = records.resolve_kept_fields(recipe.keep_column)
        self._api_service = create_api_service()

    def get_origin(self) -> Origin:
        return self.ranking.origin

    def block_private_addresses(self) -> None:
        """Allow only the API's host to be private, as the user may have configured a mirror."""
        self.allowed_private_hosts = {URL(get_api_root()).raw_host or ""}

    @cached_property
    def ranking(self) -> Catalog:
        catalog = load_catalog(self._recipe, self._fetch_from_api)
        self._exit_stack.callback(catalog.close)
        if not catalog.has_image_urls:
            self._log_api_duration(catalog)
        return catalog

    async def fetch_candidate(self, client: Client, record: Record) -> Artwork | SkippedImage:
        """Use the catalogue's record, and the API's if that has no working image URL."""
        source_id = record["objectID"]
        # A record from the API's object list has only an ID.
        if "isPublicDomain" in record and (skipped := records.check_object(source_id, record)):
            return skipped
        if self.ranking.has_image_urls:
            candidate = await self._fetch_artwork(client, source_id, record)
            if isinstance(candidate, Artwork) or candidate.reason != "dead image":
                return candidate
        return await self._fetch_candidate_from_api(client, source_id)

    async def _fetch_candidate_from_api(
        self, client: Client, source_id: str
    ) -> Artwork | SkippedImage:
        entry = CacheEntry("records", get_record_url(source_id))
        try:
            download = await client.fetch_url(self._api_service, entry)
        except PermanentError as error:
            return SkippedImage(source_id, "no record", str(error))
        record = json.loads(download.path.read_bytes())
        if skipped := records.check_object(source_id, record):
            return skipped
        department = records.get_text(record, "department")
        classification = records.get_text(record, "classification")
        if not is_accepted_by_filters(self._recipe, department, classification):
            return SkippedImage(source_id, "filtered out", f"{department}: {classification}")
        return await self._fetch_artwork(client, source_id, record)

    async def _fetch_artwork(
        self, client: Client, source_id: str, record: Record
    ) -> Artwork | SkippedImage:
        private_url = records.get_image_url(record, self._recipe.image_size)
        image_url = redact_url(private_url)
        if skipped := records.check_image_url(source_id, image_url):
            return skipped
        photo_key = records.get_photo_key(image_url)
        if photo_key in self.excluded_photos:
            return SkippedImage(source_id, "excluded", image_url)
        download = await self._fetch_image(client, source_id, private_url)
        if isinstance(download, SkippedImage):
            return download
        return Artwork(
            source_id,
            photo=photo_key,
            sha256=download.sha256,
            image_url=image_url,
            metadata=records.get_metadata(record, self._kept_fields),
        )

    def _fetch_from_api(self, entry: CacheEntry) -> Download:
        return self._submit_task(Client.fetch_url, self._api_service, entry).result()

    def _log_api_duration(self, catalog: Catalog) -> None:
        """Log an estimate of the time that requesting one record for each candidate takes."""
        # About half of all objects are public domain. The API's object list does not say which,
        # and cannot be filtered by classification.
        is_object_list = catalog.origin.catalog == "api"
        requests_per_artwork = 2 if is_object_list else 1
        qualifier = "at least" if is_object_list and self._recipe.classification else "about"
        request_count: float = catalog.record_count
        if puzzle_count := self._recipe.get_puzzle_count(self.default_n):
            required_count = puzzle_count * requests_per_artwork / self._recipe.per_image
            request_count = min(required_count, request_count)
        rate = self._api_service.limits.requests_per_second
        logger.info(
            f"Each object's record is requested from the Met's API, at {rate:g} requests a second. "
            f"This takes {qualifier} {format_duration(request_count / rate)}, less for cached "
            "records."
        )
