"""The written files, as the `datasets` library loads them."""

import shutil

import datasets
import pytest
from datasets.exceptions import NonMatchingSplitsSizesError

import gapgen
from gapgen.dataset.manifest import read_manifest
from tests.support.factories import SMALL_BUILD_SETTINGS, create_image_directory


@pytest.fixture(autouse=True)
def datasets_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


def test_load_dataset_does_not_return_a_stale_cache_after_overwrite(tmp_path):
    source = create_image_directory(tmp_path / "images", 2)
    settings = SMALL_BUILD_SETTINGS | {"source": source, "splits": "train", "overwrite": True}
    loaded_ids = set()
    for seed in (0, 1):
        dataset = gapgen.build(out=tmp_path / "dataset", seed=seed, **settings).path
        row = datasets.load_dataset(str(dataset))["train"][0]
        assert row["id"] == datasets.load_from_disk(dataset)["train"][0]["id"]
        assert row["pieces"][0].mode == "RGBA"  # Although a square piece is fully opaque.
        loaded_ids.add(row["id"])
    assert len(loaded_ids) == 2


def test_load_dataset_raises_for_a_missing_shard(tiny_dataset, tmp_path):
    dataset = shutil.copytree(tiny_dataset, tmp_path / "dataset")
    next(dataset.glob("train/*.arrow")).unlink()
    with pytest.raises(FileNotFoundError):
        datasets.load_dataset(str(dataset))


def test_load_dataset_verifies_the_row_counts_in_the_card(tiny_dataset, tmp_path):
    dataset = shutil.copytree(tiny_dataset, tmp_path / "dataset")
    card_path = dataset / "README.md"
    row_count = read_manifest(dataset).rows["train"]
    card = card_path.read_text().replace(f"num_examples: {row_count}", "num_examples: 1")
    card_path.write_text(card)
    with pytest.raises(NonMatchingSplitsSizesError):
        datasets.load_dataset(str(dataset))
