"""The base class of trainable solvers."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from diffusers.configuration_utils import ConfigMixin
from diffusers.models.modeling_utils import ModelMixin
from safetensors import SafetensorError
from safetensors.torch import load_file

from gapgen.errors import GapgenError, UsageError
from gapgen.puzzle import Puzzle
from gapgen.solvers.interface import Solution, Task
from gapgen.solvers.settings import TrainingSettings
from gapgen.spec import Spec
from gapgen.utils.training.devices import select_device
from gapgen.utils.training.model_files import CONFIG_FILENAME, WEIGHTS_FILENAME


class LearnedSolver(ModelMixin, ConfigMixin):  # type: ignore[misc]
    """A torch module that `train_solver` can train and `solve` can run.

    A subclass implements `loss` and `solve`. If its constructor has parameters, decorate it with
    `diffusers.configuration_utils.register_to_config`, so that they are saved with the weights.

    Attributes:
        defaults: The hyperparameters to use where `train_solver` is given none.
        shipped: The model directory to use when `solve` is given no `weights`, or None.
        mix: The recipe overrides for `train_solver(mix=True)`. Each batch uses one entry, sampled
            uniformly, so a repeated entry is more frequent.
    """

    defaults: ClassVar[TrainingSettings] = TrainingSettings(
        epochs=30, batch=8, learning_rate=1e-3, weight_decay=0
    )
    shipped: ClassVar[Path | None] = None
    mix: ClassVar[tuple[dict[str, Any], ...]] = (
        *[{"grid": 5}] * 13,
        *[{"grid": 3}] * 4,
        {"grid": 4, "shapes": "square"},
        {"grid": 4, "erosion": 4, "wear": 0.3},
        {"grid": 4, "missing": 2, "distractors": 2},
    )

    @classmethod
    def untrained(cls, spec: Spec, training: TrainingSettings) -> Self:
        """Create the model that training starts from. The default passes no arguments.

        Args:
            spec: The geometry of the training puzzles, such as their grid and piece size.
            training: The hyperparameters of the run, with the defaults filled in.

        Returns:
            A new model.
        """
        return cls()

    def loss(self, puzzles: Sequence[Puzzle]) -> torch.Tensor:
        """Compute the training loss of one batch.

        Torch's global generator is seeded before each call, so a loss that draws from it is
        reproducible. The call runs under bfloat16 autocast on hardware that supports it.

        Args:
            puzzles: Puzzles of one recipe, with their ground truth, as NumPy arrays.

        Returns:
            A scalar tensor on `self.device`.

        Raises:
            NotImplementedError: If the subclass does not override this method.
        """
        raise NotImplementedError

    def solve(self, task: Task, rng: np.random.Generator) -> Solution:
        """Solve one puzzle.

        Args:
            task: The shuffled pieces and the puzzle's geometry, without the ground truth.
            rng: The generator to use for all randomness.

        Returns:
            The predicted cells or poses.

        Raises:
            NotImplementedError: If the subclass does not override this method.
        """
        raise NotImplementedError

    def optimiser(self, weight_decay: float) -> torch.optim.Optimizer:
        """Create the optimiser. The default is AdamW. Training sets its learning rate at each step.

        Args:
            weight_decay: The coefficient of decoupled weight decay.

        Returns:
            An optimiser with one parameter group, which holds `self.parameters()` in order.
        """
        return torch.optim.AdamW(self.parameters(), weight_decay=weight_decay, fused=True)

    def schedule(self, progress: float) -> float:
        """Compute the learning-rate multiplier.

        The default is a one-cycle cosine schedule, which rises from 0.04 to 1 in the first tenth
        of training, and then falls to 0.

        Args:
            progress: The completed fraction of the training steps, from 0 to 1.

        Returns:
            The fraction of the peak learning rate to use.
        """
        if progress < 0.1:
            return 1 - 0.96 * float(np.cos(progress * 5 * np.pi)) ** 2
        return float(np.cos((progress - 0.1) / 0.9 * np.pi / 2)) ** 2

    @classmethod
    def upgrade(cls, config: dict[str, Any], weights: dict[str, torch.Tensor]) -> None:
        """Migrate a model that an earlier version of the class saved. The default does nothing.

        Args:
            config: The stored constructor arguments, to be modified in place.
            weights: The stored state dict, to be modified in place.
        """

    @classmethod
    def load(cls, model_directory: Path, device: str = "auto") -> Self:
        """Load a trained model.

        Args:
            model_directory: The output directory of `train_solver`.
            device: A torch device such as `cpu` or `cuda`, or `auto` to use a GPU if available.

        Returns:
            The model on `device`, in evaluation mode.

        Raises:
            UsageError: If the model belongs to another class, or `device` is unusable.
            GapgenError: If the model's files are missing, corrupt or inconsistent.
        """
        try:
            config: dict[str, Any] = json.loads((model_directory / CONFIG_FILENAME).read_bytes())
            class_name = config["_class_name"]
            weights = load_file(model_directory / WEIGHTS_FILENAME)
        except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
            raise GapgenError(
                f"{model_directory} does not hold a solver: {error}. "
                "Expected an output directory of `gapgen solver train`."
            ) from None
        if class_name != cls.__name__:
            raise UsageError(
                f"Expected weights of {cls.__name__}, but {model_directory} contains weights of "
                f"{class_name}."
            )
        try:
            arguments = {key: value for key, value in config.items() if not key.startswith("_")}
            cls.upgrade(arguments, weights)
            model = cls(**arguments)
            model.load_state_dict(weights)
        except KeyError, TypeError, ValueError, RuntimeError:
            raise GapgenError(
                f"The weights in {model_directory} do not match the {cls.__name__} architecture "
                f"that its {CONFIG_FILENAME} describes."
            ) from None
        return model.to(select_device(device)).eval()
