"""Regenerate each image in docs/damage.md from the flags in its table row."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

import gapgen

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGE_PATH = REPOSITORY_ROOT / "docs/damage.md"
TABLE_ROW_PATTERN = re.compile(
    r"^\| `(?P<flags>--.+?)`.*\((?P<image_path>images/damage-[\w-]+\.jpg)\) \|$", re.MULTILINE
)
BUILD_COMMAND = [sys.executable, "-m", "gapgen", "build", "--source", "sample", "--workers", "1"]
MAX_IMAGE_SIZE = (720, 720)


def draw_example(flags: list[str]) -> Image.Image:
    """Build the sample images with `flags`, and draw one of the puzzles."""
    layout_flags = ["--pieces", "12"] if "--recipe" in flags else ["--grid", "4"]
    with tempfile.TemporaryDirectory() as scratch_directory:
        dataset = f"{scratch_directory}/damaged"
        command = [*BUILD_COMMAND, *layout_flags, *flags, "--out", dataset]
        subprocess.run(command, check=True, cwd=REPOSITORY_ROOT)
        return gapgen.show(dataset, start=2, count=1, captions=False)


def regenerate_images() -> None:
    for row in TABLE_ROW_PATTERN.finditer(PAGE_PATH.read_text(encoding="utf-8")):
        image = draw_example(row["flags"].split())
        image.thumbnail(MAX_IMAGE_SIZE)
        image.save(PAGE_PATH.parent / row["image_path"], quality=80, optimize=True)


if __name__ == "__main__":
    regenerate_images()
