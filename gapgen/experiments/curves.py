"""Plots of scores against a build setting, with confidence bands."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from gapgen.images.output import GAPGEN_EXIF
from gapgen.metrics.counts import ERROR_METRIC_UNITS
from gapgen.metrics.report import get_metric_title
from gapgen.metrics.result_files import Result
from gapgen.utils.plots import create_paper_figure
from gapgen.utils.text import replace_unprintable

# The Okabe-Ito palette, which suits colour-blind readers.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "osD^vPX*"
_LEGEND_COLUMN_COUNT = 3
# In inches, for a two-column paper.
_PANEL_WIDTH = 3.4
_MAX_FIGURE_WIDTH = 7
_PANEL_HEIGHT = 2.3
_LEGEND_ROW_HEIGHT = 0.18


def plot_curves(
    setting: str,
    values: Sequence[object],
    series: Mapping[str, Sequence[Result]],
    metrics: Sequence[str],
    output_stem: Path,
) -> None:
    """Write a figure as PDF and PNG, with one panel per metric and one curve per series.

    Args:
        setting: The name of the setting on the x axis.
        values: Its values. Unless all are numbers, they are spaced evenly.
        series: For each legend label, one result per value.
        metrics: The metric on the y axis of each panel.
        output_stem: The output path, without an extension.
    """
    is_numeric = all(isinstance(value, int | float) for value in values)
    x_positions = np.array(values, float) if is_numeric else np.arange(len(values))
    tick_labels = [
        f"{value:g}" if isinstance(value, float) else replace_unprintable(value) for value in values
    ]
    legend_labels = [*map(replace_unprintable, series), "Chance"]
    legend_row_count = math.ceil(len(legend_labels) / _LEGEND_COLUMN_COUNT)
    width = min(_PANEL_WIDTH * len(metrics), _MAX_FIGURE_WIDTH)
    height = _PANEL_HEIGHT + _LEGEND_ROW_HEIGHT * legend_row_count

    with create_paper_figure(output_stem, width, height, GAPGEN_EXIF) as figure:
        figure.set_layout_engine("constrained")
        panels = figure.subplots(1, len(metrics), squeeze=False)[0]
        for axes, metric in zip(panels, metrics, strict=True):
            legend_lines = _plot_metric(axes, metric, x_positions, series.values())
            axes.set(xlabel=setting.replace("_", " "), ylabel=get_metric_title(metric))
            axes.set_xticks(x_positions, tick_labels)
            axes.set_ylim(0, None if metric in ERROR_METRIC_UNITS else 100)
        figure.legend(
            legend_lines,
            legend_labels,
            loc="outside upper center",
            ncols=min(len(legend_labels), _LEGEND_COLUMN_COUNT),
        )


def _plot_metric(
    axes: Axes, metric: str, x_positions: np.ndarray, series: Iterable[Sequence[Result]]
) -> list[Line2D]:
    """Plot each series and its chance level. Return the series' lines and one chance line."""
    order = x_positions.argsort()
    x = x_positions[order]
    score_lines = []
    for index, results in enumerate(series):
        # None becomes NaN, which leaves a gap in the curve.
        estimates = [result.scores.get(metric, (None, None, None)) for result in results]
        scores, lower_bounds, upper_bounds = np.array(estimates, float)[order].T
        chance_scores = np.array([result.random.get(metric) for result in results], float)[order]
        colour = _COLOURS[index % len(_COLOURS)]
        marker = _MARKERS[index % len(_MARKERS)]
        score_lines += axes.plot(
            x, scores, marker=marker, markersize=3.5, linewidth=1.2, color=colour, clip_on=False
        )
        axes.fill_between(x, lower_bounds, upper_bounds, color=colour, alpha=0.18, linewidth=0)
        (chance_line,) = axes.plot(x, chance_scores, "--", linewidth=0.8, color="0.45")
    return [*score_lines, chance_line]
