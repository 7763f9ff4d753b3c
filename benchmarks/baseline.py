"""Time a straightforward implementation of the paper's recipe, and print its ms per puzzle.

    python -m benchmarks.baseline IMAGE_DIRECTORY

It runs in a separate process, so that gapgen's process-wide settings cannot affect its speed.
"""

import io
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from scipy import ndimage
from skimage import measure, morphology

from gapgen.vae.paper import PaperVAE
from gapgen.vae.saved_model import read_shape_model

GRID = 5
PIECE_COUNT = GRID * GRID
PIECE_SIZE = 128
CANVAS_SIZE = GRID * PIECE_SIZE
LATENT_SIZE = 64
MIN_TIMED_IMAGE_COUNT = 16


def create_puzzle(path: Path, model: PaperVAE, rng: np.random.Generator) -> list[bytes]:
    """Return the shuffled pieces as PNG files.

    This uses a full decode, a Lanczos resize, the float32 decoder and Pillow's default PNG encoder.
    """
    image = Image.open(path).convert("RGB")
    canvas = np.asarray(ImageOps.fit(image, (CANVAS_SIZE, CANVAS_SIZE), Image.Resampling.LANCZOS))
    with torch.no_grad():
        latents = torch.randn(PIECE_COUNT, LATENT_SIZE)
        logits = model.decode(latents).reshape(-1, PIECE_SIZE, PIECE_SIZE).numpy()
    encoded_pieces = []
    for cell_index in rng.permutation(PIECE_COUNT):
        mask = clean_mask(logits[cell_index] > 0)
        top = cell_index // GRID * PIECE_SIZE
        left = cell_index % GRID * PIECE_SIZE
        tile = canvas[top : top + PIECE_SIZE, left : left + PIECE_SIZE]
        piece = np.dstack([tile, np.full_like(tile[..., 0], 255)]) * mask[..., None]
        buffer = io.BytesIO()
        Image.fromarray(piece).save(buffer, "PNG")
        encoded_pieces.append(buffer.getvalue())
    return encoded_pieces


def clean_mask(mask: np.ndarray) -> np.ndarray:
    """Fill the holes of `mask`, keep its largest component, and apply a morphological closing."""
    labels = measure.label(ndimage.binary_fill_holes(mask))
    component_areas = np.bincount(labels.ravel(), minlength=2)[1:]  # Label 0 is the background.
    largest_component = labels == 1 + component_areas.argmax()
    return morphology.closing(largest_component, morphology.disk(2))


def time_baseline(image_directory: Path) -> float:
    """Return the milliseconds per puzzle on one core, for an evenly spaced sample of the images."""
    torch.set_num_threads(1)
    model = PaperVAE.from_saved(read_shape_model("paper"))
    rng = np.random.default_rng(0)
    paths = sorted(image_directory.iterdir())
    create_puzzle(paths[0], model, rng)  # warm-up
    timed_paths = paths[:: len(paths) // MIN_TIMED_IMAGE_COUNT]
    start_time = time.perf_counter()
    for path in timed_paths:
        create_puzzle(path, model, rng)
    return 1000 * (time.perf_counter() - start_time) / len(timed_paths)


if __name__ == "__main__":
    print(time_baseline(Path(sys.argv[1])))
