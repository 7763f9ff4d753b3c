"""Finding the Met's catalogue on the Hub, and distinguishing its removal from an outage."""

import gzip

import pytest

import gapgen
from gapgen.sources.http.download_cache import CacheEntry
from gapgen.utils.files import write_file
from gapgen.utils.hashing import hash_bytes
from tests.sources.helpers import build_small_dataset, read_candidates
from tests.support.met import CATALOG_COMMIT, MISSING_REPOSITORY_RESPONSE, Response


@pytest.fixture
def met(met):
    met.add_objects(2)
    return met


def test_moved_catalog_is_found(met):
    met.catalog_path = f"data/{met.catalog_path}"
    assert read_candidates().origin.revision == CATALOG_COMMIT


@pytest.mark.parametrize("image_size", ["original", "web"])
def test_fallback_catalog_is_preferred_to_the_api(met, image_size):
    expected_artworks = read_candidates(image_size=image_size).artworks
    gapgen.cache("all")
    met.catalog_path = "source/metadata_images.csv.gz"
    met.catalog_columns.remove("primaryImage")
    assert read_candidates(image_size=image_size).artworks == expected_artworks
    assert met.get_requests("api") == []


def test_removed_catalog_falls_back_to_the_api_with_a_time_estimate(met, capsys):
    met.catalog_path = None
    assert read_candidates().origin.catalog == "api"
    log_output = capsys.readouterr().err
    assert "has been removed" in log_output
    assert "about 0 seconds" in log_output


def test_catalog_cached_by_an_earlier_release_is_used(met):
    content = gzip.compress(met.create_catalog_csv())
    url = f"{met.root_urls['hub']}/datasets/metmuseum/openaccess/resolve/main/openaccess.csv.gz"
    write_file(CacheEntry("catalog", url).get_path(hash_bytes(content), "abc123"), content)
    assert read_candidates().origin.revision == "abc123"
    assert met.get_requests("hub") == []


def test_hub_outage_does_not_fall_back_to_the_api(met):
    met.override_response = lambda request: Response(503)
    with pytest.raises(gapgen.GapgenError, match="HTTP 503"):
        read_candidates()
    assert met.get_requests("api") == []


def test_forbidden_response_is_not_retried(met):
    met.override_response = lambda request: Response.from_json({"error": "gated"}, 403)
    with pytest.raises(gapgen.GapgenError, match=r"HTTP 403.*--source"):
        read_candidates()
    assert len(met.request_log) == 1


def test_removal_is_not_cached_if_the_api_also_fails(met, monkeypatch):
    monkeypatch.setenv("GAPGEN_PATIENCE", "0.05")
    responses = {"hub": MISSING_REPOSITORY_RESPONSE, "api": Response(502)}
    met.override_response = lambda request: responses.get(request.host)
    with pytest.raises(gapgen.GapgenError, match="is failing"):
        read_candidates()
    responses.clear()
    assert read_candidates().origin.catalog == "hub"


@pytest.mark.usefixtures("met")
def test_unreachable_hub_suggests_source_and_writes_nothing(unreachable_url, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", unreachable_url)
    with pytest.raises(gapgen.GapgenError, match=r"Cannot reach .*--source"):
        build_small_dataset(tmp_path / "dataset")
    assert list(tmp_path.iterdir()) == []
