"""The settings for training a shape model."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from gapgen.utils.settings import read_toml, validate_settings

Architecture = Literal["outline", "paper"]

_DEFAULTS_BY_ARCHITECTURE: dict[str, dict[str, Any]] = {
    "outline": {
        "steps": 8000,
        "batch": 32,
        "learning_rate": 5e-3,
        "weight_decay": 0.05,
        "schedule": "cosine",
    },
    "paper": {
        "steps": 2635,  # 44 epochs of the paper's 958 masks, regardless of the number of fragments
        "batch": 16,
        "learning_rate": 1e-4,
        "weight_decay": 0.0,
        "schedule": "constant",
    },
}


class TrainingRecipe(BaseModel):
    """The settings that, together with the fragments, determine a trained shape model.

    Attributes:
        model: The architecture, `outline` or `paper`.
        steps: Number of optimiser steps.
        batch: Number of fragments in each step, sampled with replacement.
        learning_rate: AdamW's peak learning rate.
        weight_decay: AdamW's weight decay.
        schedule: `constant`, or `cosine` for a linear warm-up and a cosine decay.
        seed: Random seed for the initial weights, the batches and the augmentation.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: Architecture
    steps: int = Field(ge=1)
    batch: int = Field(ge=1, le=4096)
    learning_rate: float = Field(gt=0)
    weight_decay: float = Field(ge=0)
    schedule: Literal["constant", "cosine"]
    seed: int = Field(default=0, ge=0, lt=2**63)


def load_training_recipe(toml_path: str | Path | None = None, **overrides: Any) -> TrainingRecipe:
    """Merge the architecture's defaults, the TOML file, and the `overrides` that are not None."""
    settings: dict[str, Any] = {"model": "outline"}
    if toml_path:
        settings |= read_toml(Path(toml_path))
    settings |= {name: value for name, value in overrides.items() if value is not None}
    # An unknown architecture also gets defaults, so that validation reports only `model`.
    defaults = _DEFAULTS_BY_ARCHITECTURE.get(
        str(settings["model"]), _DEFAULTS_BY_ARCHITECTURE["outline"]
    )
    return validate_settings(TrainingRecipe, defaults | settings)
