"""Preparing a solver or a shape model for a push: its allowed files, without private data."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from gapgen.dataset.manifest import CARD_FILENAME, MANIFEST_FILENAME
from gapgen.errors import GapgenError
from gapgen.publishing.preparation import reject_external_links
from gapgen.publishing.privacy import check_model_privacy
from gapgen.publishing.remote import UploadFile
from gapgen.recipe import BUILTIN_SOURCES, DATASET_PLACEHOLDER
from gapgen.utils.hashing import hash_file
from gapgen.utils.local_paths import has_local_path
from gapgen.utils.model_download import read_artwork_arrays
from gapgen.utils.progress import logger
from gapgen.utils.text import escape_markdown
from gapgen.utils.training.model_files import (
    CONFIG_FILENAME,
    CURVES_FILENAME,
    METRICS_FILENAME,
    TRAINING_ARTWORKS_FILENAME,
    TRAINING_RECORD_FILENAME,
    WEIGHTS_FILENAME,
)
from gapgen.vae.saved_model import ARCHITECTURES_BY_CLASS_NAME

_UNMODIFIED_FILENAMES = (CONFIG_FILENAME, CARD_FILENAME, METRICS_FILENAME, CURVES_FILENAME)
_ALLOWED_FILENAMES = (
    *_UNMODIFIED_FILENAMES,
    WEIGHTS_FILENAME,
    TRAINING_RECORD_FILENAME,
    TRAINING_ARTWORKS_FILENAME,
)
_PATH_PLACEHOLDER = "custom"
_CARD_TEMPLATE = """\
---
library_name: gapgen
license: other
license_name: training-data-terms
tags:
- jigsaw-puzzle
- fragment-reassembly
---

# {class_name}

A {model_kind} for gapgen. `training.json` records how it was trained.

```sh
{command}
```

## Licence

The terms of the training data apply. gapgen's shipped shape models, and the shipped solvers that
were trained on their shapes, derive from the RePAIR dataset. If this model was trained on RePAIR or
on those shapes, or was fine-tuned from such a solver, RePAIR's terms apply. They are reported to be
custom and non-commercial: read them before you use or share this model.
"""


def is_model_directory(directory: Path) -> bool:
    """Return whether `directory` has a model's config or weights, and is not a dataset."""
    has_model_file = any(
        (directory / filename).exists() for filename in (CONFIG_FILENAME, WEIGHTS_FILENAME)
    )
    return has_model_file and not (directory / MANIFEST_FILENAME).exists()


def prepare_model_upload(directory: Path, repo: str) -> dict[str, UploadFile]:
    """Return every file that `repo` should contain, by its path. `directory` is not modified."""
    reject_external_links(directory, _ALLOWED_FILENAMES)
    class_name = _validate_model(directory)
    contents = {
        filename: (directory / filename).read_bytes()
        for filename in _UNMODIFIED_FILENAMES
        if (directory / filename).is_file()
    }
    contents.setdefault(CARD_FILENAME, _render_card(class_name, repo))
    record = {}
    if (directory / TRAINING_RECORD_FILENAME).is_file():
        record = _redact_record(_read_json_object(directory / TRAINING_RECORD_FILENAME))
        contents[TRAINING_RECORD_FILENAME] = f"{json.dumps(record, indent=2)}\n".encode()
    artwork_texts = []
    if (directory / TRAINING_ARTWORKS_FILENAME).is_file():
        arrays = _redact_artworks(
            read_artwork_arrays(directory / TRAINING_ARTWORKS_FILENAME), record
        )
        artwork_texts = [*arrays["source_ids"].tolist(), *arrays["photos"].tolist()]
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **arrays)  # type: ignore[arg-type]
        contents[TRAINING_ARTWORKS_FILENAME] = buffer.getvalue()

    files = {filename: UploadFile.from_bytes(content) for filename, content in contents.items()}
    check_model_privacy(files, artwork_texts)
    weights_path = directory / WEIGHTS_FILENAME
    weights_file = UploadFile(weights_path, weights_path.stat().st_size, hash_file(weights_path))
    return files | {WEIGHTS_FILENAME: weights_file}


def _validate_model(directory: Path) -> str:
    """Check the config and the header of the weights, and return the model's class name."""
    class_name = _read_json_object(directory / CONFIG_FILENAME).get("_class_name")
    if not isinstance(class_name, str):
        raise GapgenError(f"{directory} is not a gapgen model: its config has no _class_name.")
    try:
        with safe_open(directory / WEIGHTS_FILENAME, framework="numpy"):
            return class_name
    except (OSError, SafetensorError) as error:
        raise GapgenError(f"Cannot read {directory / WEIGHTS_FILENAME}: {error}") from None


def _read_json_object(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError, TypeError, ValueError:
        raise GapgenError(f"{path} is missing, or does not contain a JSON object.") from None


def _render_card(class_name: str, repo: str) -> bytes:
    if class_name in ARCHITECTURES_BY_CLASS_NAME:
        model_kind = "shape model"
        command = f"gapgen build --shapes {repo}"
    else:
        model_kind = "puzzle solver"
        command = f"gapgen solve DATASET --weights {repo} --out predictions.npz"
    return _CARD_TEMPLATE.format(
        class_name=escape_markdown(class_name), model_kind=model_kind, command=command
    ).encode()


def _redact_record(record: dict[str, Any]) -> dict[str, Any]:
    """Replace the names of local directories in a training record with placeholders."""

    def redact_value(key: str, value: Any) -> Any:
        if key in ("exclude", "splits_from") and isinstance(value, list):
            return [DATASET_PLACEHOLDER] * len(value)
        if isinstance(value, dict):
            return {name: redact_value(name, item) for name, item in value.items()}
        if isinstance(value, list):
            return [redact_value(key, item) for item in value]
        # Only a backbone in a local directory is hashed.
        is_local_backbone = key == "backbone" and "backbone_sha256" in record
        is_path = isinstance(value, str) and (has_local_path(value) or Path(value).is_absolute())
        return _PATH_PLACEHOLDER if is_local_backbone or is_path else value

    return {key: redact_value(key, value) for key, value in record.items()}


def _redact_artworks(
    arrays: dict[str, np.ndarray], record: dict[str, Any]
) -> dict[str, np.ndarray]:
    """Keep only the photo keys, unless all training images are known to be public.

    A source ID may be a filename, and a fingerprint is a thumbnail of its image.
    """
    recipe = record.get("recipe")
    has_public_source = isinstance(recipe, dict) and str(recipe.get("source")) in BUILTIN_SOURCES
    # A fine-tuned model also lists its base model's artworks, whose source is not recorded.
    if has_public_source and "start_sha256" not in record:
        return arrays
    logger.info(
        "The training images may be private, so their IDs and thumbnails are omitted from "
        f"{TRAINING_ARTWORKS_FILENAME}. The contamination warning will match them by hash only."
    )
    return arrays | {name: arrays[name][:0] for name in ("source_ids", "fingerprints")}
