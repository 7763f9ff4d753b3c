"""Rate limiting and retries for one host, which distinguish a failing URL from an outage.

After any failure, all requests to the host wait for a health check, which requests another URL
that is expected to work. If the check succeeds at once, the failure counts against the failing URL
alone. Otherwise the host is blocking or down: the check is repeated with growing delays until it
succeeds or the retry timeout expires, and no failure counts against any URL.

A 404 is accepted only if it is repeated and the host serves another URL. In a burst of 404s, each
URL is retried for as long as after any other failure.

A minor host, which has a small share of a source's URLs, may be dead if it has never served a file.
Its URLs are retried only briefly, and fail permanently if the network works in the meantime.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain, count, repeat

import aiohttp
from aiolimiter import AsyncLimiter

from gapgen.sources.http.errors import (
    DEAD_HOST_PREFIX,
    HostUnavailableError,
    NotFoundError,
    PermanentError,
    TransientError,
    UnconfirmedNotFoundError,
    describe_connection_error,
)
from gapgen.utils.progress import format_duration, logger
from gapgen.utils.redaction import redact_urls_in_text


class HostState(Enum):
    """The best outcome of any request to a host in this run."""

    UNREACHABLE = auto()
    """No connection has been established."""
    REFUSING = auto()
    """A connection has been established, but no request has succeeded."""
    SERVING = auto()
    """A request has succeeded."""


# All durations are in seconds.
# The delay before each health check, after a block or another error. The last one repeats.
BLOCK_RETRY_DELAYS: tuple[float, ...] = (2, 10, 20, 30, 60)
ERROR_RETRY_DELAYS: tuple[float, ...] = (0, 1, 2, 5, 10, 20, 30, 60)
# The delay before each retry of one URL on a healthy host. After the last, the URL has failed.
URL_RETRY_DELAYS: tuple[float, ...] = (0.5, 2, 5, 15, 40, 60)
# The delay before the first retry of a 404.
NOT_FOUND_RETRY_DELAY = 2.0
# How long health checks may fail before the build stops.
RETRY_TIMEOUTS = {HostState.SERVING: 1500.0, HostState.REFUSING: 65.0, HostState.UNREACHABLE: 1.0}
# The duration after which a request is reported as slow, and the minimum time between warnings.
WARNING_INTERVAL = 20.0
_MIN_LOGGED_DELAY = 10.0

_TIMEOUT_REASON = "timed out"
_MAX_ATTEMPTS = 20
# This many URLs that return 404 with no success between them may indicate an outage.
_NOT_FOUND_BURST_SIZE = 8
# More URLs than this that keep failing at the same time indicate an outage.
_MAX_FAILING_URLS = 16
# The number of retries on a minor host: after a refusal or a failure to connect, and otherwise.
_MINOR_HOST_REFUSAL_RETRIES = 1
_MINOR_HOST_ERROR_RETRIES = 3
_MINOR_HOST_MAX_RETRY_AFTER = 30.0
# A minor host that responds counts as dead once this many of its URLs have failed.
_DEAD_HOST_URL_COUNT = 6

_CONNECTION_ERRORS = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)

type _RequestFunction[T] = Callable[[str], Awaitable[T]]


@dataclass(frozen=True)
class HostLimits:
    requests_per_second: float
    max_connections: int
    retry_timeout: float | None = None
    """Seconds to wait for a reachable host that blocks or fails. Overrides `RETRY_TIMEOUTS`."""


@dataclass
class _RetryState:
    """The history of the attempts for one URL."""

    is_minor_host: bool
    """Whether the host has a small share of the source's URLs."""
    failure_count: int = 0
    """Consecutive failures during which the host was healthy."""
    not_found_count: int = 0
    """Consecutive responses that reported the URL as not found."""
    is_in_burst: bool = False
    """Whether the first of those responses was part of a burst of 404s."""


class _HostIsServingError(Exception):
    """The host has served a file, so it is not dead and the full retry policy applies."""


class Host:
    """The rate limit, connection limit and retry state that all requests to one host share.

    Args:
        name: The host name, for messages.
        limits: The request rate, the number of connections and the retry timeout.
        probe_url: Requests a URL for a health check, and discards the response.
        health_check_url: A URL that is expected to work, if one is known.
        has_served: Whether the host has served a file in an earlier run.
    """

    def __init__(
        self,
        name: str,
        limits: HostLimits,
        probe_url: _RequestFunction[object],
        health_check_url: str | None,
        has_served: bool = False,
    ) -> None:
        self._name = name
        self._limits = limits
        self._probe_url = probe_url
        self._health_check_url = health_check_url
        self._rate_limiter = AsyncLimiter(max_rate=1, time_period=1 / limits.requests_per_second)
        self._connection_semaphore = asyncio.Semaphore(limits.max_connections)
        self._state = HostState.UNREACHABLE
        self._health_check: asyncio.Task[bool] | None = None
        self._pending_urls: list[str] = []
        # Both sets are reset whenever a request other than a health check succeeds.
        self._failing_urls: set[str] = set()
        self._not_found_urls: set[str] = set()
        self._last_warning_time = -math.inf
        self._has_served = has_served
        self._dead_url_count = 0
        self._dead_host_reason = ""

    async def request_url[T](
        self,
        url: str,
        send_request: _RequestFunction[T],
        check_network: Callable[[], Awaitable[None]] | None = None,
    ) -> T:
        """Return the result of `send_request(url)`, with rate limiting and retries.

        Args:
            url: The URL.
            send_request: Sends one request.
            check_network: Raises unless other hosts work. Passing it marks this host as minor.

        Raises:
            PermanentError: If `url` fails permanently, or keeps failing on a healthy or dead host.
            HostUnavailableError: If an outage of the host outlasts the retries.
        """
        self._pending_urls.append(url)
        try:
            if check_network:
                with suppress(_HostIsServingError):
                    return await self._request_from_unproven_host(url, send_request, check_network)
            retry = _RetryState(is_minor_host=check_network is not None)
            return await self._request_with_retries(url, send_request, retry)
        finally:
            self._pending_urls.remove(url)

    async def probe_once(self, url: str) -> Exception | None:
        """Request `url` without retries, and return the failure if there is one."""
        await self.wait_for_rate_limit()
        try:
            await self._attempt_request(url, self._probe_url)
        except (TransientError, PermanentError) as error:
            return error
        return None

    async def wait_for_rate_limit(self) -> None:
        await self._rate_limiter.acquire()

    async def _request_from_unproven_host[T](
        self,
        url: str,
        send_request: _RequestFunction[T],
        check_network: Callable[[], Awaitable[None]],
    ) -> T:
        """Request `url` with few retries, for as long as the host has never served a file."""
        async with self._connection_semaphore:
            for retry_index in count():
                self._require_unproven_host()
                if self._dead_host_reason:
                    raise PermanentError(self._dead_host_reason)
                await self.wait_for_rate_limit()
                try:
                    return await self._attempt_request(url, send_request)
                except (TransientError, NotFoundError) as error:
                    failure = error
                await check_network()
                if retry_index >= self._get_minor_host_retry_count(failure):
                    break
                retry_after = failure.retry_after if isinstance(failure, TransientError) else 0
                if retry_after > _MINOR_HOST_MAX_RETRY_AFTER:
                    break
                await asyncio.sleep(max(URL_RETRY_DELAYS[retry_index], retry_after))
            self._require_unproven_host()
            reason = f"{DEAD_HOST_PREFIX}{failure}"
            # A 404 says nothing about the host's other URLs.
            if isinstance(failure, TransientError):
                self._dead_url_count += 1
                if self._is_unresponsive(failure) or self._dead_url_count >= _DEAD_HOST_URL_COUNT:
                    self._dead_host_reason = reason
            raise PermanentError(reason)

    def _require_unproven_host(self) -> None:
        if self._has_served or self._state is HostState.SERVING:
            raise _HostIsServingError

    def _is_unresponsive(self, failure: Exception) -> bool:
        return self._state is HostState.UNREACHABLE or str(failure) == _TIMEOUT_REASON

    def _get_minor_host_retry_count(self, failure: TransientError | NotFoundError) -> int:
        is_definite = isinstance(failure, NotFoundError) or failure.is_refusal
        if is_definite or self._is_unresponsive(failure):
            return _MINOR_HOST_REFUSAL_RETRIES
        return _MINOR_HOST_ERROR_RETRIES

    async def _request_with_retries[T](
        self, url: str, send_request: _RequestFunction[T], retry: _RetryState
    ) -> T:
        for _ in range(_MAX_ATTEMPTS):
            try:
                async with self._connection_semaphore:
                    await self._wait_until_allowed()
                    result = await self._attempt_request(url, send_request)
            except NotFoundError as error:
                failure = TransientError(str(error))
                retry.not_found_count += 1
            except TransientError as error:
                failure = error
                retry.not_found_count = 0
            else:
                self._failing_urls.clear()
                self._not_found_urls = set()  # `_handle_first_not_found` may hold the old set.
                return result
            if retry.not_found_count == 1:
                await self._handle_first_not_found(url, retry)
            elif retry.not_found_count and self._state is not HostState.SERVING:
                await self._handle_unconfirmed_not_found(failure, retry)
            else:
                await self._handle_failure(url, failure, retry)
        raise self._create_unavailable_error(failure)

    async def _handle_first_not_found(self, url: str, retry: _RetryState) -> None:
        """Wait before the retry, and then record whether the 404 belongs to a burst."""
        burst_urls = self._not_found_urls
        burst_urls.add(url)
        await asyncio.sleep(NOT_FOUND_RETRY_DELAY)
        retry.is_in_burst = len(burst_urls) >= _NOT_FOUND_BURST_SIZE

    @staticmethod
    async def _handle_unconfirmed_not_found(failure: TransientError, retry: _RetryState) -> None:
        """Wait or raise after a repeated 404, when no working URL exists for a health check."""
        if not retry.is_in_burst or retry.not_found_count > len(URL_RETRY_DELAYS):
            raise UnconfirmedNotFoundError(str(failure))
        await asyncio.sleep(
            URL_RETRY_DELAYS[retry.not_found_count - 2]
        )  # The second 404 has index 0.

    async def _handle_failure(self, url: str, failure: TransientError, retry: _RetryState) -> None:
        """Check the host's health, and then wait before the next attempt or raise."""
        if await self._join_health_check(url, failure):
            retry.failure_count += 1
        else:
            retry.failure_count = 0
        if retry.not_found_count and retry.failure_count and not retry.is_in_burst:
            raise PermanentError(str(failure))
        is_refused = retry.is_minor_host and failure.is_refusal
        if is_refused and retry.failure_count > _MINOR_HOST_REFUSAL_RETRIES:
            raise PermanentError(f"keeps failing: {failure}")
        if retry.failure_count > len(URL_RETRY_DELAYS) // 2:
            self._failing_urls.add(url)
            self._log_warning(f"{url} keeps failing ({failure}). Retrying for up to two minutes.")
        if retry.failure_count > len(URL_RETRY_DELAYS):
            if len(self._failing_urls) > _MAX_FAILING_URLS:
                raise self._create_unavailable_error(failure)
            reason = str(failure) if retry.not_found_count else f"keeps failing: {failure}"
            raise PermanentError(reason)
        await asyncio.sleep(URL_RETRY_DELAYS[max(retry.failure_count - 1, 0)])

    async def _wait_until_allowed(self) -> None:
        """Wait until no health check is running and the rate limit permits a request."""
        while True:
            health_check = self._health_check
            if health_check:
                await asyncio.shield(health_check)  # Raises if the host is unavailable.
            await self._rate_limiter.acquire()
            if self._health_check is health_check:
                return

    async def _attempt_request[T](self, url: str, send_request: _RequestFunction[T]) -> T:
        """Send one request, update the state, and convert network errors to `TransientError`."""
        warning = f"Still waiting for {url} after {WARNING_INTERVAL:g} seconds."
        timer = asyncio.get_running_loop().call_later(WARNING_INTERVAL, self._log_warning, warning)
        try:
            result = await send_request(url)
        except _CONNECTION_ERRORS as error:
            raise TransientError(describe_connection_error(error)) from None
        except (TransientError, aiohttp.ClientError, TimeoutError) as error:
            if self._state is HostState.UNREACHABLE:
                self._state = HostState.REFUSING
            if isinstance(error, TransientError):
                raise
            reason = _TIMEOUT_REASON if isinstance(error, TimeoutError) else "broken reply"
            raise TransientError(reason) from None
        finally:
            timer.cancel()
        self._state = HostState.SERVING
        self._health_check_url = url
        return result

    async def _join_health_check(self, failed_url: str, failure: TransientError) -> bool:
        """Return the result of the running health check, or of a new one.

        A check that raised is never replaced, so that it fails every later request.
        """
        if not self._health_check or (
            self._health_check.done() and not self._health_check.exception()
        ):
            self._health_check = asyncio.create_task(self._run_health_check(failed_url, failure))
        return await asyncio.shield(self._health_check)

    async def _run_health_check(self, failed_url: str, failure: TransientError) -> bool:
        """Wait until the host responds. Return whether another URL worked on the first probe."""
        delays = BLOCK_RETRY_DELAYS if failure.is_blocked else ERROR_RETRY_DELAYS
        start_time = time.monotonic()
        for probe_index, planned_delay in enumerate(chain(delays, repeat(delays[-1]))):
            remaining_time = self._get_retry_timeout() - (time.monotonic() - start_time)
            has_timed_out = probe_index > 0 and remaining_time <= 0
            if has_timed_out or failure.retry_after > max(remaining_time, 0):
                break
            delay = max(min(planned_delay, remaining_time), failure.retry_after)
            if delay >= _MIN_LOGGED_DELAY:
                logger.info(f"{self._name}: {failure}. Retrying in {format_duration(delay)}.")
            await asyncio.sleep(delay)
            url = self._select_health_check_url(failed_url, probe_index)
            probe_failure = await self._send_probe(url)
            if probe_failure is None:
                return probe_index == 0 and url != failed_url
            failure = probe_failure
        raise self._create_unavailable_error(failure)

    def _get_retry_timeout(self) -> float:
        if self._limits.retry_timeout is None or self._state is HostState.UNREACHABLE:
            return RETRY_TIMEOUTS[self._state]
        return self._limits.retry_timeout

    def _select_health_check_url(self, failed_url: str, probe_index: int) -> str:
        """Cycle through the other URLs that may work. Without any, return `failed_url`."""
        other_urls = [
            url
            for url in (self._health_check_url, *self._pending_urls)
            if url and url != failed_url and url not in self._not_found_urls
        ]
        return other_urls[probe_index % len(other_urls)] if other_urls else failed_url

    async def _send_probe(self, url: str) -> TransientError | None:
        """Request `url`, and return the failure if it shows that the host is unhealthy."""
        await self._rate_limiter.acquire()
        try:
            await self._attempt_request(url, self._probe_url)
        except TransientError as error:
            return error
        except PermanentError as error:
            # A definite rejection shows that the host responds. The exception is a 404 from a host
            # that has served files, because it may be returning 404 for every URL.
            if isinstance(error, NotFoundError) and self._state is HostState.SERVING:
                return TransientError(str(error))
        return None

    def _log_warning(self, message: str) -> None:
        """Explain a lack of progress, at most once in each `WARNING_INTERVAL`."""
        if time.monotonic() - self._last_warning_time >= WARNING_INTERVAL:
            self._last_warning_time = time.monotonic()
            logger.warning(redact_urls_in_text(message))

    def _create_unavailable_error(self, failure: TransientError) -> HostUnavailableError:
        if self._state is HostState.UNREACHABLE:
            return HostUnavailableError(
                f"Cannot reach {self._name}: {failure}. Run the same command later to resume. To "
                "work offline, use --source DIRECTORY or --source sample, or fill the cache on "
                "another machine with `gapgen harvest`."
            )
        symptom = "blocking requests" if failure.is_blocked else "failing"
        return HostUnavailableError(
            f"{self._name} is {symptom} ({failure}). Completed downloads are cached: run the same "
            "command later to resume, or use --source DIRECTORY."
        )
