"""The available memory respects the limits of containers and of SLURM."""

import pytest

from gapgen.utils import memory
from gapgen.utils.executors import open_process_pool

CGROUP_LIMIT = 300_000_000


@pytest.fixture(autouse=True)
def cgroup_limits(tmp_path, monkeypatch):
    (tmp_path / "unlimited").write_text("max\n")
    (tmp_path / "limited").write_text(f"{CGROUP_LIMIT}\n")
    limit_paths = [tmp_path / name for name in ("unlimited", "limited", "absent")]
    monkeypatch.setattr(memory, "_CGROUP_LIMIT_PATHS", limit_paths)
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    monkeypatch.delenv("SLURM_MEM_PER_CPU", raising=False)


def test_available_memory_is_capped_by_cgroup_limit():
    assert memory.get_available_memory() == CGROUP_LIMIT


@pytest.mark.parametrize(
    ("variable", "mebibytes", "expected"),
    [
        ("SLURM_MEM_PER_NODE", "100", 100 * 2**20),
        ("SLURM_MEM_PER_CPU", "10", 40 * 2**20),
        ("SLURM_MEM_PER_NODE", "0", CGROUP_LIMIT),
    ],
)
def test_available_memory_is_capped_by_nonzero_slurm_limit(
    monkeypatch, variable, mebibytes, expected
):
    monkeypatch.setattr("loky.cpu_count", lambda: 4)
    monkeypatch.setenv(variable, mebibytes)
    assert memory.get_available_memory() == expected


def test_default_worker_count_is_capped_by_available_memory(monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 4)
    with open_process_pool() as pool:
        assert pool.workers == 1
