"""The URLs, rate limit and response validation of the Met's collection API."""

import json
import os
from pathlib import Path

import aiohttp

from gapgen.sources.http.client import NOT_FOUND_STATUSES
from gapgen.sources.http.errors import TransientError
from gapgen.sources.http.host import HostLimits
from gapgen.sources.http.service import Service, read_host_limits

_DEFAULT_API_ROOT = "https://collectionapi.metmuseum.org/public/collection"
# The Met's firewall allows about 80 requests a minute.
_DEFAULT_LIMITS = HostLimits(requests_per_second=1, max_connections=4)
_HEALTH_CHECK_OBJECT_ID = 436535
# An object record, the object list and the department list each have one of these keys.
_RESPONSE_KEYS = {"objectID", "objectIDs", "departments"}


def get_api_root() -> str:
    return (os.environ.get("GAPGEN_MET_API") or _DEFAULT_API_ROOT).rstrip("/")


def get_record_url(object_id: int | str) -> str:
    return f"{get_api_root()}/v1/objects/{object_id}"


def create_api_service() -> Service:
    return Service(
        name="api",
        limits=read_host_limits("API", _DEFAULT_LIMITS),
        max_bytes=50_000_000,
        validate_response=_reject_html_not_found,
        validate_file=_validate_json_file,
        health_check_url=get_record_url(_HEALTH_CHECK_OBJECT_ID),
    )


def _reject_html_not_found(response: aiohttp.ClientResponse) -> None:
    """Treat an HTML 404 as transient. It is from a firewall or proxy, as the API's are JSON."""
    if response.status in NOT_FOUND_STATUSES and response.content_type == "text/html":
        raise TransientError(f"HTTP {response.status}")


def _validate_json_file(path: Path) -> None:
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        raise TransientError("not JSON") from None
    if not isinstance(content, dict) or _RESPONSE_KEYS.isdisjoint(content):
        raise TransientError("not a record")
