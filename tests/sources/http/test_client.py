"""Redirects, certificates, proxies and the download cache."""

import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

import gapgen
from gapgen.sources.cache import get_cache_subdirectory
from gapgen.sources.http import host
from tests.sources.helpers import (
    build_small_dataset,
    read_candidates,
    write_url_table,
)
from tests.support.factories import (
    create_image,
    encode_image,
    read_artwork_records,
    read_directory_contents,
    read_skip_reasons,
)
from tests.support.met import SIGNED_QUERY, Response


@pytest.fixture(scope="module")
def certificate_authority():
    return trustme.CA()


@pytest.fixture
def https_image_url(met, certificate_authority):
    """The URL of an image on a host whose certificate the system does not trust."""
    ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate_authority.issue_cert("127.0.0.1").configure_cert(ssl_context)
    met.add_object(1)
    return met.start_server("images", ssl_context) + met.get_image_path(1)


@pytest.fixture
def short_unreachable_timeout(monkeypatch):
    monkeypatch.setitem(host.RETRY_TIMEOUTS, host.HostState.UNREACHABLE, 0.05)


@pytest.mark.parametrize(
    ("filename", "redirected_ids"),
    [("grey.jpg", [1, 2, 3]), ("placeholder.jpg", [1])],
    ids=["detected-by-repetition", "detected-by-name"],
)
def test_urls_that_redirect_to_a_placeholder_are_skipped(met, tmp_path, filename, redirected_ids):
    met.add_objects(6)
    met.images[f"/{filename}"] = encode_image(create_image(999))
    redirects = {
        met.get_image_path(object_id): Response.from_redirect(f"/{filename}")
        for object_id in redirected_ids
    }
    met.override_response = lambda request: redirects.get(request.path)
    dataset = build_small_dataset(tmp_path / "dataset", n="all")
    assert set(read_skip_reasons(dataset)) == set(map(str, redirected_ids))
    assert len(read_artwork_records(dataset)) == 6 - len(redirected_ids)


def test_redirect_keeps_a_signed_query_unchanged(met, tmp_path):
    met.add_object(1)
    redirect = Response.from_redirect(f"{met.get_image_path(1)}?{SIGNED_QUERY}")
    met.override_response = lambda request: redirect if request.path == "/redirect" else None
    table = write_url_table(tmp_path, [f"{met.root_urls['images']}/redirect"])
    assert len(read_candidates(source=table).artworks) == 1
    assert met.request_log[-1].query == SIGNED_QUERY


@pytest.mark.usefixtures("short_unreachable_timeout")
def test_untrusted_certificate_is_reported_until_the_system_trusts_it(
    https_image_url, certificate_authority, tmp_path, monkeypatch
):
    table = write_url_table(tmp_path, [https_image_url])
    with pytest.raises(gapgen.GapgenError, match="TLS certificate is not trusted"):
        read_candidates(source=table)
    certificate_authority.cert_pem.write_to_path(tmp_path / "roots.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "roots.pem"))
    assert len(read_candidates(source=table).artworks) == 1


@pytest.mark.usefixtures("short_unreachable_timeout")
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_proxy_failure_is_reported(
    met, https_image_url, unreachable_url, tmp_path, monkeypatch, scheme
):
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.delenv("NO_PROXY", raising=False)
    image_url = https_image_url if scheme == "https" else met.records[1]["primaryImage"]
    table = write_url_table(tmp_path, [image_url])

    monkeypatch.setenv(f"{scheme}_proxy", unreachable_url)
    with pytest.raises(gapgen.GapgenError, match=r"proxy .* does not answer"):
        read_candidates(source=table)

    met.override_response = lambda request: Response(407)
    monkeypatch.setenv(f"{scheme}_proxy", met.root_urls["api"])
    with pytest.raises(gapgen.GapgenError, match="HTTP 407"):
        read_candidates(source=table)


def test_corrupt_cache_files_are_downloaded_again(met):
    met.add_objects(3)
    expected = read_candidates()
    for section in ("images", "catalog"):
        path = next(get_cache_subdirectory(section).glob("*/*"))
        path.write_bytes(path.read_bytes()[:-9] + b"corrupt\xff\xd9")
    met.request_log.clear()
    assert read_candidates() == expected
    assert len(met.get_requests("images")) == 1
    assert met.get_requests("storage")


def test_concurrent_builds_download_each_image_once(met, tmp_path):
    met.add_objects(8)
    with ThreadPoolExecutor() as executor:
        futures = [
            executor.submit(build_small_dataset, tmp_path / name, n="all")
            for name in ("first", "second")
        ]
    first_contents, second_contents = (
        read_directory_contents(future.result()) for future in futures
    )
    assert first_contents == second_contents
    assert len(met.get_requests("images")) == 8
