import pickle
import shutil

import datasets
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import gapgen
from gapgen.dataset.manifest import read_manifest


def load_as_one_batch(dataset):
    (batch,) = DataLoader(dataset, batch_size=100)
    return batch


def test_items_equal_those_of_every_datasets_loader(tiny_dataset, tmp_path):
    dataset_dicts = [
        datasets.load_dataset(str(tiny_dataset), cache_dir=str(tmp_path)),
        datasets.load_dataset(str(tiny_dataset), cache_dir=str(tmp_path), streaming=True),
        datasets.load_from_disk(tiny_dataset),
    ]
    for split, row_count in read_manifest(tiny_dataset).rows.items():
        # DataLoader workers receive a pickled dataset.
        stored_puzzles = pickle.loads(pickle.dumps(gapgen.StoredPuzzles(tiny_dataset, split)))
        expected = load_as_one_batch(stored_puzzles)
        assert expected["pieces"].shape == (row_count, 9, 4, 32, 32)
        for dataset_dict in dataset_dicts:
            batch = load_as_one_batch(dataset_dict[split].with_format("torch"))
            assert list(batch) == list(expected)
            for name, value in batch.items():
                if torch.is_tensor(value):
                    assert value.dtype == expected[name].dtype, name
                    assert torch.equal(value, expected[name]), name
                else:
                    assert value == expected[name]


@pytest.mark.parametrize(
    "read_dataset",
    [gapgen.info, lambda dataset: list(gapgen.StoredPuzzles(dataset))],
    ids=["info", "StoredPuzzles"],
)
def test_error_names_a_missing_shard(tiny_dataset, tmp_path, read_dataset):
    dataset = shutil.copytree(tiny_dataset, tmp_path / "dataset")
    next(dataset.glob("train/*.arrow")).unlink()
    with pytest.raises(gapgen.GapgenError, match="train/data-"):
        read_dataset(dataset)


def create_loose_puzzle(piece_count, frame_size):
    return gapgen.Puzzle(
        np.full((piece_count, frame_size, frame_size, 4), 255, np.uint8),
        centers=np.full((piece_count, 2), 5),
        adjacency=~np.eye(piece_count, dtype=bool),
    )


def test_collate_centres_images_and_masks_padding():
    batch = gapgen.collate([create_loose_puzzle(2, 8), create_loose_puzzle(3, 12)])

    expected_pieces = np.zeros((3, 4, 12, 12), np.uint8)
    expected_pieces[:2, :, 2:10, 2:10] = 255
    assert np.array_equal(batch["pieces"][0], expected_pieces)
    assert batch["mask"].tolist() == [[True, True, False], [True, True, True]]
    assert batch["centers"][0].tolist() == [[5, 5], [5, 5], [-1, -1]]
    assert batch["adjacency"][0].tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 0]]
