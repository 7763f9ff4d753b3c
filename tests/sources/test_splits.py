"""Inference of a source's splits from its directory names and its split column."""

import pytest

from gapgen import GapgenError
from gapgen.sources.splits import infer_source_splits


@pytest.mark.parametrize(
    ("directories", "expected_splits"),
    [
        ("train val test", "train validation test"),
        ("TRAINING Validation-Set test2017", "train validation test"),
        ("data/train/cat data/dev/dog", "train validation"),
        ("cars_train DIV2K_valid_HR testA", "train validation test"),
        ("cats/train dogs/test", "train test"),
        ("test", "test"),
        ("train_station test_tubes beach", ""),
        ("trips/train home", ""),
        ("contest", ""),
    ],
)
def test_common_directory_names_define_splits(directories, expected_splits):
    splits = infer_source_splits({f"{directory}/a.jpg": "" for directory in directories.split()})
    assert list(splits.values()) == expected_splits.split()


@pytest.mark.parametrize(
    ("split_column", "message"),
    [
        ({"train/a": "", "cover": ""}, "only partly split.*such as cover"),
        ({"train/a": "", "car/b": ""}, "only partly split.*--splits hash"),
        ({"a": "test", "b": ""}, "only partly split.*such as b"),
        ({"a": "2"}, "split of a must be train, validation or test, got '2'"),
        ({"train/a": "test", "test/b": ""}, "in a train directory, but its split column is 'test'"),
    ],
)
def test_ambiguous_splits_are_rejected(split_column, message):
    with pytest.raises(GapgenError, match=message):
        infer_source_splits(split_column)


def test_split_column_overrides_splits_in_file_names():
    splits = infer_source_splits({"train_1.jpg": "val", "test_1.jpg": "test"})
    assert splits == {"train_1.jpg": "validation", "test_1.jpg": "test"}
