import cv2
import numpy as np
import pytest
from PIL import Image

import gapgen
from gapgen.images.canvas import Canvas
from gapgen.validation.shortcuts.probes import run_lattice_probes
from tests.support.factories import create_image
from tests.validation.stages import scan_with_sample

SAMPLE_SETTINGS = {"source": "sample", "grid": 4, "piece_size": 100, "workers": 1}


def probe_lattices(dataset):
    scan, spec = scan_with_sample(dataset)
    return run_lattice_probes(scan.lattice_results, spec)


def create_patterned_image(seed, pattern_name):
    """Return a smooth image under a checked weave or the wavy lines of an engraving."""
    size = 330
    rng = np.random.default_rng(seed)
    y, x = np.indices((size, size))
    frequency = 2 * np.pi / rng.uniform(4, 20)
    if pattern_name == "weave":
        pattern = np.sign(np.sin(frequency * x) * np.sin(frequency * y))
    else:
        offset = cv2.resize(rng.normal(0, 3, (4, 4)), (size, size), interpolation=cv2.INTER_CUBIC)
        pattern = np.tanh(4 * np.sin(frequency * (y + offset)))
    background = np.asarray(create_image(seed, (size, size))) * 0.6 + 50
    return Image.fromarray((background + 30 * pattern[..., None]).astype(np.uint8))


def test_default_resampling_passes(tmp_path):
    dataset = gapgen.build(out=tmp_path / "dataset", **SAMPLE_SETTINGS).path
    assert {probe.status for probe in probe_lattices(dataset)} == {"passed"}


def test_whole_image_resize_fails_before_and_after_export_and_import(tmp_path, monkeypatch):
    def resize_whole_image(photo, framing):
        left, top, width, height = framing.get_largest_crop(*photo.pixels.shape[1::-1])
        pixels = photo.pixels[top : top + height, left : left + width]
        return Canvas(cv2.resize(pixels, (400, 400), interpolation=cv2.INTER_CUBIC))

    monkeypatch.setattr(Canvas, "from_photo", resize_whole_image)
    built_dataset = gapgen.build(out=tmp_path / "built", **SAMPLE_SETTINGS).path
    gapgen.export(built_dataset, tmp_path / "export")
    imported_dataset = gapgen.import_dataset(
        tmp_path / "export", tmp_path / "imported", workers=1
    ).path
    for dataset in (built_dataset, imported_dataset):
        assert "failed" in {probe.status for probe in probe_lattices(dataset)}


@pytest.mark.parametrize("pattern_name", ["weave", "engraving"])
def test_images_with_regular_patterns_are_excluded(tmp_path, pattern_name):
    image_directory = tmp_path / "images"
    image_directory.mkdir()
    for seed in range(10):
        image = create_patterned_image(seed, pattern_name)
        image.save(image_directory / f"{seed}.jpg", quality=90)
    dataset = gapgen.build(source=image_directory, out=tmp_path / "dataset", grid=3, workers=1).path

    for probe in probe_lattices(dataset):
        assert probe.status == "not checked"
        assert "puzzles of regular patterns are left out" in probe.detail
