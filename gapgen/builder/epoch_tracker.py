"""The epoch of an endless dataset, shared with its DataLoader workers."""

import os
import traceback
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader, get_worker_info

_REMEDY = (
    "Call set_epoch(epoch) on the dataset before each pass, on every rank: in Lightning from "
    "on_train_epoch_start, and in Hugging Face Trainer from a callback's on_epoch_begin."
)


class EpochTracker:
    """Counts how often DataLoaders read each index, to advance its epoch or report a repeat.

    The state is in shared memory, so that it outlives workers and reaches persistent ones.
    """

    def __init__(self, item_count: int) -> None:
        self._epoch = torch.zeros((), dtype=torch.int64)
        self._is_epoch_explicit = torch.tensor(False)
        self._has_warned = torch.tensor(False)
        self._read_counts = torch.zeros(item_count, dtype=torch.int32)
        self._is_parent_distributed = False
        self._share_state()

    @property
    def epoch(self) -> int:
        return int(self._epoch)

    def set_epoch(self, epoch: int) -> None:
        """Select `epoch` for all indices, and stop advancing automatically."""
        self._epoch.fill_(epoch)
        self._is_epoch_explicit.fill_(True)
        self._read_counts.zero_()

    def assign_epochs(self, indices: Sequence[int]) -> list[int]:
        """Record that a DataLoader reads a batch, and return the epoch of each of `indices`.

        Unless the epoch was set, it is the number of earlier reads of that index. A rank cannot
        count the reads of other ranks, so a distributed run requires `set_epoch`.
        """
        if self._is_epoch_explicit or self._is_distributed():
            for index in indices:
                self.record_read(index)
            return [self.epoch] * len(indices)

        epochs = [self._increment_read_count(index) for index in indices]
        if get_worker_info() is not None and self._has_partial_pass(max(epochs), len(indices)):
            self._warn_once(
                "A DataLoader with workers read only a part of EndlessPuzzles in one pass. The "
                "puzzles are new, but may depend on how many batches the workers prefetched."
            )
        return epochs

    def record_read(self, index: int) -> None:
        """Record that a DataLoader reads `index` in the current epoch, and warn about a repeat."""
        if self._increment_read_count(index) > 0:
            self._warn_once(
                f"A DataLoader read index {index} of EndlessPuzzles twice in epoch {self.epoch}, "
                "so puzzles are repeated."
            )

    def __getstate__(self) -> dict[str, Any]:
        """Tell a spawned worker, which has no process group, whether its parent has one."""
        return self.__dict__ | {"_is_parent_distributed": self._is_distributed()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Give a copy its own shared state. That of a spawned worker stays its parent's."""
        self.__dict__.update(state)
        self._share_state()

    def _share_state(self) -> None:
        for tensor in (self._epoch, self._is_epoch_explicit, self._has_warned, self._read_counts):
            tensor.share_memory_()

    def _increment_read_count(self, index: int) -> int:
        """Return the number of earlier reads of `index`."""
        read_count = int(self._read_counts[index])
        self._read_counts[index] = read_count + 1
        return read_count

    def _has_partial_pass(self, pass_count: int, batch_size: int) -> bool:
        """Return whether `pass_count` passes omitted more indices than `drop_last` can."""
        min_reads_per_pass = len(self._read_counts) - (batch_size - 1)
        return int(self._read_counts.sum()) - batch_size < pass_count * min_reads_per_pass

    def _is_distributed(self) -> bool:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_world_size() > 1
        return self._is_parent_distributed or os.environ.get("WORLD_SIZE", "1") != "1"

    def _warn_once(self, problem: str) -> None:
        if not self._has_warned:
            self._has_warned.fill_(True)
            warnings.warn(f"{problem} {_REMEDY}", stacklevel=2)


def is_called_by_data_loader() -> bool:
    """Return whether a DataLoader is fetching an item, in a worker or in this process."""
    return get_worker_info() is not None or any(
        frame.f_globals.get("__name__") == DataLoader.__module__
        for frame, _ in traceback.walk_stack(None)
    )
