"""Measuring and pruning the cache."""

import pytest

import gapgen
from gapgen.sources.cache import get_cache_directory
from tests.sources.helpers import read_candidates


def test_prune_deletes_only_old_files_of_the_section(met):
    met.add_objects(3)
    read_candidates()
    user_file = get_cache_directory() / "images/user.jpg"
    user_file.parent.mkdir()
    user_file.write_text("not written by gapgen")
    image_bytes = sum(len(met.images[met.get_image_path(object_id)]) for object_id in met.records)

    summary = gapgen.cache()
    assert summary.file_counts["images"] == 3
    assert summary.byte_counts["images"] == image_bytes
    assert gapgen.cache("all", older_than=1).freed_bytes == 0

    summary = gapgen.cache("images")
    assert summary.freed_bytes == image_bytes
    assert summary.file_counts["images"] == 0
    assert summary.file_counts["catalog"] == 1
    assert user_file.exists()


def test_invalid_arguments_are_rejected():
    with pytest.raises(gapgen.UsageError, match=r"prune must be one of .*got 'image'"):
        gapgen.cache("image")
    with pytest.raises(gapgen.UsageError, match="--older-than 3 requires --prune"):
        gapgen.cache(older_than=3)
