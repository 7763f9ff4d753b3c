"""A table of solvers by datasets, rendered as text, Markdown, LaTeX, CSV or a DataFrame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import pandas as pd

from gapgen.errors import UsageError
from gapgen.experiments.significance import SIGNIFICANCE_LEVEL
from gapgen.metrics.report import get_metric_title
from gapgen.utils.tables import format_csv
from gapgen.utils.text import escape_latex, escape_markdown, format_text_table, replace_unprintable

TableFormat = Literal["text", "markdown", "latex", "csv"]
Mark = Literal["best", "not worse", ""]

_CHANCE_LABEL = "Chance"


@dataclass(frozen=True)
class Cell:
    """One solver's score in one column.

    Attributes:
        value: The score, in percent or in the unit of an error metric.
        low: The lower bound of its 95% confidence interval.
        high: The upper bound, or None if there is none.
        p_value: The Holm-adjusted p-value against the column's best solver. None for that solver.
    """

    value: float
    low: float
    high: float | None
    p_value: float | None = None


@dataclass(frozen=True)
class Column:
    """One metric on one set of puzzles.

    Attributes:
        dataset: The display name of the puzzles.
        metric: The name of the metric.
        cells: The scores, by solver name.
        best: The name of the solver with the best score.
        chance: The score of a random solution, or None if it is undefined.
        puzzles: The number of puzzles.
        artworks: The number of artworks that they come from.
    """

    dataset: str
    metric: str
    cells: dict[str, Cell]
    best: str
    chance: float | None
    puzzles: int
    artworks: int

    def get_mark(self, solver: str) -> Mark:
        """Compare a solver with the best one.

        Args:
            solver: A key of `cells`.

        Returns:
            `best` for the best score, `not worse` if the difference from it is not significant,
            and otherwise an empty string.
        """
        cell = self.cells[solver]
        if cell.p_value is None or cell.value == self.cells[self.best].value:
            return "best"
        return "not worse" if cell.p_value >= SIGNIFICANCE_LEVEL else ""


class _Record(NamedTuple):
    """A row of the CSV file and of the DataFrame."""

    solver: str
    dataset: str
    metric: str
    value: float | None
    low: float | None
    high: float | None
    mark: Mark
    p_value: float | None
    puzzles: int
    artworks: int


@dataclass(frozen=True)
class _Markup:
    """The syntax of one text format. Each template has one `str.format` field."""

    escape: Callable[[str], str]
    mark_templates: dict[Mark, str]
    best_description: str
    not_worse_description: str
    interval_template: str = "{}"


_TEXT_MARKUP = _Markup(
    escape=replace_unprintable,
    mark_templates={"best": "{}*", "not worse": "{}+"},
    best_description="*",
    not_worse_description="+",
)
_MARKDOWN_MARKUP = _Markup(
    escape=escape_markdown,
    mark_templates={"best": "**{}**", "not worse": "*{}*"},
    best_description="Bold",
    not_worse_description="Italic",
)
_LATEX_MARKUP = _Markup(
    escape=escape_latex,
    mark_templates={"best": r"\textbf{{{}}}", "not worse": r"\underline{{{}}}"},
    best_description="Bold",
    not_worse_description="Underlined",
    interval_template=r"{{\scriptsize {}}}",
)


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. `str(comparison)` is the table for a terminal.

    Attributes:
        solvers: The solver name of each row.
        columns: One column for each set of puzzles and each metric.
        comparison_count: The number of paired tests, for which the p-values are adjusted.
        notes: Warnings that are printed with the table.
    """

    solvers: list[str]
    columns: list[Column]
    comparison_count: int
    notes: list[str]

    def __str__(self) -> str:
        table = format_text_table(self._format_rows(_TEXT_MARKUP))
        return "\n".join([table, "", *self._format_remarks(_TEXT_MARKUP)])

    def render(self, format: TableFormat = "text") -> str:
        """Format the table. Solver and dataset names are escaped for the format.

        Args:
            format: text, markdown, latex or csv. The LaTeX table needs no package.

        Returns:
            The table, with a final newline.

        Raises:
            UsageError: `format` is unknown.
        """
        match format:
            case "text":
                return f"{self}\n"
            case "markdown":
                return self._render_markdown()
            case "latex":
                return self._render_latex()
            case "csv":
                return format_csv(_Record._fields, self._create_records())
        raise UsageError(f"format must be text, markdown, latex or csv, got {format!r}.")

    def to_pandas(self) -> pd.DataFrame:
        """Convert the table to a DataFrame in the layout of the CSV format.

        Returns:
            One row for each solver, dataset and metric, including the solver `Chance`. The other
            columns are `value`, `low`, `high`, `mark`, `p_value`, `puzzles` and `artworks`.
        """
        return pd.DataFrame(self._create_records(), columns=list(_Record._fields))

    def _render_markdown(self) -> str:
        header, *body = self._format_rows(_MARKDOWN_MARKUP)
        alignments = ["---", *("--:" for _ in self.columns)]
        table = "\n".join(f"| {' | '.join(row)} |" for row in (header, alignments, *body))
        remarks = " ".join(self._format_remarks(_MARKDOWN_MARKUP))
        return f"{table}\n\n{remarks}\n"

    def _render_latex(self) -> str:
        header, *body = self._format_rows(_LATEX_MARKUP)
        table = pd.DataFrame(body, columns=header)
        # Styler has no option for a rule inside the body, here between chance and the solvers.
        table.iloc[1:2, 0] = r"\hline " + table.iloc[1:2, 0]
        # Styler's own rules would need the booktabs package.
        rules = [
            {"selector": rule, "props": ":hline;"} for rule in ("toprule", "midrule", "bottomrule")
        ]
        styler = table.style.hide(axis="index").set_table_styles(rules)
        return styler.to_latex(
            column_format="l" + "r" * len(self.columns),
            position_float="centering",
            caption=" ".join(self._format_remarks(_LATEX_MARKUP)),
            hrules=False,
        )

    def _format_rows(self, markup: _Markup) -> list[list[str]]:
        """Return the escaped cells of the header, the chance row and each solver's row."""
        header = ["Solver"]
        chance_row = [_CHANCE_LABEL]
        for column in self.columns:
            header.append(markup.escape(f"{column.dataset}: {get_metric_title(column.metric)}"))
            chance_row.append("-" if column.chance is None else f"{column.chance:.1f}")
        rows = [header, chance_row]
        for solver in self.solvers:
            cells = [_format_cell(column, solver, markup) for column in self.columns]
            rows.append([markup.escape(solver), *cells])
        return rows

    def _format_remarks(self, markup: _Markup) -> list[str]:
        """Return the escaped legend and notes."""
        noun = "comparison" if self.comparison_count == 1 else "comparisons"
        legend = (
            f"Scores with 95% intervals. {markup.best_description}: the best. "
            f"{markup.not_worse_description}: not significantly worse, by a paired test over "
            f"artworks at {SIGNIFICANCE_LEVEL:.0%}, with Holm's correction for "
            f"{self.comparison_count} {noun}."
        )
        return [markup.escape(remark) for remark in (legend, *self.notes)]

    def _create_records(self) -> list[_Record]:
        records = []
        for column in self.columns:
            chance_record = _Record(
                solver=_CHANCE_LABEL,
                dataset=column.dataset,
                metric=column.metric,
                value=column.chance,
                low=None,
                high=None,
                mark="",
                p_value=None,
                puzzles=column.puzzles,
                artworks=column.artworks,
            )
            records.append(chance_record)
            records += [
                chance_record._replace(solver=solver, mark=column.get_mark(solver), **vars(cell))
                for solver, cell in column.cells.items()
            ]
        return records


def _format_cell(column: Column, solver: str, markup: _Markup) -> str:
    cell = column.cells.get(solver)
    if cell is None:
        return "-"
    value = markup.mark_templates.get(column.get_mark(solver), "{}").format(f"{cell.value:.1f}")
    if cell.high is None:
        return value
    interval = markup.interval_template.format(f"[{cell.low:.1f}, {cell.high:.1f}]")
    return f"{value} {interval}"
