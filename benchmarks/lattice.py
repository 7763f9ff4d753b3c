"""Attacks on the pixel lattice that are stronger than validation's probe, and the detail retained.

Each attack knows the source's size and crop, and so the phase of its pixels and JPEG blocks in
every cell. It learns feature maps that oscillate with those phases, from a fixed filter bank or
with a small network. The `unaligned` pieces have the crop and the filters of a fracture, but the
masks of a grid, so that the same attack applies.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from PIL import Image, ImageOps
from scipy.optimize import linear_sum_assignment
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
from benchmarks.inputs import list_originals
from gapgen.framing import Crop
from gapgen.render.renderer import Renderer
from tests.support.factories import encode_image

GRID = 5
PIECE_SIZE = 128
CANVAS_SIZE = GRID * PIECE_SIZE
PERIODS = torch.tensor([1, 4, 8, 16])  # in source pixels

_PIECES_PER_BATCH = 10
_TRAINING_WINDOW = slice(32, 96)  # the central rows and columns of a piece
_TEST_WINDOW = slice(None)
_DETRENDING_WIDTH = 25  # pixels
_LOGIT_TEMPERATURE = 200
_ORIGINAL_REPEAT_COUNT = 10  # There are few originals, so each is cut with several sets of masks.
_RESIZED_SHORT_SIDES = range(700, 1500, 67)


class SourceFiles(NamedTuple):
    """The encoded images of one type of source."""

    name: str
    train: list[bytes]
    test: list[bytes]


@dataclass(frozen=True)
class Example:
    pieces: np.ndarray
    """RGBA, with shape (cells, PIECE_SIZE, PIECE_SIZE, 4), in cell order."""
    crop: Crop


def run_lattice_attacks(_scratch_directory: Path) -> None:
    rows = (row for source in iterate_sources() for row in iterate_source_rows(source))
    headings = ("Source", "Pieces", "Luma detail", "Chroma detail", "Filters, AA", "Network, AA")
    print_table(*headings, rows=rows)


def iterate_source_rows(source: SourceFiles) -> Iterator[TableRow]:
    # Aligned cells all have the same phase, so the attacks would give every cell the same score.
    aligned_examples = create_examples(source.test, is_aligned=True)
    yield source.name, "aligned", *compare_detail(source.test, aligned_examples), "", ""

    train = create_examples(source.train, is_aligned=False)
    test = create_examples(source.test, is_aligned=False)
    scores = [score_attack(model_class, train, test) for model_class in ATTACK_CLASSES]
    yield source.name, "unaligned", *compare_detail(source.test, test), *scores

    lanczos_train = list(map(resize_with_lanczos, source.train, train, strict=True))
    lanczos_test = list(map(resize_with_lanczos, source.test, test, strict=True))
    scores = [
        score_attack(model_class, lanczos_train, lanczos_test) for model_class in ATTACK_CLASSES
    ]
    yield source.name, "unaligned, plain Lanczos", 1, 1, *scores


def iterate_sources() -> Iterator[SourceFiles]:
    web_paths = select_web_images("train", 150), select_web_images("test", 200)
    for name, encode in (
        ("600 px", Path.read_bytes),
        ("600 px, quality 75", lambda path: recompress_image(open_rgb(path))),
        ("500 px, lossless", _encode_lossless),
    ):
        train_files, test_files = (list(map(encode, paths)) for paths in web_paths)
        yield SourceFiles(name, train_files, test_files)

    originals = list_originals()

    def split_originals(name: str, encode_all: Callable[[list[Path]], list[bytes]]) -> SourceFiles:
        return SourceFiles(name, train=encode_all(originals[::2]), test=encode_all(originals[1::2]))

    yield split_originals("700 to 1,500 px, quality 75", _recompress_at_each_size)
    yield split_originals("4,000 px", _read_repeatedly)


def create_examples(files: list[bytes], is_aligned: bool) -> list[Example]:
    """Cut each file, with its cells aligned to the source's pixels or with a fracture's framing."""
    renderer = Renderer.from_recipe(gapgen.Recipe())
    framing = renderer.framing if is_aligned else renderer.recipe.framing
    examples = []
    for image_bytes, puzzle in zip(files, cut_files(files, renderer, framing), strict=True):
        width, height = open_rgb(image_bytes).size
        ordered_pieces = puzzle.pieces[puzzle.positions.argsort()]
        examples.append(Example(ordered_pieces, framing.get_crop(width, height)))
    return examples


def resize_with_lanczos(image_bytes: bytes, example: Example) -> Example:
    """Return `example` with its pixels taken from a single Lanczos resize of the whole crop."""
    left, top, width, height = example.crop
    cropped = open_rgb(image_bytes).crop((left, top, left + width, top + height))
    canvas = cropped.resize((CANVAS_SIZE, CANVAS_SIZE), Image.Resampling.LANCZOS).convert("RGBA")
    cells = np.asarray(canvas).reshape(GRID, PIECE_SIZE, GRID, PIECE_SIZE, 4).swapaxes(1, 2)
    is_opaque = example.pieces[..., 3:] > 0
    pieces = np.where(is_opaque, cells.reshape(example.pieces.shape), 0)
    return Example(pieces, example.crop)


def compare_detail(files: list[bytes], examples: list[Example]) -> list[float]:
    """Return the luma and chroma detail of `examples`, as fractions of a Lanczos resize's."""
    lanczos_examples = list(map(resize_with_lanczos, files, examples, strict=True))
    return (measure_detail(examples) / measure_detail(lanczos_examples)).tolist()


def measure_detail(examples: list[Example]) -> np.ndarray:
    """Sum the differences between adjacent pixels, in luma and in box-blurred red minus blue."""
    totals = np.zeros(2)
    for piece in (piece for example in examples for piece in example.pieces):
        is_interior = _find_interior(piece)
        rgb = piece[..., :3].astype(np.float32)
        luma = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        chroma = cv2.blur(rgb[..., 0] - rgb[..., 2], (3, 3))
        for plane_index, plane in enumerate((luma, chroma)):
            totals[plane_index] += abs(np.diff(plane, axis=0))[is_interior[1:]].sum()
            totals[plane_index] += abs(np.diff(plane, axis=1))[is_interior[:, 1:]].sum()
    return totals


class FilterBank(nn.Module):
    """A learned linear combination of the log magnitudes of fixed horizontal differences."""

    DIFFERENCE_TAPS = ((1, 0, -1), (1, -2, 1), (1, -4, 6, -4, 1))
    NOISE_FLOORS = (0.5, 4)

    def __init__(self, output_count: int) -> None:
        super().__init__()
        # The inputs are 3 planes x 3 differences x 2 dilations x 2 noise floors.
        self.projection = nn.Conv2d(36, output_count, kernel_size=1)

    def forward(self, planes: torch.Tensor) -> torch.Tensor:
        smoothed_planes = nn.functional.avg_pool2d(planes, (3, 1), stride=1, padding=(1, 0))
        feature_maps = []
        for taps in self.DIFFERENCE_TAPS:
            kernel = torch.tensor(taps).float().expand(3, 1, 1, -1)
            for dilation, inputs in ((1, planes), (2, smoothed_planes)):
                magnitudes = nn.functional.conv2d(
                    inputs, kernel, padding="same", dilation=dilation, groups=3
                ).abs()
                feature_maps += [(magnitudes + floor).log() for floor in self.NOISE_FLOORS]
        return self.projection(torch.cat(feature_maps, dim=1))


class DetailNetwork(nn.Module):
    """Four convolutions on the high-pass residual of three planes."""

    def __init__(self, output_count: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 16, kernel_size=5, padding=2)
        self.head = nn.Sequential(
            nn.Conv2d(16, 16, kernel_size=3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 16, kernel_size=3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, output_count, kernel_size=1),
        )

    def forward(self, planes: torch.Tensor) -> torch.Tensor:
        blurred = nn.functional.avg_pool2d(planes, 5, stride=1, padding=2, count_include_pad=False)
        return self.head(self.stem(planes - blurred).abs().log1p())


ATTACK_CLASSES = (FilterBank, DetailNetwork)


def score_attack(
    model_class: type[FilterBank | DetailNetwork], train: list[Example], test: list[Example]
) -> float:
    """Return the percentage of pieces that a trained attack assigns to the correct cell."""
    torch.manual_seed(0)
    model = model_class(len(PERIODS))
    rng = np.random.default_rng(0)

    def compute_loss() -> torch.Tensor:
        example = train[rng.integers(len(train))]
        cells = rng.permutation(GRID**2)[:_PIECES_PER_BATCH]
        logits = _compute_cell_logits(model, example.pieces[cells], example.crop, _TRAINING_WINDOW)
        return nn.functional.cross_entropy(logits, torch.from_numpy(cells))

    train_attack(model, compute_loss)
    is_correct = []
    for example in test:
        cells = rng.permutation(GRID**2)
        logits = _compute_cell_logits(model, example.pieces[cells], example.crop, _TEST_WINDOW)
        _, predicted_cells = linear_sum_assignment(logits, maximize=True)
        is_correct.append(predicted_cells == cells)
    return 100 * float(np.mean(is_correct))


def _compute_cell_logits(
    model: nn.Module, pieces: np.ndarray, crop: Crop, window: slice
) -> torch.Tensor:
    """Return (pieces, cells) scores of how well each piece's feature maps match each cell's phases.

    Only the rows and columns of a piece that `window` selects are used.
    """
    pieces = pieces[:, window, window]
    planes = torch.from_numpy(pieces[..., :3] @ RGB_TO_LUMA_CHROMA.T).permute(0, 3, 1, 2)
    is_interior = torch.from_numpy(np.array([_find_interior(piece) for piece in pieces]))[:, None]
    canvas_coordinates = torch.arange(CANVAS_SIZE).view(GRID, PIECE_SIZE)[:, window] + 0.5
    source_offsets = canvas_coordinates * crop.width / CANVAS_SIZE
    row_logits = _correlate_columns(model(planes.mT), is_interior.mT, source_offsets + crop.top)
    column_logits = _correlate_columns(model(planes), is_interior, source_offsets + crop.left)
    return (row_logits[:, :, None] + column_logits[:, None]).flatten(1)


def _correlate_columns(
    feature_maps: torch.Tensor, is_interior: torch.Tensor, source_coordinates: torch.Tensor
) -> torch.Tensor:
    """Return (pieces, GRID) correlations of the feature maps with each grid column's cosines.

    Args:
        feature_maps: Shape (pieces, periods, height, width).
        is_interior: The pixels to include, with shape (pieces, 1, height, width).
        source_coordinates: The source's x coordinate of each pixel, with shape (GRID, width).
    """

    def compute_moving_average(values: torch.Tensor) -> torch.Tensor:
        padding = _DETRENDING_WIDTH // 2
        return nn.functional.avg_pool1d(values, _DETRENDING_WIDTH, stride=1, padding=padding)

    column_sums = (feature_maps * is_interior).sum(2)
    pixel_counts = is_interior.sum(2).float()
    local_sums = compute_moving_average(column_sums)
    local_counts = compute_moving_average(pixel_counts).clamp(min=1e-3)
    detrended_sums = column_sums - pixel_counts * local_sums / local_counts
    cosines = (2 * torch.pi * source_coordinates / PERIODS[:, None, None]).cos()
    # The indices are p: piece, k: period, g: grid column, and x: pixel column.
    return torch.einsum("pkx,kgx->pg", detrended_sums, cosines) / _LOGIT_TEMPERATURE


def _find_interior(piece: np.ndarray) -> np.ndarray:
    """Return a mask of the pixels at which a 9 x 9 filter reads only the piece."""
    return cv2.erode(piece[..., 3], np.ones((9, 9)), borderValue=0) > 0


def _encode_lossless(path: Path) -> bytes:
    """Return a PNG of the image, downscaled enough to remove its JPEG blocks."""
    return encode_image(ImageOps.scale(open_rgb(path), 0.83, Image.Resampling.LANCZOS), "PNG")


def _recompress_at_each_size(paths: list[Path]) -> list[bytes]:
    images = map(open_rgb, paths)
    return [recompress_image(image, size) for image in images for size in _RESIZED_SHORT_SIDES]


def _read_repeatedly(paths: list[Path]) -> list[bytes]:
    return [path.read_bytes() for path in paths] * _ORIGINAL_REPEAT_COUNT
