"""The order, the early abort and the restoration of downloads."""

import asyncio
import shutil

import pytest

import gapgen
from gapgen.artwork import compute_rank
from gapgen.sources.cache import get_cache_directory
from tests.sources.helpers import (
    assert_has_all_met_images,
    build_small_dataset,
    list_cached_failures,
    read_candidates,
    write_url_table,
)
from tests.support.factories import (
    create_image,
    encode_image,
    read_artwork_records,
    read_directory_contents,
)


def test_build_downloads_only_a_prefix_of_the_ranking(met, tmp_path):
    met.add_objects(60)
    build_small_dataset(tmp_path / "dataset", n=8, seed=3)
    ranked_ids = sorted(met.records, key=lambda object_id: compute_rank(3, str(object_id)))
    requested_paths = sorted(request.path for request in met.get_requests("images"))
    assert 8 <= len(requested_paths) < 60
    assert requested_paths == sorted(map(met.get_image_path, ranked_ids[: len(requested_paths)]))


def test_table_of_missing_urls_aborts_early_and_caches_no_failure(met, tmp_path):
    urls = [f"{met.root_urls['images']}/{index}.jpg" for index in range(500)]
    with pytest.raises(
        gapgen.GapgenError, match=r"Most downloads fail.*HTTP 404.*--prune failures"
    ):
        read_candidates(source=write_url_table(tmp_path, urls))
    assert len({request.path for request in met.request_log}) < 150
    assert list_cached_failures() == []


def test_downloads_work_inside_a_running_event_loop(met):
    met.add_objects(2)

    async def run_notebook_cell():
        return read_candidates()

    assert_has_all_met_images(asyncio.run(run_notebook_cell()), met)


def test_rebuild_downloads_only_selected_images_and_reports_differences(met, tmp_path):
    met.add_objects(60)
    dataset = build_small_dataset(tmp_path / "dataset", n=8)
    shutil.rmtree(get_cache_directory())
    met.request_log.clear()

    assert gapgen.rebuild(dataset, tmp_path / "rebuilt", workers=1).differing_shards == []
    assert read_directory_contents(tmp_path / "rebuilt") == read_directory_contents(dataset)
    assert len(met.request_log) == 8

    shutil.rmtree(get_cache_directory())
    changed_id, deleted_id, *_ = map(int, read_artwork_records(dataset))
    met.images[met.get_image_path(changed_id)] = encode_image(create_image(999))
    del met.images[met.get_image_path(deleted_id)]
    message = rf"{changed_id} \(changed\), {deleted_id} \(gone\)"
    with pytest.raises(gapgen.GapgenError, match=message):
        gapgen.rebuild(dataset, tmp_path / "failed", workers=1)
