"""Which files of a directory or a path list become artworks."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, PngImagePlugin

import gapgen
from tests.sources.helpers import build_small_dataset, read_candidates
from tests.support.factories import (
    create_image,
    create_image_directory,
    encode_image,
    read_artwork_records,
    read_skip_reasons,
)


def test_build_skips_unusable_files_and_reads_unusual_names(source_directory, tmp_path):
    faint_drawing = Image.new("L", (160, 120), 235)
    for y in range(5, 120, 9):
        ImageDraw.Draw(faint_drawing).line((0, y, 160, y + 7), 220)
    sensor_noise = np.random.default_rng(0).normal(200, 2, (120, 160)).astype(np.uint8)
    usable_files = {
        "nested/twice/Ünï code.JPG": encode_image(create_image(10)),
        "png_content.jpg": encode_image(create_image(11), "PNG"),
        "no_extension": encode_image(create_image(12)),
        "faint.png": encode_image(faint_drawing, "PNG"),
        "minimum_size.png": encode_image(create_image(14, (100, 24)), "PNG"),
    }
    unusable_files = {
        "flat.png": encode_image(Image.fromarray(sensor_noise), "PNG"),
        "small.png": encode_image(create_image(13, (100, 23)), "PNG"),
        "html.jpg": b"<html>404</html>",
        "empty.png": b"",
        "truncated.jpg": encode_image(create_image(15))[:1200],
        "._000.bmp": b"\0\5\26\7",
        "__MACOSX/image.jpg": encode_image(create_image(16)),
        "=duplicate.bmp": (source_directory / "000.bmp").read_bytes(),
        "0 thumbnail.jpg": encode_image(create_image(1, (80, 60))),
        os.fsdecode(b"caf\xe9.jpg"): encode_image(create_image(17)),
    }
    for name, content in (usable_files | unusable_files).items():
        (source_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (source_directory / name).write_bytes(content)
    (source_directory / "cycle").symlink_to(source_directory)
    (source_directory / "dangling.jpg").symlink_to("missing")

    dataset = build_small_dataset(tmp_path / "dataset", source=source_directory)

    assert set(read_artwork_records(dataset)) == {"000.bmp", "001.bmp", "002.bmp", *usable_files}
    assert read_skip_reasons(dataset) == {
        "flat.png": "flat",
        "small.png": "too small",
        "html.jpg": "not an image",
        "empty.png": "not an image",
        "truncated.jpg": "broken image",
        "._000.bmp": "hidden or system file",
        "__MACOSX": "hidden or system file",
        "'=duplicate.bmp": "duplicate",
        "0 thumbnail.jpg": "near duplicate",
        "dangling.jpg": "unreadable",
        "caf\\udce9.jpg": "unreadable",
    }


def test_fine_hatching_is_not_skipped_as_flat(tmp_path):
    hatching = np.full((512, 512), 235, np.uint8)
    hatching[::4] = 225
    path = tmp_path / "hatching.jpg"
    path.write_bytes(encode_image(Image.fromarray(hatching), quality=95))
    dataset = build_small_dataset(
        tmp_path / "dataset", source=[path], piece_size=256, max_enlarge=10
    )
    assert set(read_artwork_records(dataset)) == {"hatching.jpg"}


def test_dataset_inside_its_source_is_ignored(source_directory):
    expected = read_candidates(source=source_directory)
    dataset = build_small_dataset(source_directory / "dataset", source=source_directory)
    create_image(9).save(dataset / "added.bmp")
    assert read_candidates(source=source_directory) == expected


def test_images_that_gapgen_wrote_into_the_source_are_skipped(
    tmp_path, report_plotters, monkeypatch
):
    for name, plotter in report_plotters.items():
        monkeypatch.setattr(f"gapgen.validation.report.figures.{name}", plotter)
    source = create_image_directory(tmp_path / "source", 8)
    expected_artworks = read_candidates(source=source).artworks
    dataset = build_small_dataset(tmp_path / "dataset", source=source, shapes="outline")
    for suffix in ("png", "jpg", "webp"):
        gapgen.show(dataset, source / f"shown.{suffix}")
    predictions = gapgen.solve(dataset, "greedy", split="train", workers=1)
    gapgen.evaluate(dataset, predictions, split="train", picture=source / "results.png")
    gapgen.validate(dataset, out=source / "report", workers=1)
    gapgen.export(dataset, source / "pieces", format="folders")
    shutil.copy(dataset / "preview.jpg", source)

    candidates = read_candidates(source=source)

    assert candidates.artworks == expected_artworks
    assert candidates.skip_reasons["report/pca.png"] == "made by gapgen"


def test_png_text_chunk_named_exif_is_not_a_gapgen_marker(source_directory):
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("exif", "text", zip=True)
    create_image(9).save(source_directory / "annotated.png", pnginfo=png_info)
    assert "annotated.png" in read_candidates(source=source_directory).artworks


def test_missing_directory_is_rejected(tmp_path):
    with pytest.raises(gapgen.UsageError, match="is not a directory or a file"):
        read_candidates(source=tmp_path / "missing")


def test_empty_directory_is_rejected(tmp_path):
    with pytest.raises(gapgen.GapgenError, match=r"no usable artwork\. It is empty"):
        read_candidates(source=tmp_path)


def test_path_list_rejects_items_that_are_not_files(tmp_path):
    with pytest.raises(gapgen.UsageError, match=r"missing\.jpg is not a file"):
        read_candidates(source=[tmp_path / "missing.jpg"])
    with pytest.raises(gapgen.UsageError, match="image file paths, got int"):
        read_candidates(source=[1])
