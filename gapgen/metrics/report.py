"""The result of an evaluation, and its text and JSON forms."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gapgen.metrics.counts import ERROR_METRIC_UNITS
from gapgen.metrics.grid import GRID_METRICS, ROTATION_TOLERANCE_DEGREES
from gapgen.metrics.intervals import Estimate
from gapgen.metrics.poses import TRANSLATION_TOLERANCE
from gapgen.metrics.provenance import Provenance
from gapgen.metrics.result_files import PuzzleResult, Result, create_result_document
from gapgen.spec import Spec
from gapgen.utils.text import format_text_table, replace_unprintable

if TYPE_CHECKING:
    import pandas as pd

MIN_ARTWORK_COUNT = 10
"""A split with fewer artworks is reported as too small to score."""

_RULE_TITLES = {
    "forgiving_blanks": "Forgiving blank swaps",
    "ignoring_rotations": "Ignoring rotations",
    "any_way_up": "Any way up",
}
_NON_GRID_METRIC_TITLES = {
    "distractors_left_out": "Distractors left out",
    "q_pos": "Q_pos",
    "q_pos_best_anchor": "Q_pos, best anchor",
    "pieces_right": "Pieces right",
    "joins_right": "Joins right",
    "translation_error": "Translation error",
    "translation_error_mm": "Translation error",
    "rotation_error": "Rotation error",
    "neighbour_precision": "Neighbour precision",
    "neighbour_recall": "Neighbour recall",
    "neighbour_f1": "Neighbour F1",
}


def get_metric_title(metric: str) -> str:
    """Return the display name of a metric, such as `AA, any way up` for `aa_any_way_up`."""
    base_metric, _, rule = metric.partition("_")
    if base_metric in GRID_METRICS:
        if rule in _RULE_TITLES:
            return f"{base_metric.upper()}, {_RULE_TITLES[rule].lower()}"
        return base_metric.upper()
    title = _NON_GRID_METRIC_TITLES.get(metric, metric)
    if metric in ERROR_METRIC_UNITS:
        return f"{title} ({ERROR_METRIC_UNITS[metric]})"
    return title


@dataclass(frozen=True)
class Scores:
    """Metrics pooled over a set of puzzles.

    Metrics are in percent, apart from `translation_error` (pixels), `translation_error_mm` and
    `rotation_error` (degrees).

    Attributes:
        puzzles: The number of puzzles.
        artworks: The number of artworks or frescoes that they come from.
        estimates: The `value` of each metric, and the bounds `low` and `high` of its 95%
            confidence interval, by metric name.
        chance: The score of a random solution, by metric name. Empty for a department.
    """

    puzzles: int
    artworks: int
    estimates: dict[str, Estimate]
    chance: dict[str, float]

    @property
    def pa(self) -> float | None:
        """The percentage of puzzles that are entirely correct. None without predicted cells."""
        return self._get_value("pa")

    @property
    def aa(self) -> float | None:
        """The percentage of pieces in the correct cell. None without predicted cells."""
        return self._get_value("aa")

    @property
    def sra(self) -> float | None:
        """The percentage of neighbour pairs that are preserved. None without predicted cells."""
        return self._get_value("sra")

    def to_dict(self) -> dict[str, Any]:
        """Convert the scores to JSON-compatible values.

        Returns:
            The value of each metric, and `intervals`, `chance`, `puzzles` and `artworks`.
        """
        return {
            **{metric: self._get_value(metric) for metric in (*GRID_METRICS, *self.estimates)},
            "intervals": {
                metric: [estimate.low, estimate.high] for metric, estimate in self.estimates.items()
            },
            "chance": self.chance,
            "puzzles": self.puzzles,
            "artworks": self.artworks,
        }

    def _get_value(self, metric: str) -> float | None:
        return self.estimates[metric].value if metric in self.estimates else None


@dataclass(frozen=True)
class Evaluation(Scores):
    """The result of `evaluate`: `Scores` under the strict rule, and their context.

    `str(evaluation)` is the report that `gapgen evaluate` prints.

    Attributes:
        name: The solver's name in tables.
        split: The name of the split, or "" for a list of puzzles.
        spec: The dataset's spec.
        subset_of: The size of the whole split, if only its first puzzles were scored.
        dataset_provenance: The dataset that was scored, and the version that scored it.
        prediction_provenance: The provenance that the predictions contain, if any.
        warnings: Reasons to distrust the scores, such as a probably wrong direction.
        variants: PA, AA and SRA under each lenient rule that applies: `forgiving_blanks`,
            `ignoring_rotations` and `any_way_up`.
        departments: The scores for each value of the `department` column, largest group first.
        per_puzzle: The scores of each puzzle, in row order.
    """

    name: str
    split: str
    spec: Spec
    subset_of: int | None
    dataset_provenance: Provenance
    prediction_provenance: Provenance | None
    warnings: list[str]
    variants: dict[str, Scores]
    departments: dict[str, Scores]
    per_puzzle: list[PuzzleResult] = field(repr=False)

    @property
    def too_small(self) -> bool:
        """Whether the puzzles come from too few artworks for the scores to be informative."""
        return self.artworks < MIN_ARTWORK_COUNT

    def to_result(self) -> Result:
        """Convert the evaluation to the form that `compare` uses.

        Returns:
            What reading this evaluation's result file would return.
        """
        return Result.model_validate(create_result_document(self.to_dict(), self.per_puzzle))

    def to_pandas(self) -> pd.DataFrame:
        """Convert the scores of the individual puzzles to a DataFrame.

        Returns:
            One row per puzzle, with the columns of `load_results`.
        """
        from gapgen.metrics.dataframes import create_dataframe

        return create_dataframe([self.to_result()])

    def to_dict(self) -> dict[str, Any]:
        """Convert the evaluation to JSON-compatible values.

        Returns:
            What `gapgen evaluate --json` prints: everything but `per_puzzle`.
        """
        provenance = self.prediction_provenance
        dataset_fields = {"dataset", "manifest_sha256", "split", "version"}
        return {
            **super().to_dict(),
            **self.dataset_provenance.model_dump(include=dataset_fields),
            "name": self.name,
            "spec": self.spec.model_dump(mode="json"),
            "subset_of": self.subset_of,
            "too_small": self.too_small,
            "solver": provenance.solver if provenance else None,
            "weights": provenance.weights if provenance else None,
            "predictions": provenance.model_dump() if provenance else None,
            "warnings": self.warnings,
            "variants": list(self.variants),
            **{rule: scores.to_dict() for rule, scores in self.variants.items()},
            "departments": {name: scores.to_dict() for name, scores in self.departments.items()},
        }

    def __str__(self) -> str:
        paragraphs = self._format_introduction()
        if self.pa is not None:
            paragraphs.append(self._format_grid_table())
        if self.estimates.keys() & _NON_GRID_METRIC_TITLES.keys():
            paragraphs.append(self._format_non_grid_table())
        if "pieces_right" in self.estimates:
            paragraphs.append(self._format_tolerances())
        if self.departments:
            paragraphs.append(self._format_department_table())
        paragraphs += [f"Warning: {warning}" for warning in self.warnings]
        return "\n\n".join(paragraphs)

    def _format_introduction(self) -> list[str]:
        group_noun = "frescoes" if self.spec.real else "artworks"
        puzzle_count = f"{self.puzzles:,}"
        if self.subset_of:
            puzzle_count = f"a subset, the first {self.puzzles:,} of {self.subset_of:,}"
        paragraphs = [
            f"{self.split or 'Given'}: {puzzle_count} puzzles from {self.artworks:,} {group_noun}. "
            "Percentages, with 95% intervals."
        ]
        if self.too_small:
            paragraphs.append(
                f"This split is too small to score. With under {MIN_ARTWORK_COUNT} {group_noun}, "
                "the figures say little about a solver."
            )
        return paragraphs

    def _format_grid_table(self) -> str:
        scores_by_title: dict[str, Scores] = {"Score": self}
        scores_by_title |= {_RULE_TITLES[rule]: scores for rule, scores in self.variants.items()}
        rows = [["", *map(get_metric_title, GRID_METRICS)]]
        for title, scores in scores_by_title.items():
            rows.append([title, *_format_estimates(scores, GRID_METRICS)])
            rows.append(["  Chance", *(f"{scores.chance[metric]:5.1f}" for metric in GRID_METRICS)])
        return format_text_table(rows)

    def _format_non_grid_table(self) -> str:
        rows = [["", "Score", "Chance"]]
        for metric, title in _NON_GRID_METRIC_TITLES.items():
            if metric in self.estimates:
                chance = self.chance.get(metric, 0)
                rows.append([title, _format_estimate(self, metric), f"{chance:5.1f}"])
        return format_text_table(rows)

    def _format_tolerances(self) -> str:
        pixels = TRANSLATION_TOLERANCE * self.spec.piece_size
        distance = f"{pixels:.1f} px"
        if self.spec.mm_per_pixel:
            distance += f" ({pixels * self.spec.mm_per_pixel:.1f} mm)"
        return f"Right means within {distance} and {ROTATION_TOLERANCE_DEGREES:g} degrees."

    def _format_department_table(self) -> str:
        metrics = GRID_METRICS if self.pa is not None else ("q_pos", "neighbour_f1")
        rows = [["Department (puzzles)", *map(get_metric_title, metrics)]]
        for department, scores in self.departments.items():
            label = f"{replace_unprintable(department)} ({scores.puzzles:,})"
            rows.append([label, *_format_estimates(scores, metrics)])
        return format_text_table(rows)


def _format_estimates(scores: Scores, metrics: Sequence[str]) -> list[str]:
    return [_format_estimate(scores, metric) for metric in metrics]


def _format_estimate(scores: Scores, metric: str) -> str:
    estimate = scores.estimates.get(metric)
    if estimate is None:
        return "-"
    text = f"{estimate.value:5.1f}"
    if estimate.high is not None:
        text += f" [{estimate.low:.1f}, {estimate.high:.1f}]"
    if metric in ERROR_METRIC_UNITS:
        text += f" {ERROR_METRIC_UNITS[metric]}"
    return text
