"""A self-contained HTML page of a split's puzzles and a solver's predictions."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from gapgen.dataset.puzzle_set import PuzzleSet, open_puzzles
from gapgen.errors import UsageError
from gapgen.experiments.source_images import open_source_images
from gapgen.metrics.counts import ERROR_METRIC_UNITS
from gapgen.metrics.drawing import draw_solution, get_ranking_scores, rank_worst_first
from gapgen.metrics.evaluation import score_predictions
from gapgen.metrics.prediction_set import PredictionSource, load_predictions
from gapgen.metrics.public_text import get_public_metadata, redact_source_ids
from gapgen.metrics.report import Evaluation, get_metric_title
from gapgen.prediction import Direction, Solution
from gapgen.puzzle import Puzzle
from gapgen.render.drawing import GREY, draw_shuffled, draw_solved
from gapgen.utils.executors import open_thread_pool
from gapgen.utils.files import write_file
from gapgen.utils.ownership import validate_output_file
from gapgen.utils.progress import track_progress

_MAX_PUZZLE_COUNT = 5000
_PANEL_SIZE = 320
_JPEG_QUALITY = 72
# The template has this tag within its first bytes, which identifies a generated page.
_GENERATOR_TAG = b'<meta name="generator" content="gapgen browse">'
_GENERATOR_TAG_SEARCH_BYTES = 400


def browse(
    dataset: Any,
    predictions: PredictionSource | None = None,
    *,
    out: Path | str,
    split: str = "test",
    direction: Direction | None = None,
    source: Any = None,
    limit: int = 500,
) -> Path:
    """Write an offline HTML page that shows each puzzle shuffled, solved and as predicted.

    The page sorts and filters by score and by metadata, and starts with the worst predictions.

    Args:
        dataset: A dataset directory, or USER/NAME on the Hub. In Python, also a `StoredPuzzles`,
            a `datasets` split or a list of puzzles.
        predictions: Predictions in any form that `gapgen evaluate` accepts.
        out: The .html file to write.
        split: The split to show.
        direction: Whether the predictions list the cell of each piece or the piece in each cell.
            Required for a bare array or an .npy file.
        source: The images that the dataset was built from, to show each uncut artwork too. The
            built-in sample and cached downloads are found without it.
        limit: The maximum number of puzzles on the page, from 1 to 5,000. It keeps the worst
            predictions or, without predictions, the first puzzles.

    Returns:
        The path of the page.

    Raises:
        UsageError: An argument is invalid, or `out` is a file that gapgen did not write.
        GapgenError: The dataset cannot be read, or the predictions do not fit it.

    Examples:
        >>> import gapgen
        >>> _ = gapgen.build(source="sample", out="data", grid=2, piece_size=32, workers=1)
        >>> gapgen.browse("data", gapgen.solve("data", "greedy"), out="page.html").name
        'page.html'
    """
    output_path = validate_output_file(out, (".html", ".htm"), _is_browse_page)
    if not 1 <= limit <= _MAX_PUZZLE_COUNT:
        raise UsageError(f"limit must be from 1 to {_MAX_PUZZLE_COUNT:,}, got {limit}.")
    if predictions is None:
        puzzles = open_puzzles(dataset, split)
        solutions = None
        evaluation = None
        row_indices = list(range(len(puzzles.ground_truths)))
    else:
        prediction_set = load_predictions(dataset, predictions, split, direction)
        puzzles = prediction_set.puzzles
        solutions = prediction_set.solutions
        evaluation = score_predictions(prediction_set, prediction_set.solver_name)
        row_indices = rank_worst_first(evaluation.per_puzzle)
    cards = _create_cards(puzzles, row_indices[:limit], solutions, evaluation, source)
    page = _render_page(puzzles, cards, evaluation)
    write_file(output_path, page.encode(errors="backslashreplace"))
    return output_path


def _create_cards(
    puzzles: PuzzleSet,
    row_indices: Sequence[int],
    solutions: Sequence[Solution] | None,
    evaluation: Evaluation | None,
    source: Any,
) -> list[dict[str, Any]]:
    """Return the page's data for each of `row_indices`, whose order defines each card's rank."""
    ranks = {row_index: rank for rank, row_index in enumerate(row_indices)}
    source_ids = {puzzles.ground_truths[row_index].source_id for row_index in row_indices}
    source_labels = redact_source_ids(puzzle.source_id for puzzle in puzzles.ground_truths)

    def create_card(indexed_puzzle: tuple[int, Puzzle]) -> dict[str, Any]:
        row_index, puzzle = indexed_puzzle
        panels = {
            "Shuffled": draw_shuffled(puzzle, _PANEL_SIZE),
            "Solved": draw_solved(puzzle, _PANEL_SIZE),
        }
        if solutions:
            solution = solutions[row_index]
            panels["Predicted"] = draw_solution(puzzle, solution, puzzles.spec, _PANEL_SIZE)
        if thumbnail := source_images.load_thumbnail(puzzle.source_id, _PANEL_SIZE):
            panels["Artwork"] = thumbnail
        return {
            "row": row_index,
            "rank": ranks[row_index],
            "pieces": len(puzzle.pieces),
            "scores": evaluation.per_puzzle[row_index].scores if evaluation else {},
            "text": {
                "id": puzzle.id,
                "source_id": source_labels[puzzle.source_id],
                **get_public_metadata(puzzle),
            },
            "panels": [(caption, _encode_data_url(panel)) for caption, panel in panels.items()],
        }

    with (
        open_source_images(puzzles, source_ids, source) as source_images,
        open_thread_pool() as pool,
    ):
        indexed_puzzles = (
            (row_index, puzzle)
            for row_index, puzzle in enumerate(
                puzzles.select_first(max(row_indices) + 1).read_puzzles()
            )
            if row_index in ranks
        )
        cards = pool.map(create_card, indexed_puzzles)
        return list(track_progress(cards, "Drawing", len(row_indices), "puzzles"))


def _render_page(
    puzzles: PuzzleSet, cards: list[dict[str, Any]], evaluation: Evaluation | None
) -> str:
    title_parts = [puzzles.name, puzzles.split]
    metrics: dict[str, None] = {}
    if evaluation:
        title_parts.append(evaluation.name)
        # The ranking metrics come first, because the page sorts by the first metric.
        metrics = dict.fromkeys(
            metric
            for card in cards
            for metric in (*get_ranking_scores(card["scores"]), *card["scores"])
        )
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template("browse.html").render(
        title=", ".join(part for part in title_parts if part) or "Puzzles",
        evaluation=evaluation,
        puzzle_count=len(puzzles.ground_truths),
        cards=cards,
        metrics=[
            (metric, get_metric_title(metric), metric in ERROR_METRIC_UNITS) for metric in metrics
        ],
    )


def _is_browse_page(path: Path) -> bool:
    with path.open("rb") as file:
        return _GENERATOR_TAG in file.read(_GENERATOR_TAG_SEARCH_BYTES)


def _encode_data_url(panel: Image.Image) -> str:
    """Composite `panel` over grey, and return it as a JPEG data URL."""
    opaque_panel = Image.new("RGB", panel.size, GREY)
    opaque_panel.paste(panel, mask=panel if panel.mode == "RGBA" else None)
    buffer = io.BytesIO()
    opaque_panel.save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
