"""Converts a trained model's weights to float16 in place, which halves the size of shipped weights.

Training saves exact weights. Before committing a model to a `weights` directory of the package, run

    python -m tools.convert_to_half_precision MODEL_DIRECTORY

and measure its scores afterwards, because the conversion rounds the weights.
"""

import argparse
from pathlib import Path

import safetensors.torch
import torch

from gapgen.utils.files import write_file
from gapgen.utils.training.model_files import WEIGHTS_FILENAME


def convert_weights(model_directory: Path) -> None:
    """Rewrite the weights file of `model_directory` with float16 tensors."""
    weights_path = model_directory / WEIGHTS_FILENAME
    weights = safetensors.torch.load(weights_path.read_bytes())
    converted = {name: _convert_tensor(tensor) for name, tensor in weights.items()}
    write_file(weights_path, safetensors.torch.save(converted, metadata={"format": "pt"}))


def _convert_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """Return `tensor` as float16, unless it is not floating-point or a value would overflow."""
    is_in_range = tensor.is_floating_point() and tensor.half().isfinite().equal(tensor.isfinite())
    return tensor.half() if is_in_range else tensor


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_directory", type=Path)
    convert_weights(parser.parse_args().model_directory)
