import shutil
from functools import cache

import pytest

import gapgen

DEFAULT_SETTINGS = {"n": 20, "grid": 3, "piece_size": 32}


@pytest.fixture(scope="session")
def get_dataset(tmp_path_factory, image_directory):
    """Return a function that builds a dataset once for each set of settings. Do not modify it.

    By default it has 14 training, 3 validation and 3 test puzzles of 3 x 3 pieces of 32 px.
    """

    @cache
    def build_once(**overrides):
        out = tmp_path_factory.mktemp("built") / "dataset"
        settings = DEFAULT_SETTINGS | overrides
        return gapgen.build(source=image_directory, out=out, workers=1, **settings).path

    return build_once


@pytest.fixture
def copy_dataset(get_dataset, tmp_path):
    """Return a function like `get_dataset`, whose result a test may modify."""
    return lambda **overrides: shutil.copytree(get_dataset(**overrides), tmp_path / "copy")


@pytest.fixture
def dataset(copy_dataset):
    """A modifiable copy of the default dataset."""
    return copy_dataset()
