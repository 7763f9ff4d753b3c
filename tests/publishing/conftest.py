from types import SimpleNamespace

import pytest

import gapgen
from tests.support.factories import SMALL_BUILD_SETTINGS, create_image_directory


@pytest.fixture(scope="session")
def minimal_dataset(tmp_path_factory):
    """A dataset of two puzzles in one train shard, with no report. Copy it to change it."""
    directory = tmp_path_factory.mktemp("minimal")
    source = create_image_directory(directory / "images", 2)
    return gapgen.build(
        source=source, out=directory / "gap-2", splits="train", **SMALL_BUILD_SETTINGS
    ).path


@pytest.fixture
def stub_validation(monkeypatch):
    """Make the validation in `push` pass without running, because it is slow."""
    report = SimpleNamespace(passed=True, results=None)
    monkeypatch.setattr("gapgen.publishing.preparation.validate", lambda *_, **__: report)
