"""Training records, code hashes, staging directories, devices and the float16 conversion."""

import threading

import pytest
import safetensors.torch
import torch

from gapgen.errors import UsageError
from gapgen.utils.plugins import hash_model_class
from gapgen.utils.staging import StagingDirectory
from gapgen.utils.training.devices import select_device
from gapgen.utils.training.model_files import WEIGHTS_FILENAME
from gapgen.utils.training.records import describe_record_changes
from tools.convert_to_half_precision import convert_weights

RELEASED_RECORD = {"solver": "Seam", "recipe": {"grid": 3}, "mix": False, "puzzles_sha256": "a"}


@pytest.mark.parametrize(
    ("updates", "expected"),
    [
        ({"seed": 0, "builtin_code_sha256": "a"}, []),
        ({"recipe": {"grid": 3, "wear": 0.5}}, ["wear was unset and is now 0.5"]),
        ({"puzzles_sha256": "b"}, ["the dataset or the source's images changed"]),
        ({"shapes_sha256": "a"}, ["the shape model was not recorded"]),
        ({"code_sha256": {"cut": "a"}}, ["the code of the cut was not recorded"]),
    ],
)
def test_changes_from_a_released_record_are_named(updates, expected):
    assert describe_record_changes(RELEASED_RECORD, RELEASED_RECORD | updates) == expected


def create_model_class(mean, scale):
    lock = threading.Lock()
    means = torch.tensor([mean])

    class Model:
        _SCALE = scale

        def normalise_values(self, values):
            with lock:
                return (values - means) * self._SCALE

    return Model


def test_model_hash_covers_tensors_and_private_constants_and_accepts_locks():
    classes = [create_model_class(*values) for values in [(0.5, 2), (0.5, 2), (0.4, 2), (0.5, 3)]]
    original, identical, *changed = map(hash_model_class, classes)
    assert original == identical
    assert original not in changed


def test_output_name_may_end_with_the_staging_suffix(tmp_path):
    staging = StagingDirectory.from_output(tmp_path / "x.unfinished")
    with staging.acquire_lock():
        staging.content_directory.mkdir(parents=True)
        staging.commit_output()
    assert [path.name for path in tmp_path.iterdir()] == ["x.unfinished"]


def test_existing_staging_directory_is_readable_but_is_no_output(tmp_path):
    work_directory = StagingDirectory.from_output(tmp_path / "x").work_directory
    work_directory.mkdir(parents=True)
    staging = StagingDirectory.from_output(tmp_path / "x.unfinished")
    assert staging.work_directory == work_directory
    with pytest.raises(UsageError, match="holds the unfinished work"), staging.acquire_lock():
        pass


@pytest.mark.parametrize(
    ("has_cuda", "has_mps", "expected"),
    [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")],
)
def test_auto_selects_the_available_device(monkeypatch, has_cuda, has_mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))
    assert select_device("auto").type == expected


def test_conversion_halves_only_floats_that_fit(tmp_path):
    weights = {"small": torch.ones(1), "large": torch.tensor([1e6]), "count": torch.tensor([2049])}
    safetensors.torch.save_file(weights, tmp_path / WEIGHTS_FILENAME)
    convert_weights(tmp_path)
    converted = safetensors.torch.load_file(tmp_path / WEIGHTS_FILENAME)
    dtypes = {name: tensor.dtype for name, tensor in converted.items()}
    assert dtypes == {"small": torch.float16, "large": torch.float32, "count": torch.int64}
