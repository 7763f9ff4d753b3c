"""The entry point for training a solver.

The command line imports this module to generate its help, so importing it must not import torch.
"""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from gapgen.errors import GapgenError, UsageError
from gapgen.keywords import TrainingKeywords
from gapgen.recipe import Recipe, create_recipe, reject_settings
from gapgen.solvers.settings import ARCHITECTURE_SETTINGS, TrainingSettings
from gapgen.utils.model_location import resolve_model_directory
from gapgen.utils.progress import format_duration, logger
from gapgen.utils.settings import partition_settings
from gapgen.utils.signatures import document_settings

# These describe or limit a built dataset. Training always crops the train split at random.
_BUILD_ONLY_SETTINGS = {"license", "keep_column", "only", "fit"}
# These set the minimum size of the selected images, so they have an effect even if `mix` sets them.
_CANVAS_SETTINGS = {"grid", "pieces", "piece_size"}


@dataclass(frozen=True)
class TrainedSolver:
    """The result of `train_solver`.

    Attributes:
        path: The model directory, which `solve` accepts as `weights`.
        steps: The total number of training steps.
        steps_run: The number of steps that this call ran. It is less than `steps` after resuming,
            and 0 if the model was already complete.
        cpu_seconds: The CPU time of those steps, summed over the threads of this process.
    """

    path: Path
    steps: int
    steps_run: int
    cpu_seconds: float

    def __str__(self) -> str:
        if not self.steps_run:
            return f"{self.path} already holds this model."
        return (
            f"Wrote {self.path} after {self.steps:,} steps; {self.steps_run:,} of them took "
            f"{format_duration(self.cpu_seconds)} of CPU time in this run."
        )


@document_settings(TrainingSettings, Recipe)
def train_solver(
    solver: str | type,
    out: Path | str,
    *,
    dataset: Path | str | None = None,
    recipe: Recipe | Path | str | None = None,
    mix: bool = False,
    weights: Path | str | None = None,
    device: str = "auto",
    workers: int | None = None,
    eval_every: int | None = None,
    eval_puzzles: int | None = None,
    **settings: Unpack[TrainingKeywords],
) -> TrainedSolver:
    """Train a solver on a dataset, or on puzzles that are generated from a source of images.

    Repeating a call resumes an interrupted run, and leaves a completed model unchanged. If a
    setting, the data, the shape model, or the code of the solver or of a plug-in has changed, the
    call raises an error that names the change. The weights are saved without loss of precision.

    The output also contains a model card, `metrics.csv`, `curves.png`, a TensorBoard log, and the
    checkpoint with the lowest validation loss in `best`. Under `accelerate launch`, the processes
    share each batch and average their gradients.

    Args:
        solver: `seam`, `mend`, `puzzleflow`, or a subclass of `LearnedSolver`, given as the class
            or as `module:Class`.
        out: Directory for the model. It must be new, empty, or the output of the same call; other
            files are never overwritten.
        dataset: Dataset directory, or USER/NAME on the Hub, whose train split to use. Without it,
            every batch is generated from new crops, colours and cuts of the source's train split.
        recipe: Settings for generated puzzles: a TOML file, the name of a built-in recipe, or a
            `Recipe`. Individual settings override it. Cannot be combined with `dataset`.
        mix: Vary the grid, shapes and damage of generated puzzles from batch to batch, as in the
            training of the shipped weights. Cannot be combined with `dataset`.
        weights: Directory of a trained model to fine-tune, or USER/NAME[@REVISION] on the Hub.
        device: A torch device such as `cpu` or `cuda`, or `auto` to use a GPU if available.
        workers: Number of processes that load or render batches ahead of the training step. It
            does not affect the weights. The default is 1 on the CPU, which renders in the training
            process, and up to 8 on a GPU.
        eval_every: Number of steps between validations on the validation split, or 0 for none.
            The last step is also validated. The default is a tenth of the run, and at least 100.
        eval_puzzles: Number of puzzles in the fixed validation set. The default is 2% of the
            number of training puzzles, and at most 64.
        **settings: Fields of `TrainingSettings`, and fields of `Recipe`. With `dataset`, the only
            valid field of `Recipe` is `seed`.

    Returns:
        The model directory, and the number and CPU time of the training steps.

    Raises:
        UsageError: If the solver is not trainable, the arguments are invalid, conflict or have no
            effect, or `out` contains other files or another run.
        GapgenError: If the data or `weights` cannot be read, the device runs out of memory, or
            training diverges.

    Examples:
        >>> import gapgen
        >>> trained = gapgen.train_solver(
        ...     "seam", "my-seam", source="sample", grid=2, piece_size=32, steps=1, batch=1
        ... )
        >>> trained.steps_run
        1
    """
    # These modules import torch.
    from gapgen.solvers.batches import BatchSource, DatasetBatches, GeneratedBatches
    from gapgen.solvers.training_run import TrainingRun, resolve_settings, resolve_solver_class
    from gapgen.utils.executors import validate_worker_count
    from gapgen.utils.training.devices import select_device
    from gapgen.utils.training.distributed import join_process_group

    solver_class = resolve_solver_class(solver)
    validate_worker_count(workers)
    _validate_evaluation_arguments(eval_every, eval_puzzles)
    processes, torch_device = join_process_group(select_device(device))
    training_overrides, recipe_settings = partition_settings(settings, TrainingSettings, Recipe)
    training_settings = resolve_settings(solver_class, training_overrides)
    puzzle_recipe = create_recipe(recipe, **recipe_settings)
    _validate_data_arguments(dataset, recipe, mix, recipe_settings)
    _validate_training_overrides(training_overrides, dataset, weights)
    _validate_recipe_settings(puzzle_recipe, recipe_settings.keys())
    if mix:
        _validate_mix(solver_class.mix, puzzle_recipe, recipe_settings.keys())

    def open_split(split: str) -> BatchSource:
        if dataset is not None:
            # Runs with different seeds are validated on the same puzzles.
            return DatasetBatches(dataset, puzzle_recipe.seed if split == "train" else 0, split)
        recipe_overrides = solver_class.mix if mix else ()
        reuse_count = (training_settings.reuse or 1) if split == "train" else 1
        return GeneratedBatches(puzzle_recipe, recipe_overrides, reuse_count, split)

    with processes.run_main_first():
        batches = open_split("train")
        validation_batches = _open_validation_split(open_split, eval_every, eval_puzzles)

    run = TrainingRun(
        solver_class=solver_class,
        settings=training_settings,
        batches=batches,
        is_mixed=mix,
        seed=puzzle_recipe.seed,
        device=torch_device,
        initial_model_directory=resolve_model_directory(weights) if weights else None,
        validation_batches=validation_batches,
        eval_every=eval_every,
        eval_puzzles=eval_puzzles,
        processes=processes,
    )
    output_directory = Path(out).expanduser()
    steps_run, cpu_seconds = run.train_model(output_directory, workers)
    return TrainedSolver(output_directory, run.step_count, steps_run, cpu_seconds)


def _open_validation_split[T](
    open_split: Callable[[str], T], eval_every: int | None, eval_puzzles: int | None
) -> T | None:
    """Return the validation split, or None if it is disabled, or unusable and not requested."""
    if eval_every == 0:
        return None
    try:
        return open_split("validation")
    except GapgenError as error:
        if eval_every or eval_puzzles:
            raise UsageError(
                f"eval_every and eval_puzzles require a validation split. {error}"
            ) from None
        logger.warning(f"Training without validation. {error}")
        return None


def _validate_evaluation_arguments(eval_every: int | None, eval_puzzles: int | None) -> None:
    if eval_every is not None and eval_every < 0:
        raise UsageError(f"eval_every must be at least 0, got {eval_every}.")
    if eval_puzzles is not None and eval_puzzles < 1:
        raise UsageError(f"eval_puzzles must be at least 1, got {eval_puzzles}.")
    if eval_puzzles and eval_every == 0:
        raise UsageError(f"eval_puzzles={eval_puzzles} has no effect with eval_every=0.")


def _validate_data_arguments(
    dataset: Path | str | None,
    recipe: Recipe | Path | str | None,
    mix: bool,
    recipe_settings: dict[str, Any],
) -> None:
    """Raise `UsageError` unless the arguments select either stored or generated puzzles."""
    if dataset is None:
        if not recipe and "source" not in recipe_settings:
            raise UsageError(
                "Training requires a dataset, or a --source or --recipe to generate puzzles from."
            )
        return
    conflicting_names = sorted(recipe_settings.keys() - {"seed"})
    if recipe:
        conflicting_names.append("recipe")
    if mix:
        conflicting_names.append("mix")
    if conflicting_names:
        raise UsageError(
            f"dataset cannot be combined with {', '.join(conflicting_names)}, because its puzzles "
            "are already cut. Pass either a dataset or settings for generated puzzles."
        )


def _validate_training_overrides(
    overrides: dict[str, Any], dataset: Path | str | None, weights: Path | str | None
) -> None:
    """Raise `UsageError` if `dataset` or `weights` leaves one of `overrides` without effect."""
    if dataset is not None and overrides.get("reuse") not in (None, 1):
        raise UsageError(
            f"reuse={overrides['reuse']} has no effect with a dataset, because it repeats only "
            "generated batches. Remove it, or increase epochs."
        )
    for name in sorted(ARCHITECTURE_SETTINGS):
        if weights and overrides.get(name) is not None:
            raise UsageError(
                f"{name}={overrides[name]!r} has no effect with weights, because the model in "
                f"{weights} keeps its architecture. Remove one of them."
            )


def _validate_recipe_settings(recipe: Recipe, names: Set[str]) -> None:
    """Raise `UsageError` if training does not use one of the settings `names` of `recipe`."""
    reject_settings(recipe, names & _BUILD_ONLY_SETTINGS, "in training")
    if recipe.n == "all" or (recipe.n is None and recipe.source != "met"):
        reject_settings(recipe, names & {"per_image"}, "in training on every image of a source")


def _validate_mix(mix: Sequence[dict[str, Any]], recipe: Recipe, names: Set[str]) -> None:
    """Raise `UsageError` if `mix` is empty, or always replaces one of the settings `names`."""
    if not mix:
        raise UsageError("mix=True has no effect, because the solver's `mix` attribute is empty.")
    replaced_names = {
        name
        for name in names - _CANVAS_SETTINGS
        if all(name in overrides and overrides[name] != getattr(recipe, name) for overrides in mix)
    }
    reject_settings(recipe, replaced_names, "with mix=True, which replaces it in every batch")
