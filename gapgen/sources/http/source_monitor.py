"""Checks across the hosts of one source, which tell a dead host from a network outage.

A dead host, a disconnected network and a column of web pages all make a request fail. They differ
in whether any other URL of the source returns an image at the same time.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from yarl import URL

from gapgen.errors import GapgenError
from gapgen.sources.http.errors import HostUnavailableError, NotAnImageError

# The delay in seconds before each round of probes. After the last, the network counts as down.
NETWORK_CHECK_DELAYS: tuple[float, ...] = (0, 2, 5)
_MAJOR_HOST_SHARE = 0.25
_SAMPLE_HOST_COUNT = 12
_MIN_SAMPLE_SIZE = 5


def get_authority(url: URL) -> str:
    """Return the host and port of `url`, without user information."""
    return url.with_user(None).authority


@dataclass
class HostCensus:
    """The number of URLs that a source has on each host, and a few of those URLs.

    Attributes:
        content_hint: The remedy to suggest if the URLs do not refer to images.
    """

    content_hint: str = ""
    _url_counts: Counter[str] = field(default_factory=Counter)
    _url_count: int = 0
    _first_url_by_authority: dict[str, str] = field(default_factory=dict)
    _first_urls: list[str] = field(default_factory=list)

    def add_url(self, url: str, authority: str) -> None:
        self._url_counts[authority] += 1
        self._url_count += 1
        self._first_url_by_authority.setdefault(authority, url)
        if len(self._first_urls) < _MIN_SAMPLE_SIZE:
            self._first_urls.append(url)

    def is_minor_host(self, authority: str) -> bool:
        """Return whether a build may continue without the URLs of this host."""
        return self._url_counts[authority] < _MAJOR_HOST_SHARE * self._url_count

    def list_sample_urls(self) -> list[str]:
        """Return the source's first URLs, and one URL of each of its largest hosts."""
        largest_hosts = self._url_counts.most_common(_SAMPLE_HOST_COUNT)
        urls = [self._first_url_by_authority[authority] for authority, _ in largest_hosts]
        return list(dict.fromkeys([*urls, *self._first_urls]))


class SourceMonitor:
    """Records which downloads of a source succeed, and probes its hosts when none does.

    Args:
        census: The source's hosts.
        probe_url: Requests a URL once, and returns the failure or None.
    """

    def __init__(
        self, census: HostCensus, probe_url: Callable[[str], Awaitable[Exception | None]]
    ) -> None:
        self._census = census
        self._probe_url = probe_url
        self._lock = asyncio.Lock()
        self._error: GapgenError | None = None
        self._is_content_checked = False
        self._working_url = ""
        self._last_success_time = -math.inf

    def record_cache_hit(self) -> None:
        self._is_content_checked = True

    def record_success(self, url: str, start_time: float) -> None:
        """Record an image whose request was sent at `start_time`, on the monotonic clock."""
        self._is_content_checked = True
        self._working_url = url
        self._last_success_time = max(self._last_success_time, start_time)

    async def check_content(self) -> None:
        """Raise if no URL has returned an image, and most sample URLs return other content."""
        if self._is_content_checked:
            return
        async with self._lock:
            if not self._is_content_checked and not self._error:
                failures = await self._probe_sample_urls()
                content_failure_count = sum(
                    isinstance(failure, NotAnImageError) for failure in failures
                )
                if not self._is_content_checked and 2 * content_failure_count >= len(failures):
                    self._error = GapgenError(
                        f"The URLs return web pages or other files, not images "
                        f"({content_failure_count} of {len(failures)} tested). "
                        f"{self._census.content_hint} If a firewall sent the pages, run the same "
                        "command later."
                    )
                else:
                    self._is_content_checked = True
            if self._error:
                raise self._error

    async def check_network(self) -> None:
        """Return once a request that was sent after this call has returned an image.

        Raises:
            HostUnavailableError: No host of the source returns an image.
        """
        start_time = time.monotonic()
        async with self._lock:
            if self._error:
                raise self._error
            for delay in NETWORK_CHECK_DELAYS:
                await asyncio.sleep(delay)
                if self._last_success_time < start_time and self._working_url:
                    await self._probe_url(self._working_url)
                if self._last_success_time < start_time:
                    failures = await self._probe_sample_urls()
                if self._last_success_time >= start_time:
                    return
            self._error = HostUnavailableError(
                f"No host of the source returns an image ({failures[0]}). Check the network "
                "connection. Completed downloads are cached: run the same command later to resume. "
                f"{self._census.content_hint}"
            )
            raise self._error

    async def _probe_sample_urls(self) -> list[Exception]:
        """Probe the sample URLs concurrently until one works, and return the failures so far."""
        probes = [
            asyncio.ensure_future(self._probe_url(url)) for url in self._census.list_sample_urls()
        ]
        failures = []
        try:
            for probe in asyncio.as_completed(probes):
                failure = await probe
                if failure is None:
                    break
                failures.append(failure)
        finally:
            for task in probes:
                task.cancel()
        return failures
