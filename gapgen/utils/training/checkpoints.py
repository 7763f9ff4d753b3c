"""Checkpoints of a training run, which works in `<out>.partial` and creates `<out>` at the end."""

import json
import shutil
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from diffusers.models.modeling_utils import ModelMixin
from safetensors import SafetensorError

from gapgen.errors import GapgenError, UsageError
from gapgen.utils.files import write_file
from gapgen.utils.staging import StagingDirectory
from gapgen.utils.training.model_files import (
    CONFIG_FILENAME,
    TRAINING_RECORD_FILENAME,
    WEIGHTS_FILENAME,
)
from gapgen.utils.training.records import describe_record_changes


@dataclass(frozen=True)
class CheckpointStore:
    """Saves and restores the state of one training run, and writes its final model.

    A `record` identifies a run. See `gapgen.utils.training.records`.

    A checkpoint has the keys `model/<name>` for the network's state, `<index>/<name>` for the
    optimiser's state of each parameter, and `run/step`.
    """

    staging: StagingDirectory

    @classmethod
    def from_output(cls, out: Path | str) -> Self:
        return cls(StagingDirectory.from_output(out, ".partial"))

    @property
    def checkpoint_path(self) -> Path:
        return self.staging.work_directory / "checkpoint.safetensors"

    def is_finished(self, record: dict[str, Any]) -> bool:
        """Return whether the output directory already contains the model of `record`.

        Raises:
            UsageError: The output contains anything else.
        """
        directory = self.staging.output_directory
        if self.staging.is_read_only:  # `acquire_lock` reports this.
            return False
        if not directory.exists() or (directory.is_dir() and not any(directory.iterdir())):
            return False
        stored_record = _read_record(directory)
        if stored_record is None or not (directory / WEIGHTS_FILENAME).is_file():
            raise UsageError(
                f"{directory} already exists, and does not contain a trained model. "
                "Choose another --out."
            )
        if changes := describe_record_changes(stored_record, record):
            raise UsageError(
                f"{directory} already exists, and holds a model that was trained with other "
                f"settings, code or data: {'; '.join(changes)}. Delete it, or choose another --out."
            )
        return True

    def open_run(self, record: dict[str, Any]) -> bytes | None:
        """Return the checkpoint of `record`. If there is none, start a new run and return None.

        Raises:
            UsageError: The checkpoint belongs to a run with a different record.
        """
        content_directory = self.staging.content_directory
        if not self.checkpoint_path.exists():
            shutil.rmtree(content_directory, ignore_errors=True)
            record_json = json.dumps(record, indent=2) + "\n"
            write_file(content_directory / TRAINING_RECORD_FILENAME, record_json)
            return None
        if changes := describe_record_changes(_read_record(content_directory) or {}, record):
            raise UsageError(
                f"{self.staging.root_directory} holds an unfinished run with other settings, code "
                f"or data: {'; '.join(changes)}. Repeat the command that created it, delete it, or "
                "choose another --out."
            )
        return self.checkpoint_path.read_bytes()

    def restore_checkpoint(
        self, checkpoint: bytes, network: ModelMixin, optimiser: torch.optim.Optimizer
    ) -> int:
        """Load `checkpoint` into `network` and `optimiser`, and return the completed steps.

        Raises:
            GapgenError: The checkpoint is corrupt.
        """
        try:
            tensor_groups = _parse_tensor_groups(checkpoint)
            network.load_state_dict(tensor_groups["model"])
        except (SafetensorError, ValueError, RuntimeError) as error:
            raise GapgenError(
                f"{self.checkpoint_path} is damaged. Delete it to restart training from step 0."
            ) from error
        optimiser_state = {
            index: _match_memory_layout(tensor_groups[str(index)], parameter)
            for index, parameter in enumerate(network.parameters())
        }
        optimiser.load_state_dict(optimiser.state_dict() | {"state": optimiser_state})
        return int(tensor_groups["run"]["step"])

    def save_checkpoint(
        self, network: ModelMixin, optimiser: torch.optim.Optimizer, completed_steps: int
    ) -> None:
        tensors = {f"model/{name}": tensor for name, tensor in network.state_dict().items()}
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": tensor for name, tensor in state.items()}
        tensors["run/step"] = torch.tensor(completed_steps)
        cpu_tensors = {name: _copy_to_cpu(tensor) for name, tensor in tensors.items()}
        write_file(self.checkpoint_path, safetensors.torch.save(cpu_tensors))

    def save_final_model(self, record: dict[str, Any], network: ModelMixin) -> None:
        """Write `network`, and commit the output directory."""
        write_model(self.staging.content_directory, network)
        self.is_finished(record)  # This raises if the user added files during training.
        self.staging.commit_output()


def write_model(directory: Path, network: ModelMixin) -> None:
    """Write the exact state of `network` to `directory`, in the layout of `save_pretrained`."""
    weights = {name: _copy_to_cpu(tensor) for name, tensor in network.state_dict().items()}
    write_file(
        directory / WEIGHTS_FILENAME, safetensors.torch.save(weights, metadata={"format": "pt"})
    )
    write_file(directory / CONFIG_FILENAME, network.to_json_string())


def _read_record(directory: Path) -> dict[str, Any] | None:
    """Return the training record in `directory`, or None if it is missing or invalid."""
    try:
        return dict(json.loads((directory / TRAINING_RECORD_FILENAME).read_bytes()))
    except OSError, ValueError, TypeError:
        return None


def _parse_tensor_groups(checkpoint: bytes) -> dict[str, dict[str, torch.Tensor]]:
    """Return the tensors of a checkpoint, grouped by the part of the key before the slash."""
    tensor_groups: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    for key, tensor in safetensors.torch.load(checkpoint).items():
        group, name = key.split("/", 1)
        tensor_groups[group][name] = tensor
    return tensor_groups


def _match_memory_layout(
    state: dict[str, torch.Tensor], parameter: torch.Tensor
) -> dict[str, torch.Tensor]:
    """Give the non-scalar tensors the strides of `parameter`, as fused optimisers require."""
    return {
        name: torch.empty_like(parameter).copy_(tensor) if tensor.ndim else tensor
        for name, tensor in state.items()
    }


def _copy_to_cpu(tensor: torch.Tensor) -> torch.Tensor:
    """Return a contiguous copy, because safetensors rejects tensors that share memory."""
    return tensor.to("cpu", copy=True).contiguous()
