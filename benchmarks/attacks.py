"""The source files, rendering and training loop that the lattice and rotation attacks share.

gapgen's filters were tuned on the artworks with even object IDs. The attacks are trained on those,
and scored on the artworks with odd IDs.
"""

import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image
from torch import nn

from benchmarks.inputs import get_web_image_directory
from gapgen import Puzzle
from gapgen.framing import Framing
from gapgen.images.canvas import Canvas
from gapgen.images.decode import decode_photo
from gapgen.render.pipeline import render_puzzle
from gapgen.render.renderer import Renderer
from gapgen.utils.hashing import RandomStreams
from tests.support.factories import encode_image

TRAINING_STEPS = 700
RGB_TO_LUMA_CHROMA = np.float32([[0.33, 0.34, 0.33], [0.7, 0, -0.7], [-0.5, 1, -0.5]])

_ID_PARITY_BY_SPLIT = {"train": 0, "test": 1}
_RECOMPRESSION_SCALE = 0.93
_MIN_IMAGE_SIZE = 345  # pixels; enough for a 5 x 5 grid after scaling by _RECOMPRESSION_SCALE


def select_web_images(split: Literal["train", "test"], count: int) -> list[Path]:
    """Return `count` images of about 600 px from the attacks' training set or test set."""
    # Sorting by the reversed object ID, without its parity digit, is a deterministic shuffle.
    paths = sorted(get_web_image_directory().iterdir(), key=lambda path: path.stem[-2::-1])
    paths = [path for path in paths if int(path.stem) % 2 == _ID_PARITY_BY_SPLIT[split]]
    return [path for path in paths if min(Image.open(path).size) >= _MIN_IMAGE_SIZE][:count]


def open_rgb(file: Path | bytes) -> Image.Image:
    return Image.open(io.BytesIO(file) if isinstance(file, bytes) else file).convert("RGB")


def recompress_image(image: Image.Image, short_side: int | None = None, quality: int = 75) -> bytes:
    """Return `image` as a JPEG. It is resized first, which removes its earlier block grid."""
    scale = short_side / min(image.size) if short_side else _RECOMPRESSION_SCALE
    size = round(image.width * scale), round(image.height * scale)
    resized_image = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=2)
    return encode_image(resized_image, quality=quality)


def cut_files(files: list[bytes], renderer: Renderer, framing: Framing) -> Iterator[Puzzle]:
    """Cut each encoded image as a build does, but with `framing` instead of the renderer's."""
    for index, image_bytes in enumerate(files):
        canvas = Canvas.from_photo(decode_photo(image_bytes, framing.longer_side), framing)
        yield render_puzzle(canvas, renderer, RandomStreams(0, str(index)))


def train_attack(model: nn.Module, compute_loss: Callable[[], torch.Tensor]) -> None:
    """Train `model` and freeze it. `compute_loss` returns the loss of a new random batch."""
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, max_lr=0.01, total_steps=TRAINING_STEPS
    )
    for _ in range(TRAINING_STEPS):
        optimiser.zero_grad()
        compute_loss().backward()
        nn.utils.clip_grad_norm_(model.parameters(), max_norm=1)
        optimiser.step()
        schedule.step()
    model.requires_grad_(False)
