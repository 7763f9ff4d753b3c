"""The comparison of solved puzzles with real ones: a shipped table, or an imported dataset.

`python -m gapgen.validation.real_puzzles DATASET` regenerates the shipped table.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from gapgen.dataset.manifest import read_manifest
from gapgen.dataset.reader import read_rows
from gapgen.dataset.schema import decode_row
from gapgen.errors import UsageError
from gapgen.images.fragments import fit_mask
from gapgen.utils.files import write_file
from gapgen.validation.results import AssemblyResults, AssemblyStatistic
from gapgen.validation.sampling import SEED, SampledPuzzle
from gapgen.validation.shapes.assemblies import ASSEMBLY_STATISTICS, measure_assembly
from gapgen.validation.shapes.features import MASK_SIZE, measure_features
from gapgen.validation.shapes.statistics import compute_mean_auc_score

TABLE_PATH = Path(__file__).with_name("repair-puzzles.json")

_MIN_CLASSIFIER_PUZZLES = 20
_MAX_LOG_SIZE_RATIO = 0.25  # between the piece counts of two matched puzzles
_DRAW_COUNT = 3

type _MeasurementTable = dict[str, dict[str, list]]
"""The stored form: the "figures" and "features" of each puzzle, by puzzle name."""


@dataclass(frozen=True)
class RealPuzzles:
    """The measurements of a set of real puzzles.

    Attributes:
        description: A few sentences about the set, for the report.
        figures: One row for each puzzle, from `measure_assembly`.
        piece_features: For each puzzle, the shape features of its pieces.
    """

    description: str
    figures: np.ndarray
    piece_features: list[np.ndarray]

    @classmethod
    def from_table(cls, table: _MeasurementTable, description: str) -> Self:
        return cls(
            description=description,
            figures=np.array([entry["figures"] for entry in table.values()]),
            piece_features=[np.array(entry["features"]) for entry in table.values()],
        )


def load_shipped_puzzles() -> RealPuzzles:
    """Load the shipped measurements of the RePAIR puzzles."""
    description = (
        "The real puzzles are small ones of the RePAIR dataset (Tsesmelis et al., NeurIPS 2024). "
        "The loose fracture was fitted to them, so this is a check of fit."
    )
    return RealPuzzles.from_table(json.loads(TABLE_PATH.read_bytes()), description)


def measure_real_puzzles(dataset_directory: Path) -> RealPuzzles:
    """Measure the puzzles of a dataset whose pieces mate."""
    description = "The real puzzles are those given with --reference."
    return RealPuzzles.from_table(_create_measurement_table(dataset_directory), description)


def compare_assemblies(
    sampled_puzzles: Sequence[SampledPuzzle], real_puzzles: RealPuzzles
) -> AssemblyResults | None:
    """Compare each real puzzle with the sampled puzzles that are closest to it in piece count.

    Return None if the sampled pieces do not mate, or no piece counts are similar.
    """
    puzzles = [puzzle for puzzle in sampled_puzzles if puzzle.assembly_measurements is not None]
    if not puzzles:
        return None
    measurements = np.array([puzzle.assembly_measurements for puzzle in puzzles])
    is_match = _match_piece_counts(real_puzzles.figures[:, 0], measurements[:, 0])
    real_indices = np.flatnonzero(is_match.any(axis=1))
    if not len(real_indices):
        return None
    is_match = is_match[real_indices]
    matched_puzzle_count = int(is_match.any(axis=0).sum())

    statistics = measurements[:, 1:]
    real_statistics = real_puzzles.figures[real_indices, 1:]
    # Every real puzzle has the same weight, which is divided equally among its matches.
    weights = (is_match / is_match.sum(axis=1, keepdims=True)).mean(axis=0)
    means = weights @ statistics
    real_means = real_statistics.mean(axis=0)

    assembly_auc = None
    piece_auc = None
    if min(len(real_indices), matched_puzzle_count) >= _MIN_CLASSIFIER_PUZZLES:
        rng = np.random.default_rng(SEED)
        draws = [_draw_matches(is_match, rng) for _ in range(_DRAW_COUNT)]
        assembly_auc = compute_mean_auc_score([statistics[draw] for draw in draws], real_statistics)
        piece_auc = compute_mean_auc_score(
            [np.concatenate([puzzles[index].features for index in draw]) for draw in draws],
            np.concatenate([real_puzzles.piece_features[index] for index in real_indices]),
        )

    return AssemblyResults(
        puzzles=matched_puzzle_count,
        real_puzzles=len(real_indices),
        reference=real_puzzles.description,
        figures=[
            AssemblyStatistic(name=name, mean=mean, real_mean=real_mean)
            for name, mean, real_mean in zip(ASSEMBLY_STATISTICS, means, real_means, strict=True)
        ],
        auc=assembly_auc,
        auc_pieces=piece_auc,
    )


def _match_piece_counts(real_counts: np.ndarray, sampled_counts: np.ndarray) -> np.ndarray:
    """Return a boolean (real, sampled) matrix that marks each real puzzle's closest matches."""
    log_ratios = np.abs(np.log(real_counts[:, None] / sampled_counts))
    is_closest = log_ratios == log_ratios.min(axis=1, keepdims=True)
    return is_closest & (log_ratios <= _MAX_LOG_SIZE_RATIO)


def _draw_matches(is_match: np.ndarray, rng: np.random.Generator) -> list[int]:
    """Draw the index of one matching sampled puzzle for each real puzzle, while any remain.

    The draw is without replacement, because a classifier would detect duplicates.
    """
    drawn_indices: list[int] = []
    for match_row in is_match:
        available_indices = np.setdiff1d(np.flatnonzero(match_row), drawn_indices)
        if len(available_indices):
            drawn_indices.append(int(rng.choice(available_indices)))
    return drawn_indices


def _create_measurement_table(dataset_directory: Path) -> _MeasurementTable:
    manifest = read_manifest(dataset_directory)
    if not manifest.spec.mating:
        raise UsageError(
            f"A reference dataset must have mating pieces, but those of {dataset_directory} do "
            "not mate. Pass a dataset of real puzzles from `gapgen import`."
        )
    table = {}
    for row_index, row in enumerate(read_rows(dataset_directory, manifest.shards)):
        puzzle = decode_row(row)
        masks = puzzle.pieces[..., 3] > 0
        table[f"{row_index} {puzzle.source_id}"] = {
            "figures": measure_assembly(puzzle).round(5).tolist(),
            "features": [
                measure_features(fit_mask(mask, MASK_SIZE)).round(4).tolist() for mask in masks
            ],
        }
    return table


def write_puzzle_table(dataset: Path, /) -> None:
    """Measure real puzzles, and write the table that gapgen ships.

    Args:
        dataset: The directory of a dataset from `gapgen import`.
    """
    table = _create_measurement_table(dataset)
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in table.items()]
    write_file(TABLE_PATH, "{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    import cyclopts

    cyclopts.run(write_puzzle_table)
