from pathlib import Path

import pytest

from gapgen import UsageError
from gapgen.dataset.location import HubName, parse_hub_name


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """An isolated working directory that contains `data/existing`."""
    (tmp_path / "data/existing").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)


def test_hub_name_defaults_to_the_main_branch():
    assert parse_hub_name("ada/gap-5") == HubName("ada/gap-5", "main")


def test_explicit_revision_overrides_a_local_directory():
    assert parse_hub_name("data/gap-5@refs/pr/1") == HubName("data/gap-5", "refs/pr/1")


@pytest.mark.parametrize(
    "path", ["gap-5", "data/existing", "data/typo", "./a/b", "../b", "/a/b", "a/b/c", Path("a/b")]
)
def test_local_path_is_not_a_hub_name(path):
    assert parse_hub_name(path) is None


def test_invalid_revision_is_rejected():
    with pytest.raises(UsageError, match="branch, tag or commit"):
        parse_hub_name("ada/gap-5@../../up")
