"""The `hf:USER/NAME` source, against a loopback Hub."""

import pytest

import gapgen
from gapgen.dataset.manifest import read_manifest
from gapgen.recipe import create_recipe
from gapgen.sources.factory import open_source
from tests.sources.helpers import (
    build_small_dataset,
    encode_parquet,
    encode_table,
    get_first_endless_puzzle_id,
    list_cached_failures,
    read_candidates,
)
from tests.support.factories import read_artwork_records


def test_build_downloads_only_required_files_and_pins_the_commit(image_paths, hub, tmp_path):
    train_files = {
        f"data/train-{index:05d}-of-00007.parquet": encode_parquet(
            image_paths[5 * index : 5 * index + 5]
        )
        for index in range(7)
    }
    test_files = {"data/test-00000-of-00001.parquet": encode_parquet(image_paths[35:])}
    repository = hub.create_repo("ada/art", train_files | test_files)
    first_commit = repository.head

    dataset = build_small_dataset(tmp_path / "dataset", source="hf:ada/art", n=8)

    assert read_manifest(dataset).origin.revision == first_commit
    assert gapgen.info(dataset).rows == {"train": 7, "test": 1}
    for source_id, record in read_artwork_records(dataset).items():
        assert source_id.startswith(f"data/{record['split']}-")
    downloads = {
        request
        for request in hub.requests
        if request.startswith("GET") and request.endswith(".parquet")
    }
    assert 0 < len(downloads) <= 4

    repository.add_commit(dict.fromkeys(train_files, encode_parquet(image_paths[:1])))
    rebuilt = gapgen.rebuild(dataset, tmp_path / "rebuilt", source="hf:ada/art", workers=1)
    assert not rebuilt.differing_shards
    puzzle_id = get_first_endless_puzzle_id(source=f"hf:ada/art:default@{first_commit}", n=8)
    assert puzzle_id == gapgen.StoredPuzzles(dataset)[0]["id"]


def test_url_table_from_the_hub_cannot_request_private_addresses(met, hub, tmp_path):
    met.add_objects(3)
    urls = [record["primaryImage"] for record in met.records.values()]
    hub.create_repo("ada/urls", {"train.csv": "\n".join(["url", *urls]).encode()})
    with pytest.raises(gapgen.GapgenError, match="private address"):
        build_small_dataset(tmp_path / "dataset", source="hf:ada/urls")
    assert met.request_log == []
    assert list_cached_failures() == []


def test_malformed_source_is_rejected():
    with pytest.raises(gapgen.UsageError, match=r"hf:USER/NAME.*got 'hf:'"):
        read_candidates(source="hf:")


def list_downloaded_tables(hub):
    return {line for line in hub.requests if line.startswith("GET") and line.endswith(".parquet")}


def create_shards(rows_by_shard):
    return {f"data/{index}.parquet": encode_table(rows) for index, rows in enumerate(rows_by_shard)}


def test_small_images_stop_the_download_after_the_first_shard(image_paths, hub):
    hub.create_repo(
        "ada/art", create_shards([{"image": path.read_bytes()}] for path in image_paths[:4])
    )
    with open_source(create_recipe(source="hf:ada/art", n=5, piece_size=512)) as provider:
        provider.count_candidates()
        assert not provider.load_more_candidates({"train": 1.0})
    assert len(list_downloaded_tables(hub)) == 1


def test_url_tables_are_downloaded_only_as_required(hub):
    rows_by_shard = (
        [{"url": f"http://127.0.0.1/{shard}/{index}.jpg"} for index in range(50)]
        for shard in range(4)
    )
    hub.create_repo("ada/urls", create_shards(rows_by_shard))
    with open_source(create_recipe(source="hf:ada/urls", n=2)) as provider:
        assert provider.count_candidates() == 50
    assert len(list_downloaded_tables(hub)) == 1


def test_table_without_images_or_urls_is_rejected_after_the_first_shard(hub):
    hub.create_repo("ada/text", create_shards([{"sentence": f"{index}"}] for index in range(4)))
    with pytest.raises(gapgen.GapgenError, match="sentence"):
        read_candidates(source="hf:ada/text")
    assert len(list_downloaded_tables(hub)) == 1


def test_sorted_shards_are_sampled_evenly_with_class_names_from_the_card(image_paths, hub):
    card = """---
dataset_info:
  features:
  - {name: image, dtype: image}
  - name: style
    dtype: {class_label: {names: [a, b, c]}}
---
"""
    rows_by_shard = (
        [{"image": path.read_bytes(), "style": index} for path in image_paths[2 * index :][:2]]
        for index in range(3)
    )
    hub.create_repo("ada/art", create_shards(rows_by_shard) | {"README.md": card.encode()})
    artworks = read_candidates(source="hf:ada/art", n=3, grid=2, piece_size=16).artworks
    assert {artwork.metadata["style"] for artwork in artworks.values()} == {"a", "b", "c"}


def test_split_column_overrides_the_only_split(image_paths, hub):
    rows = [
        {"image": path.read_bytes(), "split": split}
        for path, split in zip(image_paths, ["train", "val"], strict=False)
    ]
    hub.create_repo("ada/art", {"data/test-00000-of-00001.parquet": encode_table(rows)})
    artworks = read_candidates(source="hf:ada/art").artworks
    assert [artwork.split for artwork in artworks.values()] == ["train", "validation"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no data files"),
        ({"art.py": b""}, "loading script"),
        ({"0.jpg": b""}, "is a gated"),
    ],
)
def test_unreadable_repository_is_rejected_with_its_cause(hub, files, message):
    hub.create_repo("ada/art", files)
    hub.inject_failure("/resolve/", 403, headers={"X-Error-Code": "GatedRepo"}, count=10)
    with pytest.raises(gapgen.GapgenError, match=message):
        read_candidates(source="hf:ada/art")
