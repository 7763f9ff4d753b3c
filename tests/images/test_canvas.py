"""A canvas is a sharp copy of its crop, without periodic artifacts that identify cells."""

import io
from functools import cache

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps
from skimage import data

import gapgen
from gapgen.framing import Framing
from gapgen.images.canvas import Canvas
from gapgen.images.decode import Photo, decode_photo
from gapgen.render.resample import read_upright_piece
from gapgen.utils.memory import raise_malloc_thresholds
from gapgen.validation.shortcuts.lattice import ARTIFACT_CUES, evaluate_cell_predictions
from tests.support.factories import create_image, encode_image

PHOTO_NAMES = ("astronaut", "chelsea", "coffee", "immunohistochemistry", "rocket")
LUMA_WEIGHTS = (0.299, 0.587, 0.114)
# The attack predicts the cell of each piece in a 4 x 4 grid, so chance is 0.0625.
CELL_SIZE = 100
CANVAS_SIZE = 4 * CELL_SIZE
MAX_ATTACK_ACCURACY = 0.14


@cache
def load_photo(name):
    return Image.fromarray(getattr(data, name)())


@cache
def create_source_images(size):
    """Return 20 square images, which is enough to distinguish a leak from chance.

    Their sizes differ slightly, so that the phases of their artifacts differ.
    """
    return [
        ImageOps.fit(
            load_photo(name).rotate(90 * index, expand=True),
            (size + 7 * index, size + 7 * index),
            Image.Resampling.LANCZOS,
        )
        for index in range(4)
        for name in PHOTO_NAMES
    ]


def measure_attack_accuracy(rgba_canvases):
    """Return the accuracy of the cue that best predicts cells from periodic artifacts."""
    results = [evaluate_cell_predictions(canvas, CELL_SIZE) for canvas in rgba_canvases]
    return max(
        np.concatenate([result[cue] for result in results if result]).mean()
        for cue in ARTIFACT_CUES
    )


def measure_sharpness(rgb):
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(float)
    return abs(np.diff(grey, axis=0)).mean() + abs(np.diff(grey, axis=1)).mean()


def measure_chroma_detail(rgb):
    chroma = rgb[..., 0].astype(float) - rgb[..., 2]
    return abs(np.diff(cv2.blur(chroma, (3, 3)))).mean()


def add_alpha(rgb):
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)


def render_photo(photo, framing):
    """Return the canvas as one piece that covers all of it."""
    mask = np.ones((framing.height, framing.width), bool)
    return read_upright_piece(Canvas.from_photo(photo, framing), 0, 0, mask, hides_axes=False)


def render_lossy_pixels(pixels, framing):
    height, width = pixels.shape[:2]
    return render_photo(Photo(pixels, width, height, is_lossy=True), framing)


@pytest.mark.parametrize(
    ("source_size", "image_format", "options"),
    [
        (271, "PNG", {"compress_level": 1}),
        (271, "JPEG", {"quality": 75}),
        (271, "JPEG", {"quality": 40}),
        (271, "WEBP", {"quality": 75}),
        (400, "JPEG", {"quality": 75}),
        (530, "JPEG", {"quality": 75}),
        (930, "JPEG", {"quality": 75}),
    ],
)
def test_canvas_lacks_the_periodic_artifacts_of_a_cubic_resize(source_size, image_format, options):
    framing = Framing(CANVAS_SIZE, CANVAS_SIZE)
    canvases = []
    cubic_resizes = []
    for image in create_source_images(source_size):
        file = encode_image(image, image_format, **options)
        canvases.append(render_photo(decode_photo(file, CANVAS_SIZE), framing))
        pixels = np.asarray(Image.open(io.BytesIO(file)))
        cubic_resizes.append(
            cv2.resize(pixels, (CANVAS_SIZE, CANVAS_SIZE), interpolation=cv2.INTER_CUBIC)
        )

    assert measure_attack_accuracy(map(add_alpha, canvases)) < MAX_ATTACK_ACCURACY
    assert measure_attack_accuracy(map(add_alpha, cubic_resizes[::4])) > 0.25
    cubic_sharpness = sum(map(measure_sharpness, cubic_resizes))
    assert sum(map(measure_sharpness, canvases)) > 0.6 * cubic_sharpness


@pytest.mark.parametrize("cut", ["grid", "fracture"])
def test_pieces_cut_from_a_decoded_jpeg_lack_periodic_artifacts(cut):
    assemblies = []
    for image in create_source_images(271):
        decoded_image = Image.open(io.BytesIO(encode_image(image, "JPEG"))).convert("RGB")
        settings = {"shapes": "square"} if cut == "grid" else {"cut": cut}
        puzzle = gapgen.cut(decoded_image, grid=4, piece_size=CELL_SIZE, **settings)
        assemblies.append(np.asarray(gapgen.assemble(puzzle)))
    assert measure_attack_accuracy(assemblies) < MAX_ATTACK_ACCURACY


@pytest.mark.parametrize(
    ("photo_name", "source_size"), [("astronaut", 320), ("astronaut", 400), ("retina", 1600)]
)
def test_upright_grid_keeps_the_detail_of_a_lanczos_resize(photo_name, source_size):
    image = load_photo(photo_name).resize((source_size, source_size), Image.Resampling.LANCZOS)
    file = encode_image(image, quality=90)
    expected = np.asarray(Image.open(io.BytesIO(file)).resize((640, 640), Image.Resampling.LANCZOS))

    canvas = render_photo(decode_photo(file, 640), Framing(640, 640, cell_size=128))

    assert measure_sharpness(canvas) > 0.9 * measure_sharpness(expected)
    assert measure_chroma_detail(canvas) > 0.9 * measure_chroma_detail(expected)


@pytest.mark.parametrize("image_format", ["JPEG", "BMP"])
@pytest.mark.parametrize("source_size", [(130, 101), (700, 523), (1500, 2111)])
def test_canvas_matches_its_crop_at_every_decoding_scale(image_format, source_size):
    image = create_image(0, source_size)
    photo = decode_photo(encode_image(image, image_format, quality=95), 96)
    for cell_size, tolerance in ((0, 4), (32, 3)):
        framing = Framing(96, 96, cell_size=cell_size)
        left, top, width, height = framing.get_crop(image.width, image.height)
        box = left, top, left + width, top + height
        expected = np.asarray(image.resize((96, 96), Image.Resampling.LANCZOS, box), int)
        assert np.abs(render_photo(photo, framing) - expected).mean() < tolerance


@pytest.mark.parametrize("source_shape", [(90, 90), (200, 200), (333, 333), (150, 500)])
@pytest.mark.parametrize("canvas_size", [200, 171])
def test_resampling_shifts_neither_luma_nor_chroma(source_shape, canvas_size):
    background = 20
    y, x = (np.indices(source_shape) + 0.5) / np.reshape(source_shape, (2, 1, 1))
    spot = 200 * np.exp(-((x - 0.3) ** 2 + (y - 0.6) ** 2) / 0.004)
    pixels = (background + spot[..., None] * (1, 0.25, 0)).round().astype(np.uint8)

    canvas = render_lossy_pixels(pixels, Framing(canvas_size, canvas_size, "stretch"))

    signal = canvas.astype(float) - background
    noise_floor = 5
    for plane in (signal @ LUMA_WEIGHTS, signal[..., 0] - signal[..., 1]):
        moments = cv2.moments((plane - noise_floor).clip(0))
        centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
        assert centroid == pytest.approx([0.3 * canvas_size, 0.6 * canvas_size], abs=0.1)


def test_dither_is_deterministic_achromatic_and_seeded_by_the_pixels():
    framing = Framing(64, 64)
    pixels = np.full((64, 64, 3), 90, np.uint8)
    modified_pixels = pixels.copy()
    modified_pixels[0, 0] += 1

    canvas = render_lossy_pixels(pixels, framing)

    assert np.array_equal(canvas, render_lossy_pixels(pixels, framing))
    assert np.ptp(canvas, axis=-1).max() == 0
    assert (canvas == render_lossy_pixels(modified_pixels, framing)).mean() < 0.5


@pytest.mark.parametrize("source_shape", [(1, 1), (2, 300), (9, 5)])
def test_tiny_image_fills_the_canvas(source_shape):
    colour = np.array([200, 100, 30])
    canvas = render_lossy_pixels(np.full((*source_shape, 3), colour, np.uint8), Framing(32, 32))
    assert np.abs(canvas - colour).max() <= 2


def test_first_canvas_raises_the_malloc_thresholds_once():
    raise_malloc_thresholds.cache_clear()
    for _ in range(2):
        Canvas(np.zeros((2, 2, 3), np.uint8))
    assert raise_malloc_thresholds.cache_info().misses == 1
