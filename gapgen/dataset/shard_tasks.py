"""Writing the shards of a build or an import on a worker pool, with resumption."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from gapgen.dataset.manifest import Shard, get_library_versions
from gapgen.dataset.schema import Row
from gapgen.dataset.workspace import BuildPlan, Workspace
from gapgen.dataset.writer import write_shard
from gapgen.errors import GapgenError
from gapgen.utils.executors import WorkerPool
from gapgen.utils.progress import create_progress_bar


@dataclass(frozen=True)
class ShardTask:
    """The work of writing one shard.

    Attributes:
        split: The name of the shard's split.
        index: The index of the shard within its split.
        count: The number of shards in the split.
        key: A hash of every input of the shard's bytes, so that a stale shard is never reused.
        rows: Generates the rows. It is called on a worker.
    """

    split: str
    index: int
    count: int
    key: str
    rows: Callable[[], Iterator[Row]]


def write_shards(
    workspace: Workspace,
    plan: BuildPlan,
    create_tasks: Callable[[], Iterator[ShardTask]],
    pool: WorkerPool,
    description: str,
) -> dict[str, list[Shard]]:
    """Write the shards that no earlier run completed, and return all shards of each split.

    `create_tasks` is called twice, so that the tasks are never all in memory. `description` labels
    the progress bar.
    """
    splits_by_key = {task.key: task.split for task in create_tasks()}
    reused_shards = {
        key: shard
        for key, shard in workspace.get_completed_shards().items()
        if key in splits_by_key and shard.is_intact(workspace.staging.content_directory)
    }
    pending_keys = [key for key in splits_by_key if key not in reused_shards]
    total_row_count = sum(plan.rows.values())
    reused_row_count = sum(shard.rows for shard in reused_shards.values())

    shards_by_key = dict(reused_shards)
    with create_progress_bar(description, total_row_count, "puzzles", reused_row_count) as progress:
        pending_tasks = (task for task in create_tasks() if task.key not in reused_shards)
        new_shards = pool.map(partial(run_shard_task, workspace, plan), pending_tasks)
        for key, shard in zip(pending_keys, new_shards, strict=True):
            shards_by_key[key] = shard
            progress.update(shard.rows)
    return {
        split: [shards_by_key[key] for key in splits_by_key if splits_by_key[key] == split]
        for split in plan.rows
    }


def run_shard_task(workspace: Workspace, plan: BuildPlan, task: ShardTask) -> Shard:
    """Write one shard. Raise unless the worker shares the driver's file system and libraries."""
    staging = workspace.staging
    if not staging.work_directory.is_dir():
        raise GapgenError(
            f"A worker cannot access {staging.root_directory}. Build on a shared file system."
        )
    worker_versions = get_library_versions()
    if worker_versions != plan.versions:
        raise GapgenError(
            f"A worker has the library versions {worker_versions}, but the driver has "
            f"{plan.versions}. Use the same environment on all machines."
        )
    shard = write_shard(
        staging.content_directory,
        split=task.split,
        index=task.index,
        count=task.count,
        rows=task.rows(),
        spec=plan.spec,
    )
    workspace.mark_shard_completed(task.key, shard)
    return shard
