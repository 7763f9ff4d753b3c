"""URLs of the IIIF Image API, through which many museums serve their images."""

import re

_MAX_SIZE_PATH = "/full/max/0/default.jpg"
_FULL_SIZE_PATH = "/full/full/0/default.jpg"
_IMAGE_PATH = re.compile(r"(\.(jpe?g|png|webp)|/(default|native|color|gray)(\.\w+)?)$", re.I)


def complete_iiif_url(url: str, *, is_iiif: bool) -> str:
    """Convert an `info.json` URL, or a base URL if `is_iiif`, to the URL of the whole image."""
    location = url.partition("?")[0]
    if location.endswith("/info.json") or (is_iiif and not _IMAGE_PATH.search(location)):
        return get_whole_image_url(url)
    return url


def get_whole_image_url(base_url: str) -> str:
    location, separator, query = base_url.partition("?")
    return location.removesuffix("/info.json").rstrip("/") + _MAX_SIZE_PATH + separator + query


def list_size_variants(url: str) -> list[str]:
    """Return `url`, and its equivalent for servers before version 2.1, which lack the size max."""
    if url.partition("?")[0].endswith(_MAX_SIZE_PATH):
        return [url, url.replace(_MAX_SIZE_PATH, _FULL_SIZE_PATH)]
    return [url]


def is_image_information(content: bytes) -> bool:
    """Return whether `content` is an `info.json` document, with which a base URL responds."""
    return content.lstrip().startswith(b"{") and b"iiif.io/api/image" in content.replace(b"\\", b"")
