"""Every shipped recipe produces the pinned shard bytes.

After a change that is meant to alter them, or an upgrade of a library in the manifest's `versions`,
run `python -m tests.test_shard_hashes`. If the pixels change, also increment the canvas revision.
"""

import json
import tempfile
from pathlib import Path

import cv2
import pytest
from threadpoolctl import threadpool_info

import gapgen
from gapgen.dataset.manifest import get_library_versions, read_manifest
from gapgen.recipe import create_recipe, list_shipped_recipes
from tests.support.factories import create_image_directory

PINS_PATH = Path(__file__).with_name("shard_hashes.json")


def build_shard_hashes(recipe_name, directory):
    """Build 7 puzzles with 32 px pieces, and return the SHA-256 of each shard."""
    source = create_image_directory(directory / "images", 7, size=(320, 240))
    settings = {"source": source, "n": "all", "exclude": (), "piece_size": 32}
    summary = gapgen.build(recipe_name, out=directory / "dataset", workers=1, **settings)
    return [shard.sha256 for shard in read_manifest(summary.path).shards]


def get_dependency_versions():
    return {name: version for name, version in get_library_versions().items() if name != "gapgen"}


def get_cpu_kernels():
    """Identify the floating-point kernels, whose rounding changes freely rotated pixels."""
    blas_kernels = {library.get("architecture") for library in threadpool_info()} - {None}
    return [*sorted(blas_kernels), cv2.getCPUFeaturesLine()]


@pytest.mark.parametrize("recipe_name", list_shipped_recipes())
def test_shipped_recipe_produces_pinned_shards(recipe_name, tmp_path):
    pins = json.loads(PINS_PATH.read_text())
    if pins["versions"] != get_dependency_versions():
        pytest.skip(f"The hashes were pinned with {pins['versions']}.")
    if create_recipe(recipe_name).rotate == "free" and pins["cpu_kernels"] != get_cpu_kernels():
        pytest.skip(f"Freely rotated pixels were pinned with {pins['cpu_kernels']}.")
    assert build_shard_hashes(recipe_name, tmp_path) == pins["shards"][recipe_name]


if __name__ == "__main__":
    shard_hashes = {}
    for name in list_shipped_recipes():
        with tempfile.TemporaryDirectory() as temporary_directory:
            shard_hashes[name] = build_shard_hashes(name, Path(temporary_directory))
    pins = {
        "versions": get_dependency_versions(),
        "cpu_kernels": get_cpu_kernels(),
        "shards": shard_hashes,
    }
    PINS_PATH.write_text(json.dumps(pins, indent=2) + "\n")
