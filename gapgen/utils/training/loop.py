"""A resumable training loop that skips steps with a non-finite loss or gradient."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import torch
from diffusers.models.modeling_utils import ModelMixin
from tqdm import tqdm

from gapgen.errors import GapgenError
from gapgen.utils.progress import create_progress_bar, logger
from gapgen.utils.training.checkpoints import CheckpointStore
from gapgen.utils.training.distributed import ProcessGroup

CHECKPOINT_SECONDS = 120
"""The maximum interval between checkpoints."""

_MAX_CONSECUTIVE_SKIPS = 20
_LOSS_SMOOTHING_STEPS = 100


class TrainingMonitor(Protocol):
    """Observes a run on rank 0, and writes the files that are committed with the weights."""

    def start_run(self, model_directory: Path, completed_steps: int) -> None:
        """Discard whatever was recorded after `completed_steps`, and prepare to write files."""

    def record_step(self, completed_steps: int, loss: float | None) -> bool:
        """Record a step, whose `loss` is None if it was skipped. Return True for a checkpoint."""
        ...

    def write_logs(self) -> None:
        """Write everything that a resumed run needs. This precedes each checkpoint."""

    def finish_run(self) -> None:
        """Write the final files."""

    def close(self) -> None:
        """Close all files, whether or not the run has finished."""


@dataclass
class Trainer:
    """The model, optimiser and callbacks of one training run.

    `loss` and `learning_rate` must be deterministic for each step index, so that a resumed run
    produces the same weights as an uninterrupted run.
    """

    network: ModelMixin
    optimiser: torch.optim.Optimizer
    steps: int
    """The total number of steps."""
    loss: Callable[[int], torch.Tensor]
    """Returns the scalar loss for a step index. The losses of all ranks are summed."""
    learning_rate: Callable[[int], float]
    """Returns the learning rate for a step index."""
    clip: float = float("inf")
    """The maximum norm of the gradient."""
    on_step: Callable[[int, int, float], None] | None = None
    """Called after each update with the completed steps, the total steps and the loss."""
    monitor: TrainingMonitor | None = None
    """Must be None on every rank but 0."""
    processes: ProcessGroup = field(default_factory=ProcessGroup)

    def run_training(self, checkpoints: CheckpointStore, record: dict[str, Any]) -> int:
        """Resume from any checkpoint, save the final model, and return the number of steps run.

        Raises:
            GapgenError: Training diverged, or the device ran out of memory.
        """
        with ExitStack() as stack:
            self.processes.run_on_main(
                lambda: stack.enter_context(checkpoints.staging.acquire_lock())
            )
            first_step = self._restore_state(checkpoints, record)
            if self.monitor:
                self.monitor.start_run(checkpoints.staging.content_directory, first_step)
                stack.callback(self.monitor.close)
            self._run_steps(first_step, checkpoints)
            self._validate_weights(self.steps, checkpoints)
            self.processes.run_on_main(lambda: self._save_output(checkpoints, record))
        return self.steps - first_step

    def _restore_state(self, checkpoints: CheckpointStore, record: dict[str, Any]) -> int:
        """Load rank 0's checkpoint on every rank, and return the number of completed steps."""
        checkpoint = self.processes.run_on_main(lambda: checkpoints.open_run(record))
        if checkpoint is None:
            return 0
        return checkpoints.restore_checkpoint(checkpoint, self.network, self.optimiser)

    def _save_output(self, checkpoints: CheckpointStore, record: dict[str, Any]) -> None:
        if self.monitor:
            self.monitor.finish_run()
        checkpoints.save_final_model(record, self.network)

    def _run_steps(self, first_step: int, checkpoints: CheckpointStore) -> None:
        last_checkpoint_time = time.monotonic()
        smoothed_loss = 0.0
        consecutive_skips = 0
        with self._create_progress_bar(first_step) as progress_bar:
            for step in range(first_step, self.steps):
                loss = self._run_step(step)
                progress_bar.update()
                needs_checkpoint = bool(self.monitor and self.monitor.record_step(step + 1, loss))
                if loss is None:
                    consecutive_skips += 1
                    if consecutive_skips == min(_MAX_CONSECUTIVE_SKIPS, self.steps):
                        raise _create_divergence_error(step, checkpoints)
                    logger.info(f"Skipping step {step}: its loss or gradient is not finite.")
                    continue
                consecutive_skips = 0
                averaged_steps = min(step - first_step + 1, _LOSS_SMOOTHING_STEPS)
                smoothed_loss += (loss - smoothed_loss) / averaged_steps
                progress_bar.set_postfix_str(f"loss {smoothed_loss:.3f}", refresh=False)
                needs_checkpoint |= time.monotonic() - last_checkpoint_time >= CHECKPOINT_SECONDS
                if needs_checkpoint and self.processes.is_main:
                    self._save_checkpoint(step, checkpoints)
                    last_checkpoint_time = time.monotonic()
                if self.on_step:
                    self.on_step(step + 1, self.steps, loss)

    def _create_progress_bar(self, first_step: int) -> tqdm[Any]:
        if not self.processes.is_main:
            return tqdm(disable=True)
        return create_progress_bar("Training", self.steps, "steps", first_step)

    def _save_checkpoint(self, step: int, checkpoints: CheckpointStore) -> None:
        self._validate_weights(step, checkpoints)
        if self.monitor:
            self.monitor.write_logs()
        checkpoints.save_checkpoint(self.network, self.optimiser, step + 1)

    def _run_step(self, step: int) -> float | None:
        """Update the weights and return the loss.

        If the loss or the gradient is not finite, leave the network unchanged and return None.
        """
        saved_buffers = [buffer.clone() for buffer in self.network.buffers()]
        self.optimiser.zero_grad()
        try:
            loss = self.loss(step)
            loss.backward()
        except torch.OutOfMemoryError, MemoryError:
            # A checkpoint of an earlier step would not match a run with another batch size.
            advice = "a smaller batch and another --out" if step else "a smaller batch"
            raise GapgenError(
                f"The device ran out of memory at step {step}. Run the command again with {advice}."
            ) from None
        loss = self.processes.reduce_step(self.network, loss)
        gradient_norm = torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.clip)
        if not (loss.detach() + gradient_norm).isfinite():
            # The forward pass has updated buffers such as batch normalisation statistics.
            for buffer, saved_buffer in zip(self.network.buffers(), saved_buffers, strict=True):
                buffer.copy_(saved_buffer)
            return None
        self.optimiser.param_groups[0]["lr"] = self.learning_rate(step)
        self.optimiser.step()
        return loss.item()

    def _validate_weights(self, step: int, checkpoints: CheckpointStore) -> None:
        if not all(parameter.isfinite().all() for parameter in self.network.parameters()):
            raise _create_divergence_error(step, checkpoints)


def _create_divergence_error(step: int, checkpoints: CheckpointStore) -> GapgenError:
    message = f"Training diverged at step {step}. Lower the learning rate."
    if checkpoints.checkpoint_path.exists():
        message += f" The last finite checkpoint is kept in {checkpoints.staging.root_directory}."
    return GapgenError(message)
