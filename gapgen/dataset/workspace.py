"""The state of an unfinished dataset: its plan and its completed shards."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError

from gapgen.dataset.generated_files import validate_dataset_output
from gapgen.dataset.manifest import DatasetSettings, Shard
from gapgen.errors import GapgenError
from gapgen.utils.files import write_file
from gapgen.utils.staging import StagingDirectory


class BuildPlan(DatasetSettings):
    """The settings and row counts of a build whose artworks are selected."""

    rows: dict[str, int]
    """The number of puzzles in each split."""
    skipped: dict[str, int] = Field(default_factory=dict)
    """The number of skipped candidates for each reason."""
    artworks_sha256: str = ""


@dataclass(frozen=True)
class Workspace:
    """Records a dataset's progress in its staging directory, so that a later run can resume."""

    staging: StagingDirectory

    @classmethod
    def from_output(cls, out: Path | str) -> Self:
        return cls(StagingDirectory.from_output(out))

    @property
    def _plan_path(self) -> Path:
        return self.staging.work_directory / "plan.json"

    @property
    def _markers_directory(self) -> Path:
        return self.staging.work_directory / "done"

    def read_plan(self) -> BuildPlan | None:
        """Return the stored plan, or None if it is absent or invalid."""
        try:
            return BuildPlan.model_validate_json(self._plan_path.read_bytes())
        except FileNotFoundError, ValidationError:
            return None

    def write_plan(self, plan: BuildPlan) -> None:
        write_file(self._plan_path, plan.model_dump_json())

    def get_completed_shards(self) -> dict[str, Shard]:
        """Return the completed shards by their cache keys."""
        shards = {}
        for path in self._markers_directory.glob("*.json"):
            with contextlib.suppress(ValidationError):
                shards[path.stem] = Shard.model_validate_json(path.read_bytes())
        return shards

    def mark_shard_completed(self, cache_key: str, shard: Shard) -> None:
        write_file(self._markers_directory / f"{cache_key}.json", shard.model_dump_json())

    @contextlib.contextmanager
    def lock_unless_build_pending(self) -> Iterator[None]:
        """Lock the output for an import or export. Raise if that would discard a build's work."""
        with self.staging.acquire_lock():
            plan = self.read_plan()
            if plan and plan.recipe:
                raise GapgenError(
                    f"{self.staging.root_directory} contains an unfinished build. "
                    "Choose another --out."
                )
            yield

    def commit_dataset(self, overwrite: bool) -> None:
        """Move the complete dataset to the output directory."""
        validate_dataset_output(self.staging.output_directory, overwrite)
        self.staging.commit_output()
