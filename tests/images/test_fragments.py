"""Reading and resizing the masks of real fragments."""

import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

from gapgen.errors import GapgenError
from gapgen.images import fragments
from gapgen.images.fragments import fit_mask, read_fragments, stretch_mask

ROWS, COLUMNS = np.mgrid[:40, :80]
ELLIPSE = np.hypot((COLUMNS - 39.5) / 40, (ROWS - 19.5) / 20) < 1
PADDED_ELLIPSE = np.pad(ELLIPSE, 5)


def create_silhouette(mask, foreground=255, background=0, dtype=np.uint8):
    return Image.fromarray(np.where(mask, foreground, background).astype(dtype))


def create_rgba_fragment():
    """Return noise whose alpha is at least 128 exactly inside the ellipse."""
    pixels = np.random.default_rng(0).integers(256, size=(*PADDED_ELLIPSE.shape, 4), dtype=np.uint8)
    pixels[..., 3] //= 2
    pixels[PADDED_ELLIPSE, 3] += 128
    return Image.fromarray(pixels)


ELLIPSE_IMAGES = {
    "one-bit.png": Image.fromarray(PADDED_ELLIPSE),
    "white.PNG": create_silhouette(PADDED_ELLIPSE),
    "black.bmp": create_silhouette(~PADDED_ELLIPSE),
    "cropped-white.png": create_silhouette(ELLIPSE),
    "cropped-black.png": create_silhouette(~ELLIPSE),
    "labels.png": create_silhouette(PADDED_ELLIPSE, foreground=1),
    "16-bit.tif": create_silhouette(PADDED_ELLIPSE, 60000, 300, np.uint16),
    "lossy.jpg": create_silhouette(PADDED_ELLIPSE),
    "opaque.png": create_silhouette(~PADDED_ELLIPSE).convert("RGBA"),
    "alpha.png": create_rgba_fragment(),
}


@pytest.mark.parametrize("filename", ELLIPSE_IMAGES)
def test_every_encoding_produces_the_same_mask(tmp_path, filename):
    ELLIPSE_IMAGES[filename].save(tmp_path / filename)
    [(name, mask)] = read_fragments(tmp_path)
    assert name == filename
    assert mask.dtype == bool
    assert np.array_equal(mask, ELLIPSE)


def test_small_components_and_holes_are_removed(tmp_path):
    noisy_mask = PADDED_ELLIPSE.copy()
    noisy_mask[1, 3] = True
    noisy_mask[20:24, 30:34] = False
    create_silhouette(noisy_mask).save(tmp_path / "a.png")
    [(_, mask)] = read_fragments(tmp_path)
    assert np.array_equal(mask, ELLIPSE)


@pytest.mark.parametrize("is_zipped", [False, True])
def test_previews_are_ignored_and_unusable_images_are_reported(tmp_path, is_zipped):
    root_directory = tmp_path / "data"
    puzzle_directory = root_directory / "SOLVED" / "puzzle_1"
    puzzle_directory.mkdir(parents=True)
    for filename in ("b.png", "a.png", "preview.png", "adjacency_preview.png", "._a.png"):
        create_rgba_fragment().save(puzzle_directory / filename)
    (puzzle_directory / "data.json").write_text("{}")
    (root_directory / "truncated.png").write_bytes((puzzle_directory / "a.png").read_bytes()[:900])
    (root_directory / "text.png").write_text("<html>")
    create_rgba_fragment().convert("RGB").save(root_directory / "photo.png")
    Image.new("RGBA", (50, 50)).save(root_directory / "empty.png")
    create_silhouette(np.tile(PADDED_ELLIPSE, (2, 2))).save(root_directory / "tiled.png")
    path = root_directory
    if is_zipped:
        path = shutil.make_archive(root_directory, "zip", root_directory)
    skip_reasons = {}

    masks = dict(read_fragments(path, on_skip=skip_reasons.__setitem__))

    assert list(masks) == ["SOLVED/puzzle_1/a.png", "SOLVED/puzzle_1/b.png"]
    assert set(skip_reasons) == {"truncated.png", "text.png", "photo.png", "empty.png", "tiled.png"}


@pytest.mark.parametrize(
    ("limit_name", "message"),
    [("MAX_FILES", "the limit is 5"), ("MAX_FILE_BYTES", "MiB"), ("MAX_PIXELS", "5 pixels")],
)
def test_exceeded_limit_is_reported(triangles, monkeypatch, limit_name, message):
    monkeypatch.setattr(fragments, limit_name, 5)
    with pytest.raises(GapgenError, match=message):
        list(read_fragments(triangles))


@pytest.mark.parametrize(
    ("filename", "message"),
    [("absent", "does not exist"), ("text.zip", "neither"), ("empty.zip", "no fragments")],
)
def test_path_without_fragments_is_rejected(tmp_path, filename, message):
    (tmp_path / "text.zip").write_text("not an archive")
    zipfile.ZipFile(tmp_path / "empty.zip", "w").close()
    with pytest.raises(GapgenError, match=message):
        list(read_fragments(tmp_path / filename))


@pytest.mark.parametrize("size", [32, 128])
def test_stretch_mask_fills_the_square(size, assert_fills_box):
    mask = stretch_mask(PADDED_ELLIPSE, size)
    assert_fills_box(mask)
    assert mask.mean() == pytest.approx(np.pi / 4, abs=0.015)


@pytest.mark.parametrize("size", [32, 128])
def test_fit_mask_keeps_the_aspect_ratio(size, assert_fills_box):
    mask = fit_mask(PADDED_ELLIPSE, size)
    assert_fills_box(mask[size // 4 : -size // 4])
    assert mask.mean() == pytest.approx(np.pi / 8, abs=0.015)


def test_repair_renders_match_their_silhouettes(real_data):
    silhouettes = dict(read_fragments(real_data / "repair/silhouettes"))
    renders = dict(read_fragments(real_data / "repair/renders"))
    assert len(silhouettes) == 266
    assert len(renders) == 9
    for name, render in renders.items():
        silhouette = silhouettes[name.split("/")[-1].replace("_intact_mesh", "")]
        assert (stretch_mask(render, 128) == stretch_mask(silhouette, 128)).mean() > 0.98
