"""The hyperparameters of solver training. Their docstrings are also the command line's help."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

ARCHITECTURE_SETTINGS = {"network_size", "backbone", "resolution"}
"""The settings that apply only to a new model of a solver that has a default for them."""


class TrainingSettings(BaseModel):
    """Training hyperparameters. A field that is None takes its value from the solver's defaults."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True
    )

    steps: int | None = Field(default=None, ge=1)
    """Total number of optimiser steps. Cannot be combined with `epochs`."""
    epochs: int | None = Field(default=None, ge=1)
    """Number of passes over the train split: over a dataset's puzzles, or over a source's
    artworks. Cannot be combined with `steps`."""
    batch: int | None = Field(default=None, ge=1)
    """Number of puzzles in each training step."""
    learning_rate: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """Peak learning rate, which the solver's schedule reaches after its warm-up."""
    weight_decay: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """Coefficient of decoupled weight decay, as in AdamW."""
    reuse: int | None = Field(default=None, ge=1, le=100)
    """Number of training steps that use each generated batch, from 1 to 100. Values above 1 reduce
    rendering time. Cannot be combined with `dataset`."""
    network_size: Literal["small", "base", "large"] | None = None
    """Size of the network, for seam and mend only: `small`, `base` (as the shipped weights) or
    `large`. Cannot be combined with `weights`."""
    backbone: str | None = None
    """Pretrained vision transformer, for puzzleflow only: `base` (ViT-B/16), `small` (DINOv2
    ViT-S/14), or the Hub name or local directory of a Hugging Face model. Cannot be combined with
    `weights`."""
    resolution: int | None = Field(default=None, ge=16, le=1024)
    """Size in pixels to which each piece is resized for the backbone, from 16 to 1024. For
    puzzleflow only. Cannot be combined with `weights`."""
