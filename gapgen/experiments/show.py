"""A figure of a dataset's puzzles and a solver's predictions."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

from PIL import Image

from gapgen.dataset.preview import read_preview_puzzles
from gapgen.errors import UsageError
from gapgen.images.output import save_image, validate_image_output
from gapgen.metrics.drawing import draw_solution, format_score_caption
from gapgen.metrics.prediction_set import PredictionSource, load_predictions
from gapgen.metrics.scorer import PuzzleScorer
from gapgen.prediction import Direction
from gapgen.puzzle import Puzzle
from gapgen.render.drawing import Background, create_contact_sheet, draw_shuffled, draw_solved

_MAX_PUZZLE_COUNT = 24
_PANEL_SIZE = 640


def show(
    dataset: Any,
    out: Path | str | None = None,
    *,
    predictions: PredictionSource | None = None,
    split: str | None = None,
    direction: Direction | None = None,
    count: int = 3,
    start: int = 0,
    background: Background = "grey",
    captions: bool = True,
) -> Image.Image:
    """Draw puzzles, one per row: shuffled, solved, and as predicted.

    Args:
        dataset: A dataset directory, or USER/NAME on the Hub. In Python, also a `StoredPuzzles`,
            an `EndlessPuzzles` (before its `transform`), a `datasets` split or `DatasetDict`, a row
            or `Puzzle`, or a list of them.
        out: The image file to write: .png, .jpg, .webp or .pdf.
        predictions: Predictions in any form that `gapgen evaluate` accepts.
        split: The split to draw from. The default is the first split, or test with predictions.
        direction: Whether the predictions list the cell of each piece or the piece in each cell.
            Required for a bare array or an .npy file.
        count: The number of puzzles, from 1 to 24. Each is from a different artwork,
            unless `dataset` is a list.
        start: The row index of the first puzzle.
        background: The background behind the pieces: grey, white or transparent.
        captions: Whether to write a caption above each panel.

    Returns:
        The figure, in mode RGBA for a transparent background and otherwise in mode RGB.

    Raises:
        UsageError: An argument is invalid, or `out` is a file that gapgen did not write.
        GapgenError: The dataset cannot be read, or the predictions do not fit it.

    Examples:
        >>> import gapgen
        >>> _ = gapgen.build(source="sample", out="data", grid=2, piece_size=32, workers=1)
        >>> gapgen.show("data", "puzzles.png", count=2).mode
        'RGB'
    """
    if not 1 <= count <= _MAX_PUZZLE_COUNT:
        raise UsageError(f"count must be from 1 to {_MAX_PUZZLE_COUNT}, got {count}.")
    if start < 0:
        raise UsageError(f"start must be at least 0, got {start}.")
    if background not in get_args(Background):
        raise UsageError(
            f"background must be one of {', '.join(get_args(Background))}, got {background!r}."
        )
    if out:
        validate_image_output(out)
    if isinstance(dataset, Puzzle) or (isinstance(dataset, Mapping) and "pieces" in dataset):
        dataset = [dataset]
    prediction_set = None
    if predictions is not None:
        if isinstance(dataset, Iterator):
            dataset = list(dataset)  # the rows are read twice
        split = split or "test"
        prediction_set = load_predictions(dataset, predictions, split, direction)
        if start >= len(prediction_set.solutions):
            raise UsageError(
                f"start must be less than the number of predictions, "
                f"{len(prediction_set.solutions)}, got {start}."
            )

    sheet_rows = []
    for row_index, puzzle in read_preview_puzzles(dataset, split, count, start).items():
        panels = [
            ("Shuffled", draw_shuffled(puzzle, _PANEL_SIZE)),
            ("Solved", draw_solved(puzzle, _PANEL_SIZE)),
        ]
        if prediction_set:
            if row_index >= len(prediction_set.solutions):
                break  # only the first puzzles of the split were solved
            solution = prediction_set.solutions[row_index]
            spec = prediction_set.puzzles.spec
            scores = PuzzleScorer(puzzle, spec).compute_scores(solution)
            caption = f"Predicted: {format_score_caption(scores)}"
            panels.append((caption, draw_solution(puzzle, solution, spec, _PANEL_SIZE)))
        if not captions:
            panels = [("", panel) for _, panel in panels]
        sheet_rows.append(panels)
    figure = create_contact_sheet(sheet_rows, background)
    if out:
        save_image(figure, out)
    return figure
