import json
import threading

import pytest
from huggingface_hub import constants

import gapgen
from gapgen import GapgenError
from gapgen.dataset.card.writer import refresh_card
from gapgen.dataset.location import open_dataset
from gapgen.dataset.manifest import read_manifest
from tests.support.factories import read_directory_contents

REPO_ID = "ada/gap-3"


@pytest.fixture
def repo(hub, tiny_dataset):
    return hub.create_repo(REPO_ID, read_directory_contents(tiny_dataset), private=True)


def count_shard_downloads(hub):
    return sum(line.startswith("GET") and line.endswith(".arrow") for line in hub.requests)


def test_shards_are_downloaded_once_and_only_on_demand(hub, repo, tiny_dataset, tmp_path):
    directory, manifest = open_dataset(REPO_ID, shards=False)
    assert manifest == read_manifest(tiny_dataset)
    assert all(file.is_intact(directory) for file in manifest.other_files)
    assert count_shard_downloads(hub) == 0

    hub_export = gapgen.export(REPO_ID, tmp_path / "hub", split="test", workers=1).path
    local_export = gapgen.export(tiny_dataset, tmp_path / "local", split="test", workers=1).path
    assert read_directory_contents(hub_export) == read_directory_contents(local_export)
    assert count_shard_downloads(hub) == len(manifest.splits["test"])

    assert open_dataset(REPO_ID) == (directory, manifest)
    assert all(file.is_intact(directory) for file in manifest.files)
    assert count_shard_downloads(hub) == len(manifest.shards)


def test_show_draws_a_hub_dataset_like_a_local_one(repo, tiny_dataset):
    assert gapgen.show(REPO_ID).tobytes() == gapgen.show(tiny_dataset).tobytes()


def test_refresh_card_does_not_write_into_the_hub_cache(repo):
    directory, _ = open_dataset(REPO_ID, shards=False)
    refresh_card(directory)
    assert not (directory / "README.md").exists()


def test_revision_selects_an_earlier_commit(repo, tiny_dataset):
    repo.tags["first"] = repo.head
    repo.add_commit({"manifest.json": None})
    _, manifest = open_dataset(f"{REPO_ID}@first", shards=False)
    assert manifest == read_manifest(tiny_dataset)


@pytest.mark.parametrize(
    ("hub_name", "message"),
    [
        (REPO_ID, r"manifest\.json"),
        (f"{REPO_ID}@absent", "branch, tag or commit"),
        ("ada/absent", "no dataset ada/absent"),
    ],
)
def test_error_names_the_missing_manifest_revision_or_repository(hub, hub_name, message):
    hub.create_repo(REPO_ID)
    with pytest.raises(GapgenError, match=message):
        open_dataset(hub_name)


def test_private_dataset_requires_a_token(repo, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(GapgenError, match="hf auth login"):
        open_dataset(REPO_ID)


def test_offline_mode_opens_only_cached_files(repo, monkeypatch):
    online_result = open_dataset(REPO_ID, shards=False)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert open_dataset(REPO_ID, shards=False) == online_result
    for hub_name in (REPO_ID, "ada/uncached"):
        with pytest.raises(GapgenError, match="Cannot reach the Hub"):
            open_dataset(hub_name)


def test_corrupt_cached_files_are_downloaded_again(repo):
    directory, manifest = open_dataset(REPO_ID)
    for path in ("manifest.json", "artworks.jsonl", manifest.shards[0].path):
        (directory / path).write_bytes(b"corrupt")
    assert open_dataset(REPO_ID) == (directory, manifest)
    assert all(file.is_intact(directory) for file in manifest.files)


def test_shard_with_wrong_hash_is_rejected_and_not_cached(repo, tiny_dataset):
    shard = read_manifest(tiny_dataset).splits["train"][0]
    repo.add_commit({shard.path: bytes(shard.size)})
    for _ in range(2):  # A cached shard is checked only by its size, which is correct here.
        with pytest.raises(GapgenError, match="does not have the SHA-256"):
            open_dataset(REPO_ID, shards="train")


def test_path_outside_the_dataset_is_never_requested(hub, repo):
    manifest = json.loads(repo.files["manifest.json"])
    manifest["other_files"][0]["path"] = "../../outside"
    repo.add_commit({"manifest.json": json.dumps(manifest).encode()})
    with pytest.raises(GapgenError, match="damaged"):
        open_dataset(REPO_ID)
    assert not any("outside" in line for line in hub.requests)


def test_oversized_manifest_is_rejected(hub, monkeypatch):
    monkeypatch.setattr("gapgen.dataset.download.MAX_METADATA_BYTES", 1000)
    hub.create_repo(REPO_ID, {"manifest.json": bytes(1001)})
    with pytest.raises(GapgenError, match="at most 1,000 bytes, got 1,001"):
        open_dataset(REPO_ID)


def test_stalled_request_times_out(hub, repo, monkeypatch):
    monkeypatch.setattr("gapgen.utils.hub.REQUEST_TIMEOUT", 0.05)
    test_finished = threading.Event()
    hub.inject_failure("manifest", callback=test_finished.wait, count=9)
    try:
        with pytest.raises(GapgenError, match="stopped answering"):
            open_dataset(REPO_ID)
    finally:
        test_finished.set()
