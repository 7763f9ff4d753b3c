"""The `sample` source: distinct public-domain and CC0 photographs that scikit-image ships."""

from collections.abc import Iterator
from functools import cache
from importlib.metadata import files
from pathlib import Path

from gapgen.credits import SAMPLE_CREDIT
from gapgen.sources.protocol import SourceImage

# The title and artist of each file, as scikit-image documents them.
_PHOTOGRAPHS = {
    "astronaut.png": ("Eileen Collins", "NASA"),
    "brick.png": ("Brick wall", "CC0Textures"),
    "camera.png": ("Cameraman", "Lav Varshney"),
    "cell.png": ("Cell in saline", "Paul Müller and others"),
    "chelsea.png": ("Chelsea the cat", "Stefan van der Walt"),
    "clock_motion.png": ("Clock", "Stefan van der Walt"),
    "coffee.png": ("Coffee cup", "Rachel Michetti"),
    "coins.png": ("Greek coins from Pompeii", "Brooklyn Museum"),
    "grass.png": ("Grass", ""),
    "gravel.png": ("Gravel", "CC0Textures"),
    "hubble_deep_field.jpg": ("Hubble eXtreme Deep Field", "NASA"),
    "ihc.png": ("Stained colonic glands", "Center for Microscopy and Molecular Imaging"),
    "retina.jpg": ("Retina", "Mikael Häggström"),
    "rocket.jpg": ("Falcon 9 with DSCOVR", "SpaceX"),
}
_HELD_OUT_SPLITS = {
    "camera.png": "test",
    "hubble_deep_field.jpg": "test",
    "cell.png": "validation",
    "clock_motion.png": "validation",
    "grass.png": "validation",
}


class Sample:
    credit = SAMPLE_CREDIT

    def images(self) -> Iterator[SourceImage]:
        for filename, (title, artist) in _PHOTOGRAPHS.items():
            metadata = {"title": title, "artist": artist}
            split = _HELD_OUT_SPLITS.get(filename, "train")
            yield SourceImage(filename, _locate_photographs()[filename], metadata, split)


@cache
def _locate_photographs() -> dict[str, Path]:
    """Return each photograph's path. Their directory differs between versions of scikit-image."""
    installed_files = files("scikit-image") or ()
    return {file.name: Path(file.locate()) for file in installed_files if file.name in _PHOTOGRAPHS}
