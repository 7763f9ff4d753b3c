"""Summarising a dataset or an unfinished build."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from gapgen.dataset.location import open_dataset
from gapgen.dataset.manifest import MANIFEST_FILENAME, DatasetSettings
from gapgen.dataset.workspace import Workspace
from gapgen.errors import GapgenError
from gapgen.utils.hub_names import HubName, parse_hub_name
from gapgen.utils.progress import format_counts, format_size

_RESUME_HINT = "Run the same build command to resume."
_SHORT_REVISION_LENGTH = 12


@dataclass(frozen=True)
class DatasetSummary:
    """The state of a dataset or of an unfinished build. `str()` formats it for a terminal.

    Attributes:
        path: The dataset directory. For a Hub dataset, it is the snapshot in the cache.
        finished: Whether the dataset is complete.
        settings: The spec, credits and recipe; None until a build has selected its artworks.
        rows: The number of puzzles in each split. For an unfinished build, the planned number.
        rendered: The number of puzzles that have been written, in all splits.
        size: The size in bytes of the data files that have been written.
        skipped: The number of skipped candidate images for each reason.
        published: The repository, revision and configuration of a Hub dataset; otherwise None.
    """

    path: Path
    finished: bool
    settings: DatasetSettings | None
    rows: dict[str, int]
    rendered: int
    size: int
    skipped: dict[str, int]
    published: HubName | None = None

    def __str__(self) -> str:
        settings = self.settings
        if settings is None:
            return f"{self.path}: unfinished, with no artworks selected yet. {_RESUME_HINT}"
        puzzle_count = f"{sum(self.rows.values()):,}"
        if not self.finished:
            puzzle_count = f"unfinished, {self.rendered:,} of {puzzle_count}"
        size = format_size(self.size)
        lines = [f"{self._display_name}: {puzzle_count} puzzles of {settings.spec.layout}, {size}"]
        details = self._format_details(settings)
        lines += [f"  {label:<8} {text}" for label, text in details.items() if text]
        if self.finished and settings.leak:
            lines.append(f"Warning: {settings.leak_warning}")
        lines.append(self.format_load_statement() if self.finished else _RESUME_HINT)
        return "\n".join(lines)

    def format_load_statement(self) -> str:
        """Format the Python code that loads this dataset with the `datasets` library.

        Returns:
            One line that assigns the dataset to the variable `puzzles`.
        """
        if self.published:
            arguments = self.published.format_load_arguments()
        else:
            arguments = json.dumps(self._display_name, ensure_ascii=False)
        return f"from datasets import load_dataset; puzzles = load_dataset({arguments})"

    def _format_details(self, settings: DatasetSettings) -> dict[str, str]:
        """Return the text for each label. It is empty where the label does not apply."""
        recipe = settings.recipe or {}
        source_parts = (
            str(recipe.get("source", "imported")),
            settings.origin.catalog,
            settings.origin.revision[:_SHORT_REVISION_LENGTH],
        )
        recipe_assignments = (
            f"{name} = {json.dumps(value)}"
            for name, value in recipe.items()
            if name not in ("source", "grid", "n")  # Other lines show these.
        )
        mm_per_pixel = settings.spec.mm_per_pixel
        return {
            "splits": format_counts(self.rows),
            "source": " ".join(part for part in source_parts if part),
            "recipe": ", ".join(recipe_assignments),
            "scale": f"{mm_per_pixel:.4f} mm per pixel" if mm_per_pixel else "",
            "skipped": format_counts(self.skipped),
        }

    @property
    def _display_name(self) -> str:
        """The repository, or the path, which is relative if it is in the working directory."""
        if self.published:
            return self.published.qualified_name
        if self.path.absolute().is_relative_to(Path.cwd()):
            return Path(os.path.relpath(self.path)).as_posix()
        return self.path.as_posix()


def info(dataset: Path | str) -> DatasetSummary:
    """Summarise a dataset, or its unfinished build.

    Args:
        dataset: The dataset directory, the output directory of an unfinished build, or
            `USER/NAME[:CONFIG][@REVISION]` on the Hub. No shards are downloaded.

    Returns:
        The puzzle counts, size, settings and progress. Print it for a readable summary.

    Raises:
        GapgenError: `dataset` is not a gapgen dataset or cannot be downloaded, or one of its local
            files is missing or has the wrong size.

    Examples:
        >>> import gapgen
        >>> _ = gapgen.build(out="puzzles", source="sample", grid=3, piece_size=32, workers=1)
        >>> summary = gapgen.info("puzzles")
        >>> summary.finished, summary.settings.spec.piece_count
        (True, 9)
    """
    workspace = Workspace.from_output(dataset)
    has_manifest = (Path(dataset) / MANIFEST_FILENAME).exists()
    if workspace.staging.root_directory.is_dir() and not has_manifest:
        return _summarise_unfinished_build(workspace)
    return _summarise_dataset(dataset)


def _summarise_unfinished_build(workspace: Workspace) -> DatasetSummary:
    plan = workspace.read_plan()
    completed_shards = workspace.get_completed_shards().values()
    return DatasetSummary(
        path=workspace.staging.output_directory,
        finished=False,
        settings=plan,
        rows=plan.rows if plan else {},
        rendered=sum(shard.rows for shard in completed_shards),
        size=sum(shard.size for shard in completed_shards),
        skipped=plan.skipped if plan else {},
    )


def _summarise_dataset(dataset: Path | str) -> DatasetSummary:
    directory, manifest = open_dataset(dataset, shards=False)
    hub_name = parse_hub_name(dataset)
    if hub_name is None:
        for file in manifest.files:
            if not file.has_recorded_size(directory):
                raise GapgenError(f"{directory} is damaged: {file.path} is missing or has changed.")
    return DatasetSummary(
        path=directory,
        finished=True,
        settings=manifest,
        rows=manifest.rows,
        rendered=sum(manifest.rows.values()),
        size=sum(file.size for file in manifest.files),
        skipped=manifest.skipped,
        published=hub_name,
    )
