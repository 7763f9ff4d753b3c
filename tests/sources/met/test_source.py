"""Which of the Met's objects become artworks, against a loopback Met."""

import random

import pytest

import gapgen
from tests.sources.helpers import build_small_dataset, read_candidates
from tests.support.factories import (
    SMALL_BUILD_SETTINGS,
    create_image,
    encode_image,
    read_artwork_records,
    read_shard_bytes,
    read_skip_reasons,
)
from tests.support.met import Response


@pytest.mark.parametrize("catalog", ["hub", "api"])
def test_unusable_objects_are_skipped_with_reasons(met, image_paths, catalog):
    met.add_object(1, isPublicDomain=False)
    met.add_object(2, title="Bowl FRAGMENT")
    met.add_object(3, objectName="Potsherd")
    met.add_object(4, title="Two shards")
    met.add_object(5, filename="Images-Restricted.jpg")
    met.add_object(6, primaryImage="")
    met.add_object(7, primaryImage=image_paths[0].as_uri())
    met.add_object(
        8, title="<i>Sharda</i> &amp; Richard\r\nII", filename="é 1\u20132+a;b (c) [d]#.JPG"
    )

    candidates = read_candidates(catalog=catalog)

    assert candidates.skip_reasons == {
        "1": "not public domain",
        "2": "fragment",
        "3": "fragment",
        "4": "fragment",
        "5": "placeholder image",
        "6": "no image",
        "7": "no image",
    }
    assert candidates.artworks["8"].metadata["title"] == "Sharda & Richard\nII"


def test_objects_that_share_a_photograph_are_used_once(met, tmp_path):
    met.add_objects(2)
    met.add_object(3, filename="DT1.jpg")
    met.add_object(4, image_bytes=encode_image(create_image(2, (120, 90)), quality=50))
    dataset = build_small_dataset(tmp_path / "dataset", n="all")
    assert sorted(read_skip_reasons(dataset).values()) == ["duplicate", "near duplicate"]


def test_split_does_not_depend_on_image_size_seed_or_grid(met, tmp_path):
    def get_splits(records):
        return {source_id: record["split"] for source_id, record in records.items()}

    met.add_objects(12)
    original_records = read_artwork_records(build_small_dataset(tmp_path / "original", n="all"))
    web_records = read_artwork_records(
        build_small_dataset(tmp_path / "web", n="all", image_size="web", seed=9, grid=3)
    )
    assert {record["width"] for record in web_records.values()} == {96}
    assert get_splits(web_records) == get_splits(original_records)
    assert len(set(get_splits(web_records).values())) > 1


@pytest.mark.usefixtures("delayed_not_found_retry")
def test_api_replaces_stale_catalog_urls_and_failures_are_cached(met):
    met.add_objects(5)
    stale_url = met.root_urls["images"] + "/CRDImages/ep/original/stale.jpg"
    met.stale_catalog_fields = {
        1: {"primaryImage": stale_url},
        2: {"primaryImage": stale_url, "isPublicDomain": True},
    }
    met.records[2]["isPublicDomain"] = False
    del met.images[met.get_image_path(3)]

    candidates = read_candidates()

    assert candidates.artworks["1"].image_url == met.records[1]["primaryImage"]
    assert candidates.skip_reasons == {"2": "not public domain", "3": "dead image"}
    assert len(met.get_requests("api")) == 3
    met.request_log.clear()
    assert read_candidates() == candidates
    assert met.request_log == []


@pytest.mark.parametrize("catalog", ["hub", "api"])
def test_build_after_harvest_sends_no_request(met, tmp_path, capsys, catalog):
    met.add_objects(30)
    assert gapgen.harvest(n=7, catalog=catalog, **SMALL_BUILD_SETTINGS) == 7
    assert "11.9MB for downloads" in capsys.readouterr().err
    met.request_log.clear()
    build_small_dataset(tmp_path / "dataset", n=7, catalog=catalog)
    assert met.request_log == []


def test_excluded_artworks_are_not_downloaded(met, tmp_path):
    met.add_objects(60)
    first_dataset = build_small_dataset(tmp_path / "first", n=7)
    excluded_ids = set(read_artwork_records(first_dataset))
    gapgen.cache("images")
    met.request_log.clear()

    second_dataset = build_small_dataset(tmp_path / "second", n=7, exclude=str(first_dataset))

    assert len(excluded_ids | set(read_artwork_records(second_dataset))) == 14
    excluded_paths = {met.get_image_path(int(source_id)) for source_id in excluded_ids}
    assert excluded_paths.isdisjoint(request.path for request in met.get_requests("images"))


def test_real_objects_give_the_same_shards_for_all_catalog_kinds(met, real_data, tmp_path):
    met.add_real_objects(real_data)
    real_error_page = (real_data / "met/odd/html_error_saved_as_jpg.jpg").read_bytes()
    rng = random.Random(1)

    def override_response(request):
        if request.path.endswith("77.jpg"):
            return Response(200, real_error_page)
        if request.host in ("api", "images") and rng.random() < 0.01:
            return Response(rng.choice([403, 200, 502]))
        return None

    met.override_response = override_response
    (tmp_path / "catalog.csv").write_bytes(met.create_catalog_csv())
    catalogs = {
        "hub": "hub",
        "file_with_urls": tmp_path / "catalog.csv",
        "file_without_urls": met.write_met_objects_csv(tmp_path / "MetObjects.csv"),
        "api": "api",
        "removed_from_hub": "hub",
    }
    for name, catalog in catalogs.items():
        gapgen.cache("all")
        if name == "removed_from_hub":
            met.catalog_path = None
        dataset = build_small_dataset(tmp_path / name, n=400, catalog=catalog)
        assert len(read_artwork_records(dataset)) == 400
        assert "dead image" in read_skip_reasons(dataset).values()
        assert read_shard_bytes(dataset) == read_shard_bytes(tmp_path / "hub")
