"""Choosing, parsing and filtering the Met's catalogue."""

import pytest

import gapgen
from gapgen.dataset.manifest import read_manifest
from tests.sources.helpers import build_small_dataset, read_candidates
from tests.support.factories import read_shard_bytes
from tests.support.met import CATALOG_COMMIT


def test_hub_catalog_needs_no_api_request_and_its_commit_is_recorded(met, tmp_path):
    met.add_objects(60)
    manifest = read_manifest(build_small_dataset(tmp_path / "dataset", n=20))
    assert manifest.rows == {"train": 14, "validation": 3, "test": 3}
    assert manifest.origin.catalog == "hub"
    assert manifest.origin.revision == CATALOG_COMMIT
    assert met.get_requests("api") == []
    assert all(request.user_agent.startswith("gapgen/") for request in met.get_requests("images"))


def test_all_catalog_kinds_give_the_same_shards(met, tmp_path, capsys):
    met.add_objects(30)
    met.add_object(31, isPublicDomain=False)
    expected_shards = read_shard_bytes(build_small_dataset(tmp_path / "hub", n=7))
    (tmp_path / "catalog.csv").write_bytes(met.create_catalog_csv())
    catalogs = {
        "file_with_urls": tmp_path / "catalog.csv",
        "file_without_urls": met.write_met_objects_csv(tmp_path / "MetObjects.csv"),
        "api": "api",
    }
    for name, catalog in catalogs.items():
        capsys.readouterr()
        dataset = build_small_dataset(tmp_path / name, n=7, catalog=catalog)
        assert read_shard_bytes(dataset) == expected_shards
        uses_api = "requested from the Met's API" in capsys.readouterr().err
        assert uses_api == (name != "file_with_urls")
        assert str(tmp_path) not in (dataset / "manifest.json").read_text()


@pytest.mark.parametrize("column", ["objectID", "isPublicDomain", "title"])
def test_catalog_without_a_required_column_is_rejected(met, column):
    met.add_object(1)
    met.catalog_columns.remove(column)
    with pytest.raises(gapgen.GapgenError, match=f"no column named {column}"):
        read_candidates()


@pytest.mark.usefixtures("met")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        ("objectID,isPublicDomain,title\n1,maybe,A\n", "line 2: isPublicDomain .*got 'maybe'"),
        ("objectID,isPublicDomain,title\n1.5,True,A\n", "line 2: objectID .*got '1.5'"),
        ("objectID,isPublicDomain,title\n", "no rows"),
    ],
)
def test_invalid_catalog_file_is_rejected_with_its_cause(tmp_path, content, message):
    (tmp_path / "catalog.csv").write_text(content)
    with pytest.raises(gapgen.GapgenError, match=message):
        read_candidates(catalog=tmp_path / "catalog.csv")


@pytest.mark.parametrize("catalog", ["hub", "api"])
def test_filters_match_department_aliases_and_subclasses(met, catalog):
    met.add_object(1, department="The American Wing", classification="Ceramics-Porcelain")
    met.add_object(2, department="The American Wing", classification="Glass")
    met.add_object(3, department="Asian Art", classification="Ceramics")
    candidates = read_candidates(
        catalog=catalog, department="american decorative arts", classification="ceramics"
    )
    assert set(candidates.artworks) == {"1"}
    with pytest.raises(gapgen.UsageError, match=r"Unknown department 'Asia'.*Asian Art"):
        read_candidates(catalog=catalog, department="Asia")
