"""Comparing results in a table of solvers by datasets, with paired tests."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from gapgen.errors import UsageError
from gapgen.experiments.significance import (
    apply_holm_correction,
    compute_artwork_contributions,
    compute_paired_p_value,
)
from gapgen.experiments.table import Cell, Column, Comparison
from gapgen.metrics.counts import ERROR_METRIC_UNITS
from gapgen.metrics.report import MIN_ARTWORK_COUNT, Evaluation
from gapgen.metrics.result_files import Result, read_result
from gapgen.utils.hashing import hash_values

_SHORT_HASH_LENGTH = 8

ResultSource = Path | str | Evaluation | Result

_ResultGroup = dict[str, Result]
"""Results on identical puzzles, by solver name."""


class _LoadedResult(NamedTuple):
    result: Result
    source_label: str
    """The file's stem, or the number of the argument. It distinguishes equal solver names."""


class _PairedTest(NamedTuple):
    column: Column
    solvers: tuple[str, str]
    p_value: float
    """Not adjusted for multiple comparisons."""


def compare(
    results: ResultSource | Iterable[ResultSource],
    *more: ResultSource,
    metrics: Sequence[str] | str = (),
) -> Comparison:
    """Tabulate solvers by datasets, with confidence intervals and paired tests.

    Only results on identical pixels share a column. Each solver and weights have one row.

    Args:
        results: Result files from `gapgen evaluate --out`. In Python, also `Evaluation` objects,
            singly or in a list.
        *more: Further result files or evaluations.
        metrics: The metrics to tabulate, such as pa, joins_right or aa_any_way_up. The default is
            aa, or q_pos for mating pieces.

    Returns:
        The table, which `render` formats as text, Markdown, LaTeX or CSV.

    Raises:
        UsageError: There is no result, no result has one of `metrics`, or two results on the same
            puzzles have the same solver name and file name.
        GapgenError: A file is missing, or is not a result file.

    Examples:
        >>> import gapgen
        >>> _ = gapgen.build(source="sample", out="data", grid=2, piece_size=32, workers=1)
        >>> predictions = gapgen.solve("data", "greedy")
        >>> evaluations = [gapgen.evaluate("data", predictions, name=name) for name in ("a", "b")]
        >>> gapgen.compare(evaluations).to_pandas()["solver"].tolist()
        ['Chance', 'a', 'b']
    """
    sources = [results, *more] if isinstance(results, ResultSource) else [*results, *more]
    if not sources:
        raise UsageError("results is empty. Pass a result file from `gapgen evaluate --out`.")
    metrics = [metrics] if isinstance(metrics, str) else list(dict.fromkeys(metrics))
    groups = _group_by_puzzles(sources)
    _validate_metrics(metrics, groups)

    dataset_names, notes = _create_dataset_names(groups)
    columns = []
    tests: list[_PairedTest] = []
    for dataset_name, group in zip(dataset_names, groups, strict=True):
        for metric in metrics or [_get_default_metric(group)]:
            results_with_metric = {
                solver: result for solver, result in group.items() if metric in result.scores
            }
            if results_with_metric:
                column = _create_column(dataset_name, metric, results_with_metric)
                columns.append(column)
                tests += _run_paired_tests(column, results_with_metric)
        warnings = [warning for result in group.values() for warning in result.warnings]
        notes += [f"{dataset_name}: {warning}" for warning in dict.fromkeys(warnings)]
    notes += _create_sample_size_notes(columns)
    _set_adjusted_p_values(tests)
    solvers = list(dict.fromkeys(solver for column in columns for solver in column.cells))
    return Comparison(solvers, columns, len(tests), notes)


def _load_result(source: ResultSource, argument_number: int) -> _LoadedResult:
    if isinstance(source, Path | str):
        return _LoadedResult(_normalise_artworks(read_result(source)), Path(source).stem)
    result = source.to_result() if isinstance(source, Evaluation) else source
    return _LoadedResult(_normalise_artworks(result), str(argument_number))


def _group_by_puzzles(sources: Sequence[ResultSource]) -> list[_ResultGroup]:
    """Load the results, and group those whose puzzles have the same pixels and artworks."""
    results_by_hash = defaultdict(list)
    for argument_number, source in enumerate(sources, 1):
        loaded = _load_result(source, argument_number)
        puzzle_keys = sorted((puzzle.pixels, puzzle.artwork) for puzzle in loaded.result.per_puzzle)
        results_by_hash[hash_values(puzzle_keys)].append(loaded)
    groups = list(results_by_hash.values())
    row_names = _create_row_names(groups)
    return [_index_by_solver(loaded_results, row_names) for loaded_results in groups]


def _normalise_artworks(result: Result) -> Result:
    """Identify each artwork by its lowest pixel hash, because its label depends on redaction."""
    artwork_keys: dict[str, str] = {}
    for puzzle in sorted(result.per_puzzle, key=lambda puzzle: puzzle.pixels):
        artwork_keys.setdefault(puzzle.artwork, f"{puzzle.pixels}-{len(artwork_keys)}")
    puzzle_results = [
        puzzle.model_copy(update={"artwork": artwork_keys[puzzle.artwork]})
        for puzzle in result.per_puzzle
    ]
    return result.model_copy(update={"per_puzzle": puzzle_results})


def _create_row_names(groups: Sequence[Sequence[_LoadedResult]]) -> dict[tuple[str, str], str]:
    """Return the row name for each pair of a solver name and a weights hash, in all groups.

    A name that the user chose spans several sets of weights, unless two are in the same group.
    """
    labels_by_name: dict[str, dict[str, str]] = defaultdict(dict)
    ambiguous_names = set()
    for group in groups:
        weights_by_name: dict[str, str] = {}
        for result, source_label in group:
            weights = result.weights or ""
            labels_by_name[result.name].setdefault(weights, source_label)
            first_weights = weights_by_name.setdefault(result.name, weights)
            if result.name == result.solver or weights != first_weights:
                ambiguous_names.add(result.name)

    row_names = {}
    for name, labels in labels_by_name.items():
        has_unique_labels = len(set(labels.values())) == len(labels)
        for weights, source_label in labels.items():
            suffix = source_label if has_unique_labels else weights[:_SHORT_HASH_LENGTH]
            needs_suffix = name in ambiguous_names and len(labels) > 1 and suffix
            row_names[name, weights] = f"{name} ({suffix})" if needs_suffix else name
    return row_names


def _index_by_solver(
    loaded_results: Sequence[_LoadedResult], row_names: Mapping[tuple[str, str], str]
) -> _ResultGroup:
    names = [row_names[result.name, result.weights or ""] for result, _ in loaded_results]
    group: _ResultGroup = {}
    for name, (result, source_label) in zip(names, loaded_results, strict=True):
        solver = f"{result.name} ({source_label})" if names.count(name) > 1 else name
        if solver in group:
            raise UsageError(
                f"Two results on the same puzzles have the solver name {result.name!r} and the "
                "same file name. Distinguish them with `gapgen evaluate --name`."
            )
        group[solver] = result
    return group


def _validate_metrics(metrics: Sequence[str], groups: Sequence[_ResultGroup]) -> None:
    available_metrics = {
        metric for group in groups for result in group.values() for metric in result.scores
    }
    if unknown_metrics := set(metrics) - available_metrics:
        raise UsageError(
            f"No result has the metric {min(unknown_metrics)!r}. "
            f"The available metrics are {', '.join(sorted(available_metrics))}."
        )


def _get_default_metric(group: _ResultGroup) -> str:
    first_result = next(iter(group.values()))
    return "q_pos" if "q_pos" in first_result.scores else "aa"


def _create_dataset_names(groups: Sequence[_ResultGroup]) -> tuple[list[str], list[str]]:
    """Return a unique name for each group, and a note on each name that had to be numbered."""
    names = [_describe_puzzles(next(iter(group.values()))) for group in groups]
    repeated_names = [name for name, count in Counter(names).items() if count > 1]
    occurrences: Counter[str] = Counter()
    unique_names = []
    for name in names:
        occurrences[name] += 1
        unique_names.append(f"{name} ({occurrences[name]})" if name in repeated_names else name)
    notes = [
        f"The results on {name} are from other pixels, and so not paired."
        for name in repeated_names
    ]
    return unique_names, notes


def _describe_puzzles(result: Result) -> str:
    description = result.dataset or "puzzles"
    if result.split not in ("test", ""):
        description += f" {result.split}"
    if result.subset_of:
        description += f", first {len(result.per_puzzle):,}"
    return description


def _create_column(dataset_name: str, metric: str, group: _ResultGroup) -> Column:
    cells = {solver: Cell(*result.scores[metric]) for solver, result in group.items()}
    select_best = min if metric in ERROR_METRIC_UNITS else max
    best_solver = select_best(cells, key=lambda solver: cells[solver].value)
    best_result = group[best_solver]
    return Column(
        dataset=dataset_name,
        metric=metric,
        cells=cells,
        best=best_solver,
        chance=best_result.random.get(metric),
        puzzles=len(best_result.per_puzzle),
        artworks=len({puzzle.artwork for puzzle in best_result.per_puzzle}),
    )


def _create_sample_size_notes(columns: Sequence[Column]) -> list[str]:
    notes = [
        f"{column.dataset} is too small to score: it has {column.artworks} artworks."
        for column in columns
        if column.artworks < MIN_ARTWORK_COUNT
    ]
    return list(dict.fromkeys(notes))


def _run_paired_tests(column: Column, group: _ResultGroup) -> list[_PairedTest]:
    """Test every pair of solvers. All count as comparisons, since the best is chosen post hoc."""
    contributions = {
        solver: compute_artwork_contributions(result.per_puzzle, column.metric)
        for solver, result in group.items()
    }
    tests = []
    for first, second in combinations(group, 2):
        p_value = compute_paired_p_value(contributions[first] - contributions[second])
        tests.append(_PairedTest(column, (first, second), p_value))
    return tests


def _set_adjusted_p_values(tests: Sequence[_PairedTest]) -> None:
    """Adjust all tests together, and store those against a column's best solver in its cells."""
    adjusted_p_values = apply_holm_correction([test.p_value for test in tests]).tolist()
    for test, p_value in zip(tests, adjusted_p_values, strict=True):
        column = test.column
        if column.best in test.solvers:
            (solver,) = set(test.solvers) - {column.best}
            column.cells[solver] = replace(column.cells[solver], p_value=p_value)
