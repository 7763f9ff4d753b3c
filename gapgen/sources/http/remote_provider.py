"""The base class of providers that download each candidate, in rank order and through the cache."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Container, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from weakref import WeakSet

from anyio.from_thread import BlockingPortal, start_blocking_portal

from gapgen.artwork import Artwork, SkippedImage
from gapgen.errors import GapgenError
from gapgen.images.decode import ImageFile
from gapgen.sources.cache import PRUNE_FAILURES_HINT
from gapgen.sources.http.client import Client, open_client
from gapgen.sources.http.download_cache import CacheEntry, Download
from gapgen.sources.http.errors import PermanentError
from gapgen.sources.http.ranking import Ranking, Record
from gapgen.sources.http.service import MET_IMAGE_LIMITS, Service, create_image_service
from gapgen.sources.provider import CandidateProvider
from gapgen.utils.executors import map_in_order
from gapgen.utils.interrupts import defer_interrupts
from gapgen.utils.progress import format_counts
from gapgen.utils.redaction import redact_url

_MAX_PENDING_CANDIDATES = 64
_FAILURE_REASONS = ("dead image", "no record")
# The build stops once there are this many failures, and this many for each success.
_MIN_FAILURES_TO_ABORT = 40
_MAX_FAILURES_PER_SUCCESS = 2
_MAX_REPORTED_CAUSES = 3


class RemoteProvider(CandidateProvider):
    """Downloads candidates on an event loop in a separate thread, so it also works in notebooks.

    Attributes:
        allowed_private_hosts: The only private hosts that may be requested, if the URLs are
            untrusted. None allows every host.
    """

    is_remote = True
    allowed_private_hosts: Container[str] | None = None

    def __init__(self, image_service: Service | None = None) -> None:
        self._image_service = image_service or create_image_service(MET_IMAGE_LIMITS)
        self._success_count = 0
        self._failure_counts = Counter[str]()  # By cause.
        self._exit_stack = ExitStack()
        self._portal_and_client: tuple[BlockingPortal, Client] | None = None
        self._futures: WeakSet[Future[Any]] = WeakSet()

    @property
    @abstractmethod
    def ranking(self) -> Ranking:
        """The records of all candidates."""

    @abstractmethod
    async def fetch_candidate(self, client: Client, record: Record) -> Artwork | SkippedImage:
        """Download the candidate that `record` describes, or return the reason to skip it."""

    def count_candidates(self) -> int:
        return self.ranking.record_count

    def take_candidates(
        self, count: int | None
    ) -> Iterator[tuple[Artwork, ImageFile] | SkippedImage]:
        records = islice(self.ranking.records, count)
        submit_record = partial(self._submit_task, self.fetch_candidate)
        for candidate in map_in_order(submit_record, records, _MAX_PENDING_CANDIDATES):
            if isinstance(candidate, SkippedImage):
                if candidate.reason in _FAILURE_REASONS:
                    self._record_failure(candidate)
                yield candidate
            else:
                self._success_count += 1
                yield candidate, self.get_image_file(candidate)

    def get_image_file(self, artwork: Artwork) -> Path:
        return CacheEntry("images", artwork.image_url).get_path(artwork.sha256)

    def restore_artworks(
        self, artworks: Iterable[Artwork], scratch_directory: Path
    ) -> Iterator[SkippedImage]:
        submit_artwork = partial(self._submit_task, self._restore_artwork)
        return filter(None, map_in_order(submit_artwork, artworks, _MAX_PENDING_CANDIDATES))

    def close(self) -> None:
        for future in list(self._futures):
            future.cancel()
        self._exit_stack.close()
        self._portal_and_client = None

    async def _fetch_image(
        self, client: Client, source_id: str, url: str
    ) -> Download | SkippedImage:
        entry = CacheEntry("images", redact_url(url), private_url=url)
        try:
            return await client.fetch_url(self._image_service, entry)
        except PermanentError as error:
            return SkippedImage(source_id, "dead image", f"{entry.url}: {error}")

    async def _restore_artwork(self, client: Client, artwork: Artwork) -> SkippedImage | None:
        url = redact_url(artwork.image_url)
        try:
            download = await self._fetch_stored_artwork(client, artwork)
        except PermanentError as error:
            return SkippedImage(artwork.source_id, "gone", f"{url}: {error}")
        if download.sha256 != artwork.sha256:
            return SkippedImage(artwork.source_id, "changed", url)
        return None

    async def _fetch_stored_artwork(self, client: Client, artwork: Artwork) -> Download:
        entry = CacheEntry("images", artwork.image_url)
        return await client.fetch_url(self._image_service, entry, artwork.sha256)

    def _record_failure(self, skipped: SkippedImage) -> None:
        """Count a failure. Raise if most downloads fail, as little of the source would remain."""
        cause = skipped.detail.rpartition(": ")[2]
        self._failure_counts[f"{skipped.reason} ({cause:.80})"] += 1
        failure_count = self._failure_counts.total()
        threshold = max(_MIN_FAILURES_TO_ABORT, _MAX_FAILURES_PER_SUCCESS * self._success_count)
        if failure_count >= threshold:
            common_causes = dict(self._failure_counts.most_common(_MAX_REPORTED_CAUSES))
            raise GapgenError(
                f"Most downloads fail: {failure_count:,} of the first "
                f"{failure_count + self._success_count:,}. Causes: {format_counts(common_causes)}. "
                f"The last failure was {skipped.source_id}: {skipped.detail}. {PRUNE_FAILURES_HINT}"
            )

    def _submit_task[T](self, function: Callable[..., Awaitable[T]], *args: object) -> Future[T]:
        """Schedule `function(client, *args)` on the event loop, which starts on first use."""
        if self._portal_and_client is None:
            self._portal_and_client = self._start_event_loop()
        portal, client = self._portal_and_client
        future = portal.start_task_soon(function, client, *args)
        self._futures.add(future)
        return future

    def _start_event_loop(self) -> tuple[BlockingPortal, Client]:
        # A portal that is interrupted while it starts waits for its thread indefinitely.
        with defer_interrupts():
            portal = self._exit_stack.enter_context(start_blocking_portal())
            client_context = open_client(self.allowed_private_hosts)
            client = self._exit_stack.enter_context(
                portal.wrap_async_context_manager(client_context)
            )
        return portal, client
