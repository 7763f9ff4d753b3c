"""The figure of a training run's losses and validation scores."""

import io

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gapgen.metrics.report import get_metric_title
from gapgen.utils.training.history import TrainingHistory

_PLOTTED_METRICS = ("pa", "aa", "sra", "q_pos", "pieces_right", "joins_right", "neighbour_f1")
_MAX_LOSS_POINTS = 200
_PANEL_INCHES = (5, 3.5)


def draw_curves(history: TrainingHistory) -> bytes:
    """Return a PNG with a panel of losses and, if there are any, a panel of validation scores."""
    metrics = [
        metric
        for metric in _PLOTTED_METRICS
        if any(f"val_{metric}" in row for row in history.validation_rows)
    ]
    panel_count = 2 if metrics else 1
    width, height = _PANEL_INCHES
    buffer = io.BytesIO()
    with matplotlib.style.context("default"):
        figure = Figure(figsize=(width * panel_count, height))
        figure.subplots_adjust(left=0.16 / panel_count, right=0.98, bottom=0.14, top=0.95)
        panels = figure.subplots(1, panel_count, sharex=True, squeeze=False)[0]
        _plot_losses(panels[0], history)
        for metric in metrics:
            _plot_validation_column(panels[1], history, f"val_{metric}", get_metric_title(metric))
            panels[1].set_ylabel("Validation score (%)")
        for axes in panels:
            axes.set_xlabel("Step")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
            axes.legend(frameon=False)
        figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()


def _plot_losses(axes: Axes, history: TrainingHistory) -> None:
    points = np.array([(row["step"], row["loss"]) for row in history.rows if "loss" in row])
    windows = np.array_split(points, min(len(points), _MAX_LOSS_POINTS))
    steps, losses = np.transpose([window.mean(0) for window in windows])
    axes.plot(steps, losses, color="0.6", linewidth=1, label="Training")
    if history.validation_rows:
        _plot_validation_column(axes, history, "val_loss", "Validation")
    if best_row := history.get_best_row():
        axes.plot(best_row["step"], best_row["val_loss"], "k*", markersize=10, label="Best")
    axes.set_ylabel("Loss")


def _plot_validation_column(axes: Axes, history: TrainingHistory, column: str, label: str) -> None:
    rows = [row for row in history.rows if column in row]
    axes.plot([row["step"] for row in rows], [row[column] for row in rows], ".-", label=label)
