import pytest

import gapgen
from tests.builder.helpers import build_small_dataset, read_manifest_json, write_manifest_json
from tests.support.factories import create_image, create_image_directory, read_directory_contents


@pytest.fixture
def source(tmp_path):
    return create_image_directory(tmp_path / "images", 3)


@pytest.fixture
def original(source, tmp_path):
    (source / "notes.txt").write_text("This file is listed in skipped.csv.")
    return build_small_dataset(source, tmp_path / "original", splits="test")


@pytest.fixture
def run_rebuild(original, source, tmp_path):
    def run_rebuild(**options):
        options = {"source": source, "workers": 1} | options
        return gapgen.rebuild(original, tmp_path / "rebuilt", **options)

    return run_rebuild


def test_rebuild_reproduces_every_file_and_ignores_new_images(original, source, run_rebuild):
    create_image_directory(source, 2, first=100)
    result = run_rebuild()
    assert result.differing_shards == []
    assert "Every shard is identical" in str(result)
    assert read_directory_contents(result.summary.path) == read_directory_contents(original)


def test_differing_shard_is_attributed_to_library_version(original, run_rebuild):
    manifest = read_manifest_json(original)
    manifest["versions"]["pillow"] = "9.0"
    (shard,) = manifest["splits"]["test"]
    shard["sha256"] = "0" * 64
    write_manifest_json(original, manifest)
    result = run_rebuild()
    assert result.differing_shards == [shard["path"]]
    assert "No artwork has changed. Library versions differ: pillow 9.0 is now" in str(result)


def test_changed_and_missing_images_are_listed(source, run_rebuild):
    create_image(99).save(source / "000.bmp")
    (source / "001.bmp").unlink()
    with pytest.raises(gapgen.GapgenError, match=r"000\.bmp \(changed\), 001\.bmp \(gone\)"):
        run_rebuild()


def test_custom_settings_are_required_and_others_rejected(run_rebuild):
    with pytest.raises(gapgen.UsageError, match="pass --source"):
        run_rebuild(source=None)
    with pytest.raises(gapgen.UsageError, match="Omit --cut"):
        run_rebuild(cut="fracture")


def test_path_in_manifest_is_not_followed(original, source, run_rebuild):
    manifest = read_manifest_json(original)
    manifest["recipe"]["source"] = str(source)
    write_manifest_json(original, manifest)
    with pytest.raises(gapgen.UsageError, match="pass --source"):
        run_rebuild(source=None)


def test_output_must_differ_from_original(original, source):
    with pytest.raises(gapgen.UsageError, match="must differ from the original"):
        gapgen.rebuild(original, original, source=source, overwrite=True)
