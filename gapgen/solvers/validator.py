"""Validation of a solver during training, on a fixed set of puzzles from held-out artworks."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import batched

import numpy as np
from threadpoolctl import threadpool_limits

from gapgen.errors import GapgenError
from gapgen.metrics.counts import Count, Counts, compute_metric_values, pool_counts
from gapgen.metrics.scorer import STRICT_RULE, PuzzleScorer
from gapgen.prediction import validate_solution
from gapgen.puzzle import Puzzle
from gapgen.solvers.batches import BatchSource
from gapgen.solvers.interface import Task
from gapgen.solvers.learned import LearnedSolver
from gapgen.spec import Spec
from gapgen.utils.plugins import is_builtin_class
from gapgen.utils.progress import logger
from gapgen.utils.training.devices import enable_autocast, fork_torch_rng

_DEFAULT_VALIDATION_COUNT = 10
_MIN_DEFAULT_INTERVAL = 100
_TRAINING_PUZZLES_PER_VALIDATION_PUZZLE = 50
_MAX_DEFAULT_PUZZLE_COUNT = 64


def get_default_interval(step_count: int) -> int:
    """Return the number of steps between validations if `eval_every` is not given."""
    return max(_MIN_DEFAULT_INTERVAL, math.ceil(step_count / _DEFAULT_VALIDATION_COUNT))


def get_default_puzzle_count(training_puzzle_count: int) -> int:
    """Return a size for the validation set that keeps validation cheap in a short run."""
    puzzle_count = math.ceil(training_puzzle_count / _TRAINING_PUZZLES_PER_VALIDATION_PUZZLE)
    return min(puzzle_count, _MAX_DEFAULT_PUZZLE_COUNT)


@dataclass(frozen=True)
class Validator:
    """Computes the validation loss, and the strict scores that `evaluate` reports.

    Attributes:
        batches: The validation split.
        interval: The number of steps between validations.
        puzzle_count: The number of puzzles, from the start of `batches`.
        batch_size: The maximum number of puzzles in one call of the solver's `loss`.
    """

    batches: BatchSource
    interval: int
    puzzle_count: int
    batch_size: int

    def validate_model(self, model: LearnedSolver) -> dict[str, float]:
        """Return `val_loss`, and a `val_*` entry for each metric if `model` solves the puzzles."""
        with _isolate_evaluation(model):
            metrics = {"loss": self._compute_loss(model)}
            try:
                if math.isfinite(metrics["loss"]):  # A search can fail on non-finite outputs.
                    metrics |= self._compute_scores(model)
            except NotImplementedError:
                pass  # Training requires only `loss`.
            except GapgenError as error:
                logger.warning(f"Validation has a loss but no scores: {error}")
        return {f"val_{name}": value for name, value in metrics.items()}

    @cached_property
    def _puzzle_batches(self) -> list[list[Puzzle]]:
        chunks = batched(range(self.puzzle_count), self.batch_size, strict=False)
        return [
            self.batches.get_batch(batch_index, self.batch_size, range(len(chunk)))
            for batch_index, chunk in enumerate(chunks)
        ]

    def _compute_loss(self, model: LearnedSolver) -> float:
        total_loss = 0.0
        for puzzles in self._puzzle_batches:
            # Autograd stays enabled, because a loss may contain a gradient penalty.
            with enable_autocast(model.device):
                total_loss += model.loss(deepcopy(puzzles)).item() * len(puzzles)
        return total_loss / self.puzzle_count

    def _compute_scores(self, model: LearnedSolver) -> dict[str, float]:
        rng = np.random.default_rng(0)
        with threadpool_limits(1 if is_builtin_class(type(model)) else None):  # as in `solve`
            puzzle_counts = [
                _count_metrics(model, puzzle, self.batches.get_spec(batch_index), rng)
                for batch_index, puzzles in enumerate(self._puzzle_batches)
                for puzzle in puzzles
            ]
        # The recipes of a mix can have different metrics.
        zero_counts = {metric: Count(0, 0) for counts in puzzle_counts for metric in counts}
        return compute_metric_values(
            pool_counts([zero_counts | counts for counts in puzzle_counts])
        )


def _count_metrics(
    model: LearnedSolver, puzzle: Puzzle, spec: Spec, rng: np.random.Generator
) -> Counts:
    output = model.solve(Task.from_puzzle(puzzle, spec), rng)
    solution = validate_solution(output, puzzle, "The solver's output")
    return PuzzleScorer(puzzle, spec).count_metrics(solution)[STRICT_RULE]


@contextmanager
def _isolate_evaluation(model: LearnedSolver) -> Iterator[None]:
    """Enter evaluation mode with a fixed seed, then restore modes, buffers and random states."""
    training_modes = [(module, module.training) for module in model.modules()]
    saved_buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        with fork_torch_rng(model.device, seed=0):
            model.eval()
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for module, is_training in training_modes:
            module.training = is_training
        for name, saved_buffer in saved_buffers.items():
            model.get_buffer(name).data.copy_(saved_buffer)
