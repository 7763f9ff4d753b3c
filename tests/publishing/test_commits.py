"""Pushes that need more than one commit."""

import re
from itertools import pairwise

import pytest
from datasets import load_dataset

import gapgen
from gapgen.dataset.manifest import read_manifest
from gapgen.publishing.commits import PENDING_FILENAME
from tests.support.factories import (
    SMALL_BUILD_SETTINGS,
    create_image_directory,
    read_directory_contents,
)

REPO_ID = "ada/many-shards"
MAX_FILES_PER_COMMIT = 8  # The number of metadata files in a dataset with one split.
SHARD_COUNT = MAX_FILES_PER_COMMIT + 1

pytestmark = [
    pytest.mark.usefixtures("stub_validation"),
    pytest.mark.filterwarnings("ignore:Use 'content="),  # The Hub client causes this warning.
]


@pytest.fixture(autouse=True)
def small_commit_limit(monkeypatch):
    monkeypatch.setattr("gapgen.publishing.limits.MAX_FILES_PER_COMMIT", MAX_FILES_PER_COMMIT)


@pytest.fixture(scope="module")
def dataset_versions(tmp_path_factory):
    """Two datasets that each have `SHARD_COUNT` shards of one puzzle, and share none."""
    directory = tmp_path_factory.mktemp("versions")
    source = create_image_directory(directory / "images", SHARD_COUNT)
    settings = SMALL_BUILD_SETTINGS | {"source": source, "splits": "train"}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("gapgen.dataset.writer._MIN_ROWS_PER_SHARD", 1)
        return [
            gapgen.build(out=directory / str(seed), seed=seed, **settings).path for seed in (0, 1)
        ]


def get_shard_paths(dataset):
    return {shard.path for shard in read_manifest(dataset).shards}


def get_shards_listed_in_card(files):
    return set(re.findall(r"\w+/data-\S+\.arrow", files.get("README.md", b"").decode()))


def assert_has_no_leftover_files(repo, dataset):
    assert {path for path in repo.files if path.endswith(".arrow")} == get_shard_paths(dataset)
    assert get_shards_listed_in_card(repo.files) == get_shard_paths(dataset)
    assert PENDING_FILENAME not in repo.files


def test_every_commit_exposes_one_complete_version_or_none(hub, dataset_versions):
    old_shards, new_shards = map(get_shard_paths, dataset_versions)
    assert len(old_shards) == SHARD_COUNT
    for dataset in dataset_versions:
        gapgen.push(dataset, REPO_ID, overwrite=True)

    repo = hub.repos[REPO_ID]
    for parent_files, files in pairwise(repo.commits.values()):
        changed_paths = {path for path, _ in parent_files.items() ^ files.items()}
        assert len(changed_paths) <= MAX_FILES_PER_COMMIT
        listed_shards = get_shards_listed_in_card(files)
        assert listed_shards in (set(), old_shards, new_shards)
        assert listed_shards <= files.keys()
        assert all(path.encode() in files["manifest.json"] for path in listed_shards)
    assert_has_no_leftover_files(repo, dataset_versions[1])


def test_interrupted_replacement_resumes_without_overwrite(hub, dataset_versions):
    old_dataset, new_dataset = dataset_versions
    hub.create_repo(REPO_ID, read_directory_contents(old_dataset))
    hub.inject_failure("POST .*/commit/", 400, skip_count=1)
    with pytest.raises(gapgen.GapgenError, match="HTTP 400"):
        gapgen.push(new_dataset, REPO_ID, overwrite=True)

    gapgen.push(new_dataset, REPO_ID)

    assert_has_no_leftover_files(hub.repos[REPO_ID], new_dataset)


def test_interrupted_first_push_is_unloadable_and_cleaned_up_by_the_next(hub, dataset_versions):
    hub.inject_failure("POST .*/commit/", 400, skip_count=2)
    with pytest.raises(gapgen.GapgenError):
        gapgen.push(dataset_versions[0], REPO_ID)
    assert any(path.endswith(".arrow") for path in hub.repos[REPO_ID].files)
    with pytest.raises(FileNotFoundError):
        load_dataset(REPO_ID)

    gapgen.push(dataset_versions[1], REPO_ID)

    assert_has_no_leftover_files(hub.repos[REPO_ID], dataset_versions[1])
