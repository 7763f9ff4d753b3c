"""Result files: the JSON that `evaluate --out` writes and `compare` reads."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gapgen.errors import GapgenError
from gapgen.metrics.public_text import redact_metadata, redact_source_ids
from gapgen.utils.files import write_file
from gapgen.utils.ownership import validate_output_file
from gapgen.utils.settings import format_validation_error

RESULT_FORMAT_VERSION = 1


class PuzzleResult(BaseModel):
    """The scores of one puzzle.

    Attributes:
        id: The puzzle's ID.
        artwork: The ID of its artwork or, for real fragments, its fresco. This is the sampling
            unit of confidence intervals and paired tests.
        pixels: The hash of its pieces.
        pieces: The number of pieces, including distractors.
        scores: The value of each metric. A lenient rule is a suffix, as in `aa_any_way_up`.
        weights: The weight of each score in the pooled score, which is its denominator.
        metadata: The puzzle's documented text columns, class labels and kept columns.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    id: str
    artwork: str
    pixels: str
    pieces: int
    scores: dict[str, float]
    weights: dict[str, float]
    metadata: dict[str, str] = {}


class Result(BaseModel):
    """The part of a result file that `compare` and `load_results` use.

    Attributes:
        result_format: The version of the file format.
        name: The solver's name in tables.
        dataset: The dataset's name.
        split: The name of the split.
        subset_of: The size of the whole split, if only its first puzzles were scored.
        scores: (value, lower bound, upper bound) under the keys of `PuzzleResult.scores`.
        random: The score of a random solution, under the same keys.
        warnings: Messages to report with the scores.
        per_puzzle: The scores of each puzzle.
        solver: The solver that the predictions record, if any. It is the default for `name`.
        weights: The SHA-256 of that solver's weights, if it has any.
    """

    result_format: int = Field(le=RESULT_FORMAT_VERSION)
    name: str
    dataset: str
    split: str
    subset_of: int | None
    scores: dict[str, tuple[float, float, float | None]]
    random: dict[str, float]
    warnings: list[str]
    per_puzzle: list[PuzzleResult] = Field(min_length=1)
    solver: str | None = None
    weights: str | None = None


def create_result_document(
    summary: dict[str, Any], puzzle_results: Sequence[PuzzleResult]
) -> dict[str, Any]:
    """Return the content of a result file. `summary` is the result of `Evaluation.to_dict`."""
    sections_by_suffix = {"": summary} | {f"_{rule}": summary[rule] for rule in summary["variants"]}
    scores = {}
    chance_scores = {}
    for suffix, section in sections_by_suffix.items():
        for metric, (low, high) in section["intervals"].items():
            scores[metric + suffix] = (section[metric], low, high)
        for metric, value in section["chance"].items():
            chance_scores[metric + suffix] = value
    return {
        "result_format": RESULT_FORMAT_VERSION,
        **summary,
        "scores": scores,
        "random": chance_scores,
        "per_puzzle": [puzzle_result.model_dump() for puzzle_result in puzzle_results],
    }


def validate_result_output(path: Path | str) -> None:
    """Raise unless `path` ends in .json, and is either unused or an earlier result file."""
    validate_output_file(path, (".json",), _is_result_file)


def write_result(
    path: Path | str, summary: dict[str, Any], puzzle_results: Sequence[PuzzleResult]
) -> None:
    document = create_result_document(summary, puzzle_results)
    write_file(Path(path).expanduser(), json.dumps(document, indent=1) + "\n")


def read_result(path: Path | str) -> Result:
    """Read a result file, or raise `GapgenError` if it is missing or invalid."""
    expanded_path = Path(path).expanduser()
    if not expanded_path.is_file():
        raise GapgenError(f"There is no result file at {path}.")
    try:
        return _redact_result(Result.model_validate(json.loads(expanded_path.read_bytes())))
    except ValidationError as error:
        reason = format_validation_error(error)
    except ValueError, RecursionError:
        reason = "invalid JSON"
    raise GapgenError(f"{path} is not a result file from `gapgen evaluate --out` ({reason:.120}).")


def _redact_result(result: Result) -> Result:
    """Remove the private text that result files of earlier releases can contain."""
    labels = redact_source_ids(puzzle.artwork for puzzle in result.per_puzzle)
    puzzle_results = [
        puzzle.model_copy(
            update={"artwork": labels[puzzle.artwork], "metadata": redact_metadata(puzzle.metadata)}
        )
        for puzzle in result.per_puzzle
    ]
    return result.model_copy(update={"per_puzzle": puzzle_results})


def _is_result_file(path: Path) -> bool:
    try:
        read_result(path)
    except GapgenError:
        return False
    return True
