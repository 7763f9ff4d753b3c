"""Parameter sweeps: build, solve, score and plot for every combination of some settings."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import pandas as pd

from gapgen.dataset.manifest import MANIFEST_FILENAME
from gapgen.dataset.puzzle_set import open_puzzles
from gapgen.errors import UsageError
from gapgen.experiments.compare import compare
from gapgen.experiments.curves import plot_curves
from gapgen.experiments.table import Comparison, TableFormat
from gapgen.experiments.variants import (
    Variant,
    build_variant,
    create_filename,
    create_variants,
    format_setting,
    select_shared_artworks,
)
from gapgen.keywords import RecipeKeywords
from gapgen.metrics.dataframes import create_dataframe
from gapgen.metrics.evaluation import score_predictions
from gapgen.metrics.prediction_files import write_predictions
from gapgen.metrics.prediction_set import load_predictions
from gapgen.metrics.result_files import Result, read_result, write_result
from gapgen.recipe import Recipe, create_recipe, reject_settings
from gapgen.render.recipe_validation import validate_recipe
from gapgen.render.renderer import Renderer
from gapgen.solvers.config import AUTO_SOLVER, SolverConfig
from gapgen.solvers.interface import BUILTIN_SOLVERS
from gapgen.solvers.runner import SolverRunner
from gapgen.solvers.solve import solve_puzzles
from gapgen.sources.factory import open_source
from gapgen.utils.executors import open_process_pool
from gapgen.utils.files import write_file
from gapgen.utils.hashing import hash_file, hash_values
from gapgen.utils.ownership import validate_output_directory
from gapgen.utils.plugins import get_qualified_name, hash_code, resolve_plugin
from gapgen.utils.progress import logger
from gapgen.utils.signatures import document_settings
from gapgen.utils.training.model_files import WEIGHTS_FILENAME

_STATE_FILENAME = "sweep.json"
_TABLE_FORMATS: dict[str, TableFormat] = {
    "table.md": "markdown",
    "table.tex": "latex",
    "table.csv": "csv",
}


class VariantResult(NamedTuple):
    """One solver's result on one combination of the settings."""

    variant: Variant
    result: Result


@dataclass(frozen=True)
class Sweep:
    """The result of `sweep`. `str(sweep)` is what `gapgen sweep` prints.

    Attributes:
        path: The output directory.
        table: The comparison of all solvers on all combinations.
        results: The result file of each combination and solver.
        curves: The PDF and PNG plots, two for each setting that varies.
        variant_results: The content of each result file, with its combination of settings.
    """

    path: Path
    table: Comparison
    results: list[Path]
    curves: list[Path]
    variant_results: list[VariantResult]

    def to_pandas(self) -> pd.DataFrame:
        """Convert the scores of the individual puzzles to a DataFrame.

        Returns:
            One row for each puzzle, solver and combination, with the columns of `load_results`
            and one column for each setting that varies.
        """
        dataframes = [
            create_dataframe([result]).assign(**_get_scalar_settings(variant))
            for variant, result in self.variant_results
        ]
        return pd.concat(dataframes, ignore_index=True)

    def __str__(self) -> str:
        filenames = ["results/", *_TABLE_FORMATS, *(path.name for path in self.curves)]
        return f"{self.table}\n\n{self.path} contains {', '.join(filenames)}."


class _SolverArguments(NamedTuple):
    solver: Any
    weights: str | None


@dataclass(frozen=True)
class _Trial:
    """One solver on one variant, and the files that it reads and writes."""

    output_directory: Path
    variant: Variant
    solver_label: str
    config: SolverConfig

    @property
    def file_stem(self) -> str:
        return f"{self.variant.directory_name}-{create_filename(self.solver_label)}"

    @property
    def dataset_directory(self) -> Path:
        return _get_dataset_directory(self.output_directory, self.variant)

    @property
    def predictions_path(self) -> Path:
        return self.output_directory / "predictions" / f"{self.file_stem}.jsonl"

    @property
    def result_path(self) -> Path:
        return self.output_directory / "results" / f"{self.file_stem}.json"


@document_settings(Recipe)
def sweep(
    vary: Mapping[str, Sequence[Any]],
    solvers: Any = AUTO_SOLVER,
    *,
    out: Path | str,
    recipe: Recipe | Path | str | None = None,
    metrics: Sequence[str] | str = (),
    device: str = "auto",
    workers: int | None = None,
    overwrite: bool = False,
    **settings: Unpack[RecipeKeywords],
) -> Sweep:
    """Build, solve, score and plot for every combination of some build settings.

    Only the test split is built, from the same artworks for every combination. The setting `n`
    is the number of test puzzles of each combination.

    Args:
        vary: The settings to vary and their values, such as erosion with 0, 2 and 4. Several
            settings give every combination.
        solvers: One or more solvers: a built-in name, module:Class, or NAME=DIRECTORY for your own
            weights. In Python, also classes and instances. auto selects mend for mating pieces
            and seam for others.
        out: The output directory. Repeating a command resumes it, and reuses its results.
        recipe: A TOML file of settings, or the name of a built-in recipe. In Python, also a
            `Recipe`. Individual settings override it.
        metrics: The metrics to tabulate and plot. The default is aa, or q_pos for mating pieces.
        device: auto, cpu, cuda or any other torch device.
        workers: The number of processes. The default is one per core.
        overwrite: Replace datasets in the output directory that were built with other settings.
        **settings: Fields of `Recipe`.

    Returns:
        The comparison table, and the paths of the result files and the plots.

    Raises:
        UsageError: A setting, a value, a solver or a metric is invalid.
        GapgenError: The source has too few test artworks, a build or a solver fails, or `out`
            contains files that gapgen did not write.

    Examples:
        >>> import gapgen
        >>> settings = {"source": "sample", "grid": 2, "piece_size": 32, "workers": 1}
        >>> result = gapgen.sweep({"erosion": [0, 2]}, "greedy", out="sweep", **settings)
        >>> [column.dataset for column in result.table.columns]
        ['erosion=0', 'erosion=2']
    """
    base_recipe = create_recipe(recipe, **settings)
    output_directory = Path(out).expanduser()
    variants = create_variants(base_recipe, vary)
    reject_settings(base_recipe, settings.keys() & variants[0].settings.keys(), "if vary sets it")
    if settings.get("only") != "test":
        reject_settings(base_recipe, settings.keys() & {"only"}, "in a sweep of the test split")
    variant_recipes = [variant.recipe for variant in variants]
    for variant_recipe in variant_recipes:
        validate_recipe(variant_recipe, variant_recipes)
    trials = _create_trials(output_directory, variants, _parse_solvers(solvers), device)

    with open_source(base_recipe) as provider, open_process_pool(workers) as pool:
        cache_keys = _load_or_create_state(output_directory)
        artwork_directory = select_shared_artworks(
            base_recipe, variants, provider, pool, output_directory / "artworks"
        )
        for variant in variants:
            dataset_directory = _get_dataset_directory(output_directory, variant)
            build_variant(variant, artwork_directory, provider, pool, dataset_directory, overwrite)

    with SolverRunner(workers) as runner:
        for trial in trials:
            cache_key = _compute_cache_key(trial)
            if cache_keys.get(trial.file_stem) != cache_key or not trial.result_path.is_file():
                _run_trial(trial, base_recipe.seed, runner)
                cache_keys[trial.file_stem] = cache_key
                _write_state(output_directory, cache_keys)

    variant_results = [
        VariantResult(trial.variant, read_result(trial.result_path)) for trial in trials
    ]
    table = compare([result for _, result in variant_results], metrics=metrics)
    for filename, table_format in _TABLE_FORMATS.items():
        write_file(output_directory / filename, table.render(table_format))
    plotted_metrics = list(dict.fromkeys(column.metric for column in table.columns))
    if not metrics and plotted_metrics == ["aa"]:
        plotted_metrics = ["pa", "aa"]
    return Sweep(
        path=output_directory,
        table=table,
        results=[trial.result_path for trial in trials],
        curves=_plot_settings(variant_results, plotted_metrics, output_directory),
        variant_results=variant_results,
    )


def _parse_solvers(solvers: Any) -> dict[str, _SolverArguments]:
    """Return each solver and its weights, by a unique label for the table."""
    if not isinstance(solvers, list | tuple):
        solvers = [solvers]
    if not solvers:
        raise UsageError("solvers must contain at least one solver, got none.")
    arguments_by_label: dict[str, _SolverArguments] = {}
    for solver in solvers:
        if isinstance(solver, str):
            name, _, weights = solver.partition("=")
            label = f"{name} ({Path(weights).name})" if weights else name
            arguments = _SolverArguments(name, weights or None)
        else:
            label = get_qualified_name(solver)
            arguments = _SolverArguments(solver, None)
        if label in arguments_by_label:
            label += f" {len(arguments_by_label) + 1}"
        arguments_by_label[label] = arguments
    return arguments_by_label


def _create_trials(
    output_directory: Path,
    variants: Sequence[Variant],
    solvers: Mapping[str, _SolverArguments],
    device: str,
) -> list[_Trial]:
    """Pair each variant with each solver. An invalid solver raises here, before any build."""
    trials = []
    for variant in variants:
        spec = Renderer.from_recipe(variant.recipe).spec
        for label, (solver, weights) in solvers.items():
            config = SolverConfig.from_arguments(solver, weights, device, spec)
            trials.append(_Trial(output_directory, variant, label, config))
    return trials


def _get_dataset_directory(output_directory: Path, variant: Variant) -> Path:
    return output_directory / "datasets" / variant.directory_name


def _compute_cache_key(trial: _Trial) -> str:
    """Hash the inputs of a trial: the dataset, gapgen's version, the solver and its weights."""
    config = trial.config
    if config.is_builtin:
        solver_key = config.solver
    else:
        solver_key = hash_code(resolve_plugin("solver", config.solver, BUILTIN_SOLVERS))
    weights_hash = ""
    if config.weights and (config.weights / WEIGHTS_FILENAME).is_file():
        weights_hash = hash_file(config.weights / WEIGHTS_FILENAME)
    manifest_hash = hash_file(trial.dataset_directory / MANIFEST_FILENAME)
    return hash_values(manifest_hash, [version("gapgen"), solver_key, weights_hash])


def _run_trial(trial: _Trial, seed: int, runner: SolverRunner) -> None:
    """Solve and score a variant, and write the prediction file and the result file."""
    logger.info(f"{trial.variant.name}: {trial.solver_label}")
    puzzles = open_puzzles(trial.dataset_directory, "test")
    arrays = solve_puzzles(puzzles, trial.config, seed, runner).to_arrays()
    write_predictions(trial.predictions_path, arrays)
    # Score the stored float32 values, so that evaluating the prediction file gives equal scores.
    predictions = load_predictions(puzzles, arrays, "test", direction=None)
    evaluation = score_predictions(predictions, trial.solver_label)
    summary = evaluation.to_dict() | {"dataset": trial.variant.name}
    write_result(trial.result_path, summary, evaluation.per_puzzle)


def _load_or_create_state(output_directory: Path) -> dict[str, str]:
    """Return the cache key of each completed trial. A new sweep needs an empty directory."""
    try:
        return dict(json.loads((output_directory / _STATE_FILENAME).read_bytes())["done"])
    except OSError, ValueError, LookupError, TypeError:
        validate_output_directory(output_directory, is_generated=lambda _: False)
    _write_state(output_directory, {})
    return {}


def _write_state(output_directory: Path, cache_keys: dict[str, str]) -> None:
    state = {"generator": "gapgen", "done": cache_keys}
    write_file(output_directory / _STATE_FILENAME, json.dumps(state))


def _plot_settings(
    variant_results: Sequence[VariantResult], metrics: Sequence[str], output_directory: Path
) -> list[Path]:
    """Plot each setting, with one curve for each solver and combination of the other settings."""
    paths = []
    for setting in variant_results[0].variant.settings:
        values = [_get_scalar_settings(variant)[setting] for variant, _ in variant_results]
        series = defaultdict(list)
        for variant, result in variant_results:
            other_settings = {
                name: value for name, value in variant.settings.items() if name != setting
            }
            label_parts = [result.name, Variant(other_settings, variant.recipe).name]
            series[", ".join(part for part in label_parts if part)].append(result)
        unique_values = list(dict.fromkeys(values))
        plot_curves(setting, unique_values, series, metrics, output_directory / setting)
        paths += [output_directory / f"{setting}.{extension}" for extension in ("pdf", "png")]
    return paths


def _get_scalar_settings(variant: Variant) -> dict[str, Any]:
    """Return the settings that vary, as numbers or as display text."""
    return {
        name: value if isinstance(value, int | float) else format_setting(value)
        for name, value in variant.settings.items()
    }
