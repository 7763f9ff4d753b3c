"""The root card of a repository that has named configurations.

It is the default configuration's card, if there is one, with front matter for every configuration
and a table that lists them. The text outside that table is preserved.
"""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from gapgen.dataset.card.license_terms import LicenseTerms
from gapgen.dataset.card.writer import create_front_matter, get_size_category
from gapgen.dataset.configurations import get_path_prefix
from gapgen.dataset.generated_files import append_checksum, has_valid_checksum
from gapgen.dataset.manifest import CARD_FILENAME, Manifest
from gapgen.errors import GapgenError
from gapgen.utils.hub_names import DEFAULT_CONFIGURATION, HubName
from gapgen.utils.progress import format_counts, format_size
from gapgen.utils.text import escape_markdown

_TABLE_START = "<!-- gapgen replaces the text from here to the end of the configurations. -->"
_TABLE_END = "<!-- End of the configurations. -->"
_TABLE_PATTERN = re.compile(f"{re.escape(_TABLE_START)}.*?{re.escape(_TABLE_END)}", re.DOTALL)
_FRONT_MATTER_PATTERN = re.compile(r"\s*---\n(.*?\n)---[ \t]*\n", re.DOTALL)
_EMPTY_CARD = append_checksum(b"---\npretty_name: Fragment puzzles\n---\n\n")
_MIXED_LICENSE_FIELDS = {"license": "other", "license_name": "per-configuration"}


def render_repository_card(
    repo: str, manifests: Mapping[str, Manifest], base_card: bytes | None
) -> bytes:
    """Return `base_card`, updated so that it lists every configuration.

    Args:
        repo: The repository, as `USER/NAME`.
        manifests: The manifest of each configuration, by its name.
        base_card: The card to update, or None. If a user edited it, it keeps its other front
            matter and gets no checksum, so that it remains the user's.
    """
    base_card = base_card or _EMPTY_CARD
    is_generated = has_valid_checksum(base_card)
    front_matter, body = _parse_card(base_card, repo)
    manifests = dict(sorted(manifests.items()))
    front_matters = [create_front_matter(manifest, name) for name, manifest in manifests.items()]
    entries = {
        "configs": [fields["configs"][0] for fields in front_matters],
        "dataset_info": [
            {"config_name": name} | fields["dataset_info"]
            for name, fields in zip(manifests, front_matters, strict=True)
        ],
    }
    if is_generated:
        body, _, _ = body.rpartition("\n<!--")  # The checksum is the last comment.
        row_count = sum(sum(manifest.rows.values()) for manifest in manifests.values())
        front_matter = {
            "pretty_name": front_matter.get("pretty_name"),
            **_merge_license_fields(front_matters),
            "size_categories": [get_size_category(row_count)],
            "tags": front_matters[0]["tags"],
        }
    else:
        for key in entries:
            stored_entries = _index_entries(front_matter.get(key))
            entries[key] += [
                entry for name, entry in stored_entries.items() if name not in manifests
            ]

    table = _format_table(repo, manifests)
    body, replacement_count = _TABLE_PATTERN.subn(lambda _: table, body, count=1)
    if not replacement_count:
        body = f"\n{table}\n{body}"
    card = f"---\n{yaml.safe_dump(front_matter | entries, sort_keys=False)}---\n{body}".encode()
    return append_checksum(card) if is_generated else card


def is_listed_in_card(configuration: str, card: bytes, repo: str) -> bool:
    """Return whether the front matter of `card` has an entry for `configuration`."""
    front_matter, _ = _parse_card(card, repo)
    return configuration in _index_entries(front_matter.get("configs"))


def _parse_card(card: bytes, repo: str) -> tuple[dict[str, Any], str]:
    """Return the front matter and the body."""
    try:
        text = card.decode("utf-8-sig").replace("\r\n", "\n")
        match = _FRONT_MATTER_PATTERN.match(text)
        return (dict(yaml.safe_load(match[1]) or {}), text[match.end() :]) if match else ({}, text)
    except yaml.YAMLError, TypeError, ValueError:
        raise GapgenError(
            f"The {CARD_FILENAME} of {repo} must be UTF-8 with valid YAML front matter, so that it "
            "can list the configurations. Correct it, or delete it."
        ) from None


def _merge_license_fields(front_matters: list[dict[str, Any]]) -> dict[str, str]:
    """Return the licence that all configurations share, or else a reference to their cards."""
    licenses = [
        {key: fields[key] for key in _MIXED_LICENSE_FIELDS if key in fields}
        for fields in front_matters
    ]
    return licenses[0] if licenses.count(licenses[0]) == len(licenses) else _MIXED_LICENSE_FIELDS


def _index_entries(entries: object) -> dict[str, Any]:
    """Return the entries of `configs` or `dataset_info` by their configuration."""
    return {
        str(entry.get("config_name", DEFAULT_CONFIGURATION)): entry
        for entry in (entries if isinstance(entries, list) else [entries])
        if isinstance(entry, dict)
    }


def _format_table(repo: str, manifests: Mapping[str, Manifest]) -> str:
    example_name = next(name for name in manifests if name != DEFAULT_CONFIGURATION)
    example = HubName(repo, configuration=example_name)
    lines = [
        _TABLE_START,
        "",
        "# Configurations",
        "",
        "| Configuration | Layout | Puzzles | Size | Licence |",
        "|---|---|---|--:|---|",
        *(_format_row(name, manifest) for name, manifest in manifests.items()),
        "",
        "```python",
        "from datasets import load_dataset",
        "",
        f"puzzles = load_dataset({example.format_load_arguments()})",
        "```",
        "",
        f"gapgen's commands take `{example.qualified_name}`. Each configuration's card states its "
        "recipe, validation and licence terms. Configurations may share artworks, also across "
        "different splits.",
    ]
    if DEFAULT_CONFIGURATION in manifests:
        lines += ["", f"The rest of this card describes `{DEFAULT_CONFIGURATION}`."]
    return "\n".join([*lines, "", _TABLE_END])


def _format_row(name: str, manifest: Manifest) -> str:
    prefix = get_path_prefix(name)
    cells = (
        manifest.spec.layout,
        format_counts(manifest.rows),
        format_size(sum(shard.size for shard in manifest.shards)),
        LicenseTerms.from_settings(manifest).name or "not stated",
    )
    link = f"[`{name}`]({prefix}{CARD_FILENAME})" if prefix else f"`{name}`"
    return f"| {' | '.join([link, *map(escape_markdown, cells)])} |"
