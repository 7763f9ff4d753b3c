"""Shortcut probes, which try to predict a label from a cue that should be independent of it.

Each classifier is trained on half of the puzzles and evaluated on the other half.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom
from sklearn.ensemble import ExtraTreesClassifier

from gapgen.spec import Spec
from gapgen.validation.results import Probe
from gapgen.validation.sampling import SEED, SampledPuzzle
from gapgen.validation.scan import ScanResult
from gapgen.validation.shortcuts.lattice import ARTIFACT_CUES, LOOSE_GRID_SIZE, LatticeResult

SIGNIFICANCE_LEVEL = 1e-6

# A probe's accuracy limit is the lower of chance * factor and chance + margin.
_LIMIT_FACTOR = 1.5
_LIMIT_MARGIN = 0.1
_MIN_PUZZLE_COUNT = 10
_MIN_PREDICTION_COUNT = 40
_MIN_ARTWORK_COUNT = 4
_MAX_ORDER_PROBE_PIECES = 500_000
_TREE_COUNT = 40
# The cells of a column are predicted from one phase estimate, so their errors are correlated.
_CELLS_PER_INDEPENDENT_TRIAL = 1.5

_NO_LABEL = -1
_PADDING_POSITION = -2  # -1 is the position of a distractor

type _Classifier = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Takes training inputs, training labels and test inputs, and returns the predicted labels."""


@dataclass(frozen=True)
class _Target:
    """A label that a probe tries to predict."""

    name: str
    class_count: int
    labels: np.ndarray
    """The class indices, with shape (puzzles, pieces). Negative where a piece has no label."""


def run_probes(scan: ScanResult, spec: Spec) -> list[Probe]:
    """Run every probe whose label exists in a dataset with `spec`."""
    return [
        *run_order_probes([row.positions for row in scan.valid_rows], spec),
        *run_piece_probes(scan.sampled_puzzles, spec),
        *run_lattice_probes(scan.lattice_results, spec),
    ]


def run_order_probes(puzzle_positions: Sequence[np.ndarray], spec: Spec) -> list[Probe]:
    """Predict labels from each piece's index, given `get_position_labels` for each puzzle."""
    stride = 1 + sum(map(len, puzzle_positions)) // _MAX_ORDER_PROBE_PIECES
    positions = _stack_with_padding(puzzle_positions[::stride], _PADDING_POSITION)
    piece_indices = np.broadcast_to(np.arange(positions.shape[1]), positions.shape)
    targets = []
    if spec.grid:
        targets.append(_create_cell_target(positions, spec))
    # If the piece count varies, a high index legitimately makes a distractor less likely.
    if spec.distractors != 0 and spec.piece_count:
        targets.append(_create_distractor_target(positions))
    return [
        _run_probe("place in the list", piece_indices, target, _predict_most_frequent_label)
        for target in targets
    ]


def run_piece_probes(puzzles: Sequence[SampledPuzzle], spec: Spec) -> list[Probe]:
    """Predict labels from the shape, framing and blur of single pieces."""
    positions = _stack_with_padding([puzzle.positions for puzzle in puzzles], _PADDING_POSITION)
    angles = _stack_with_padding([puzzle.rotations for puzzle in puzzles], _NO_LABEL)

    cues_and_targets = []
    if spec.grid:
        cues_and_targets.append(("shape", _create_cell_target(positions, spec)))
    if min(spec.rows, spec.grid) > 2:  # in a smaller grid, every cell is on the border
        cues_and_targets.append(("shape", _create_border_target(positions, spec)))
    if spec.distractors != 0:
        cues_and_targets.append(("shape", _create_distractor_target(positions)))
    if spec.rotate != "none":
        quadrant_target = _create_angle_target("quarter turn", angles, bin_width=90, class_count=4)
        cues_and_targets += [(cue_name, quadrant_target) for cue_name in ("shape", "blur")]
    if spec.rotate == "free":
        # Class 0 is closer to an axis, and class 1 is closer to a diagonal.
        tilt_target = _create_angle_target("tilt", angles, bin_width=45, class_count=2)
        cues_and_targets += [(cue_name, tilt_target) for cue_name in ("shape", "frame", "blur")]

    probes = []
    for cue_name, target in cues_and_targets:
        inputs = _stack_with_padding([puzzle.cues[cue_name] for puzzle in puzzles], 0)
        probes.append(_run_probe(cue_name, inputs, target, _predict_with_extra_trees))
    return probes


def run_lattice_probes(results: Sequence[LatticeResult], spec: Spec) -> list[Probe]:
    """Evaluate the cell predictions of `analyse_lattice`, with one probe for each cue."""
    excluded_count = sum(result.is_correct_by_cue is None for result in results)
    detail_suffix = ""
    if excluded_count:
        detail_suffix = f"; {excluded_count:,} puzzles of regular patterns are left out"

    probes = []
    for cue_name in ARTIFACT_CUES:
        outcomes_by_artwork = defaultdict(list)
        for source_id, is_correct_by_cue in results:
            if is_correct_by_cue is not None:
                outcomes_by_artwork[source_id].append(is_correct_by_cue[cue_name])
        probe = _run_lattice_probe(cue_name, list(outcomes_by_artwork.values()), spec)
        probes.append(probe.model_copy(update={"detail": probe.detail + detail_suffix}))
    return probes


def _run_lattice_probe(
    cue_name: str, artwork_outcomes: list[list[np.ndarray]], spec: Spec
) -> Probe:
    """Evaluate one cue, given whether each cell of each puzzle of each artwork was correct."""
    name = f"Guessing cell from traces of {cue_name}"
    # The puzzles of one artwork share its lattice, so together they count as one puzzle.
    cell_count = sum(max(map(len, outcomes)) for outcomes in artwork_outcomes)
    if len(artwork_outcomes) < _MIN_ARTWORK_COUNT or cell_count < _MIN_PREDICTION_COUNT:
        detail = f"needs {_MIN_PREDICTION_COUNT} cells of {_MIN_ARTWORK_COUNT} artworks"
        return Probe(name=name, status="not checked", detail=detail)
    return _evaluate_predictions(
        name,
        is_correct=np.concatenate([np.concatenate(outcomes) for outcomes in artwork_outcomes]),
        trial_count=round(cell_count / _CELLS_PER_INDEPENDENT_TRIAL),
        class_count=spec.cells or LOOSE_GRID_SIZE**2,
    )


def _create_cell_target(positions: np.ndarray, spec: Spec) -> _Target:
    return _Target("cell", spec.cells, positions)


def _create_border_target(positions: np.ndarray, spec: Spec) -> _Target:
    rows, columns = np.divmod(positions, spec.grid)
    is_border = np.isin(rows, (0, spec.rows - 1)) | np.isin(columns, (0, spec.grid - 1))
    return _Target("border", 2, np.where(positions < 0, _NO_LABEL, is_border))


def _create_distractor_target(positions: np.ndarray) -> _Target:
    labels = np.where(positions == _PADDING_POSITION, _NO_LABEL, positions < 0)
    return _Target("distractor", 2, labels)


def _create_angle_target(
    name: str, angles: np.ndarray, bin_width: int, class_count: int
) -> _Target:
    """Label each angle with the nearest multiple of `bin_width` degrees, modulo `class_count`."""
    bins = (angles + bin_width / 2) // bin_width % class_count
    return _Target(name, class_count, np.where(angles < 0, _NO_LABEL, bins).astype(int))


def _stack_with_padding(arrays: Sequence[np.ndarray], fill_value: int) -> np.ndarray:
    """Stack `arrays`, after padding their first axes to the same length with `fill_value`."""
    if not arrays:
        return np.empty((0, 0), int)
    max_length = max(map(len, arrays))
    stacked = np.full((len(arrays), max_length, *arrays[0].shape[1:]), fill_value, arrays[0].dtype)
    for row, values in zip(stacked, arrays, strict=True):
        row[: len(values)] = values
    return stacked


def _run_probe(cue_name: str, inputs: np.ndarray, target: _Target, classify: _Classifier) -> Probe:
    """Train and evaluate `classify` on `inputs`, whose leading axes are (puzzles, pieces)."""
    name = f"Guessing {target.name} from {cue_name}"
    labels = target.labels
    if len(labels) < _MIN_PUZZLE_COUNT:
        return Probe(name=name, status="not checked", detail=f"needs {_MIN_PUZZLE_COUNT} puzzles")

    rng = np.random.default_rng(SEED)
    is_held_out = (rng.permutation(len(labels)) % 2 == 0)[:, None]
    is_train = (labels >= 0) & ~is_held_out
    is_test = (labels >= 0) & is_held_out
    if target.class_count == 2:
        is_train = _balance_classes(labels, is_train, rng)
        is_test = _balance_classes(labels, is_test, rng)
    test_count = int(is_test.sum())
    if not is_train.any() or test_count < _MIN_PREDICTION_COUNT:
        detail = f"needs {_MIN_PREDICTION_COUNT} held-out pieces"
        return Probe(name=name, status="not checked", detail=detail)

    predictions = classify(inputs[is_train], labels[is_train], inputs[is_test])
    return _evaluate_predictions(
        name,
        is_correct=predictions == labels[is_test],
        trial_count=test_count,
        class_count=target.class_count,
    )


def _evaluate_predictions(
    name: str, *, is_correct: np.ndarray, trial_count: int, class_count: int
) -> Probe:
    """Return a probe that fails if the accuracy is both at its limit or above, and significant.

    `trial_count` is the number of independent trials that `is_correct` is equivalent to.
    """
    accuracy = is_correct.mean()
    chance = 1 / class_count
    limit = min(_LIMIT_FACTOR * chance, chance + _LIMIT_MARGIN)
    success_count = round(accuracy * trial_count)
    p_value = float(binom.sf(success_count - 1, trial_count, chance))
    is_significant = p_value < SIGNIFICANCE_LEVEL

    detail = f"{accuracy:.1%} right of {len(is_correct):,}; chance {chance:.1%}, limit {limit:.1%}"
    if accuracy >= limit and not is_significant:
        detail += f"; not significant (p = {p_value:.1g})"
    return Probe(
        name=name,
        status="failed" if accuracy >= limit and is_significant else "passed",
        detail=detail,
        accuracy=accuracy,
        chance=chance,
        limit=limit,
        p_value=p_value,
        pieces=len(is_correct),
    )


def _balance_classes(
    labels: np.ndarray, is_selected: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return `is_selected` with the larger of two classes undersampled, so that chance is 0.5."""
    class_indices = [np.flatnonzero(is_selected & (labels == label)) for label in (0, 1)]
    class_size = min(map(len, class_indices))
    is_kept = np.zeros(labels.size, bool)
    for indices in class_indices:
        is_kept[rng.permutation(indices)[:class_size]] = True
    return is_kept.reshape(labels.shape)


def _predict_most_frequent_label(
    train_indices: np.ndarray, train_labels: np.ndarray, test_indices: np.ndarray
) -> np.ndarray:
    """Predict, for each piece index, the label that it has most often in the training set."""
    index_count = max(train_indices.max(), test_indices.max()) + 1
    label_counts = np.zeros((index_count, train_labels.max() + 1), int)
    np.add.at(label_counts, (train_indices, train_labels), 1)
    return label_counts.argmax(axis=1)[test_indices]


def _predict_with_extra_trees(
    train_inputs: np.ndarray, train_labels: np.ndarray, test_inputs: np.ndarray
) -> np.ndarray:
    classifier = ExtraTreesClassifier(
        _TREE_COUNT, min_samples_leaf=4, max_features=0.3, random_state=SEED
    )
    # scikit-learn warns that many classes with few samples each suggest a regression problem.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return classifier.fit(train_inputs, train_labels).predict(test_inputs)
