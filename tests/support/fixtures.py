"""Fixtures that several test packages share. Session-scoped directories must not be modified."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

import gapgen
from gapgen.dataset.location import open_dataset
from gapgen.dataset.reader import read_rows
from tests.support.factories import create_image_directory

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"


@pytest.fixture(scope="session")
def real_data():
    if "GAPGEN_DATA" not in os.environ:
        pytest.skip("GAPGEN_DATA is not set to a directory of real data.")
    return Path(os.environ["GAPGEN_DATA"])


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    """40 distinct images, which fill all three splits."""
    return create_image_directory(tmp_path_factory.mktemp("photos"), 40)


@pytest.fixture(scope="session")
def tiny_dataset(tmp_path_factory, image_directory):
    """A dataset of 80 puzzles, 3 x 3 with 32 px pieces."""
    out = tmp_path_factory.mktemp("built") / "tiny"
    return gapgen.build(
        source=image_directory, out=out, grid=3, piece_size=32, per_image=2, workers=1
    ).path


@pytest.fixture(scope="session")
def validated_dataset(tiny_dataset, tmp_path_factory):
    """A copy of `tiny_dataset` with a validation report, and a card that quotes it."""
    dataset = shutil.copytree(tiny_dataset, tmp_path_factory.mktemp("validated") / "gap-3")
    assert gapgen.validate(dataset, workers=1).passed
    return dataset


@pytest.fixture
def released_dataset(tmp_path):
    """A copy of the dataset that release 0.1.0 wrote. See tests/released/README.md."""
    return shutil.copytree(RELEASED_DIRECTORY / "dataset", tmp_path / "released")


@pytest.fixture(scope="session")
def build_dataset(tmp_path_factory, image_directory):
    """A function that builds 3 x 3 puzzles with 32 px pieces, given further recipe settings."""

    def build_with_settings(**overrides):
        out = tmp_path_factory.mktemp("built") / "data"
        settings = {"source": image_directory, "grid": 3, "piece_size": 32} | overrides
        return gapgen.build(out=out, **{"workers": 1} | settings).path

    return build_with_settings


@pytest.fixture(scope="session")
def damaged_dataset(build_dataset):
    return build_dataset(rotate="quarter", missing=2, distractors=1)


@pytest.fixture(scope="session")
def fractured_dataset(build_dataset):
    return build_dataset(cut="fracture", rotate="free", erosion=1, missing=1, distractors=2)


@pytest.fixture(scope="session")
def read_ground_truth():
    """A function that returns a split's labels under the keys of a predictions file."""
    columns_by_key = {
        "ids": "id",
        "predictions": "positions",
        "rotations": "rotations",
        "centers": "centers",
        "departments": "department",
    }

    def read_labels(dataset, split="test"):
        directory, manifest = open_dataset(dataset)
        rows = list(read_rows(directory, manifest.splits[split]))
        return {
            key: np.array([row[column] for row in rows]) for key, column in columns_by_key.items()
        }

    return read_labels


@pytest.fixture
def write_gap_hdf5(tmp_path):
    """A function that writes HDF5 files in the GAP authors' layout, and returns their arrays.

    Every channel is noise, so an importer that alters any pixel is detected.
    """

    def write_files(counts=None, grid=2, size=16, **storage_options):
        rng = np.random.default_rng(0)
        arrays_by_split = {}
        for split, row_count in (counts or {"train": 30, "val": 3, "test": 2}).items():
            puzzles = rng.integers(0, 256, (row_count, grid**2, size, size, 4), np.uint8)
            puzzles[:, :, :4, :, 3] = 0
            puzzles[:1, 0, ..., 3] = 255
            puzzles[:1, 1, ..., 3] = 0
            cells = np.tile(np.arange(grid**2, dtype=np.int32), (row_count, 1))
            labels = rng.permuted(cells, axis=1)
            split_directory = tmp_path / "GAP" / split
            split_directory.mkdir(parents=True, exist_ok=True)
            with h5py.File(split_directory / "puzzles.h5", "w") as file:
                file.create_dataset("puzzles", data=puzzles, **storage_options)
            with h5py.File(split_directory / "labels_indices.h5", "w") as file:
                file["labels"] = labels
            arrays_by_split[split] = puzzles, labels
        return tmp_path / "GAP", arrays_by_split

    return write_files


@pytest.fixture(scope="session")
def triangles(tmp_path_factory):
    """A directory of six triangular silhouettes."""
    directory = tmp_path_factory.mktemp("triangles")
    rng = np.random.default_rng(0)
    for index in range(6):
        corners = np.array([[20, 20], [180, 30], [90, 170]]) + rng.integers(-12, 12, (3, 2))
        image = Image.new("L", (200, 200))
        ImageDraw.Draw(image).polygon(corners.ravel().tolist(), fill=255)
        image.save(directory / f"{index}.png")
    return directory


@pytest.fixture(scope="session")
def assert_fills_box():
    """A function that asserts that a mask is one component without holes, touching every edge."""

    def assert_mask_fills_box(mask):
        assert mask.dtype == bool
        assert all(edge.any() for edge in (mask[0], mask[-1], mask[:, 0], mask[:, -1]))
        # `label` uses 4-connectivity, which implies 8-connectivity.
        assert ndimage.label(mask)[1] == 1
        assert ndimage.label(~np.pad(mask, 1))[1] == 1

    return assert_mask_fills_box


@pytest.fixture
def met(monkeypatch):
    """A loopback Met with no objects, and retry delays of milliseconds."""
    from gapgen.sources.http import host
    from tests.support.met import FakeMet

    server = FakeMet()
    for name, value in server.get_environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(host, "BLOCK_RETRY_DELAYS", (0.01, 0.05))
    monkeypatch.setattr(host, "ERROR_RETRY_DELAYS", (0, 0.02))
    monkeypatch.setattr(host, "URL_RETRY_DELAYS", (0.005,) * len(host.URL_RETRY_DELAYS))
    monkeypatch.setattr(host, "NOT_FOUND_RETRY_DELAY", 0.005)
    monkeypatch.setattr("gapgen.utils.hub.RETRY_DELAYS", (0.0,) * 4)
    yield server
    server.close()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A loopback Hugging Face Hub, to which this process's client is connected."""
    from tests.support.hub import LoopbackHub

    monkeypatch.setattr("gapgen.utils.hub.RETRY_DELAYS", (0.0, 0.0))
    with LoopbackHub() as server:
        server.configure_current_process(monkeypatch, tmp_path / "hf")
        yield server
