"""Tables of image URLs, against a loopback image host."""

import shutil
from contextlib import closing

import pytest

import gapgen
from gapgen.recipe import create_recipe
from gapgen.sources.cache import get_cache_directory
from gapgen.sources.http import host, source_monitor
from gapgen.sources.http.service import create_image_service
from gapgen.sources.url_table import UrlTableProvider
from gapgen.utils.hashing import hash_bytes
from tests.sources.helpers import (
    build_small_dataset,
    get_first_endless_puzzle_id,
    list_cached_failures,
    read_candidates,
    write_url_table,
)
from tests.support.factories import read_artwork_records, read_skip_reasons
from tests.support.met import SIGNED_QUERY, Response


@pytest.fixture
def image_urls(met, monkeypatch):
    """Six working URLs on one host. Outages are reported within milliseconds."""
    monkeypatch.setattr(source_monitor, "NETWORK_CHECK_DELAYS", (0, 0.01))
    monkeypatch.setitem(host.RETRY_TIMEOUTS, host.HostState.UNREACHABLE, 0.02)
    monkeypatch.setenv("GAPGEN_PATIENCE", "0.05")
    met.add_objects(6)
    return [record["primaryImage"] for record in met.records.values()]


@pytest.mark.usefixtures("delayed_not_found_retry")
def test_url_table_builds_and_later_reads_use_the_cache(met, image_paths, tmp_path):
    met.images = {f"/{path.name}": path for path in image_paths[:5]}
    expected_hashes = {
        met.root_urls["images"] + url_path: hash_bytes(path.read_bytes())
        for url_path, path in met.images.items()
    }
    expected_reasons = {
        image_paths[0].as_uri(): "no image",
        f"{met.root_urls['images']}/missing.bmp": "dead image",
    }
    rows = [f" {url} ;Café" for url in (*expected_hashes, *expected_reasons)]
    table = tmp_path / "urls.csv"
    table.write_text("\r\n".join(["Image URL;Title", *rows]), "utf-8-sig")

    dataset = build_small_dataset(tmp_path / "dataset", source=table)

    records = read_artwork_records(dataset)
    assert {url: record["sha256"] for url, record in records.items()} == expected_hashes
    assert read_skip_reasons(dataset) == expected_reasons
    row = gapgen.StoredPuzzles(dataset)[0]
    assert row["title"] == "Café"

    met.request_log.clear()
    assert not gapgen.rebuild(
        dataset, tmp_path / "rebuilt", source=table, workers=1
    ).differing_shards
    assert get_first_endless_puzzle_id(source=table) == row["id"]
    assert met.request_log == []


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("title\nA\n", "must have an image column.*first line is 'title'"),
        ("url\n", "at least one row"),
        ("url,split\nhttp://a,2\n", "line 2: the split must be train, validation or test, got '2'"),
        ("url,split\nhttp://a,test\nb,\n", "only partly split: 1 rows"),
        ("image,link\n1.jpg,http://a/1.jpg\n", "with --image-column link"),
        ("name,link\n1.jpg,http://a/1.jpg\n", "with --image-column link"),
    ],
)
def test_invalid_table_is_rejected_with_its_cause(tmp_path, table, message):
    (tmp_path / "urls.csv").write_text(table)
    with pytest.raises(gapgen.GapgenError, match=message):
        read_candidates(source=tmp_path / "urls.csv")


def test_dead_and_forbidding_hosts_cost_only_their_rows(met, image_urls, unreachable_url, tmp_path):
    bad_urls = [f"{unreachable_url}/1.jpg", f"{met.root_urls['storage']}/1.jpg"]
    table = write_url_table(tmp_path, [*image_urls, *bad_urls])
    candidates = read_candidates(source=table)
    assert set(candidates.artworks) == set(image_urls)
    assert candidates.skip_reasons == dict.fromkeys(bad_urls, "dead image")
    assert len(met.get_requests("storage")) <= 4

    met.request_log.clear()
    assert read_candidates(source=table) == candidates
    assert met.request_log == []
    with pytest.raises(gapgen.GapgenError, match="Cannot reach"):
        read_candidates(source=write_url_table(tmp_path, [image_urls[0], bad_urls[0]]))


def test_outage_of_all_minor_hosts_stops_the_build(met, image_urls, tmp_path):
    urls = [met.start_server("images") + met.get_image_path(number) for number in range(1, 6)]
    table = write_url_table(tmp_path, urls)
    met.override_response = lambda request: Response(503)
    with pytest.raises(gapgen.GapgenError, match="Check the network"):
        read_candidates(source=table)
    assert list_cached_failures() == []
    met.override_response = lambda request: None
    assert set(read_candidates(source=table).artworks) == set(urls)


def test_outage_of_a_minor_host_that_has_worked_stops_the_build(met, image_urls, tmp_path):
    root_url = met.start_server("storage")
    image = Response(200, met.images[met.get_image_path(1)])
    met.override_response = lambda request: image
    read_candidates(source=write_url_table(tmp_path, [f"{root_url}/1.jpg"]))
    met.override_response = lambda request: None
    with pytest.raises(gapgen.GapgenError, match="is blocking requests"):
        read_candidates(source=write_url_table(tmp_path, [*image_urls, f"{root_url}/2.jpg"]))
    assert list_cached_failures() == []


def test_column_of_web_pages_is_reported_with_the_flag(met, image_urls, tmp_path):
    met.override_response = lambda request: Response(200)
    table = tmp_path / "urls.csv"
    table.write_text("\n".join(["url,scan", *(f"{url}.html,{url}" for url in image_urls)]))
    with pytest.raises(gapgen.GapgenError, match=r"web pages.*--image-column scan"):
        read_candidates(source=table)
    assert list_cached_failures() == []


def test_empty_cells_are_not_failures(image_urls, tmp_path):
    table = tmp_path / "urls.csv"
    table.write_text("\n".join(["id,url", f"a,{image_urls[0]}", *(f"{n}," for n in range(90))]))
    assert list(read_candidates(source=table).artworks) == ["a"]


@pytest.mark.parametrize("heading", ["iiifurl", "url"])
def test_iiif_base_urls_are_completed(met, image_urls, tmp_path, heading):
    responses = {
        "/1": Response.from_json({"@context": "http://iiif.io/api/image/2/context.json"}),
        "/1/full/max/0/default.jpg": Response(400),
        "/1/full/full/0/default.jpg": Response(200, met.images[met.get_image_path(1)]),
    }
    met.override_response = lambda request: responses.get(request.path)
    root_url = met.root_urls["images"]
    table = tmp_path / "urls.csv"
    table.write_text(f"id,{heading},openaccess\n1,{root_url}/1,1\n2,{root_url}/2,0\n")
    candidates = read_candidates(source=table)
    assert list(candidates.artworks) == ["1"]
    assert candidates.skip_reasons == {"2": "not open access"}


def test_images_that_opt_out_are_skipped(met, image_urls, tmp_path):
    tags = ["noindex, NoAI", "gapgen: noimageai", "otherbot: noindex, noai", "noindex"]
    responses = {
        path: Response(200, met.images[path], {"X-Robots-Tag": tag})
        for path, tag in zip(map(met.get_image_path, met.records), tags, strict=False)
    }
    met.override_response = lambda request: responses.get(request.path)
    candidates = read_candidates(source=write_url_table(tmp_path, image_urls))
    assert candidates.skip_reasons == dict.fromkeys(image_urls[:2], "opted out")


def test_credentials_are_sent_and_not_stored(met, image_urls, tmp_path):
    met.override_response = lambda request: None if request.query == SIGNED_QUERY else Response(403)
    signed_url = f"{image_urls[0].replace('://', '://me:secret@')}?{SIGNED_QUERY}"
    table = tmp_path / "urls.csv"
    table.write_text(f"image_url,url\n{signed_url},{signed_url}\n")
    [artwork] = read_candidates(source=table).artworks.values()
    assert artwork.source_id == artwork.image_url == artwork.metadata["url"] == image_urls[0]

    shutil.rmtree(get_cache_directory())
    recipe = create_recipe(source=table)
    with (
        closing(UrlTableProvider({}, recipe)) as provider,
        pytest.raises(gapgen.GapgenError, match="pass their table with --source"),
    ):
        list(provider.restore_artworks([artwork], tmp_path))
    with closing(UrlTableProvider({table: ""}, recipe)) as provider:
        assert list(provider.restore_artworks([artwork], tmp_path)) == []
        assert hash_bytes(provider.get_image_file(artwork).read_bytes()) == artwork.sha256


def test_images_that_differ_only_in_a_token_stay_distinct(met, image_urls, tmp_path):
    images = {f"sig={number}": met.images[met.get_image_path(number)] for number in (1, 2)}
    met.override_response = lambda request: Response(200, images[request.query])
    url = f"{met.root_urls['images']}/download"
    table = write_url_table(tmp_path, [f"{url}?{query}" for query in images])
    artworks = read_candidates(source=table).artworks
    assert {source_id: artwork.sha256 for source_id, artwork in artworks.items()} == {
        url: hash_bytes(images["sig=1"]),
        f"{url}#2": hash_bytes(images["sig=2"]),
    }
    assert read_candidates(source=table).artworks == artworks
    assert len(met.request_log) == 2


def test_environment_sets_the_limits_and_the_contact(met, image_urls, tmp_path, monkeypatch):
    monkeypatch.setenv("GAPGEN_CONTACT", "ada@example.org")
    read_candidates(source=write_url_table(tmp_path, image_urls[:1]))
    assert met.request_log[0].user_agent.endswith("; ada@example.org)")
    monkeypatch.delenv("GAPGEN_IMAGE_RATE")
    monkeypatch.setenv("GAPGEN_IMAGE_CONNECTIONS", "7")
    limits = create_image_service().limits
    assert (limits.requests_per_second, limits.max_connections) == (2, 7)


def test_signed_url_in_a_met_catalog_is_not_stored(met):
    met.add_object(1)
    image_url = met.records[1]["primaryImage"]
    met.records[1]["primaryImage"] += f"?{SIGNED_QUERY}"
    assert read_candidates().artworks["1"].image_url == image_url
    assert met.get_requests("images")[0].query == SIGNED_QUERY
