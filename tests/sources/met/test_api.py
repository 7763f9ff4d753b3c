"""The rate limit of the Met's API, and the interpretation of its 404 responses."""

from gapgen.sources.met.api import create_api_service
from tests.sources.helpers import read_candidates
from tests.support.met import Response


def test_default_rate_is_below_the_firewall_limit(monkeypatch):
    monkeypatch.delenv("GAPGEN_API_RATE", raising=False)
    assert create_api_service().limits.requests_per_second * 60 < 80


def test_json_404_skips_the_object_and_html_404_is_retried(met):
    met.add_objects(4)
    html_responses = iter([Response(404), Response(404)])

    def override_response(request):
        if request.path == "/v1/objects/2":
            return Response.from_json({"message": "Not a valid object"}, 404)
        if request.path == "/v1/objects/3":
            return next(html_responses, None)
        return None

    met.override_response = override_response
    assert read_candidates(catalog="api").skip_reasons == {"2": "no record"}
