"""The checks that precede a push, and the selection of the files to upload."""

import shutil

import pytest

import gapgen
from gapgen import GapgenError, UsageError
from gapgen.dataset.location import open_dataset
from gapgen.dataset.manifest import read_manifest
from tests.support.factories import (
    SMALL_BUILD_SETTINGS,
    create_image_directory,
    read_directory_contents,
    read_skip_reasons,
)

REPO_ID = "ada/gap-2"

pytestmark = pytest.mark.filterwarnings("ignore:Use 'content=")  # The Hub client causes it.


@pytest.fixture
def dataset(minimal_dataset, tmp_path):
    return shutil.copytree(minimal_dataset, tmp_path / "dataset")


def find_pushed_files_containing(hub, text):
    return [path for path, data in hub.repos[REPO_ID].files.items() if text.encode() in data]


def test_failed_validation_stops_the_push(hub, dataset):
    shard_path = dataset / read_manifest(dataset).shards[0].path
    shard_path.write_bytes(shard_path.read_bytes()[:-100])
    (dataset / "artworks.jsonl").unlink()
    (dataset / "preview.jpg").unlink()
    with pytest.raises(GapgenError, match="Validation failed"):
        gapgen.push(dataset, REPO_ID, workers=1)
    assert not hub.requests
    assert "**FAILED**" in (dataset / "README.md").read_text()


def test_link_to_a_file_outside_the_dataset_stops_the_push(hub, dataset, tmp_path):
    external_path = tmp_path / "diary.txt"
    external_path.write_text("private")
    (dataset / "preview.jpg").unlink()
    (dataset / "preview.jpg").symlink_to(external_path)
    with pytest.raises(GapgenError, match="links to a file outside the directory"):
        gapgen.push(dataset, REPO_ID)
    assert not hub.requests


def test_local_paths_and_skipped_filenames_are_not_published(
    hub, minimal_dataset, tmp_path, stub_validation
):
    source = create_image_directory(tmp_path / "images", 3)
    (source / "secret tax return.pdf").write_bytes(b"%PDF")
    (source / ".secret").write_bytes(b"")
    shutil.copy(source / "000.bmp", source / "secret duplicate.bmp")
    related_dataset = shutil.copytree(minimal_dataset, tmp_path / "secret project")
    dataset = gapgen.build(
        source=source, out=tmp_path / "out", splits_from=related_dataset, **SMALL_BUILD_SETTINGS
    ).path
    assert "secret tax return.pdf" in read_skip_reasons(dataset)

    gapgen.push(dataset, REPO_ID)

    assert find_pushed_files_containing(hub, "secret") == []


def test_local_paths_in_a_format_1_dataset_are_not_published(
    hub, released_dataset, stub_validation
):
    assert b"secret" in (released_dataset / "manifest.json").read_bytes()
    hub.create_repo(REPO_ID, read_directory_contents(released_dataset))

    result = gapgen.push(released_dataset, REPO_ID)

    assert result.deleted == ["skipped.csv"]
    assert find_pushed_files_containing(hub, "secret") == []
    _, pushed_manifest = open_dataset(REPO_ID)
    assert pushed_manifest.rows == read_manifest(released_dataset).rows
    assert (released_dataset / "skipped.csv").exists()


def test_edited_card_is_uploaded_unchanged(hub, dataset, stub_validation):
    edited_card = (dataset / "README.md").read_bytes() + b"Thanks to Bo."
    (dataset / "README.md").write_bytes(edited_card)
    gapgen.push(dataset, REPO_ID)
    assert hub.repos[REPO_ID].files["README.md"] == edited_card
    assert not gapgen.push(dataset, REPO_ID).uploaded


def test_edited_card_must_name_a_new_licence(hub, dataset):
    with (dataset / "README.md").open("a") as file:
        file.write("Thanks to Bo.")
    with pytest.raises(GapgenError, match=r"does not name the licence 'CC-BY-4\.0'"):
        gapgen.push(dataset, REPO_ID, license="CC-BY-4.0")


def test_edited_card_must_list_the_shards(hub, dataset):
    (dataset / "README.md").write_text("# My dataset")
    with pytest.raises(GapgenError, match="does not list this dataset's shards"):
        gapgen.push(dataset, REPO_ID)


def test_imported_dataset_requires_a_licence_which_is_then_saved(
    hub, minimal_dataset, tmp_path, stub_validation
):
    export_directory = gapgen.export(minimal_dataset, tmp_path / "export", workers=1).path
    dataset = gapgen.import_dataset(export_directory, tmp_path / "imported", workers=1).path
    with pytest.raises(GapgenError, match="--license"):
        gapgen.push(dataset, REPO_ID)
    with pytest.raises(UsageError, match="license must be"):
        gapgen.push(dataset, REPO_ID, license=" ")
    assert not hub.requests

    gapgen.push(dataset, REPO_ID, license="CC-BY-NC-4.0")

    assert b"CC-BY-NC-4.0" in hub.repos[REPO_ID].files["README.md"]
    _, pushed_manifest = open_dataset(REPO_ID, shards=False)
    assert pushed_manifest.license == "CC-BY-NC-4.0"
    assert not gapgen.push(dataset, REPO_ID).uploaded


def test_public_push_rejects_artworks_that_left_the_public_domain(
    hub, met, tmp_path, stub_validation
):
    for object_id in (4, 5, 6):
        met.add_object(object_id)
    dataset = gapgen.build(out=tmp_path / "dataset", n="all", **SMALL_BUILD_SETTINGS).path

    met.records[5]["isPublicDomain"] = False
    with pytest.raises(GapgenError, match="1 artworks as public domain: 5"):
        gapgen.push(dataset, REPO_ID, public=True)
    assert not hub.repos

    met.records[5]["isPublicDomain"] = True
    catalog = met.write_met_objects_csv(tmp_path / "catalog.csv")
    assert gapgen.push(dataset, REPO_ID, public=True, dry_run=True, catalog=catalog).uploaded
