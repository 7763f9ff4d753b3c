"""Attacks that infer a piece's rotation from the artifacts of compression and resampling.

Each image is rotated or transposed at random before it is compressed, so that the orientation of
its content carries no information. Each attack has two equally likely classes.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from PIL import Image, ImageOps
from scipy.fft import dctn
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from torch import nn

import gapgen
from benchmarks.attacks import (
    RGB_TO_LUMA_CHROMA,
    cut_files,
    open_rgb,
    recompress_image,
    select_web_images,
    train_attack,
)
from benchmarks.harness import TableRow, print_table
from gapgen.render.renderer import Renderer
from tests.support.factories import encode_image

PATCH_SIZE = 64

_JPEG_BLOCK_SIZE = 8
_BATCH_SIZE = 64
_CENTRAL_RGB_PATCHES = np.s_[:, 32:96, 32:96, :3]
_INSCRIBED_SQUARE_FRACTION = 0.7  # below 1 / sqrt(2), so the square is inside at any rotation
_HANN_WINDOW = np.hanning(PATCH_SIZE + 2)[1:-1]  # without the zeros at its ends
_HANN_WINDOW_2D = np.outer(_HANN_WINDOW, _HANN_WINDOW).astype(np.float32)


class Examples(NamedTuple):
    patches: np.ndarray
    """Zero-mean luma and chroma planes, with shape (count, 3, PATCH_SIZE, PATCH_SIZE)."""
    labels: np.ndarray
    """0 or 1, with shape (count,)."""


def run_parity_attacks(_scratch_directory: Path) -> None:
    """Classify quarter rotations as odd or even. JPEG's quantisation tables are not symmetric."""

    def iterate_rows() -> Iterator[TableRow]:
        for quality in (90, 75):
            train_files = create_transposed_files(select_web_images("train", 200), quality)
            test_files = create_transposed_files(select_web_images("test", 200), quality)
            for name, is_filtered in (("Aligned cells, unfiltered", False), ("gapgen", True)):
                train = create_parity_examples(train_files, is_filtered)
                test = create_parity_examples(test_files, is_filtered)
                yield quality, name, score_boosting(train, test), score_network(train, test)

    print_table("JPEG quality", "Pieces", "Gradient boosting, %", "Network, %", rows=iterate_rows())


def run_tilt_attacks(_scratch_directory: Path) -> None:
    """Classify free rotations as nearer to a diagonal or to an axis."""
    train_files = create_rotated_files(select_web_images("train", 300))
    test_files = create_rotated_files(select_web_images("test", 300))

    def iterate_rows() -> Iterator[TableRow]:
        for name, is_filtered in (("Lanczos and a bicubic rotation", False), ("gapgen", True)):
            train = create_tilt_examples(train_files, is_filtered)
            test = create_tilt_examples(test_files, is_filtered)
            yield name, score_spectrum(train, test), score_network(train, test)

    print_table("Pieces", "Logistic regression, %", "Network, %", rows=iterate_rows())


def create_transposed_files(paths: list[Path], quality: int) -> list[bytes]:
    """Return the images as JPEG files, each transposed with probability 0.5."""
    rng = np.random.default_rng(0)
    files = []
    for image in map(open_rgb, paths):
        oriented = image.transpose(Image.Transpose.TRANSPOSE) if rng.random() < 0.5 else image
        files.append(recompress_image(oriented, quality=quality))
    return files


def create_rotated_files(paths: list[Path]) -> list[bytes]:
    """Return a JPEG file of the central square of each image, at a random rotation."""
    rng = np.random.default_rng(0)
    files = []
    for image in map(open_rgb, paths):
        square_size = int(_INSCRIBED_SQUARE_FRACTION * min(image.size))
        rotated = image.rotate(rng.uniform(0, 360), Image.Resampling.BICUBIC)
        margins = tuple((length - square_size) // 2 for length in rotated.size)
        files.append(encode_image(ImageOps.crop(rotated, margins), quality=75))
    return files


def create_parity_examples(files: list[bytes], is_filtered: bool) -> Examples:
    """Return patches on the source's pixel grid, where the JPEG blocks are easiest to analyse."""
    renderer = Renderer.from_recipe(gapgen.Recipe(shapes="square", rotate="quarter"))
    framing = renderer.framing if is_filtered else Renderer.from_recipe(gapgen.Recipe()).framing
    patches = []
    rotations = []
    for image_bytes, puzzle in zip(files, cut_files(files, renderer, framing), strict=True):
        width, height = open_rgb(image_bytes).size
        cell_size = framing.get_crop(width, height).width // puzzle.grid
        margin = (cell_size - PATCH_SIZE) // 2
        start = margin // _JPEG_BLOCK_SIZE * _JPEG_BLOCK_SIZE
        window = slice(start, start + PATCH_SIZE)
        for piece in puzzle.pieces:
            cell = cv2.resize(piece, (cell_size, cell_size), interpolation=cv2.INTER_LANCZOS4)
            patches.append(cell[window, window, :3])
        rotations.append(puzzle.rotations)
    labels = np.concatenate(rotations) // 90 % 2
    return Examples(_convert_to_planes(np.array(patches)), labels)


def create_tilt_examples(files: list[bytes], is_filtered: bool) -> Examples:
    """Return the central patch of each piece, labelled 1 if its rotation is nearer a diagonal."""
    renderer = Renderer.from_recipe(gapgen.Recipe(grid=3, shapes="square", rotate="free"))
    puzzles = cut_files(files, renderer, renderer.framing)
    patches = []
    rotations = []
    for image_bytes, puzzle in zip(files, puzzles, strict=True):
        if is_filtered:
            patches.append(puzzle.pieces[_CENTRAL_RGB_PATCHES])
        else:
            patches.append(_cut_bicubic_patches(image_bytes, puzzle))
        rotations.append(puzzle.rotations)
    labels = (np.concatenate(rotations) + 22.5) // 45 % 2
    return Examples(_convert_to_planes(np.concatenate(patches)), labels)


def score_boosting(train: Examples, test: Examples) -> float:
    """Return the accuracy, in percent, of gradient boosting on the asymmetry of the DCT."""
    features = _compute_dct_asymmetry(train.patches)
    # Transposing a patch negates its features and inverts its label.
    augmented_features = np.vstack([features, -features])
    augmented_labels = np.concatenate([train.labels, 1 - train.labels])
    model = HistGradientBoostingClassifier(max_bins=32, max_features=0.3, random_state=0)
    model.fit(augmented_features, augmented_labels)
    return 100 * model.score(_compute_dct_asymmetry(test.patches), test.labels)


def score_spectrum(train: Examples, test: Examples) -> float:
    """Return the accuracy, in percent, of logistic regression on the pooled log spectrum."""
    model = LogisticRegression(alpha=10, max_iter=2000)
    model.fit(_pool_spectrum(train.patches), train.labels)
    return 100 * model.score(_pool_spectrum(test.patches), test.labels)


class TextureNetwork(nn.Module):
    """Learned filters, whose mean log magnitudes feed a two-layer classifier."""

    def __init__(self) -> None:
        super().__init__()
        self.filters = nn.Conv2d(3, 48, kernel_size=7, stride=2, bias=False)
        self.classifier = nn.Sequential(
            nn.BatchNorm1d(48), nn.Linear(48, 64), nn.ReLU(), nn.Linear(64, 1)
        )

    def forward(self, planes: torch.Tensor) -> torch.Tensor:
        blurred = nn.functional.avg_pool2d(planes, 3, stride=1, padding=1, count_include_pad=False)
        energies = (self.filters(planes - blurred).abs() + 0.05).log().mean((2, 3))
        # The differences between filters matter, and the patch's overall contrast does not.
        return self.classifier(energies - energies.mean(1, keepdim=True))[:, 0]


def score_network(train: Examples, test: Examples) -> float:
    """Return the accuracy, in percent, of a `TextureNetwork`."""
    torch.manual_seed(0)
    model = TextureNetwork()
    rng = np.random.default_rng(0)

    def compute_loss() -> torch.Tensor:
        indices = rng.integers(len(train.patches), size=_BATCH_SIZE)
        logits = model(torch.from_numpy(train.patches[indices]))
        labels = torch.from_numpy(train.labels[indices]).float()
        return nn.functional.binary_cross_entropy_with_logits(logits, labels)

    train_attack(model, compute_loss)
    model.eval()
    batches = torch.from_numpy(test.patches).split(_BATCH_SIZE)
    predictions = torch.cat([model(batch) for batch in batches]).numpy() > 0
    return 100 * float(np.mean(predictions == test.labels))


def _cut_bicubic_patches(image_bytes: bytes, puzzle: gapgen.Puzzle) -> np.ndarray:
    """Return each piece's central patch, from a plain Lanczos resize and a bicubic rotation."""
    canvas = open_rgb(image_bytes).resize(puzzle.canvas_shape, Image.Resampling.LANCZOS)
    radius = PATCH_SIZE // 2
    patches = []
    for degrees, (x, y) in zip(puzzle.rotations.tolist(), puzzle.centers.tolist(), strict=True):
        rotated = canvas.rotate(degrees, Image.Resampling.BICUBIC, center=(x, y))
        patches.append(np.asarray(rotated.crop((x - radius, y - radius, x + radius, y + radius))))
    return np.array(patches)


def _convert_to_planes(rgb_patches: np.ndarray) -> np.ndarray:
    """Convert (count, height, width, 3) RGB to the format of `Examples.patches`."""
    planes = (rgb_patches @ RGB_TO_LUMA_CHROMA.T).transpose(0, 3, 1, 2)
    return planes - planes.mean((2, 3), keepdims=True)


def _compute_dct_asymmetry(patches: np.ndarray) -> np.ndarray:
    """Return the upper triangle of each plane's mean log DCT magnitudes minus their transpose."""
    # The axes are patch, plane, block row, y within the block, block column, and x within it.
    blocks = patches.reshape(-1, 3, 8, _JPEG_BLOCK_SIZE, 8, _JPEG_BLOCK_SIZE)
    coefficients = dctn(blocks, axes=(3, 5), norm="ortho")
    log_magnitudes = np.log(abs(coefficients) + 0.3).mean((2, 4))
    asymmetry = log_magnitudes - log_magnitudes.swapaxes(2, 3)
    rows, columns = np.triu_indices(_JPEG_BLOCK_SIZE, 1)
    return asymmetry[:, :, rows, columns].reshape(len(patches), -1)


def _pool_spectrum(patches: np.ndarray) -> np.ndarray:
    """Return each plane's log magnitude spectrum, averaged over 4 x 4 frequencies."""
    spectrum = np.fft.rfft2(patches * _HANN_WINDOW_2D)
    log_magnitudes = np.log(abs(spectrum) + 1)[..., : PATCH_SIZE // 2]
    return log_magnitudes.reshape(-1, 3, 16, 4, 8, 4).mean((3, 5)).reshape(len(patches), -1)
