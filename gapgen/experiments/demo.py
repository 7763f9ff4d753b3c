"""The offline demo."""

from dataclasses import dataclass
from pathlib import Path

from gapgen.builder.build import build
from gapgen.dataset.summary import DatasetSummary
from gapgen.experiments.browse import browse
from gapgen.experiments.show import show
from gapgen.metrics.drawing import rank_worst_first
from gapgen.metrics.evaluation import evaluate
from gapgen.metrics.report import Evaluation
from gapgen.recipe import Recipe
from gapgen.solvers.solve import solve
from gapgen.validation.report.tables import format_verdict
from gapgen.validation.results import PAGE_FILENAME
from gapgen.validation.validate import Report, validate


@dataclass(frozen=True)
class Demo:
    """The result of `demo`. `str(demo)` is what `gapgen demo` prints.

    Attributes:
        summary: The summary of the dataset that was built.
        report: Its validation report.
        evaluation: The default solver's scores on the test split.
        image_path: The PNG file of the solver's best prediction.
        page_path: The HTML page of all its predictions.
    """

    summary: DatasetSummary
    report: Report
    evaluation: Evaluation
    image_path: Path
    page_path: Path

    def __str__(self) -> str:
        return (
            f"{self.summary}\n\n{format_verdict(self.report.results)}\n\n{self.evaluation}\n\n"
            f"Validation report: {self.report.path / PAGE_FILENAME}\n"
            f"Best prediction:   {self.image_path}\n"
            f"All predictions:   {self.page_path}"
        )


def demo(out: Path | str = "gap-demo") -> Demo:
    """Build, validate and solve a small dataset of built-in photographs, offline.

    Args:
        out: The dataset directory. The files OUT-solved.png and OUT.html are written beside it.

    Returns:
        The dataset's summary, its validation report, the scores, and the paths of both files.

    Raises:
        GapgenError: An output would replace a different dataset, or a file that gapgen did not
            write.
    """
    summary = build(Recipe(source="sample", grid=3, per_image=10), out=out, workers=1)
    dataset_directory = summary.path
    report = validate(dataset_directory, workers=1)
    predictions = solve(dataset_directory, workers=1)
    evaluation = evaluate(dataset_directory, predictions)

    image_path = dataset_directory.with_name(f"{dataset_directory.name}-solved.png")
    best_row = rank_worst_first(evaluation.per_puzzle)[-1]
    show(dataset_directory, image_path, predictions=predictions, count=1, start=best_row)
    page_path = dataset_directory.with_name(f"{dataset_directory.name}.html")
    browse(dataset_directory, predictions, out=page_path)
    return Demo(summary, report, evaluation, image_path, page_path)
