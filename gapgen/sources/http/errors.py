"""The ways in which a request fails.

The messages of `PermanentError` and `TransientError` are stored in the failure cache and in the
`detail` column of `skipped.csv`, so rewording one changes datasets.
"""

from http import HTTPStatus

import aiohttp

from gapgen.errors import GapgenError

# The start of the message for a URL whose host has never served an image.
DEAD_HOST_PREFIX = "host unavailable: "
OPTED_OUT_MESSAGE = "X-Robots-Tag forbids its use for AI"
IIIF_BASE_MESSAGE = "IIIF image information in place of the image"


class PermanentError(Exception):
    """The URL will never return the expected content."""


class NotFoundError(PermanentError):
    """A single response reported that the URL does not exist. `Host` verifies that by retrying."""


class UnconfirmedNotFoundError(PermanentError):
    """The URL is not found, but no request to its host has succeeded. This is not cached."""


class PrivateAddressError(PermanentError):
    """The URL resolves to a blocked, non-public IP address. This is not cached."""


class TransientError(Exception):
    """The request failed, and may succeed if it is retried.

    Attributes:
        is_blocked: Whether a firewall or a rate limit appears to have rejected the request.
        is_refusal: Whether the server denied access to the URL, as opposed to being overloaded.
        retry_after: The minimum delay that the server requested, in seconds.
    """

    def __init__(
        self,
        message: str,
        *,
        is_blocked: bool = False,
        is_refusal: bool = False,
        retry_after: float = 0,
    ) -> None:
        super().__init__(message)
        self.is_blocked = is_blocked
        self.is_refusal = is_refusal
        self.retry_after = retry_after


class NotAnImageError(TransientError):
    """The response has status 200, but its body is a web page or cannot be decoded."""


class HostUnavailableError(GapgenError):
    """A host is unreachable, blocking or failing, and retries are exhausted. The build stops."""


def describe_connection_error(error: Exception) -> str:
    """Return the reason why no connection was established, with the remedy if there is one."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        reason = getattr(error.certificate_error, "verify_message", "") or error.certificate_error
        return (
            f"its TLS certificate is not trusted ({reason}). If your network inspects traffic, add "
            "its certificate to the system's, or name that in SSL_CERT_FILE"
        )
    if isinstance(error, aiohttp.ClientSSLError):
        return f"the TLS handshake failed ({error.os_error})"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return describe_proxy_status(error.status)
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return (
            f"the proxy {error.host}:{error.port} does not answer. Check HTTPS_PROXY and HTTP_PROXY"
        )
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return f"the name {error.host} is not known"
    return "no connection"


def describe_proxy_status(status: int) -> str:
    description = f"the proxy refused the request (HTTP {status})"
    if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        description += ". Put your name and password in HTTPS_PROXY and HTTP_PROXY"
    return description
