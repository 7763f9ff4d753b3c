"""Score the shape models against real fragments, and print the tables of docs/methods.md.

    python benchmarks/shapes.py FRAGMENTS [--work-directory DIRECTORY] [--model outline|paper]

The outline model is cross-validated: its recipe is trained once for each of three folds, and each
model is compared with its held-out fold. Make design choices on the first two folds alone
(`--development`). The shipped paper model is compared with all fragments, on which it was trained.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Literal, NamedTuple, Self

import cyclopts
import numpy as np

from gapgen.images.fragments import read_fragments, stretch_mask
from gapgen.images.masks import rasterise_outlines
from gapgen.vae.outline import OutlineVAE
from gapgen.vae.recipe import load_training_recipe
from gapgen.vae.shapes import load_shapes
from gapgen.vae.training import train_on_masks
from gapgen.validation.reference import load_shipped_reference, measure_features_and_descriptors
from gapgen.validation.shapes.features import FEATURES, MASK_SIZE
from gapgen.validation.shapes.statistics import compute_two_sample_auc

RECIPE_PATH = Path(__file__).parents[1] / "vae" / "outline.toml"
FOLD_COUNT = 3
GENERATED_MASK_COUNT = 2000
AUC_DRAW_COUNT = 7  # classifier tests to average, each on different generated masks
NOISE_FLOOR_SPLIT_COUNT = 500
COPYING_MASK_COUNT = 500
COPYING_ANGLE_COUNT = 72
REPORTED_QUANTILE = 0.95

SCORE_LABELS = [*(name.replace("_", " ") for name in FEATURES), "AUC, eight features", "AUC, all"]
COPYING_LABELS = ["copying, quarter rotations", "copying, any angle"]


class Fragment(NamedTuple):
    name: str
    mask: np.ndarray


@dataclass(frozen=True)
class Comparison:
    """Values for real fragments and for generated masks, with one row for each."""

    real: np.ndarray
    generated: np.ndarray

    @classmethod
    def from_folds(cls, comparisons: Sequence[Self]) -> Self:
        """Pool the rows of `comparisons`."""
        return cls(
            real=np.vstack([comparison.real for comparison in comparisons]),
            generated=np.vstack([comparison.generated for comparison in comparisons]),
        )


def score_shape_model(
    fragments: Path,
    *,
    work_directory: Path = Path("gap-shape-folds"),
    model: Literal["outline", "paper"] = "outline",
    development: bool = False,
) -> None:
    """Score a shape model against real fragments.

    Args:
        fragments: A directory or zip archive of fragment images.
        work_directory: Stores the trained models, so that a repeated run resumes.
        model: The architecture to score.
        development: Leave out the last fold.
    """
    real_fragments = [Fragment(name, mask) for name, mask in read_fragments(fragments)]
    folds = split_into_folds(real_fragments)
    if development:
        folds = folds[:-1]
    if model == "paper":
        score_paper_model([fragment.mask for fold in folds for fragment in fold])
        return
    (render_subset,) = load_shipped_reference("stretched").subsets
    render_names = {
        fragment.name
        for fragment in real_fragments
        if Path(fragment.name).stem in render_subset.fragments
    }
    cross_validate_outline_model(folds, render_names, work_directory)


def split_into_folds(fragments: Iterable[Fragment]) -> list[list[Fragment]]:
    """Sort `fragments` by the hashes of their names, and assign pairs to the folds round-robin."""
    ranked = sorted(fragments, key=lambda fragment: hashlib.sha256(fragment.name.encode()).digest())
    folds: list[list[Fragment]] = [[] for _ in range(FOLD_COUNT)]
    for rank, fragment in enumerate(ranked):
        folds[rank // 2 % FOLD_COUNT].append(fragment)
    return folds


def score_paper_model(real_masks: list[np.ndarray]) -> None:
    rng = np.random.default_rng(0)
    generated_masks = load_shapes("paper").sample(rng, GENERATED_MASK_COUNT, MASK_SIZE)
    shapes = Comparison(measure_masks(stretch_masks(real_masks)), measure_masks(generated_masks))
    print_columns(SCORE_LABELS, {"paper": format_scores(shapes)})


def cross_validate_outline_model(
    folds: list[list[Fragment]], render_names: set[str], work_directory: Path
) -> None:
    """Print the scores of each fold. `render_names` are the fragments traced from renders."""
    columns = {}
    shapes_by_fold = []
    render_shapes_by_fold = []
    ious_by_fold = []
    for fold_index, test_fold in enumerate(folds):
        train_folds = [fold for fold in folds if fold is not test_fold]
        train_masks = [fragment.mask for fold in train_folds for fragment in fold]
        model_directory = work_directory / f"fold-{fold_index + 1}-of-{len(folds)}"
        result = train_on_masks(train_masks, model_directory, load_training_recipe(RECIPE_PATH))
        sampler = load_shapes(str(result.output_directory))
        rng = np.random.default_rng(fold_index)
        generated_masks = sampler.sample(rng, GENERATED_MASK_COUNT, MASK_SIZE)
        real_masks = stretch_masks(fragment.mask for fragment in test_fold)

        shapes = Comparison(measure_masks(real_masks), measure_masks(generated_masks))
        is_render = [fragment.name in render_names for fragment in test_fold]
        ious = compare_training_ious(real_masks, generated_masks[:COPYING_MASK_COUNT], train_masks)
        shapes_by_fold.append(shapes)
        render_shapes_by_fold.append(Comparison(shapes.real[is_render], shapes.generated))
        ious_by_fold.append(ious)
        heading = f"Fold {fold_index + 1} ({len(real_masks)})"
        columns[heading] = format_scores(shapes) + format_copying_scores(ious)

    pooled_shapes = Comparison.from_folds(shapes_by_fold)
    pooled_ious = Comparison.from_folds(ious_by_fold)
    heading = f"Pooled ({len(pooled_shapes.real)})"
    columns[heading] = format_scores(pooled_shapes) + format_copying_scores(pooled_ious)
    if render_names:
        render_shapes = Comparison.from_folds(render_shapes_by_fold)
        columns[f"Renders ({len(render_names)})"] = format_scores(render_shapes)
    columns["Real against real"] = format_noise_floor(pooled_shapes.real)
    print_columns(SCORE_LABELS + COPYING_LABELS, columns)


def stretch_masks(masks: Iterable[np.ndarray]) -> np.ndarray:
    return np.array([stretch_mask(mask, MASK_SIZE) for mask in masks])


def measure_masks(masks: Iterable[np.ndarray]) -> np.ndarray:
    return np.array([measure_features_and_descriptors(mask) for mask in masks])


def compute_differences(shapes: Comparison) -> np.ndarray:
    """Return the relative difference of the means of each of the `FEATURES`, in percent."""
    relative_differences = shapes.generated.mean(0) / shapes.real.mean(0) - 1
    return 100 * relative_differences[: len(FEATURES)]


def compute_aucs(shapes: Comparison) -> list[float]:
    """Return the mean AUC on the `FEATURES` and on all measurements, for classes of equal size."""
    class_size = len(shapes.real)
    shuffled = np.random.default_rng(0).permutation(shapes.generated)
    draw_count = min(AUC_DRAW_COUNT, len(shuffled) // class_size)
    draws = [shuffled[index * class_size : (index + 1) * class_size] for index in range(draw_count)]

    def compute_mean_auc(columns: slice) -> float:
        aucs = [compute_two_sample_auc(shapes.real[:, columns], draw[:, columns]) for draw in draws]
        return float(np.mean(aucs))

    return [compute_mean_auc(slice(len(FEATURES))), compute_mean_auc(slice(None))]


def compare_training_ious(
    real_masks: np.ndarray, generated_masks: np.ndarray, train_masks: Sequence[np.ndarray]
) -> Comparison:
    """Return each mask's highest IoU with a training fragment or its mirror image.

    Column 0 is the maximum over quarter rotations, and column 1 over all angles. The model rotates
    its outlines freely, so quarter rotations alone could miss a memorised fragment.
    """
    stretched_masks = stretch_masks(train_masks)
    quarter_rotations = (
        np.rot90(batch, rotation_count, axes=(1, 2))
        for batch in (stretched_masks, stretched_masks[:, ::-1])
        for rotation_count in range(4)
    )
    curves = np.array([OutlineVAE.create_example(mask) for mask in train_masks])
    mirrored_curves = curves[:, ::-1].conj()
    free_rotations = (
        rasterise_outlines(batch * np.exp(2j * np.pi * step / COPYING_ANGLE_COUNT), MASK_SIZE)
        for batch in (curves, mirrored_curves)
        for step in range(COPYING_ANGLE_COUNT)
    )
    masks = np.concatenate([generated_masks, real_masks])
    ious = np.column_stack(
        [compute_max_ious(masks, quarter_rotations), compute_max_ious(masks, free_rotations)]
    )
    generated_ious, real_ious = np.split(ious, [len(generated_masks)])
    return Comparison(real_ious, generated_ious)


def compute_max_ious(masks: np.ndarray, reference_batches: Iterable[np.ndarray]) -> np.ndarray:
    """Return the highest IoU of each of `masks` with any mask in `reference_batches`."""
    flat_masks = masks.reshape(len(masks), -1).astype(np.float32)
    max_ious = np.zeros(len(masks))
    for batch in reference_batches:
        flat_references = batch.reshape(len(batch), -1).astype(np.float32)
        intersections = flat_masks @ flat_references.T
        unions = flat_masks.sum(1)[:, None] + flat_references.sum(1) - intersections
        max_ious = np.maximum(max_ious, (intersections / unions).max(1))
    return max_ious


def format_scores(shapes: Comparison) -> list[str]:
    """Return one table cell for each of `SCORE_LABELS`."""
    difference_cells = [f"{difference:+.1f}%" for difference in compute_differences(shapes)]
    return difference_cells + [f"{auc:.3f}" for auc in compute_aucs(shapes)]


def format_noise_floor(real_measurements: np.ndarray) -> list[str]:
    """Return the cells of `format_scores` for random halves of the real fragments.

    They hold the 95th percentile of each absolute difference, and the mean AUCs.
    """
    rng = np.random.default_rng(0)
    half_size = len(real_measurements) // 2
    permutations = [rng.permutation(real_measurements) for _ in range(NOISE_FLOOR_SPLIT_COUNT)]
    comparisons = [Comparison(rows[:half_size], rows[half_size:]) for rows in permutations]
    differences = np.abs([compute_differences(halves) for halves in comparisons])
    bounds = np.quantile(differences, REPORTED_QUANTILE, axis=0)
    mean_aucs = np.mean([compute_aucs(halves) for halves in comparisons[:AUC_DRAW_COUNT]], axis=0)
    return [f"±{bound:.1f}%" for bound in bounds] + [f"{auc:.3f}" for auc in mean_aucs]


def format_copying_scores(ious: Comparison) -> list[str]:
    """Return "GENERATED / REAL", the 95th percentiles of the IoU, for each of `COPYING_LABELS`."""
    generated_quantiles = np.quantile(ious.generated, REPORTED_QUANTILE, axis=0)
    real_quantiles = np.quantile(ious.real, REPORTED_QUANTILE, axis=0)
    return [
        f"{generated:.3f} / {real:.3f}"
        for generated, real in zip(generated_quantiles, real_quantiles, strict=True)
    ]


def print_columns(row_labels: Sequence[str], columns: dict[str, list[str]]) -> None:
    """Print a Markdown table. Short columns are padded with empty cells."""
    # This file also runs as a script, which cannot import `benchmarks.harness`.
    print("| |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for cells in zip_longest(row_labels, *columns.values(), fillvalue=""):
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    cyclopts.run(score_shape_model)
