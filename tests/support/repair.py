"""Synthetic puzzles in the directory layouts of the RePAIR dataset."""

import functools
import json

import numpy as np
from PIL import Image

import gapgen
from tests.support.factories import create_image

_V1_IMAGE_SIZE = (2000, 2000)
_V2_IMAGE_SIZE = (1000, 900)


@functools.cache
def create_loose_puzzle(seed, piece_count):
    """Return a loose puzzle with upright pieces of about 200 px. Do not modify it."""
    settings = {"cut": "fracture", "pieces": piece_count, "piece_size": 200, "erosion": 2}
    return gapgen.cut(create_image(seed), seed=seed, **settings)


def write_v1_puzzle(root, name, puzzle):
    """Write rotated, off-centre images, and a table with the poses that reassemble them."""
    image_directory = root / "2D_Images/assembled_objects" / name
    image_directory.mkdir(parents=True)
    rng = np.random.default_rng(0)
    lines = ["rpf,x,y,rot"]
    for index, (piece, center) in enumerate(zip(puzzle.pieces, puzzle.centers, strict=True)):
        filename = f"RPf_{index:05d}.png"
        corner = rng.integers(650, 850, 2)
        rotation_degrees = rng.uniform(-180, 180)
        # The background has a colour under alpha 0, which the import must ignore.
        image = Image.new("RGBA", _V1_IMAGE_SIZE, (9, 200, 9, 0))
        piece_image = Image.fromarray(piece)
        image.paste(piece_image, tuple(corner.tolist()), mask=piece_image)
        image.rotate(-rotation_degrees).save(image_directory / filename, compress_level=1)
        x, y = center - len(piece) / 2 - corner
        lines.append(f"{filename},{x},{y},{rotation_degrees}")
    (root / "2D_Ground_Truth").mkdir(exist_ok=True)
    (root / f"2D_Ground_Truth/{name}.txt").write_text("\n".join(lines))


def write_v2_puzzle(root, name, puzzle, offsets=0, mm_per_pixel=1 / 7.369):
    """Write images in their solved positions plus `offsets`, and a record with incorrect poses."""
    directory = root / name
    directory.mkdir(parents=True)
    centers = puzzle.centers + offsets
    for index, (piece, center) in enumerate(zip(puzzle.pieces, centers, strict=True)):
        corner = (center - len(piece) / 2).astype(int)
        image = Image.new("RGBA", _V2_IMAGE_SIZE)
        image.paste(Image.fromarray(piece), tuple(corner.tolist()))
        image.save(directory / f"RPf_{index:05d}.png", compress_level=1)
    Image.new("RGBA", (50, 50), "red").save(directory / "preview.png")
    fragments = [
        {"filename": f"RPf_{index:05d}.obj", "pixel_position": [1, 2, 3]}
        for index in range(len(centers))
    ]
    transform = np.diag([mm_per_pixel] * 3 + [1]).tolist()
    record = {"transform": transform, "fragments": fragments}
    (directory / "data.json").write_text(json.dumps(record))
