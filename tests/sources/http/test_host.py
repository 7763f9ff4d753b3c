"""Rate limits and retries, against a loopback Met that blocks, fails and stalls."""

import random
import time
from dataclasses import replace

import aiohttp
import pytest

import gapgen
from gapgen.sources.http import client, host, remote_provider
from gapgen.sources.http.service import create_image_service
from gapgen.sources.met.api import create_api_service
from tests.sources.helpers import (
    assert_has_all_met_images,
    build_small_dataset,
    list_cached_failures,
    read_candidates,
)
from tests.support.factories import read_directory_contents
from tests.support.met import Response, StreamedResponse

# A firewall's block, a firewall's HTML page with status 200, and a server error.
OUTAGE_STATUSES = [403, 200, 503]


def simulate_outage(met, host_name, status, *, after_requests, health_check_count=None):
    """Return `status` from a host, until `health_check_count` checks have failed or for ever.

    Return a list that collects the failed requests.
    """
    failed_requests = []

    def override_response(request):
        if request.host != host_name or met.get_requests(host_name).index(request) < after_requests:
            return None
        if sum(failed.is_health_check for failed in failed_requests) == health_check_count:
            return None
        failed_requests.append(request)
        return Response(status)

    met.override_response = override_response
    return failed_requests


def override_image_response(met, object_id, response):
    path = met.get_image_path(object_id)
    met.override_response = lambda request: response if request.path == path else None


def test_url_is_retried_for_at_least_two_minutes():
    assert sum(host.URL_RETRY_DELAYS) >= 120


@pytest.mark.parametrize("host_name", ["api", "images"])
@pytest.mark.parametrize("status", OUTAGE_STATUSES)
def test_temporary_outage_loses_no_candidate(met, host_name, status):
    met.add_objects(10)
    failed_requests = simulate_outage(
        met, host_name, status, after_requests=3, health_check_count=3
    )
    assert_has_all_met_images(read_candidates(catalog="api"), met)
    assert failed_requests


def test_all_requests_wait_for_one_health_check(met):
    met.add_objects(16)
    failed_requests = simulate_outage(met, "api", 403, after_requests=3, health_check_count=3)
    read_candidates(catalog="api")
    failed_downloads = [request for request in failed_requests if not request.is_health_check]
    assert 0 < len(failed_downloads) <= create_api_service().limits.max_connections
    assert len({request.user_agent for request in met.request_log}) == 1


def test_random_failures_lose_no_candidate(met):
    met.add_objects(30)
    truncated_image = met.images[met.get_image_path(1)][:1500]
    failures = [
        Response(500),
        Response(200),
        Response(429),
        Response(200, truncated_image),
        StreamedResponse([truncated_image], content_length=9999),
    ]
    rng = random.Random(0)

    def override_response(request):
        if request.host == "images" and rng.random() < 0.15:
            return rng.choice(failures)
        return None

    met.override_response = override_response
    assert_has_all_met_images(read_candidates(), met)


@pytest.mark.usefixtures("delayed_not_found_retry")
@pytest.mark.parametrize(
    ("status", "first_index", "length"), [(503, 37, 12), (404, 5, 30), (404, 0, 30)]
)
def test_burst_of_failures_loses_no_candidate_and_is_not_cached(met, status, first_index, length):
    met.add_objects(40)

    def override_response(request):
        if request.host != "images":
            return None
        request_index = met.get_requests("images").index(request)
        return Response(status) if first_index <= request_index < first_index + length else None

    met.override_response = override_response
    assert_has_all_met_images(read_candidates(), met)
    assert list_cached_failures() == []


def test_retry_waits_for_retry_after(met):
    met.add_objects(1)
    rate_limited = Response(429, headers={"Retry-After": 1})
    met.override_response = lambda request: rate_limited if len(met.request_log) == 1 else None
    read_candidates(catalog="api")
    assert met.request_log[1].time - met.request_log[0].time >= 1


def test_requests_do_not_exceed_the_configured_rate(met, monkeypatch):
    met.add_objects(8)
    monkeypatch.setenv("GAPGEN_API_RATE", "20")
    start_time = time.monotonic()
    read_candidates(catalog="api")
    for index, request in enumerate(met.get_requests("api")):
        assert request.time - start_time >= index / 20


@pytest.mark.parametrize("status", OUTAGE_STATUSES)
def test_permanent_outage_stops_the_build_and_it_resumes(met, tmp_path, monkeypatch, status):
    met.add_objects(6)
    expected = read_directory_contents(build_small_dataset(tmp_path / "expected", n="all"))
    gapgen.cache("all")
    met.request_log.clear()
    monkeypatch.setenv("GAPGEN_PATIENCE", "0.2")
    simulate_outage(met, "images", status, after_requests=3)

    with pytest.raises(gapgen.GapgenError, match="run the same command later"):
        build_small_dataset(tmp_path / "dataset", n="all")

    assert not (tmp_path / "dataset").exists()
    assert list_cached_failures() == []
    met.override_response = lambda request: None
    met.request_log.clear()
    assert read_directory_contents(build_small_dataset(tmp_path / "dataset", n="all")) == expected
    assert len(met.request_log) < 6


def test_many_failing_urls_are_an_outage_even_if_one_url_works(met):
    met.add_objects(30)

    def fail_all_but_first_image(request):
        if request.host == "images" and request.path != met.get_requests("images")[0].path:
            return Response(502)
        return None

    met.override_response = fail_all_but_first_image
    with pytest.raises(gapgen.GapgenError, match="is failing"):
        read_candidates()
    assert list_cached_failures() == []


DETAILS_AND_RESPONSES = [
    ("keeps failing: HTTP 500", Response(500)),
    ("keeps failing: HTTP 403", Response(403)),
    ("keeps failing: a web page in place of the file", Response(200)),
    ("keeps failing: broken image", Response(200, b"\xff\xd8\xff\xe0 truncated")),
    ("keeps failing: broken reply", Response.from_redirect("DT2.jpg")),  # Redirects to itself.
    ("keeps failing: a reply with no end", StreamedResponse([b"\xff" * 65536] * 100)),
    ("keeps failing: timed out", StreamedResponse([b"\xff\xd8"], delay=3)),
    ("keeps failing: timed out", StreamedResponse([b"\xff"] * 100, delay=0.03)),
    ("over 1 MB", StreamedResponse([], content_length=99_999_999_999)),
]


@pytest.mark.parametrize(
    ("detail", "response"),
    DETAILS_AND_RESPONSES,
    ids=["500", "403", "html", "truncated", "loop", "unbounded", "stalled", "slow", "oversized"],
)
def test_failing_url_on_a_healthy_host_is_skipped_and_cached(met, monkeypatch, detail, response):
    if detail.endswith("timed out"):
        monkeypatch.setattr(client, "REQUEST_TIMEOUT", aiohttp.ClientTimeout(total=0.3))
    monkeypatch.setattr(host, "URL_RETRY_DELAYS", (0.005, 0.005))
    limited_service = replace(create_image_service(), max_bytes=1_000_000)
    monkeypatch.setattr(remote_provider, "create_image_service", lambda _: limited_service)
    met.add_objects(3)
    override_image_response(met, 2, response)

    candidates = read_candidates()

    assert candidates.skip_reasons == {"2": "dead image"}
    assert candidates.skipped["2"].detail == f"{met.records[2]['primaryImage']}: {detail}"
    met.request_log.clear()
    assert read_candidates() == candidates
    assert met.request_log == []


def test_slow_download_logs_a_warning(met, monkeypatch, capsys):
    monkeypatch.setattr(host, "WARNING_INTERVAL", 0.05)
    met.add_objects(1)
    override_image_response(
        met, 1, StreamedResponse([met.images[met.get_image_path(1)]], delay=0.3)
    )
    assert_has_all_met_images(read_candidates(), met)
    assert "Still waiting for http://127.0.0.1" in capsys.readouterr().err
