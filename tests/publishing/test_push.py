"""Pushes to the mock Hub: synchronisation, resumption, and the handling of request failures."""

import functools
import os
import shutil
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from datasets import load_dataset

import gapgen
from gapgen import GapgenError, UsageError
from gapgen.cli import main
from gapgen.dataset.location import open_dataset
from gapgen.dataset.manifest import read_manifest
from gapgen.dataset.reader import read_rows
from gapgen.utils.hub import run_upload
from tests.support.factories import read_directory_contents
from tests.support.hub import TOKEN

REPO_ID = "ada/gap-3"

pytestmark = [
    pytest.mark.usefixtures("stub_validation"),
    pytest.mark.filterwarnings("ignore:Use 'content="),  # The Hub client causes this warning.
]

# Replacing the validation module also avoids its slow imports.
PUSH_SCRIPT = """
import sys
from types import SimpleNamespace

import gapgen

report = SimpleNamespace(passed=True, results=None)
sys.modules["gapgen.validation.validate"] = SimpleNamespace(validate=lambda *_, **__: report)
gapgen.push(*sys.argv[1:], overwrite=True)
"""


def get_pushed_files(hub):
    return {
        path: data for path, data in hub.repos[REPO_ID].files.items() if path != ".gitattributes"
    }


def list_write_requests(hub):
    return [line for line in hub.requests if not line.startswith(("GET", "HEAD"))]


def assert_repo_matches_dataset(hub, dataset, extra_files=None):
    """Compare all files but the card, which names the repository, and the private skipped.csv."""
    pushed_files = get_pushed_files(hub)
    del pushed_files["README.md"]
    expected_files = read_directory_contents(dataset) | (extra_files or {})
    del expected_files["README.md"], expected_files["skipped.csv"]
    assert pushed_files == expected_files


def test_push_validates_and_uploads_once(hub, validated_dataset, tmp_path, monkeypatch, capsys):
    # This test runs the real validation, whose result the second push reuses.
    monkeypatch.setattr("gapgen.publishing.preparation.validate", functools.cache(gapgen.validate))
    dataset = shutil.copytree(validated_dataset, tmp_path / validated_dataset.name)
    shutil.rmtree(dataset / "report")
    for unlisted_path in ("notes.txt", "train/cache-0123456789abcdef.arrow"):
        (dataset / unlisted_path).write_text("user data")
    arguments = ["push", str(dataset), REPO_ID, "--workers", "1"]

    assert main(arguments) == 0

    repo = hub.repos[REPO_ID]
    assert repo.private
    assert len(repo.commits) == 2  # The Hub creates the first commit.
    assert_repo_matches_dataset(hub, validated_dataset)
    (tag,) = repo.tags
    assert repo.tags[tag] == repo.head
    for phrase in (f'load_dataset("{REPO_ID}")', f"gapgen rebuild {REPO_ID}@{tag}", "**passed**"):
        assert phrase in repo.files["README.md"].decode()
    assert str(tmp_path).encode() not in b"".join(repo.files.values())

    hub.requests.clear()
    assert main(arguments) == 0

    assert list_write_requests(hub) == [f"POST /api/datasets/{REPO_ID}/tag/{repo.head}"]
    assert len(repo.commits) == 2
    assert list(repo.tags) == [tag]
    assert "is up to date" in capsys.readouterr().out


def test_pushed_dataset_loads_and_streams(hub, validated_dataset):
    manifest = read_manifest(validated_dataset)
    tag = gapgen.push(validated_dataset, REPO_ID).tag

    downloaded = load_dataset(REPO_ID)
    streamed = load_dataset(REPO_ID, revision=tag, streaming=True)

    assert downloaded.num_rows == manifest.rows
    assert list(downloaded["test"]) == list(streamed["test"])
    stored_rows = read_rows(validated_dataset, manifest.splits["test"])
    assert list(downloaded["test"]["positions"]) == [row["positions"] for row in stored_rows]


def test_new_version_deletes_only_generated_files(hub, validated_dataset, minimal_dataset):
    first_push = gapgen.push(validated_dataset, REPO_ID, public=True)
    repo = hub.repos[REPO_ID]
    user_files = {"NOTES.md": b"a", "train/extra.arrow": b"b", "report/review.html": b"c"}
    repo.add_commit(user_files)

    second_push = gapgen.push(minimal_dataset, REPO_ID, public=True, overwrite=True)

    assert_repo_matches_dataset(hub, minimal_dataset, user_files)
    assert repo.tags == {first_push.tag: first_push.commit, second_push.tag: second_push.commit}
    assert not repo.private
    _, first_manifest = open_dataset(f"{REPO_ID}@{first_push.tag}")
    assert first_manifest == read_manifest(validated_dataset)


@pytest.mark.parametrize("dry_run", [False, True])
def test_public_repository_requires_the_public_flag(hub, minimal_dataset, dry_run):
    hub.create_repo(REPO_ID, private=False)
    with pytest.raises(GapgenError, match=r"is public.*--public"):
        gapgen.push(minimal_dataset, REPO_ID, dry_run=dry_run)
    assert not list_write_requests(hub)


def test_dry_run_lists_uploads_without_a_token_or_a_write(
    hub, validated_dataset, tmp_path, monkeypatch, capsys
):
    dataset = shutil.copytree(validated_dataset, tmp_path / "dataset")
    monkeypatch.delenv("HF_TOKEN")

    assert main(["push", str(dataset), REPO_ID, "--dry-run", "--license", "MIT"]) == 0

    original_files = read_directory_contents(validated_dataset)
    *upload_lines, _summary_line = capsys.readouterr().out.splitlines()
    assert {line.split()[-1] for line in upload_lines} == original_files.keys() - {"skipped.csv"}
    assert read_directory_contents(dataset) == original_files
    assert not list_write_requests(hub)


def test_dry_run_lists_deletions(hub, tiny_dataset, minimal_dataset):
    old_files = read_directory_contents(tiny_dataset)
    hub.create_repo(REPO_ID, old_files)
    new_paths = read_directory_contents(minimal_dataset).keys() - {"skipped.csv"}
    result = gapgen.push(minimal_dataset, REPO_ID, dry_run=True, overwrite=True)
    assert result.deleted == sorted(old_files.keys() - new_paths)
    assert not list_write_requests(hub)


@pytest.mark.parametrize("dry_run", [False, True])
def test_different_dataset_requires_overwrite(hub, tiny_dataset, minimal_dataset, dry_run):
    hub.create_repo(REPO_ID, read_directory_contents(tiny_dataset))
    with pytest.raises(GapgenError, match=r"different dataset.*--overwrite"):
        gapgen.push(minimal_dataset, REPO_ID, dry_run=dry_run, replace_card=True)
    assert not list_write_requests(hub)


def test_new_licence_does_not_require_overwrite(hub, minimal_dataset):
    hub.create_repo(REPO_ID, read_directory_contents(minimal_dataset))
    result = gapgen.push(minimal_dataset, REPO_ID, license="MIT", dry_run=True)
    assert result.uploaded.keys() == {"README.md", "manifest.json"}


def test_stalled_commit_times_out_and_resumes(hub, minimal_dataset, monkeypatch):
    is_released = threading.Event()
    hub.inject_failure("/commit/", 500, count=2, callback=is_released.wait)
    with monkeypatch.context() as patch:
        patch.setattr("gapgen.utils.hub.REQUEST_TIMEOUT", 0.3)
        with pytest.raises(GapgenError, match=r"timed out.*to resume"):
            gapgen.push(minimal_dataset, REPO_ID)
    is_released.set()

    gapgen.push(minimal_dataset, REPO_ID)

    assert_repo_matches_dataset(hub, minimal_dataset)


def test_upload_that_never_returns_times_out(monkeypatch):
    monkeypatch.setattr("gapgen.utils.hub.REQUEST_TIMEOUT", 0.01)
    is_released = threading.Event()
    with pytest.raises(GapgenError, match=r"timed out.*to resume"):
        run_upload(is_released.wait, byte_count=0)
    is_released.set()


def test_foreign_or_edited_card_requires_replace_card(hub, minimal_dataset):
    repo = hub.create_repo(REPO_ID, {"README.md": b"# Birds", "birds.csv": b"owl"})
    with pytest.raises(GapgenError, match="--replace-card"):
        gapgen.push(minimal_dataset, REPO_ID)
    assert not list_write_requests(hub)

    gapgen.push(minimal_dataset, REPO_ID, replace_card=True)
    assert repo.files["birds.csv"] == b"owl"

    repo.add_commit({"README.md": repo.files["README.md"] + b"Thanks to Bo."})
    with pytest.raises(GapgenError, match="--replace-card"):
        gapgen.push(minimal_dataset, REPO_ID)


@pytest.mark.parametrize("path", ["manifest.json", "train/state.json", "preview.jpg"])
def test_other_foreign_files_are_never_replaced(hub, minimal_dataset, path):
    hub.create_repo(REPO_ID, {path: b"{}"})
    with pytest.raises(GapgenError, match=f"gapgen did not write: {path}"):
        gapgen.push(minimal_dataset, REPO_ID, replace_card=True)
    assert not list_write_requests(hub)


def test_incomplete_commit_is_not_tagged(hub, minimal_dataset):
    hub.ignored_paths.add("artworks.jsonl")
    with pytest.raises(GapgenError, match=r"still differs in artworks\.jsonl"):
        gapgen.push(minimal_dataset, REPO_ID)
    assert not hub.repos[REPO_ID].tags


def test_concurrent_commit_is_not_overwritten(hub, minimal_dataset):
    repo = hub.create_repo(REPO_ID)
    user_files = {"README.md": b"# My dataset"}
    hub.inject_failure("/commit/", callback=lambda: repo.add_commit(user_files))
    with pytest.raises(GapgenError, match="--replace-card"):
        gapgen.push(minimal_dataset, REPO_ID)
    assert get_pushed_files(hub) == user_files


def test_interrupted_lfs_push_keeps_the_old_version_and_resumes(hub, tiny_dataset, minimal_dataset):
    old_files = hub.create_repo(REPO_ID, read_directory_contents(minimal_dataset)).files
    hub.inject_failure("PUT /lfs", 403, skip_count=2)
    with pytest.raises(GapgenError):
        gapgen.push(tiny_dataset, REPO_ID, overwrite=True)
    assert hub.repos[REPO_ID].files == old_files
    assert hub.upload_count == 2

    gapgen.push(tiny_dataset, REPO_ID, overwrite=True)

    assert_repo_matches_dataset(hub, tiny_dataset)
    assert hub.upload_count == len(hub.blobs)  # No file was uploaded twice.


def test_killed_xet_push_keeps_the_old_version_and_resumes(
    hub, tiny_dataset, minimal_dataset, tmp_path
):
    old_files = hub.create_repo(REPO_ID, read_directory_contents(minimal_dataset)).files
    command = [sys.executable, "-c", PUSH_SCRIPT, tiny_dataset, REPO_ID]
    environment = os.environ | hub.get_environment(tmp_path / "hf", use_xet=True)
    hub.inject_failure("POST /cas/v1/xorbs", 500, skip_count=2, callback=lambda: process.kill())
    process = subprocess.Popen(command, env=environment)
    assert process.wait() != 0
    assert hub.repos[REPO_ID].files == old_files
    assert hub.upload_count == 2

    subprocess.run(command, env=environment, check=True)

    assert_repo_matches_dataset(hub, tiny_dataset)
    # Each shard was uploaded once, and Xet packs the other binary files into one more xorb.
    assert hub.upload_count == len(hub.xorbs) == len(read_manifest(tiny_dataset).shards) + 1


def test_xet_authorisation_error_is_explained_without_the_token(hub, minimal_dataset, tmp_path):
    hub.inject_failure("xet-write-token", 403, count=99)
    process = subprocess.run(
        [sys.executable, "-c", PUSH_SCRIPT, minimal_dataset, REPO_ID],
        env=os.environ | hub.get_environment(tmp_path / "hf", use_xet=True),
        capture_output=True,
        text=True,
    )
    assert "check your token" in process.stderr
    assert TOKEN not in process.stderr


@pytest.mark.parametrize(
    ("request_pattern", "status", "after_processing"),
    [
        ("/repos/create", 503, True),
        ("/revision/", 429, False),
        ("/validate-yaml", 502, False),
        ("/commit/", 429, False),
        ("/commit/", 504, True),
        ("/tag/", 500, True),
    ],
)
def test_transient_failure_is_retried_without_a_duplicate_commit(
    hub, minimal_dataset, request_pattern, status, after_processing
):
    hub.inject_failure(request_pattern, status, after_processing=after_processing)
    result = gapgen.push(minimal_dataset, REPO_ID)
    assert result.uploaded.keys() == get_pushed_files(hub).keys()
    assert_repo_matches_dataset(hub, minimal_dataset)
    assert len(hub.repos[REPO_ID].commits) == 2
    assert list(hub.repos[REPO_ID].tags) == [result.tag]


def test_retry_delays_follow_the_rate_limit_headers(hub, minimal_dataset, monkeypatch):
    delays = []
    monkeypatch.setattr("gapgen.utils.hub.time", SimpleNamespace(sleep=delays.append))
    hub.inject_failure("/commit/", 429, headers={"Retry-After": "17"})
    hub.inject_failure("/tag/", 429, headers={"RateLimit": '"api";r=0;t=55'})
    gapgen.push(minimal_dataset, REPO_ID)
    assert delays == [17, 55]


@pytest.mark.parametrize(
    ("request_pattern", "status", "message"),
    [
        ("/revision/", 403, "refused access"),
        ("/repos/create", 403, "refused access"),
        ("PUT /lfs", 403, "refused access"),
        ("/commit/", 400, "refused a request"),
        ("/commit/", 429, "limiting requests"),
        ("/commit/", 500, "HTTP 500"),
    ],
)
def test_persistent_failure_is_explained_without_the_token(
    hub, minimal_dataset, capsys, request_pattern, status, message
):
    headers = {"X-Error-Message": f"Rejected {TOKEN}"}
    hub.inject_failure(request_pattern, status, count=99, headers=headers)
    assert main(["push", str(minimal_dataset), REPO_ID]) == 1
    output = "".join(capsys.readouterr())
    assert message in output
    assert TOKEN not in output
    assert REPO_ID not in hub.repos or not get_pushed_files(hub)


@pytest.mark.parametrize("token", ["", "hf_wrongToken", "hf_wröngToken", "hf_wrong\x0bToken"])
def test_missing_or_invalid_token_suggests_login(hub, minimal_dataset, monkeypatch, capsys, token):
    monkeypatch.setenv("HF_TOKEN", token)
    assert main(["push", str(minimal_dataset), REPO_ID]) == 1
    output = "".join(capsys.readouterr())
    assert "hf auth login" in output
    assert "hf_wr" not in output


@pytest.mark.parametrize("repo_id", ["gap-5", "a/b/c", "ada/gap 5", "ada/gap@v1", "../gap"])
def test_invalid_repository_name_is_rejected(hub, minimal_dataset, repo_id):
    with pytest.raises(UsageError, match="USER/NAME"):
        gapgen.push(minimal_dataset, repo_id)
