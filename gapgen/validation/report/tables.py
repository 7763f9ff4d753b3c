"""Validation results as tables of formatted text, shared by the terminal output and the page."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from gapgen.validation.results import (
    AssemblyResults,
    Check,
    FeatureComparison,
    ReferenceComparison,
    Results,
    Score,
    ShapeResults,
    SplitContent,
    Status,
)
from gapgen.validation.shapes.assemblies import ASSEMBLY_STATISTICS

_NOT_CHECKED = "not checked"
_STATUS_ORDER: tuple[Status, ...] = ("failed", "passed", "reported", "not checked")
_UNIT_SUFFIXES = {"area": " (px²)", "perimeter": " (px)"}
_MAX_COMPONENT_COUNT = 4


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]


def format_feature_title(feature_name: str) -> str:
    return feature_name.replace("_", " ").capitalize() + _UNIT_SUFFIXES.get(feature_name, "")


def format_verdict(results: Results) -> str:
    """Return one line with the overall result and the number of checks with each status."""
    counts = Counter(check.status for check in results.checks)
    summary = ", ".join(f"{counts[status]} {status}" for status in _STATUS_ORDER if counts[status])
    return f"Validation {'passed' if results.passed else 'FAILED'}. Checks: {summary}."


def create_check_table(checks: Sequence[Check]) -> Table:
    rows = [[check.name, check.status, check.detail] for check in checks]
    return Table(["Check", "Result", "Detail"], rows)


def create_feature_table(comparison: ReferenceComparison) -> Table:
    header = [
        "Feature",
        "Dataset",
        "Real",
        "Difference [floor]",
        "99% interval",
        "KS [floor]",
        "Wasserstein [floor]",
    ]
    return Table(header, [_format_feature_row(feature) for feature in comparison.features])


def create_score_table(shapes: ShapeResults) -> Table:
    header = ["Score [floor]"]
    auc_row = ["Classifier AUC, eight features"]
    extended_auc_row = ["AUC with further descriptors"]
    coverage_row = ["Coverage of real shapes"]
    for comparison in shapes.comparisons:
        header.append(f"Against {comparison.name} ({comparison.fragments:,})")
        auc_row.append(_format_score(comparison.auc))
        extended_auc_row.append(_format_score(comparison.auc_extended))
        coverage_row.append(_format_score(comparison.coverage, ".0%"))
    return Table(header, [auc_row, extended_auc_row, coverage_row])


def create_assembly_table(assemblies: AssemblyResults) -> Table:
    header = [
        "Puzzles of like size",
        f"Dataset ({assemblies.puzzles:,})",
        f"Real ({assemblies.real_puzzles:,})",
        "Difference",
    ]
    rows = [
        [
            ASSEMBLY_STATISTICS[statistic.name],
            f"{statistic.mean:.3f}",
            f"{statistic.real_mean:.3f}",
            f"{statistic.mean / statistic.real_mean - 1:+.1%}" if statistic.real_mean else "",
        ]
        for statistic in assemblies.figures
    ]
    rows += [
        ["Classifier AUC, these figures [floor]", _format_score(assemblies.auc), "", ""],
        ["Classifier AUC, single pieces [floor]", _format_score(assemblies.auc_pieces), "", ""],
    ]
    return Table(header, rows)


def create_component_table(shapes: ShapeResults) -> Table:
    components = shapes.components[:_MAX_COMPONENT_COUNT]
    header = ["Loading", *(f"PC{index + 1}" for index in range(len(components)))]
    rows = []
    for feature_name in components[0].loadings:
        loadings = [f"{component.loadings[feature_name]:+.2f}" for component in components]
        rows.append([format_feature_title(feature_name), *loadings])
    rows.append(["Variance explained", *(f"{component.explained:.1%}" for component in components)])
    return Table(header, rows)


def create_content_table(content_by_split: dict[str, SplitContent]) -> Table:
    def format_row(title: str, attribute: str, format_spec: str) -> list[str]:
        values = [getattr(content, attribute) for content in content_by_split.values()]
        cells = ["unknown" if value is None else format(value, format_spec) for value in values]
        return [title, *cells]

    rows = [
        format_row("Puzzles", "puzzles", ","),
        format_row("Artworks", "artworks", ","),
        format_row("Enlarged artworks", "enlarged_artworks", ".1%"),
        format_row("Blank pieces", "blank_pieces", ".1%"),
        format_row("Puzzles with two or more blank pieces", "ambiguous_puzzles", ".1%"),
        format_row("Puzzles that fall into parts", "in_parts", ".1%"),
    ]
    return Table(["Content", *content_by_split], rows)


def create_metadata_table(content_by_split: dict[str, SplitContent], column: str) -> Table:
    """Return the fraction of each split's puzzles with each value of a metadata `column`.

    The table has no rows if the column is empty in the whole dataset.
    """
    header = [column.capitalize(), *content_by_split]
    contents = list(content_by_split.values())
    listed_values = contents[0].counts[column]  # the same values in every split
    if not listed_values:
        return Table(header, [])

    def format_row(title: str, counts: list[int]) -> list[str]:
        pairs = zip(counts, contents, strict=True)
        return [title, *(f"{count / content.puzzles:.1%}" for count, content in pairs)]

    rows = [
        format_row(value, [content.counts[column][value] for content in contents])
        for value in listed_values
    ]
    other_counts = [content.other[column] for content in contents]
    if any(other_counts):
        rows.append(format_row("(other)", other_counts))
    unknown_counts = [content.unknown[column] for content in contents]
    if any(unknown_counts):
        rows.append(format_row("(unknown)", unknown_counts))
    return Table(header, rows)


def _format_feature_row(feature: FeatureComparison) -> list[str]:
    format_spec = _get_number_format(feature.real_mean)
    difference = feature.difference
    interval = feature.interval
    return [
        format_feature_title(feature.name),
        f"{feature.mean:{format_spec}} ± {feature.sd:{format_spec}}",
        f"{feature.real_mean:{format_spec}} ± {feature.real_sd:{format_spec}}",
        f"{difference.value:+.1%} [{difference.floor:.1%}]" if difference else _NOT_CHECKED,
        f"{interval[0]:+.1%} to {interval[1]:+.1%}" if interval else "",
        _format_score(feature.ks),
        _format_score(feature.wasserstein, format_spec),
    ]


def _get_number_format(typical_value: float) -> str:
    """Return a format specification with about three significant digits at `typical_value`."""
    if typical_value >= 100:
        return ",.0f"
    if typical_value >= 3:
        return ",.1f"
    return ",.3f"


def _format_score(score: Score | None, format_spec: str = ".2f") -> str:
    if score is None:
        return _NOT_CHECKED
    return f"{score.value:{format_spec}} [{score.floor:{format_spec}}]"
