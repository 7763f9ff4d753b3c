"""Selecting a solver and its weights for a dataset, and instantiating it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from gapgen.errors import UsageError
from gapgen.recipe import Recipe
from gapgen.solvers.interface import BUILTIN_SOLVERS, Solver
from gapgen.spec import Spec
from gapgen.utils.model_location import resolve_model_directory
from gapgen.utils.plugins import instantiate_plugin, resolve_plugin
from gapgen.utils.training.model_files import CONFIG_FILENAME, TRAINING_RECORD_FILENAME

AUTO_SOLVER = "auto"

_ROTATIONS_BY_DIFFICULTY = ("none", "quarter", "free")
# How far a dataset may exceed the hardest training recipe without a warning.
_MAX_EROSION_RATIO = 1.35
_MAX_CELL_COUNT_RATIO = 1.5
_MAX_COLOUR_DAMAGE_EXCESS = 0.15


@dataclass(frozen=True)
class SolverConfig:
    """Everything that is needed to instantiate a solver, in this process or in a worker.

    Attributes:
        solver: A built-in name, `module:Class`, a class or an instance.
        weights: The model directory, or None if the solver has no weights.
        device: The torch device, or `auto`.
    """

    solver: Any
    weights: Path | None
    device: str

    @classmethod
    def from_arguments(
        cls, solver: Any, weights: Path | str | None, device: str, spec: Spec
    ) -> Self:
        """Resolve `auto` and the default weights in the arguments of `gapgen.solve`."""
        model_directory = resolve_model_directory(weights) if weights else None
        if isinstance(solver, str) and solver == AUTO_SOLVER:
            solver = _select_default_solver(model_directory, spec)
        plugin = resolve_plugin("solver", solver, BUILTIN_SOLVERS)
        if _is_learned_solver_class(plugin):
            model_directory = model_directory or plugin.shipped
            if model_directory is None:
                raise UsageError(
                    f"{plugin.__name__} has no pretrained weights. Train it with "
                    "`gapgen solver train`, and pass the model directory as --weights."
                )
        elif weights:
            raise UsageError(f"The solver {solver} takes no weights, got weights={weights}.")
        return cls(solver, model_directory, device)

    @property
    def is_builtin(self) -> bool:
        """Whether `solver` is the name of a built-in solver."""
        return isinstance(self.solver, str) and self.solver in BUILTIN_SOLVERS

    def create_solver(self) -> Solver:
        """Instantiate the solver and load its weights. An instance is returned unchanged."""
        plugin = resolve_plugin("solver", self.solver, BUILTIN_SOLVERS)
        if self.weights:
            plugin = plugin.load(self.weights, self.device)
        return instantiate_plugin("solver", plugin, "solve", "(task, rng)")

    def list_untrained_conditions(self, spec: Spec) -> list[str]:
        """Describe each property of `spec` that is outside the weights' training distribution."""
        recipes = _read_training_recipes(self.weights)
        if not recipes:
            return []
        cuts = {recipe.cut for recipe in recipes}
        max_rotation = max(_ROTATIONS_BY_DIFFICULTY.index(recipe.rotate) for recipe in recipes)
        max_erosion = max(recipe.erosion / recipe.piece_size for recipe in recipes)
        max_wear = max(recipe.wear for recipe in recipes)
        max_fade = max(recipe.fade for recipe in recipes)
        max_cells = max(recipe.piece_range[1] for recipe in recipes)
        conditions = {
            "mating pieces": spec.mating and cuts == {"grid"},
            "grid pieces": not spec.mating and cuts == {"fracture"},
            f"{spec.rotate} rotations": _ROTATIONS_BY_DIFFICULTY.index(spec.rotate) > max_rotation,
            "erosion this deep": spec.erosion / spec.piece_size > _MAX_EROSION_RATIO * max_erosion,
            "wear this heavy": spec.wear > max_wear + _MAX_COLOUR_DAMAGE_EXCESS,
            "fading this strong": spec.fade > max_fade + _MAX_COLOUR_DAMAGE_EXCESS,
            "a grid this large": not spec.mating and spec.cells > _MAX_CELL_COUNT_RATIO * max_cells,
            "missing pieces": spec.missing and not any(recipe.missing for recipe in recipes),
            "distractors": spec.distractors and not any(recipe.distractors for recipe in recipes),
        }
        return [description for description, is_untrained in conditions.items() if is_untrained]


def _select_default_solver(model_directory: Path | None, spec: Spec) -> str:
    """Return the built-in solver that the weights are for, or else the default for `spec`."""
    model_config = _read_model_json(model_directory, CONFIG_FILENAME)
    solver_name = str(model_config.get("_class_name")).lower()
    if solver_name in BUILTIN_SOLVERS:
        return solver_name
    return "mend" if spec.mating else "seam"


def _is_learned_solver_class(plugin: Any) -> bool:
    # An `issubclass` check for `LearnedSolver` would import torch.
    return isinstance(plugin, type) and hasattr(plugin, "shipped") and hasattr(plugin, "load")


def _read_training_recipes(model_directory: Path | None) -> list[Recipe]:
    """Return the recipes of a model's training puzzles, or an empty list if none is recorded."""
    record = _read_model_json(model_directory, TRAINING_RECORD_FILENAME)
    base_settings = record.get("recipe")
    if not isinstance(base_settings, dict):
        return []
    mix = record.get("mix") or [{}]
    if mix is True:  # release 0.1.0 stored only whether the default mix was used
        from gapgen.solvers.learned import LearnedSolver

        mix = LearnedSolver.mix
    return [Recipe.model_construct(**base_settings | overrides) for overrides in mix]


def _read_model_json(model_directory: Path | None, filename: str) -> dict[str, Any]:
    """Read a JSON file of a model. An unreadable file is empty here: loading reports the error."""
    if model_directory is None:
        return {}
    try:
        return dict(json.loads((model_directory / filename).read_bytes()))
    except OSError, ValueError, TypeError:
        return {}
