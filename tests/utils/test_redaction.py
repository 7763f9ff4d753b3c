"""Removal of credentials from URLs and from text."""

import pytest

from gapgen.utils.redaction import has_credentials, redact_url, redact_urls_in_text

URL = "https://example.org/1.jpg"


@pytest.mark.parametrize(
    ("query", "expected_query"),
    [
        ("X-Amz-Date=1&X-Amz-Credential=a%2Fb&versionId=3&X-Amz-Signature=c", "?versionId=3"),
        ("AWSAccessKeyId=a&Expires=1&Signature=b", ""),
        ("X-Goog-Algorithm=a&X-Goog-Expires=1&x-goog-signature=b&generation=4", "?generation=4"),
        ("sv=2022&se=2030&sr=b&sp=r&skoid=a&sig=b%3D&snapshot=5", "?snapshot=5"),
        ("w=400&Policy=a&Signature=b&Key-Pair-Id=c", "?w=400"),
        ("alt=media&amp;token=a", "?alt=media"),
        ("id=a%20b&api_key=c&access_token=d", "?id=a%20b"),
        ("key=AIzaSyA-0123456789&id=2", "?id=2"),
        (f"s={'0a' * 16}&w=9", "?w=9"),
        ("url=http%3A%2F%2Fa.org%2F1%3Fsig%3Db", "?url=http%3A%2F%2Fa.org%2F1"),
        ("id=1#access_token=a", "?id=1"),
    ],
)
def test_credential_parameters_are_removed(query, expected_query):
    assert redact_url(f"{URL}?{query}") == URL + expected_query
    assert has_credentials(f"See {URL}?{query}.")


@pytest.mark.parametrize(
    "url",
    [
        "https://me:p@ss@example.org/1.jpg",
        "https://example.org/s--Ab3_x-9Z--/1.jpg",
        "https://example.org/1.jpg;jsessionid=A1",
    ],
)
def test_credentials_outside_the_query_are_removed(url):
    assert redact_url(url) == URL


@pytest.mark.parametrize(
    "suffix", ["", "?", "@2x#top", "?key=a/1.jpg&s=400", "?key=123456&author=a&se=1&&expires=2"]
)
def test_url_without_credentials_is_unchanged(suffix):
    assert redact_url(URL + suffix) == URL + suffix
    assert not has_credentials(URL + suffix)


def test_text_around_urls_is_unchanged():
    text = f"'{URL}?token=a': HTTP 403 (s3://me:secret@bucket/1), me@example.org"
    assert redact_urls_in_text(text) == f"'{URL}': HTTP 403 (s3://bucket/1), me@example.org"
