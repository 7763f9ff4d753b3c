import socket

import pytest

from gapgen.sources.http import host
from tests.support.factories import create_image_directory


@pytest.fixture(scope="session")
def image_paths(image_directory):
    """The 40 shared image files, `000.bmp` to `039.bmp`."""
    return sorted(image_directory.iterdir())


@pytest.fixture
def source_directory(tmp_path):
    """A directory with the images `000.bmp` to `002.bmp`, which the test may modify."""
    return create_image_directory(tmp_path / "source", 3)


@pytest.fixture
def delayed_not_found_retry(met, monkeypatch):
    """Retry a 404 only after concurrent requests have finished, which decide how it is treated."""
    monkeypatch.setattr(host, "NOT_FOUND_RETRY_DELAY", 0.3)


@pytest.fixture
def unreachable_url():
    """The URL of a loopback port that is reserved for this test and accepts no connection."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_socket.getsockname()[1]}"
