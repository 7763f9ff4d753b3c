"""The box plots and the PCA plot, sized for a two-column paper."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from gapgen.images.output import GAPGEN_EXIF
from gapgen.utils.plots import create_paper_figure
from gapgen.validation.reference import Reference
from gapgen.validation.report.tables import format_feature_title
from gapgen.validation.results import PrincipalComponent
from gapgen.validation.shapes.features import FEATURES
from gapgen.validation.shapes.statistics import PcaResult, fit_pca

_WIDTH_INCHES = 7
_BOX_PLOT_HEIGHT_INCHES = 3.6
_PCA_PLOT_HEIGHT_INCHES = 3.2
_BOX_PLOT_LAYOUT = {
    "left": 0.07,
    "right": 0.99,
    "top": 0.84,
    "bottom": 0.03,
    "wspace": 0.42,
    "hspace": 0.28,
}
_DATASET_COLOUR = "#0072b2"
_REFERENCE_COLOUR = "#d55e00"
_SUBSET_COLOUR = "#e6b03c"
_COMPONENT_COLOURS = ("0.2", "0.65")
_LINE_WIDTH = 0.6
_BAR_HEIGHT = 0.38
_MAX_SCATTER_POINTS = 1000
_INTEGER_FEATURES = ("vertices", "concavities")


def save_box_plots(
    piece_features: np.ndarray, reference: Reference, dataset_name: str, path_stem: Path
) -> None:
    """Save one box plot for each feature, as `path_stem` with the suffixes .png and .pdf."""
    feature_sets = [piece_features]
    labels = [_format_legend_label(dataset_name, piece_features)]
    for fragment_set in (reference, *reference.subsets):
        feature_sets.append(fragment_set.features)
        labels.append(
            _format_legend_label(_capitalise_initial(fragment_set.name), fragment_set.features)
        )
    colours = [_DATASET_COLOUR, _REFERENCE_COLOUR, _SUBSET_COLOUR][: len(feature_sets)]

    with create_paper_figure(
        path_stem, _WIDTH_INCHES, _BOX_PLOT_HEIGHT_INCHES, GAPGEN_EXIF
    ) as figure:
        axes_grid = figure.subplots(2, 4, gridspec_kw=_BOX_PLOT_LAYOUT)
        for column, (feature_name, axes) in enumerate(zip(FEATURES, axes_grid.flat, strict=True)):
            samples = [features[:, column] for features in feature_sets]
            _draw_boxes(axes, feature_name, samples, colours)
        handles = [Patch(color=colour) for colour in colours]
        figure.legend(handles, labels, loc="upper center", ncols=len(handles))


def save_pca_plot(
    piece_features: np.ndarray, reference: Reference, dataset_name: str, path_stem: Path
) -> None:
    """Save the projections and loadings, as `path_stem` with the suffixes .png and .pdf."""
    pca = fit_pca(piece_features[:_MAX_SCATTER_POINTS], reference.features)
    with create_paper_figure(
        path_stem, _WIDTH_INCHES, _PCA_PLOT_HEIGHT_INCHES, GAPGEN_EXIF
    ) as figure:
        scatter_axes = figure.add_axes((0.08, 0.14, 0.5, 0.76))
        loading_axes = figure.add_axes((0.75, 0.14, 0.23, 0.76))
        _draw_projections(scatter_axes, pca, dataset_name, _capitalise_initial(reference.name))
        _draw_loadings(loading_axes, pca.components)


def _draw_boxes(
    axes: Axes, feature_name: str, samples: list[np.ndarray], colours: list[str]
) -> None:
    artists = axes.boxplot(
        samples,
        whis=(2.5, 97.5),
        showfliers=False,
        widths=0.65,
        patch_artist=True,
        manage_ticks=False,
        medianprops={"color": "black"},
    )
    for box, colour in zip(artists["boxes"], colours, strict=True):
        box.set(facecolor=colour, linewidth=_LINE_WIDTH)
    axes.set_title(format_feature_title(feature_name), y=1)
    axes.set(xticks=[], xlim=(0.4, len(samples) + 0.6))
    axes.locator_params(axis="y", nbins=4, integer=feature_name in _INTEGER_FEATURES)


def _draw_projections(axes: Axes, pca: PcaResult, dataset_name: str, reference_name: str) -> None:
    piece_x, piece_y = pca.piece_coordinates.T
    real_x, real_y = pca.real_coordinates.T
    handles = [
        axes.scatter(piece_x, piece_y, s=7, c=_DATASET_COLOUR, alpha=0.5, linewidths=0),
        axes.scatter(real_x, real_y, s=10, c=_REFERENCE_COLOUR, marker="x", linewidths=0.7),
    ]
    for index, axis in enumerate((axes.xaxis, axes.yaxis)):
        variance_ratio = pca.components[index].explained
        axis.set_label_text(f"PC{index + 1} ({variance_ratio:.1%} of real variance)")
    labels = [
        _format_legend_label(dataset_name, piece_x),
        _format_legend_label(reference_name, real_x),
    ]
    _add_legend_above(axes, handles, labels)


def _draw_loadings(axes: Axes, components: list[PrincipalComponent]) -> None:
    """Draw a pair of bars for each feature: its loadings on the first two components."""
    for index, colour in enumerate(_COMPONENT_COLOURS):
        bar_centers = np.arange(len(FEATURES)) + _BAR_HEIGHT * (index - 0.5)
        loadings = list(components[index].loadings.values())
        axes.barh(bar_centers, loadings, _BAR_HEIGHT, color=colour)
    axes.axvline(0, color="black", linewidth=_LINE_WIDTH)
    tick_labels = [name.replace("_", " ").capitalize() for name in FEATURES]
    axes.set_yticks(range(len(FEATURES)), tick_labels)
    axes.set(xlabel="Loading", xlim=(-1, 1), xticks=(-1, 0, 1), ylim=(len(FEATURES) - 0.4, -0.6))
    _add_legend_above(axes, axes.containers, ["PC1", "PC2"])


def _add_legend_above(axes: Axes, handles: list, labels: list[str]) -> None:
    axes.legend(handles, labels, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


def _format_legend_label(name: str, values: np.ndarray) -> str:
    return f"{name} ({len(values):,})"


def _capitalise_initial(text: str) -> str:
    """Capitalise the first letter. Unlike `str.capitalize`, keep the case of the others."""
    return text[0].upper() + text[1:]
