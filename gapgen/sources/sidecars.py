"""Sidecars: `.txt`, `.cls` and `.json` files that describe the image of the same name."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

from gapgen.images.decode import BadImageError
from gapgen.sources.members import Member

MAX_SIDECAR_BYTES = 1_000_000

# The field that a plain-text sidecar fills. A JSON sidecar names its fields itself.
_TEXT_SIDECAR_FIELDS = {".txt": "text", ".cls": "label"}


def match_sidecars(
    sidecar_names: Iterable[str], image_names: Iterable[str]
) -> dict[str, list[str]]:
    """Return the images that each sidecar describes, from the least to the most specific sidecar.

    `a.json` describes `a.jpg`, and also `a.left.jpg` of the same WebDataset sample. `a.jpg.json`
    and `a.caption.txt` describe `a.jpg`. `1975.1.json` does not describe `1975.2.jpg`.
    """
    images_by_stem = defaultdict[str, list[str]](list)
    images_by_sample_key = defaultdict[str, list[str]](list)
    for name in image_names:
        for stem in {name, _remove_suffix(name)}:
            images_by_stem[stem].append(name)
        images_by_sample_key[_get_sample_key(name)].append(name)
    matches = {}
    for name in sorted(sidecar_names, key=lambda name: name.count(".")):
        stem = _remove_suffix(name)
        images = images_by_sample_key.get(stem) or images_by_stem.get(stem)
        if not images and PurePosixPath(stem).suffix[1:].isidentifier():
            images = images_by_stem.get(_remove_suffix(stem))
        matches[name] = images or []
    return matches


def read_sidecar(member: Member) -> dict[str, Any]:
    """Return the fields of a sidecar, or raise `BadImageError` with the reason to skip it."""
    if member.byte_count > MAX_SIDECAR_BYTES:
        raise BadImageError("too large", f"a sidecar over {MAX_SIDECAR_BYTES // 10**6} MB")
    try:
        text = member.read_bytes().decode("utf-8-sig").strip()
        if field_name := _TEXT_SIDECAR_FIELDS.get(PurePosixPath(member.name).suffix.lower()):
            return {field_name: text}
        fields = json.loads(text)
    except OSError as error:
        raise BadImageError("unreadable", error.strerror or "") from None
    except UnicodeDecodeError:
        raise BadImageError("unreadable", "the sidecar is not UTF-8") from None
    except json.JSONDecodeError, RecursionError:
        fields = None
    if not isinstance(fields, dict):
        raise BadImageError("unreadable", "the sidecar is not a JSON object")
    return fields


def _remove_suffix(name: str) -> str:
    return name.removesuffix(PurePosixPath(name).suffix)


def _get_sample_key(name: str) -> str:
    """Return the WebDataset sample key: the path up to the first dot of its last part."""
    directory, separator, filename = name.rpartition("/")
    return directory + separator + filename.partition(".")[0]
