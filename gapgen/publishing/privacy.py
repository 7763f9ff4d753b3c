"""Refusing to publish credentials, local paths, and source columns that nobody selected."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from gapgen.dataset.manifest import ARTWORKS_FILENAME, MANIFEST_FILENAME, Manifest
from gapgen.dataset.reader import read_artworks, read_batches
from gapgen.errors import GapgenError
from gapgen.sources.columns import ColumnFilter
from gapgen.utils.local_paths import has_local_path, shorten_local_ids
from gapgen.utils.redaction import redact_url, redact_urls_in_text

if TYPE_CHECKING:  # Every build imports this module, and should not import the Hub client.
    from gapgen.publishing.remote import UploadFile

# Releases with these canvas revisions copied every text column of a source.
_REVISIONS_WITHOUT_ALLOWLIST = (1, 2)
_CLASS_NAME_PATTERN = re.compile(r"[\w ,'()&/-]{0,64}")
# A value that is one URL may contain spaces, or lack a scheme, as wget's filenames do.
_SINGLE_URL_PATTERN = re.compile(r"\w+://.*|\S+\?\S+")
_TEXT_SUFFIXES = (".md", ".html", ".json", ".svg", ".csv")


def remove_credentials(text: str) -> str:
    """Remove the credentials and signatures of the URLs in a stored value or a document."""
    text = redact_urls_in_text(text)
    return redact_url(text) if _SINGLE_URL_PATTERN.fullmatch(text) else text


def list_unselected_columns(manifest: Manifest) -> list[str]:
    """Return the columns that entered a dataset without passing the allowlist.

    They may include class labels, which a manifest does not distinguish from other text.
    """
    has_user_source = "source" in manifest.code
    if manifest.canvas_revision not in _REVISIONS_WITHOUT_ALLOWLIST or has_user_source:
        return []
    column_filter = ColumnFilter((manifest.recipe or {}).get("keep_column", ()))
    return [name for name in manifest.spec.extra_text if not column_filter.is_allowed(name)]


def check_data_privacy(directory: Path, manifest: Manifest) -> None:
    """Raise `GapgenError` if the shards or `artworks.jsonl` contain private data."""
    texts_by_column = _read_text_columns(directory, manifest)
    findings = [
        f"the column {column!r} is not on the allowlist"
        for column in list_unselected_columns(manifest)
        if not _resembles_class_labels(texts_by_column.get(column, ()), manifest)
    ]
    for column, texts in texts_by_column.items():
        findings += _describe_private_data(f"the column {column!r}", texts, column == "source_id")
    if not findings:  # Otherwise these findings would repeat those of the columns.
        texts_by_field: dict[str, set[str]] = {}
        for artwork in read_artworks(directory):
            for field, value in asdict(artwork).items():
                texts_by_field.setdefault(field, set()).update(_iterate_strings(value))
        for field, texts in texts_by_field.items():
            location = f"the field {field!r} of {ARTWORKS_FILENAME}"
            findings += _describe_private_data(location, texts, field == "source_id")
    _raise_findings(findings, _get_data_remedy(manifest))


def check_document_privacy(manifest: Manifest, files: Mapping[str, UploadFile]) -> None:
    """Raise `GapgenError` if the manifest, card or report among `files` contain private data."""
    findings = _describe_documents(files)
    remedy = "Remove it from the file, or delete the file so that it is generated again."
    if any(finding.startswith(MANIFEST_FILENAME) for finding in findings):
        remedy = f"If it is in the licence, pass another --license. {_get_data_remedy(manifest)}"
    _raise_findings(findings, remedy)


def check_model_privacy(files: Mapping[str, UploadFile], artwork_texts: Collection[str]) -> None:
    """Raise `GapgenError` if a model's documents or its artworks' keys contain private data."""
    findings = _describe_documents(files) + _describe_private_data("artworks.npz", artwork_texts)
    _raise_findings(findings, "Remove it from the file, or move the file elsewhere.", "model")


def _describe_documents(files: Mapping[str, UploadFile]) -> list[str]:
    findings = []
    for path, file in files.items():
        if isinstance(file.content, bytes) and path.endswith(_TEXT_SUFFIXES):
            text = file.content.decode(errors="replace")
            texts = list(_iterate_strings(json.loads(text))) if path.endswith(".json") else [text]
            findings += _describe_private_data(path, texts)
    return findings


def _read_text_columns(directory: Path, manifest: Manifest) -> dict[str, set[str]]:
    """Return the distinct non-empty values of each text column of the shards."""
    texts_by_column: dict[str, set[str]] = {}
    for shard in manifest.shards:
        for batch in read_batches(directory, shard, memory_map=True):
            for field in batch.schema:
                if pa.types.is_string(field.type):
                    texts = texts_by_column.setdefault(field.name, set())
                    texts.update(filter(None, batch[field.name].to_pylist()))
    return texts_by_column


def _iterate_strings(value: object) -> Iterator[str]:
    """Yield the strings in nested dictionaries and lists."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_strings(item)


def _resembles_class_labels(distinct_texts: Collection[str], manifest: Manifest) -> bool:
    """Return whether a column's values are short phrases that several artworks share."""
    has_repeated_values = len(distinct_texts) < sum(manifest.artworks.values())
    return has_repeated_values and all(map(_CLASS_NAME_PATTERN.fullmatch, distinct_texts))


def _describe_private_data(
    location: str, texts: Collection[str], are_source_ids: bool = False
) -> list[str]:
    """Return a phrase for each kind of private data in `texts`, without quoting the data."""
    findings = []
    if any(remove_credentials(text) != text for text in texts):
        findings.append(f"{location} contains a credential or URL signature")
    if any(map(has_local_path, texts)) or (are_source_ids and shorten_local_ids(texts)):
        findings.append(f"{location} contains a local directory name")
    return findings


def _get_data_remedy(manifest: Manifest) -> str:
    if manifest.recipe is not None:
        return (
            "Run `gapgen rebuild DATASET --out NEW`, and push NEW. It has the same artworks, "
            "splits and labels, without the private data."
        )
    return (
        "If the puzzles came from a gapgen dataset, run `gapgen rebuild` on that one, and push the "
        "result. Otherwise remove the private data from the input, and import it or call "
        "`write_dataset` again."
    )


def _raise_findings(findings: list[str], remedy: str, subject: str = "dataset") -> None:
    if findings:
        raise GapgenError(
            f"Nothing was pushed, because the {subject} may reveal private data: "
            f"{'; '.join(findings)}. {remedy}"
        )
