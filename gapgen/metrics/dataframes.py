"""Results as pandas DataFrames. Scoring does not import this module, as pandas loads slowly."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from gapgen.metrics.result_files import PuzzleResult, Result, read_result


def load_results(*paths: Path | str) -> pd.DataFrame:
    """Read result files into one DataFrame.

    Args:
        *paths: Result files from `gapgen evaluate --out`.

    Returns:
        One row for each puzzle of each file. The columns are `solver`, `dataset`, `split`, `id`,
        `artwork`, `pieces` (the piece count), one for each metric, and the puzzle's metadata.
        Metrics are in percent, apart from the errors in pixels, millimetres or degrees.

    Raises:
        GapgenError: A file is missing, or is not a result file.

    Examples:
        >>> import gapgen
        >>> _ = gapgen.build(source="sample", out="data", grid=2, piece_size=32, workers=1)
        >>> _ = gapgen.evaluate("data", gapgen.solve("data", "greedy"), out="greedy.json")
        >>> list(gapgen.load_results("greedy.json").columns[:7])
        ['solver', 'dataset', 'split', 'id', 'artwork', 'pieces', 'pa']
    """
    return create_dataframe([read_result(path) for path in paths])


def create_dataframe(results: Iterable[Result]) -> pd.DataFrame:
    """Return a DataFrame with the rows and columns that `load_results` describes."""
    return pd.DataFrame(
        _create_row(result, puzzle_result)
        for result in results
        for puzzle_result in result.per_puzzle
    )


def _create_row(result: Result, puzzle_result: PuzzleResult) -> dict[str, Any]:
    row = {
        "solver": result.name,
        "dataset": result.dataset,
        "split": result.split,
        "id": puzzle_result.id,
        "artwork": puzzle_result.artwork,
        "pieces": puzzle_result.pieces,
        **puzzle_result.scores,
    }
    for column, text in puzzle_result.metadata.items():
        row.setdefault(column, text)  # a metadata column must not replace a result column
    return row
