"""Reading and checking the Met's object records.

A record uses the API's field names, whether it came from the API or from a catalogue.
"""

import html
import re
import unicodedata
from collections.abc import Sequence

from gapgen.artwork import SkippedImage
from gapgen.errors import UsageError
from gapgen.sources.http.client import parse_url
from gapgen.sources.http.ranking import Record
from gapgen.utils.redaction import redact_urls_in_text
from gapgen.utils.tables import resolve_field_name

# The record field for each metadata column of a dataset.
METADATA_FIELDS = {
    "title": "title",
    "artist": "artistDisplayName",
    "date": "objectDate",
    "period": "period",
    "department": "department",
    "culture": "culture",
    "medium": "medium",
    "dimensions": "dimensions",
    "url": "objectURL",
}
# The other text fields that both the API and the catalogues have, which `keep_column` may name.
_OPTIONAL_FIELDS = (
    "accessionNumber",
    "accessionYear",
    "artistDisplayBio",
    "artistNationality",
    "city",
    "classification",
    "country",
    "creditLine",
    "dynasty",
    "excavation",
    "objectBeginDate",
    "objectEndDate",
    "objectName",
    "region",
    "reign",
)
# The record field for each value of `Recipe.image_size`.
IMAGE_URL_FIELDS = {"original": "primaryImage", "web": "primaryImageSmall"}

_FRAGMENT_PATTERN = re.compile(r"fragment|sherd|\b(pot)?shards?\b", re.IGNORECASE)
_MARKUP_PATTERN = re.compile(r"</?(i|b|u|em|strong|sup|sub)>|</>", re.IGNORECASE)
_PLACEHOLDER_FILENAMES = ("image-number-only.jpg", "images-restricted.jpg")


def get_text(record: Record, field: str) -> str:
    """Return a field as plain text, without HTML formatting tags or entities."""
    markup = str(record.get(field) or "")
    text = html.unescape(_MARKUP_PATTERN.sub("", markup))
    return text.replace("\r\n", "\n").strip()


def resolve_kept_fields(keep_column: Sequence[str]) -> list[str]:
    """Return the record fields that `keep_column` names, except those that are always copied."""
    default_columns = {column: (field,) for column, field in METADATA_FIELDS.items()}
    fields = []
    for name in keep_column:
        if field := resolve_field_name(name, dict.fromkeys(_OPTIONAL_FIELDS, ())):
            fields.append(field)
        elif not resolve_field_name(name, default_columns):
            raise UsageError(
                f"For the Met, --keep-column must be one of {', '.join(_OPTIONAL_FIELDS)}; "
                f"got {name!r}."
            )
    return fields


def get_metadata(record: Record, kept_fields: Sequence[str] = ()) -> dict[str, str]:
    """Return the non-empty metadata columns and `kept_fields` of `record`."""
    fields = METADATA_FIELDS | {field: field for field in kept_fields}
    metadata = {
        column: redact_urls_in_text(get_text(record, field)) for column, field in fields.items()
    }
    return {column: text for column, text in metadata.items() if text}


def get_image_url(record: Record, image_size: str) -> str:
    return str(record.get(IMAGE_URL_FIELDS[image_size]) or "").strip()


def get_photo_key(image_url: str) -> str:
    """Return `Artwork.photo`: the URL's path without host or size, such as `ep/dt1567.jpg`."""
    parsed_url = parse_url(image_url)
    path = parsed_url.path if parsed_url else image_url
    path = unicodedata.normalize("NFC", path).casefold()
    path_without_size = re.sub(r"/(original|web-large)/", "/", path)
    return path_without_size.rpartition("/crdimages/")[2]


def check_object(source_id: str, record: Record) -> SkippedImage | None:
    """Return a `SkippedImage` if the object is not in the public domain or is a fragment."""
    if record.get("isPublicDomain") is not True:
        return SkippedImage(source_id, "not public domain")
    for field in ("title", "objectName"):
        text = get_text(record, field)
        if _FRAGMENT_PATTERN.search(text):
            return SkippedImage(source_id, "fragment", text)
    return None


def check_image_url(source_id: str, image_url: str) -> SkippedImage | None:
    """Return a `SkippedImage` if `image_url` is invalid or refers to a known placeholder."""
    if parse_url(image_url) is None:
        return SkippedImage(source_id, "no image", image_url)
    filename = get_photo_key(image_url).rpartition("/")[2]
    if filename in _PLACEHOLDER_FILENAMES:
        return SkippedImage(source_id, "placeholder image", image_url)
    return None
