"""Loading training batches in worker processes, ahead of the steps that use them."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path

import cloudpickle

from gapgen.puzzle import Puzzle
from gapgen.solvers.batches import REUSE_BLOCK_SIZE, BatchSource
from gapgen.utils.executors import open_process_pool


class BatchLoader(ExitStack):
    """A context manager that returns the batches of consecutive steps.

    Args:
        batches: The training data.
        step_count: The total number of steps.
        batch_size: The number of puzzles in a step, over all ranks.
        share: The indices of the puzzles in each batch that this rank needs.
        workers: The number of processes. With 1, batches are loaded in this process on demand.
    """

    def __init__(
        self, batches: BatchSource, step_count: int, batch_size: int, share: range, workers: int
    ) -> None:
        super().__init__()
        self._batches = batches
        self._step_count = step_count
        self._batch_size = batch_size
        self._share = share
        self._worker_count = workers
        self._iterator: Iterator[list[Puzzle]] | None = None

    def load_batch(self, step: int) -> list[Puzzle]:
        """Return the puzzles of `step`, which must follow the step of the previous call, if any."""
        if self._iterator is None:
            self._iterator = self._iterate_batches(range(step, self._step_count))
        return next(self._iterator)

    def _iterate_batches(self, steps: range) -> Iterator[list[Puzzle]]:
        reuse_count = self._batches.reuse_count

        def is_first_use(step: int) -> bool:
            is_first_pass = step // REUSE_BLOCK_SIZE % reuse_count == 0
            return is_first_pass or step - REUSE_BLOCK_SIZE < steps.start

        new_batches = self._load_in_order(filter(is_first_use, steps))
        if reuse_count == 1:
            yield from new_batches
            return
        block: dict[int, list[Puzzle]] = {}
        for step in steps:
            if is_first_use(step):
                block[step % REUSE_BLOCK_SIZE] = next(new_batches)
            yield block[step % REUSE_BLOCK_SIZE]

    def _load_in_order(self, steps: Iterator[int]) -> Iterator[list[Puzzle]]:
        if self._worker_count == 1:
            return (self._batches.get_batch(step, self._batch_size, self._share) for step in steps)
        # The source lists every artwork, so each worker reads it once, instead of once per task.
        source_path = Path(self.enter_context(tempfile.TemporaryDirectory())) / "batches.pickle"
        source_path.write_bytes(cloudpickle.dumps(self._batches))
        pool = self.enter_context(open_process_pool(self._worker_count))
        return pool.map(partial(_load_in_worker, source_path, self._batch_size, self._share), steps)


def _load_in_worker(source_path: Path, batch_size: int, share: range, step: int) -> list[Puzzle]:
    return _read_batch_source(source_path).get_batch(step, batch_size, share)


@lru_cache(maxsize=1)
def _read_batch_source(path: Path) -> BatchSource:
    return cloudpickle.loads(path.read_bytes())
