"""The limits and the validation for each kind of download, and the service for images."""

import math
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import aiohttp

from gapgen.errors import UsageError
from gapgen.images.decode import BadImageError, decode_photo
from gapgen.sources.http.errors import (
    IIIF_BASE_MESSAGE,
    OPTED_OUT_MESSAGE,
    NotAnImageError,
    NotFoundError,
    PermanentError,
)
from gapgen.sources.http.host import HostLimits
from gapgen.sources.http.iiif import is_image_information

MET_IMAGE_LIMITS = HostLimits(requests_per_second=8, max_connections=12)
DEFAULT_IMAGE_LIMITS = HostLimits(requests_per_second=2, max_connections=2)
_IMAGE_LIMITS_BY_HOST = {
    "images.metmuseum.org": MET_IMAGE_LIMITS,
    "www.artic.edu": HostLimits(requests_per_second=1, max_connections=1),  # Its published limit.
}
_OPT_OUT_DIRECTIVES = {"noai", "noimageai"}
# Directives that have a value after a colon, which otherwise follows the name of a user agent.
_VALUED_DIRECTIVE_PREFIXES = ("max-", "unavailable_after")
_PLACEHOLDER_NAME_PATTERN = re.compile(
    r"placeholder|not.?found|no.?image|unavailable|removed|restricted|number.only", re.IGNORECASE
)


@dataclass(frozen=True)
class Service:
    """A kind of download, such as images or API records.

    Attributes:
        name: An identifier, which is part of a cache key.
        limits: The limits that apply to each host separately.
        max_bytes: The maximum size of a response body.
        validate_response: Raises for a status or redirect with a special meaning for this service.
        validate_file: Raises unless the downloaded file has the expected kind of content.
        health_check_url: A URL that is expected to work, for use until one has succeeded.
        limits_by_host: The limits that replace `limits` for particular host names.
    """

    name: str
    limits: HostLimits
    max_bytes: int
    validate_response: Callable[[aiohttp.ClientResponse], None]
    validate_file: Callable[[Path], None]
    health_check_url: str | None = None
    limits_by_host: Mapping[str, HostLimits] = field(default_factory=dict)


def create_image_service(default_limits: HostLimits = DEFAULT_IMAGE_LIMITS) -> Service:
    return Service(
        name="images",
        limits=read_host_limits("IMAGE", default_limits),
        limits_by_host={
            host: read_host_limits("IMAGE", limits)
            for host, limits in _IMAGE_LIMITS_BY_HOST.items()
        },
        max_bytes=100_000_000,
        validate_response=_reject_placeholder_redirect,
        validate_file=_validate_image_file,
    )


def read_host_limits(kind: str, defaults: HostLimits) -> HostLimits:
    """Override `defaults` with GAPGEN_{kind}_RATE, GAPGEN_{kind}_CONNECTIONS, GAPGEN_PATIENCE."""
    connections_variable = f"GAPGEN_{kind}_CONNECTIONS"
    max_connections = _read_positive_number(connections_variable) or defaults.max_connections
    if not max_connections.is_integer():
        raise UsageError(f"{connections_variable} must be an integer, got {max_connections}.")
    rate = _read_positive_number(f"GAPGEN_{kind}_RATE") or defaults.requests_per_second
    return HostLimits(rate, int(max_connections), _read_positive_number("GAPGEN_PATIENCE"))


def read_user_agent() -> str:
    """Return the User-Agent header, which includes GAPGEN_CONTACT if that is set."""
    comment = "builds research datasets from open collections"
    if contact := os.environ.get("GAPGEN_CONTACT", "").strip():
        if not (contact.isascii() and contact.isprintable()):
            raise UsageError(
                f"GAPGEN_CONTACT must be an email address or a URL in ASCII, got {contact!r}."
            )
        comment += f"; {contact}"
    return f"gapgen/{version('gapgen')} ({comment})"


def reject_opted_out_image(response: aiohttp.ClientResponse) -> None:
    """Raise if an X-Robots-Tag header for all user agents, or for gapgen, forbids use for AI."""
    for header in response.headers.getall("X-Robots-Tag", ()):
        user_agent = "*"
        for item in header.lower().split(","):
            name, separator, directives = item.strip().partition(":")
            if not separator:
                directives = name
            elif not name.startswith(_VALUED_DIRECTIVE_PREFIXES):
                user_agent = name.strip()
            if user_agent in ("*", "gapgen") and _OPT_OUT_DIRECTIVES.intersection(
                directives.split()
            ):
                raise PermanentError(OPTED_OUT_MESSAGE)


def _read_positive_number(variable: str) -> float | None:
    text = os.environ.get(variable)
    if not text:
        return None
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise UsageError(f"{variable} must be a positive number, got {text!r}.")


def _reject_placeholder_redirect(response: aiohttp.ClientResponse) -> None:
    if not response.history:
        return
    requested_name = response.history[0].url.name
    final_name = response.url.name
    if _is_placeholder_name(final_name) and not _is_placeholder_name(requested_name):
        raise NotFoundError(f"redirected to the placeholder {final_name}")


def _is_placeholder_name(filename: str) -> bool:
    return _PLACEHOLDER_NAME_PATTERN.search(filename) is not None


def _validate_image_file(path: Path) -> None:
    """Decode the image at minimum size, because a truncated body can look complete to HTTP."""
    content = path.read_bytes()
    try:
        decode_photo(content, 1)
    except BadImageError as error:
        if error.reason == "too large":
            raise PermanentError(error.reason) from None
        if is_image_information(content):
            raise PermanentError(IIIF_BASE_MESSAGE) from None
        raise NotAnImageError(error.reason) from None
