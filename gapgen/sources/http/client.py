"""The HTTP client, which downloads each URL into the cache once and caches permanent failures."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Container, Mapping
from contextlib import asynccontextmanager, closing
from functools import partial
from http import HTTPStatus
from pathlib import Path
from weakref import WeakValueDictionary

import aiohttp
import filelock
import truststore
from yarl import URL

from gapgen.sources.cache import CacheSection, get_cache_subdirectory
from gapgen.sources.http.address_guard import PrivateAddressGuard
from gapgen.sources.http.download_cache import CacheEntry, Download
from gapgen.sources.http.errors import (
    DEAD_HOST_PREFIX,
    HostUnavailableError,
    NotAnImageError,
    NotFoundError,
    PermanentError,
    PrivateAddressError,
    TransientError,
    UnconfirmedNotFoundError,
    describe_proxy_status,
)
from gapgen.sources.http.host import Host
from gapgen.sources.http.iiif import list_size_variants
from gapgen.sources.http.service import Service, read_user_agent
from gapgen.sources.http.source_monitor import HostCensus, SourceMonitor, get_authority
from gapgen.utils.files import commit_temporary_file, create_temporary_path, write_file
from gapgen.utils.hashing import hash_file, hash_values
from gapgen.utils.progress import logger
from gapgen.utils.redaction import has_credentials

REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=600, connect=5, sock_read=30)
NOT_FOUND_STATUSES = (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)

_BLOCKED_STATUSES = (HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS)
_TEMPORARY_CLIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
# The statuses with which IIIF servers reject a size that they do not support.
_UNSUPPORTED_SIZE_STATUSES = (400, 403, 404, 500, 501)
_LOCK_POLL_SECONDS = 0.5


def parse_url(text: str) -> URL | None:
    """Return `text` as an HTTP or HTTPS URL, or None if it is not one.

    A `#` is treated as part of the path, because the Met publishes its URLs unescaped.
    """
    try:
        # Requoting would invalidate a signature.
        is_encoded = "%" in text and text.isascii() and " " not in text and has_credentials(text)
        url = URL(text.replace("#", "%23"), encoded=is_encoded)
        return url if url.scheme in ("http", "https") and url.host and url.port else None
    except ValueError:
        return None


@asynccontextmanager
async def open_client(allowed_private_hosts: Container[str] | None) -> AsyncIterator[Client]:
    """Provide a client that connects to no private hosts but these. None allows all of them."""
    middlewares = []
    socket_factory = None
    if allowed_private_hosts is not None:
        guard = PrivateAddressGuard(allowed_private_hosts)
        middlewares.append(guard.check_request)
        socket_factory = guard.create_socket
    ssl_context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # The system's certificates.
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=ssl_context, socket_factory=socket_factory),
        middlewares=middlewares,
        headers={"User-Agent": read_user_agent()},
        timeout=REQUEST_TIMEOUT,
        trust_env=True,
        requote_redirect_url=False,  # Requoting would invalidate a signed URL.
    ) as session:
        with closing(Client(session)) as client:
            yield client


class Client:
    """Downloads through the cache.

    From its first download until it is closed, a client holds a lock on the cache. Builds that
    share a cache therefore download one at a time, and together stay within the rate limits.
    """

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._hosts: dict[tuple[str, str], Host] = {}  # By service name and URL authority.
        self._url_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        lock_path = get_cache_subdirectory("images").with_name("met.lock")
        self._cache_lock = filelock.FileLock(lock_path, thread_local=False)
        self._has_logged_lock_wait = False
        self._monitor: SourceMonitor | None = None
        self._hosts_without_max_size: set[Host] = set()

    async def fetch_url(
        self,
        service: Service,
        entry: CacheEntry,
        expected_sha256: str = "",
        census: HostCensus | None = None,
    ) -> Download:
        """Return the cached download of `entry.url`, downloading it if necessary.

        With `expected_sha256`, cached failures and cached files with another hash are ignored. The
        caller must still compare the hash of the result. With the `census` of a source of many
        hosts, the URLs of a dead minor host fail permanently and do not stop the build.

        Raises:
            PermanentError: If the URL has failed permanently, in this run or an earlier one.
            HostUnavailableError: If an outage of the host outlasts the retries.
        """
        if census and not self._monitor:
            self._monitor = SourceMonitor(census, partial(self._probe_once, service, entry.section))
        url = parse_url(entry.request_url)
        if url is None:
            raise PermanentError("not an http or https URL")
        is_minor_host = census is not None and census.is_minor_host(get_authority(url))
        async with self._url_locks.setdefault(entry.request_url, asyncio.Lock()):
            while True:
                if download := await asyncio.to_thread(entry.find_download, expected_sha256):
                    if self._monitor:
                        self._monitor.record_cache_hit()
                    return download
                failure = None if expected_sha256 else entry.read_failure()
                # A host that another source could do without may be essential to this one.
                if failure and (is_minor_host or not failure.startswith(DEAD_HOST_PREFIX)):
                    raise PermanentError(failure)
                if self._cache_lock.is_locked:
                    return await self._download_or_cache_failure(service, entry, url, is_minor_host)
                # The lock's previous holder may have downloaded the URL, so check the cache again.
                await self._acquire_cache_lock()

    def close(self) -> None:
        self._cache_lock.release(force=True)

    async def _acquire_cache_lock(self) -> None:
        Path(self._cache_lock.lock_file).parent.mkdir(parents=True, exist_ok=True)
        while not self._cache_lock.is_locked:
            try:
                self._cache_lock.acquire(timeout=0)
            except filelock.Timeout:
                if not self._has_logged_lock_wait:
                    logger.info("Waiting for another harvest that shares this cache.")
                    self._has_logged_lock_wait = True
                await asyncio.sleep(_LOCK_POLL_SECONDS)

    async def _download_or_cache_failure(
        self, service: Service, entry: CacheEntry, url: URL, is_minor_host: bool
    ) -> Download:
        try:
            return await self._download_with_retries(service, entry, url, is_minor_host)
        except PrivateAddressError, UnconfirmedNotFoundError:
            raise  # The URL itself may work.
        except PermanentError as error:
            entry.write_failure(str(error))
            raise

    async def _download_with_retries(
        self, service: Service, entry: CacheEntry, url: URL, is_minor_host: bool
    ) -> Download:
        host = self._get_host(service, url, entry.section)
        download = await host.request_url(
            entry.request_url,
            lambda _: self._download_to_cache(service, entry),
            self._monitor.check_network if self._monitor and is_minor_host else None,
        )
        # Store one working URL, so that a resumed harvest can check the host's health. Credentials
        # are private and expire, so in their case the file only records that the host has worked.
        health_check_path = _get_health_check_path(service, url)
        if not health_check_path.exists() and entry.section != "catalog":
            write_file(health_check_path, "" if has_credentials(entry.request_url) else entry.url)
        return download

    def _get_host(self, service: Service, url: URL, section: CacheSection) -> Host:
        key = (service.name, get_authority(url))
        if key not in self._hosts:
            name = url.host or ""
            self._hosts[key] = Host(
                name=name,
                limits=service.limits_by_host.get(name, service.limits),
                probe_url=partial(self._probe_url, service, section),
                health_check_url=_read_health_check_url(service, url),
                has_served=_get_health_check_path(service, url).exists(),
            )
        return self._hosts[key]

    async def _download_to_cache(self, service: Service, entry: CacheEntry) -> Download:
        try:
            async with self._receive_file(service, entry, headers={}) as temporary_path:
                sha256 = hash_file(temporary_path)
                path = entry.get_path(sha256)
                await asyncio.to_thread(commit_temporary_file, temporary_path, path)
        except NotAnImageError:
            if self._monitor:
                await self._monitor.check_content()
            raise
        entry.write_reference(sha256)
        return Download(path, sha256)

    async def _probe_once(
        self, service: Service, section: CacheSection, url: str
    ) -> Exception | None:
        return await self._get_host(service, parse_url(url) or URL(url), section).probe_once(url)

    async def _probe_url(self, service: Service, section: CacheSection, url: str) -> None:
        """Download and validate `url` past any HTTP caches, and discard the file."""
        headers = {"Cache-Control": "no-cache"}
        async with self._receive_file(service, CacheEntry(section, url), headers):
            pass

    @asynccontextmanager
    async def _receive_file(
        self, service: Service, entry: CacheEntry, headers: Mapping[str, str]
    ) -> AsyncIterator[Path]:
        """Request the entry's URL, and provide its validated body as a temporary file."""
        start_time = time.monotonic()
        async with await self._send_request(service, entry, headers) as response:
            _validate_response(service, response)
            with create_temporary_path(entry.directory) as temporary_path:
                await _write_body(response, temporary_path, service.max_bytes)
                await asyncio.to_thread(service.validate_file, temporary_path)
                if self._monitor:
                    self._monitor.record_success(entry.request_url, start_time)
                yield temporary_path

    async def _send_request(
        self, service: Service, entry: CacheEntry, headers: Mapping[str, str]
    ) -> aiohttp.ClientResponse:
        """Send one request, and a second if a IIIF server rejects the size in the first."""
        urls = [parse_url(url) or URL(url) for url in list_size_variants(entry.request_url)]
        host = self._get_host(service, urls[0], entry.section)
        if host in self._hosts_without_max_size:
            urls.reverse()
        response = await self._session.get(urls[0], headers=headers)
        if len(urls) == 1 or response.status not in _UNSUPPORTED_SIZE_STATUSES:
            return response
        response.close()
        await host.wait_for_rate_limit()
        fallback_response = await self._session.get(urls[1], headers=headers)
        if not fallback_response.ok:
            fallback_response.close()
            return response
        self._hosts_without_max_size.add(host)
        return fallback_response


def _get_health_check_path(service: Service, url: URL) -> Path:
    """Return the cache file that stores a working URL of the host of `url`."""
    host_hash = hash_values(service.name, get_authority(url))[:16]
    return get_cache_subdirectory("failures") / f"witness-{host_hash}"


def _read_health_check_url(service: Service, url: URL) -> str | None:
    """Return a URL that an earlier run downloaded from the host, or else the service's default."""
    path = _get_health_check_path(service, url)
    stored_url = path.read_text("utf-8", errors="replace") if path.exists() else ""
    return stored_url if parse_url(stored_url) else service.health_check_url


def _validate_response(service: Service, response: aiohttp.ClientResponse) -> None:
    service.validate_response(response)
    status = response.status
    if status in NOT_FOUND_STATUSES:
        raise NotFoundError(f"HTTP {status}")
    if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        raise HostUnavailableError(
            f"Cannot reach {response.url.host}: {describe_proxy_status(status)}."
        )
    if status != HTTPStatus.OK:
        retry_after = response.headers.get("Retry-After", "")
        raise TransientError(
            f"HTTP {status}",
            is_blocked=status in _BLOCKED_STATUSES,
            is_refusal=400 <= status < 500 and status not in _TEMPORARY_CLIENT_STATUSES,
            retry_after=int(retry_after) if retry_after.isdecimal() else 0,
        )
    if (response.content_length or 0) > service.max_bytes:
        raise PermanentError(f"over {service.max_bytes // 10**6} MB")


async def _write_body(response: aiohttp.ClientResponse, path: Path, max_bytes: int) -> None:
    byte_count = 0
    with path.open("wb") as file:
        async for chunk in response.content.iter_any():
            # Firewalls send their HTML error pages with status 200.
            if byte_count == 0 and chunk.lstrip().startswith(b"<"):
                raise NotAnImageError(
                    "a web page in place of the file", is_blocked=True, is_refusal=True
                )
            byte_count += file.write(chunk)
            if byte_count > max_bytes:
                raise TransientError("a reply with no end")
