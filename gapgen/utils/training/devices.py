"""Device selection, mixed precision and memory layout for torch models."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gapgen.errors import UsageError
from gapgen.utils.progress import logger


def select_device(name: str) -> torch.device:
    """Return the torch device `name`, after running a test computation on it.

    "auto" selects CUDA, or else Apple's MPS, if it works, and otherwise the CPU.

    Raises:
        UsageError: The explicitly named device is invalid or unusable.
    """
    device_name = _get_preferred_device_name() if name == "auto" else name
    try:
        torch.ones(1, device=device_name).add(1).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        if name != "auto":
            raise UsageError(
                f"Cannot use device={name!r}. Pass 'auto', 'cpu', or an available device such as "
                "'cuda'."
            ) from error
        logger.warning("The installed torch build does not support this GPU. Using the CPU.")
        device_name = "cpu"
    return torch.device(device_name)


def _get_preferred_device_name() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def enable_autocast(device: torch.device) -> torch.autocast:
    """Return a bfloat16 autocast context, which is disabled without hardware support.

    Emulated bfloat16 is slower than float32.
    """
    if device.type == "cuda":
        is_supported = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.autocast("cuda", torch.bfloat16, enabled=is_supported)
    is_supported = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast("cpu", torch.bfloat16, enabled=is_supported)


@contextmanager
def fork_torch_rng(device: torch.device, seed: int) -> Iterator[None]:
    """Seed torch's global generators, and restore those of the CPU and of `device` on exit."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def convert_to_channels_last(model: torch.nn.Module) -> None:
    """Convert the 2-D convolution weights of `model` in place to the faster memory format."""
    for parameter in model.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
