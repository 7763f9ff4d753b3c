"""Resuming an interrupted build, and replacing an existing output."""

import errno
from pathlib import Path

import pytest

import gapgen
from gapgen import GapgenError
from gapgen.builder import dataset_builder, provenance
from gapgen.builder.selection import inspection
from gapgen.cli import main
from gapgen.dataset import shard_tasks
from gapgen.dataset.manifest import get_library_versions, read_manifest
from gapgen.dataset.workspace import Workspace
from gapgen.framing import Framing
from gapgen.sources.canvas_cache import CanvasCache
from tests.builder.helpers import build_small_dataset
from tests.support.factories import create_image, create_image_directory, read_directory_contents


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture
def expected_contents(small_dataset):
    return read_directory_contents(small_dataset)


@pytest.fixture
def run_build(image_directory, output_directory):
    """Build `image_directory` into `output_directory`, and return the contents of the files."""

    def run_build(**settings):
        dataset = build_small_dataset(image_directory, output_directory, **settings)
        return read_directory_contents(dataset)

    return run_build


@pytest.fixture
def run_interrupted_build(run_build, shard_spy):
    """Run a build that is interrupted after two shards."""

    def run_interrupted_build(**settings):
        shard_spy.fail_after(2)
        with pytest.raises(KeyboardInterrupt):
            run_build(**settings)

    return run_interrupted_build


def test_resume_renders_only_missing_and_corrupt_shards(
    run_build, run_interrupted_build, shard_spy, output_directory, expected_contents, tmp_path
):
    run_interrupted_build()
    summary = gapgen.info(output_directory)
    assert not summary.finished
    assert summary.rendered == summary.rows["train"]  # The train split has two shards.
    next(tmp_path.rglob("*.arrow")).write_bytes(b"truncated")
    assert run_build() == expected_contents
    assert len(shard_spy.tasks) == len(read_manifest(output_directory).shards) - 1
    assert list(tmp_path.iterdir()) == [output_directory]


def test_cached_canvases_do_not_change_output_even_if_corrupt(
    run_build, run_interrupted_build, output_directory, expected_contents, monkeypatch
):
    monkeypatch.setattr(inspection, "_LARGE_FILE_BYTES", 0)
    run_interrupted_build()
    scratch_directory = Workspace.from_output(output_directory).staging.scratch_directory
    canvas_paths = sorted(scratch_directory.iterdir())
    assert len(canvas_paths) == 40
    canvas_cache = CanvasCache(scratch_directory, Framing(48, 48, cell_size=24))
    sha256, _, _ = canvas_paths[0].name.partition("-")
    assert canvas_cache.find_canvas(sha256).pixels.shape == (48, 48, 3)
    for path in canvas_paths[::2]:
        path.write_bytes(path.read_bytes()[::-1])
    assert run_build() == expected_contents


def test_unfinished_build_cannot_be_loaded(run_interrupted_build, output_directory):
    import datasets

    run_interrupted_build()
    for directory in (output_directory, output_directory.with_suffix(".unfinished")):
        for load_function in (datasets.load_dataset, datasets.load_from_disk):
            with pytest.raises(FileNotFoundError):
                load_function(str(directory))


def test_full_disk_raises_resumable_error(run_build, shard_spy, expected_contents):
    shard_spy.fail_after(2, OSError(errno.ENOSPC, "No space left on device"))
    with pytest.raises(GapgenError, match="disk is full"):
        run_build()
    assert run_build() == expected_contents


def test_unfinished_build_with_other_settings_requires_overwrite(
    run_build, run_interrupted_build, expected_contents
):
    run_interrupted_build(seed=1)
    with pytest.raises(GapgenError, match=r"unfinished build \(seed .*--overwrite"):
        run_build()
    assert run_build(overwrite=True) == expected_contents


def test_new_library_versions_invalidate_completed_shards(
    run_build, run_interrupted_build, shard_spy, output_directory, monkeypatch
):
    run_interrupted_build()
    versions = get_library_versions() | {"numpy": "99"}
    for module in (dataset_builder, provenance, shard_tasks):
        monkeypatch.setattr(module, "get_library_versions", versions.copy)
    run_build()
    manifest = read_manifest(output_directory)
    assert manifest.versions == versions
    assert len(shard_spy.tasks) == len(manifest.shards)


def test_source_change_stops_build_and_next_run_selects_again(shard_spy, tmp_path):
    source = create_image_directory(tmp_path / "images", 8)
    shard_spy.before_task = lambda: create_image(99).save(source / "007.bmp")
    with pytest.raises(GapgenError, match=r"007\.bmp has changed"):
        build_small_dataset(source, tmp_path / "resumed")
    resumed_dataset = build_small_dataset(source, tmp_path / "resumed")
    fresh_dataset = build_small_dataset(source, tmp_path / "fresh")
    assert read_directory_contents(resumed_dataset) == read_directory_contents(fresh_dataset)


def test_repeating_completed_build_modifies_no_file(run_build, small_dataset_copy, tmp_path):
    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    (small_dataset_copy / "notes.txt").write_text("user data")
    expected_times = get_modification_times()
    run_build()
    run_build(overwrite=True, n="all")
    assert get_modification_times() == expected_times


def test_changed_source_requires_overwrite(tmp_path, output_directory):
    source = create_image_directory(tmp_path / "images", 3)
    build_small_dataset(source, output_directory)
    create_image_directory(source, 4)
    with pytest.raises(GapgenError, match=r"source has changed.*--overwrite"):
        build_small_dataset(source, output_directory)
    build_small_dataset(source, output_directory, overwrite=True)
    assert gapgen.info(output_directory).rendered == 4


def test_corrupt_output_requires_overwrite(run_build, small_dataset_copy, expected_contents):
    next(small_dataset_copy.rglob("*.arrow")).write_bytes(b"")
    with pytest.raises(GapgenError, match="missing or corrupt"):
        run_build()
    assert run_build(overwrite=True) == expected_contents


def test_old_dataset_remains_until_replacement_is_complete(
    run_build, run_interrupted_build, small_dataset_copy, expected_contents
):
    with pytest.raises(GapgenError, match=r"\(grid .*--overwrite"):
        run_build(grid=3)
    run_interrupted_build(grid=3, overwrite=True)
    assert read_directory_contents(small_dataset_copy) == expected_contents
    (small_dataset_copy / "train/cache-0123abcd.arrow").write_bytes(b"written by Dataset.map")
    run_build(grid=3, overwrite=True)
    assert read_manifest(small_dataset_copy).spec.grid == 3


@pytest.mark.parametrize("path", ["notes.txt", "train/user.arrow", "report/user.png", "README.md"])
def test_overwrite_rejects_output_with_user_file(run_build, small_dataset_copy, path):
    user_file = small_dataset_copy / path
    user_file.parent.mkdir(exist_ok=True)
    with user_file.open("a") as file:
        file.write("user data")
    original_contents = read_directory_contents(small_dataset_copy)
    with pytest.raises(GapgenError, match=f"did not write.*{path}"):
        run_build(seed=1, overwrite=True)
    assert read_directory_contents(small_dataset_copy) == original_contents


@pytest.mark.parametrize(
    ("output_path", "message"), [("images", "did not write"), ("images/000.bmp", "is a file")]
)
def test_output_cannot_replace_source(tmp_path, output_path, message):
    source = create_image_directory(tmp_path / "images", 1)
    with pytest.raises(GapgenError, match=message):
        build_small_dataset(source, tmp_path / output_path, overwrite=True)
    assert list(read_directory_contents(tmp_path)) == ["images/000.bmp"]


def test_locked_output_is_rejected(run_build, output_directory, tmp_path):
    lock = Workspace.from_output(output_directory).staging.acquire_lock()
    with lock, pytest.raises(GapgenError, match="Another process"):
        run_build()
    assert list(tmp_path.iterdir()) == []


def test_working_directory_is_rejected_as_output(image_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(gapgen.UsageError, match="working directory"):
        build_small_dataset(image_directory, ".")


def test_read_only_output_is_reported(image_directory, output_directory, monkeypatch, capsys):
    def raise_read_only(path, **options):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    monkeypatch.setattr(Path, "mkdir", raise_read_only)
    flags = [f"--source={image_directory}", f"--out={output_directory}", "--workers=1"]
    assert main(["build", *flags]) == 1
    assert f"Read-only file system: '{output_directory}" in capsys.readouterr().err
