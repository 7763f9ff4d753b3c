"""Several datasets in one repository, each named `USER/NAME:CONFIG`."""

import shutil

import pytest
import yaml
from datasets import load_dataset

import gapgen
from gapgen import GapgenError, UsageError
from gapgen.dataset.generated_files import has_valid_checksum
from gapgen.dataset.location import open_dataset
from gapgen.dataset.manifest import read_manifest
from gapgen.dataset.reader import read_rows
from tests.support.factories import read_directory_contents
from tests.support.fixtures import RELEASED_DIRECTORY

REPO_ID = "ada/puzzles"

pytestmark = [
    pytest.mark.usefixtures("stub_validation"),
    pytest.mark.filterwarnings("ignore:Use 'content="),  # The Hub client causes this warning.
]


@pytest.fixture
def other_dataset(tmp_path):
    return shutil.copytree(RELEASED_DIRECTORY / "0.2.0/dataset", tmp_path / "other")


def read_train_ids(dataset):
    directory, manifest = open_dataset(dataset, shards="train")
    return [row["id"] for row in read_rows(directory, manifest.splits["train"])]


def parse_front_matter(files):
    return yaml.safe_load(files["README.md"].split(b"---\n")[1])


def list_card_configurations(files):
    return [entry["config_name"] for entry in parse_front_matter(files)["configs"]]


def test_root_dataset_of_an_earlier_release_remains_the_default(
    hub, released_dataset, minimal_dataset
):
    original_files = read_directory_contents(released_dataset)
    repo = hub.create_repo(REPO_ID, original_files)

    result = gapgen.push(minimal_dataset, f"{REPO_ID}:small")

    assert {path for path, _ in original_files.items() - repo.files.items()} == {"README.md"}
    original_body = original_files["README.md"].split(b"---\n", 2)[2].rpartition(b"<!--")[0]
    assert original_body in repo.files["README.md"]
    assert parse_front_matter(repo.files)["license_name"] == "per-configuration"
    assert f"{REPO_ID}:small@{result.tag}".encode() in repo.files["configs/small/README.md"]
    for dataset, configuration in ((released_dataset, None), (minimal_dataset, "small")):
        puzzles = load_dataset(REPO_ID, configuration, split="train")
        assert list(puzzles["id"]) == read_train_ids(dataset)
    assert read_train_ids(REPO_ID) == read_train_ids(released_dataset)
    assert read_train_ids(f"{REPO_ID}:small@{result.tag}") == read_train_ids(minimal_dataset)
    for summary in (result, gapgen.info(f"{REPO_ID}:small")):
        assert f'load_dataset("{REPO_ID}", "small")' in str(summary)


def test_overwrite_applies_to_one_configuration(hub, minimal_dataset, other_dataset):
    tags = {gapgen.push(minimal_dataset, f"{REPO_ID}:{name}").tag for name in ("a", "b")}
    assert len(tags) == 2
    for absent_name in (REPO_ID, f"{REPO_ID}:c"):
        with pytest.raises(GapgenError, match="one of: a, b"):
            gapgen.info(absent_name)
    with pytest.raises(GapgenError, match=f"different dataset.*{REPO_ID}:CONFIG"):
        gapgen.push(other_dataset, f"{REPO_ID}:a")

    result = gapgen.push(other_dataset, f"{REPO_ID}:a", overwrite=True)

    assert result.deleted
    changed_paths = {*result.uploaded, *result.deleted}
    assert {path for path in changed_paths if not path.startswith("configs/a/")} == {"README.md"}
    assert not gapgen.push(minimal_dataset, REPO_ID).deleted
    files = hub.repos[REPO_ID].files
    assert list_card_configurations(files) == ["a", "b", "default"]
    assert has_valid_checksum(files["README.md"])
    assert not gapgen.push(minimal_dataset, f"{REPO_ID}:b", dry_run=True).uploaded


def test_interrupted_push_leaves_the_card_intact_and_resumes(
    hub, other_dataset, minimal_dataset, monkeypatch
):
    monkeypatch.setattr("gapgen.publishing.limits.MAX_FILES_PER_COMMIT", 8)
    original_files = read_directory_contents(other_dataset)
    repo = hub.create_repo(REPO_ID, original_files)
    hub.inject_failure("POST .*/commit/", 400, skip_count=2)
    with pytest.raises(GapgenError, match="HTTP 400"):
        gapgen.push(minimal_dataset, f"{REPO_ID}:small")
    assert original_files.items() <= repo.files.items()

    result = gapgen.push(minimal_dataset, f"{REPO_ID}:small")

    (shard,) = read_manifest(minimal_dataset).shards
    assert f"configs/small/{shard.path}" in repo.files.keys() - result.uploaded.keys()
    assert result.deleted == ["configs/small/.gapgen-pending.json"]
    assert list_card_configurations(repo.files) == ["default", "small"]


def test_edited_card_keeps_its_text_and_entries(hub, other_dataset, minimal_dataset):
    card = b"---\nconfigs:\n- {config_name: notes, data_files: notes.csv}\n---\nMy own text.\n"
    repo = hub.create_repo(REPO_ID, read_directory_contents(other_dataset) | {"README.md": card})
    with pytest.raises(GapgenError, match="--replace-card"):
        gapgen.push(minimal_dataset, f"{REPO_ID}:notes")

    gapgen.push(minimal_dataset, f"{REPO_ID}:small")

    assert list_card_configurations(repo.files) == ["default", "small", "notes"]
    assert repo.files["README.md"].endswith(b"My own text.\n")


@pytest.mark.parametrize(
    ("files", "is_private", "message"),
    [
        ({}, False, "is public"),
        ({"README.md": b"Other data."}, True, "--replace-card"),
        ({"configs/small/artworks.jsonl": b"mine"}, True, "gapgen did not write"),
        ({"configs/new/manifest.json": b'{"format_version": 999}'}, True, "is unreadable"),
    ],
)
def test_unsafe_push_commits_nothing(hub, minimal_dataset, files, is_private, message):
    repo = hub.create_repo(REPO_ID, files, private=is_private)
    with pytest.raises(GapgenError, match=message):
        gapgen.push(minimal_dataset, f"{REPO_ID}:small", overwrite=True)
    assert len(repo.commits) == 1


def test_invalid_configuration_name_is_rejected(hub, minimal_dataset):
    for name in ("", "..", "a/b", "a\\b", "Upper", "a b", "*", "nul", "a\n", "a" * 65):
        with pytest.raises(UsageError, match="configuration name"):
            gapgen.push(minimal_dataset, f"{REPO_ID}:{name}")
        with pytest.raises(UsageError, match="configuration name"):
            open_dataset(f"{REPO_ID}:{name}")
    assert not hub.requests
