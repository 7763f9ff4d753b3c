"""A shape model on disk: a diffusers config and safetensors weights. Reading needs no torch."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from gapgen.errors import GapgenError, UsageError
from gapgen.recipe import OUTLINE_0_1
from gapgen.utils.model_location import resolve_weights_directory
from gapgen.utils.training.model_files import CONFIG_FILENAME, WEIGHTS_FILENAME

SHIPPED_SHAPE_MODELS = {
    name: Path(__file__).parent / "weights" / name for name in ("outline", OUTLINE_0_1, "paper")
}
"""The directory of each shipped model, by its name."""

ARCHITECTURES_BY_CLASS_NAME = {"OutlineVAE": "outline", "PaperVAE": "paper"}


@dataclass(frozen=True)
class SavedModel:
    """The contents of a model directory."""

    architecture: str
    """`outline` or `paper`."""
    settings: dict[str, Any]
    """The keyword arguments of the model's constructor."""
    weights: dict[str, np.ndarray]
    """The state dict, with its stored dtype."""
    sha256: str
    """The hash of the other three fields."""


def read_shape_model(name: str) -> SavedModel:
    """Read the shipped model `name`, or else the model in that directory or Hub repository."""
    directory = SHIPPED_SHAPE_MODELS.get(name) or resolve_weights_directory(name)
    if not name or not directory.is_dir():
        raise UsageError(
            "shapes must be outline, paper, square, real:FRAGMENTS or a directory written by "
            f"`gapgen vae train`, or USER/NAME on the Hub, got {name!r}."
        )
    config_path = directory / CONFIG_FILENAME
    weights_path = directory / WEIGHTS_FILENAME
    try:
        config_bytes = config_path.read_bytes()
        weight_bytes = weights_path.read_bytes()
    except OSError as error:
        raise GapgenError(
            f"{directory} is not a shape model: it must contain a readable {CONFIG_FILENAME} and "
            f"{WEIGHTS_FILENAME}, as written by `gapgen vae train`."
        ) from error
    architecture, settings = _parse_config(config_bytes, config_path)
    weights = _parse_weights(weight_bytes, weights_path)
    # The settings are hashed instead of the config file, which also holds the diffusers version.
    serialised_settings = json.dumps([architecture, settings], sort_keys=True).encode()
    sha256 = hashlib.sha256(serialised_settings + weight_bytes).hexdigest()
    return SavedModel(architecture, settings, weights, sha256)


def _parse_config(config_bytes: bytes, config_path: Path) -> tuple[str, dict[str, Any]]:
    """Return the architecture and the constructor arguments."""
    try:
        config = json.loads(config_bytes)
        architecture = ARCHITECTURES_BY_CLASS_NAME[config["_class_name"]]
    except (ValueError, KeyError, TypeError) as error:
        raise GapgenError(
            f"{config_path} does not describe a gapgen shape model: expected a JSON object whose "
            f"_class_name is {' or '.join(ARCHITECTURES_BY_CLASS_NAME)}."
        ) from error
    return architecture, {key: value for key, value in config.items() if not key.startswith("_")}


def _parse_weights(weight_bytes: bytes, weights_path: Path) -> dict[str, np.ndarray]:
    try:
        weights = safetensors.numpy.load(weight_bytes)
    except (SafetensorError, KeyError, TypeError) as error:
        raise GapgenError(f"{weights_path} is not a valid safetensors file: {error}") from error
    for tensor_name, array in weights.items():
        if not np.isfinite(array).all():
            raise GapgenError(f"The tensor {tensor_name!r} in {weights_path} is not finite.")
    return weights
