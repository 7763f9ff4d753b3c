"""Resumable training of a shape model on real fragments."""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from gapgen.images.fragments import read_fragments
from gapgen.utils.plugins import hash_builtin_code
from gapgen.utils.training.checkpoints import CheckpointStore
from gapgen.utils.training.devices import convert_to_channels_last, select_device
from gapgen.utils.training.loop import Trainer
from gapgen.vae.outline import OutlineVAE
from gapgen.vae.paper import PaperVAE
from gapgen.vae.recipe import Architecture, TrainingRecipe, load_training_recipe

_WARM_UP_STEPS = 100
_MODEL_CLASSES: dict[str, type[OutlineVAE] | type[PaperVAE]] = {
    "outline": OutlineVAE,
    "paper": PaperVAE,
}

StepCallback = Callable[[int, int, float], None]
"""Receives the number of completed steps, the total number of steps, and the latest loss."""


@dataclass(frozen=True)
class ShapeTrainingResult:
    """The result of `train_shapes`.

    Attributes:
        output_directory: The model's directory, which the `shapes` setting accepts.
        recipe: The training settings, with all defaults and overrides applied.
        fragments: Number of fragments in the training set.
        steps_run: Number of steps that this call ran. It is less than `recipe.steps` after
            resuming, and 0 if the directory already held the finished model.
    """

    output_directory: Path
    recipe: TrainingRecipe
    fragments: int
    steps_run: int


def train_shapes(
    fragments: str | Path,
    out: str | Path,
    *,
    model: Architecture | None = None,
    recipe: str | Path | None = None,
    steps: int | None = None,
    seed: int | None = None,
    device: str = "auto",
    on_step: StepCallback | None = None,
    on_skip: Callable[[str, str], None] | None = None,
) -> ShapeTrainingResult:
    """Train a shape model on real fragments, for use as the `shapes` setting.

    Repeating a call resumes an interrupted run, and leaves a finished one unchanged. Nothing else
    at `out` is ever replaced.

    Args:
        fragments: Directory or zip of silhouettes or RGBA images, with one fragment per file.
        out: New directory for the model.
        model: Architecture, `outline` or `paper`. The default is the recipe's, or else `outline`.
        recipe: TOML file of training settings: `model`, `steps`, `batch`, `learning_rate`,
            `weight_decay`, `schedule` and `seed`. The other arguments override it.
        steps: Number of batches to train on. The default is the recipe's, or else 8000 for
            `outline` and 2635 for `paper`.
        seed: Random seed for the initial weights and the batches. The default is the recipe's,
            or else 0.
        device: `auto`, `cpu`, `cuda` or any other torch device.
        on_step: Called after each step with the completed steps, the total steps and the loss.
        on_skip: Called with the file name and the reason for each image that is not a fragment.

    Returns:
        The model's directory and settings, and the numbers of fragments and of steps run.

    Raises:
        UsageError: If a setting is invalid, or `out` holds anything other than this model. The
            message names each setting or input that differs from the run in `out`.
        GapgenError: If there is no usable fragment, another process is training into `out`, or
            training diverges or runs out of memory.

    Examples:
        >>> import gapgen
        >>> from pathlib import Path
        >>> from PIL import Image
        >>> Path("fragments").mkdir()
        >>> for index, mask in enumerate(gapgen.sample_shapes(count=3)):
        ...     Image.fromarray(mask).save(f"fragments/{index}.png")
        >>> gapgen.train_shapes("fragments", "my-shapes", steps=2, device="cpu").steps_run
        2
        >>> gapgen.sample_shapes("my-shapes", count=4, size=32).shape
        (4, 32, 32)
    """
    training_recipe = load_training_recipe(recipe, model=model, steps=steps, seed=seed)
    masks = (mask for _, mask in read_fragments(fragments, on_skip))
    return train_on_masks(masks, Path(out), training_recipe, device, on_step)


def train_on_masks(
    masks: Iterable[np.ndarray],
    output_directory: Path,
    recipe: TrainingRecipe,
    device: str = "auto",
    on_step: StepCallback | None = None,
) -> ShapeTrainingResult:
    """Train as `train_shapes` does, on boolean masks that are cropped to their bounding boxes."""
    torch_device = select_device(device)
    model_class = _MODEL_CLASSES[recipe.model]
    examples = np.stack([model_class.create_example(mask) for mask in masks])
    training_record = {
        "recipe": recipe.model_dump(),
        "builtin_code_sha256": hash_builtin_code(model_class),
        "fragments": len(examples),
        "fragments_sha256": hashlib.sha256(examples.tobytes()).hexdigest(),
    }
    checkpoints = CheckpointStore.from_output(output_directory)
    if checkpoints.is_finished(training_record):
        return ShapeTrainingResult(output_directory, recipe, len(examples), steps_run=0)

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        network = model_class().to(torch_device)
    convert_to_channels_last(network)
    optimiser = torch.optim.AdamW(
        network.parameters(), weight_decay=recipe.weight_decay, fused=True
    )

    def compute_step_loss(step: int) -> torch.Tensor:
        rng = np.random.default_rng([recipe.seed, step])
        batch = examples[rng.integers(len(examples), size=recipe.batch)]
        return network.compute_loss(batch, rng)

    get_learning_rate = partial(_get_learning_rate, recipe)
    trainer = Trainer(
        network, optimiser, recipe.steps, compute_step_loss, get_learning_rate, on_step=on_step
    )
    steps_run = trainer.run_training(checkpoints, training_record)
    return ShapeTrainingResult(output_directory, recipe, len(examples), steps_run)


def _get_learning_rate(recipe: TrainingRecipe, step: int) -> float:
    if recipe.schedule == "constant":
        return recipe.learning_rate
    warmed_up_rate = recipe.learning_rate * min(1, (step + 1) / _WARM_UP_STEPS)
    return warmed_up_rate * (1 + math.cos(math.pi * step / recipe.steps)) / 2
