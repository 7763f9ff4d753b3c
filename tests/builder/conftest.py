import shutil

import pytest

from gapgen.dataset import shard_tasks
from tests.builder.helpers import build_small_dataset
from tests.support.factories import create_image_directory


@pytest.fixture(scope="session")
def small_dataset(image_directory, tmp_path_factory):
    """The small build of `image_directory`, with one puzzle per image. Do not modify it."""
    return build_small_dataset(image_directory, tmp_path_factory.mktemp("small") / "dataset")


@pytest.fixture
def small_dataset_copy(small_dataset, tmp_path):
    return shutil.copytree(small_dataset, tmp_path / "dataset")


@pytest.fixture(scope="session")
def related_datasets(tmp_path_factory):
    """Two datasets with different artworks. Do not modify them."""
    root = tmp_path_factory.mktemp("related")
    datasets = []
    for index in range(2):
        source = create_image_directory(root / f"images-{index}", 1, first=index)
        datasets.append(build_small_dataset(source, root / f"dataset-{index}"))
    return datasets


class ShardSpy:
    """Records the shards that this process writes.

    Attributes:
        tasks: The tasks that were started.
        before_task: Called before each task. It may raise.
    """

    def __init__(self, run_shard_task):
        self.tasks = []
        self.before_task = lambda: None
        self._run_task = run_shard_task

    def __call__(self, workspace, plan, task):
        self.before_task()
        self.tasks.append(task)
        return self._run_task(workspace, plan, task)

    def fail_after(self, shard_count, error=KeyboardInterrupt):
        """Raise `error` once, after `shard_count` more shards. `tasks` is cleared at that point."""
        self.tasks.clear()

        def raise_at_limit():
            if len(self.tasks) == shard_count:
                self.tasks.clear()
                self.before_task = lambda: None
                raise error

        self.before_task = raise_at_limit


@pytest.fixture
def shard_spy(monkeypatch):
    spy = ShardSpy(shard_tasks.run_shard_task)
    monkeypatch.setattr(shard_tasks, "run_shard_task", spy)
    return spy
