"""Data-parallel training in the processes that `accelerate launch` or `torchrun` starts.

Gradients are reduced explicitly. `DistributedDataParallel` would require every loss to be computed
in `forward`.
"""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from accelerate import PartialState
from torch import distributed

from gapgen.errors import GapgenError, UsageError

# The other ranks wait while rank 0 downloads images, fingerprints them, or validates.
_COLLECTIVE_TIMEOUT = timedelta(hours=12)


@dataclass(frozen=True)
class ProcessGroup:
    """The processes of one training run. Every rank must call the same methods in the same order.

    Attributes:
        rank: The index of this process. Only rank 0 accesses the output directory.
        size: The number of processes.
    """

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def get_batch_share(self, batch_size: int) -> range:
        """Return the indices of the items in a batch that this rank processes."""
        return range(self.rank, batch_size, self.size)

    def run_on_main[T](self, function: Callable[[], T]) -> T:
        """Call `function` on rank 0, and return its result or raise its error on every rank."""
        if self.size == 1:
            return function()
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome = [function()]
            except GapgenError as error:
                outcome = [error]
        distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], GapgenError):
            raise outcome[0]
        return outcome[0]

    @contextmanager
    def run_main_first(self) -> Iterator[None]:
        """Run the block on rank 0 before the other ranks, which then find its cached files."""
        if not self.is_main:
            distributed.barrier()
        try:
            yield
        finally:
            if self.is_main and self.size > 1:
                distributed.barrier()

    @torch.no_grad()
    def reduce_step(self, network: torch.nn.Module, loss: torch.Tensor) -> torch.Tensor:
        """Sum the gradients over the ranks, copy rank 0's buffers, and return the summed `loss`.

        A parameter that has no gradient on any rank keeps none, as in a single process.
        """
        if self.size == 1:
            return loss
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        usage_flags = [parameter.grad is not None for parameter in parameters]
        gradients = [
            torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            for parameter in parameters
        ]
        tensors = [loss, loss.new_tensor(usage_flags), *gradients]
        flat_values = torch.cat([tensor.flatten() for tensor in tensors])
        distributed.all_reduce(flat_values)
        total_loss, usage_counts, *sums = flat_values.split([tensor.numel() for tensor in tensors])
        for parameter, gradient, gradient_sum, usage_count in zip(
            parameters, gradients, sums, usage_counts.tolist(), strict=True
        ):
            if usage_count:
                parameter.grad = gradient.copy_(gradient_sum.view(gradient.shape))
        for buffer in network.buffers():
            main_buffer = buffer.contiguous()
            distributed.broadcast(main_buffer, src=0)
            buffer.copy_(main_buffer)
        return total_loss[0]


def join_process_group(device: torch.device) -> tuple[ProcessGroup, torch.device]:
    """Return the launcher's process group, and this rank's device of the type of `device`.

    Raises:
        UsageError: Several processes were launched, and `device` names one specific GPU.
    """
    # `PartialState` is a global singleton, which a run without a launcher must not initialise.
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return ProcessGroup(), device
    if str(device) not in ("cpu", "cuda"):
        raise UsageError(
            f"Distributed training requires device='cpu' or 'cuda', got {str(device)!r}. "
            "Select GPUs with `accelerate launch --gpu_ids`."
        )
    state = PartialState(cpu=device.type == "cpu", timeout=_COLLECTIVE_TIMEOUT)
    atexit.register(state.destroy_process_group)
    return ProcessGroup(state.process_index, state.num_processes), state.device
