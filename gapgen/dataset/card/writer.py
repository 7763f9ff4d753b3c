"""Rendering and writing a dataset's card and its preview image."""

import io
from bisect import bisect
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import yaml
from pydantic import BaseModel

from gapgen.dataset.card.artwork_statistics import compute_artwork_statistics
from gapgen.dataset.card.license_terms import LicenseTerms
from gapgen.dataset.card.provenance import format_setting_value, get_custom_settings
from gapgen.dataset.configurations import get_path_prefix
from gapgen.dataset.generated_files import PREVIEW_FILENAME, append_checksum, is_edited
from gapgen.dataset.location import is_hub_dataset
from gapgen.dataset.manifest import CARD_FILENAME, Manifest, read_manifest
from gapgen.dataset.preview import read_preview_puzzles
from gapgen.errors import GapgenError
from gapgen.images.output import GAPGEN_EXIF
from gapgen.render.drawing import draw_puzzles
from gapgen.utils.files import write_file
from gapgen.utils.hashing import hash_values
from gapgen.utils.hub_names import DEFAULT_CONFIGURATION, HubName
from gapgen.utils.progress import format_size
from gapgen.utils.text import escape_markdown

_PREVIEW_PUZZLE_COUNT = 2
_PREVIEW_MAX_SIZE = (960, 960)
_PREVIEW_JPEG_QUALITY = 85
_VERSION_HASH_LENGTH = 12
# The Hub's size categories, and the row counts at which the second and later ones start.
_SIZE_CATEGORIES = ("n<1K", "1K<n<10K", "10K<n<100K", "100K<n<1M", "1M<n<10M", "10M<n<100M")
_SIZE_CATEGORY_THRESHOLDS = (10**3, 10**4, 10**5, 10**6, 10**7)


def write_card(directory: Path, manifest: Manifest) -> None:
    """Write the card and the preview image of the complete dataset in `directory`."""
    write_file(directory / PREVIEW_FILENAME, _render_preview(directory))
    write_file(directory / CARD_FILENAME, render_card(directory, manifest))


def refresh_card(dataset: Path | str, results: BaseModel | None = None) -> None:
    """Update a card with the validation `results`, and restore a missing card or preview image.

    An edited card, and the card of a Hub dataset, are not changed.
    """
    if is_hub_dataset(dataset):
        return
    directory = Path(dataset).expanduser()
    manifest = read_manifest(directory)
    if not (directory / PREVIEW_FILENAME).exists():
        with suppress(GapgenError):  # A shard is damaged, which the report states.
            write_file(directory / PREVIEW_FILENAME, _render_preview(directory))
    card_path = directory / CARD_FILENAME
    if is_edited(card_path):
        return
    card = render_card(directory, manifest, results)
    if not card_path.exists() or card_path.read_bytes() != card:
        write_file(card_path, card)


def render_card(
    directory: Path,
    manifest: Manifest,
    results: BaseModel | None = None,
    name: HubName | None = None,
) -> bytes:
    """Return a card as UTF-8 Markdown that ends in its checksum.

    Args:
        directory: The dataset directory.
        manifest: The manifest to describe.
        results: The results of `validate`. Without them, the card says "not validated".
        name: The Hub dataset that the card's examples load. By default they load the directory.
    """
    spec = manifest.spec
    terms = LicenseTerms.from_settings(manifest)
    recipe = manifest.recipe or {}
    body = _load_template().render(
        title=_get_title(manifest),
        repo=name.qualified_name if name else None,
        load_arguments=name.format_load_arguments() if name else None,
        version_tag=get_version_tag(
            manifest, name.configuration if name else DEFAULT_CONFIGURATION
        ),
        manifest=manifest,
        spec=spec,
        settings={key: format_setting_value(value) for key, value in recipe.items()},
        terms=terms,
        custom_settings=get_custom_settings(manifest),
        statistics=compute_artwork_statistics(directory, spec),
        results=results,
        preview_filename=PREVIEW_FILENAME,
    )
    front_matter = yaml.safe_dump(create_front_matter(manifest), sort_keys=False)
    return append_checksum(f"---\n{front_matter}---\n\n{body}".encode())


def get_version_tag(manifest: Manifest, configuration: str = DEFAULT_CONFIGURATION) -> str:
    """Return a dataset's Hub tag, which depends on its data files, licence and configuration."""
    version_hash = hash_values([file.sha256 for file in manifest.files], manifest.license)
    tag = f"v-{version_hash[:_VERSION_HASH_LENGTH]}"
    return tag if configuration == DEFAULT_CONFIGURATION else f"{tag}-{configuration}"


def get_size_category(row_count: int) -> str:
    return _SIZE_CATEGORIES[bisect(_SIZE_CATEGORY_THRESHOLDS, row_count)]


def create_front_matter(
    manifest: Manifest, configuration: str = DEFAULT_CONFIGURATION
) -> dict[str, Any]:
    """Return the YAML fields that describe a dataset in the root card of its repository."""
    prefix = get_path_prefix(configuration)
    terms = LicenseTerms.from_settings(manifest)
    # Shards are listed by name: with a glob, a missing shard would silently give fewer rows.
    data_files = [
        {"split": split, "path": [prefix + shard.path for shard in shards]}
        for split, shards in manifest.splits.items()
    ]
    # `datasets` checks num_examples only if num_bytes is also present.
    splits = [
        {
            "name": split,
            "num_bytes": sum(shard.size for shard in shards),
            "num_examples": manifest.rows[split],
        }
        for split, shards in manifest.splits.items()
    ]
    if terms.name:
        license_fields = {"license": "other", "license_name": terms.name}
    else:
        license_fields = {"license": "unknown"}
    row_count = sum(manifest.rows.values())
    return {
        "pretty_name": _get_title(manifest),
        **license_fields,
        "size_categories": [get_size_category(row_count)],
        "tags": ["image", "jigsaw-puzzle", "fragment-reassembly", "gapgen"],
        "configs": [{"config_name": configuration, "data_files": data_files}],
        "dataset_info": {"splits": splits},
    }


def _get_title(manifest: Manifest) -> str:
    if manifest.spec.grid:
        return f"{manifest.spec.layout} fragment puzzles by the GAP recipe"
    return "Loose fragment puzzles"


def _render_preview(directory: Path) -> bytes:
    """Return a JPEG of the dataset's first puzzles that ends in its checksum."""
    puzzles = read_preview_puzzles(directory, split=None, count=_PREVIEW_PUZZLE_COUNT, start=0)
    image = draw_puzzles(puzzles.values())
    image.thumbnail(_PREVIEW_MAX_SIZE)
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=_PREVIEW_JPEG_QUALITY, exif=GAPGEN_EXIF)
    return append_checksum(buffer.getvalue())


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        undefined=jinja2.StrictUndefined,
        finalize=_escape_unless_safe,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "format_count": "{:,}".format,
        "format_percent": "{:.1%}".format,
        "format_size": format_size,
    }
    return environment.get_template("card.md.j2")


def _escape_unless_safe(value: object) -> object:
    """Escape a template value as Markdown text, unless Jinja's `safe` filter has marked it."""
    return value if hasattr(value, "__html__") else escape_markdown(value)
