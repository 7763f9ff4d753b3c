"""A resumable build: select the artworks, store a plan, render the shards, and finalise."""

import shutil
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from gapgen.artwork import Artwork, SkippedImage
from gapgen.builder.disk_space import report_disk_space
from gapgen.builder.finalise import finalise_dataset
from gapgen.builder.provenance import Provenance
from gapgen.builder.redaction import ImageResolver, redact_artworks, redact_skipped_table
from gapgen.builder.selection.selector import select_artworks
from gapgen.builder.shards import plan_shards
from gapgen.dataset.generated_files import validate_dataset_output
from gapgen.dataset.manifest import (
    ARTWORKS_FILENAME,
    CARD_FILENAME,
    FINGERPRINTS_FILENAME,
    MANIFEST_FILENAME,
    SKIPPED_FILENAME,
    Manifest,
    Shard,
    get_library_versions,
    read_manifest,
)
from gapgen.dataset.reader import read_artworks
from gapgen.dataset.shard_tasks import ShardTask, write_shards
from gapgen.dataset.workspace import BuildPlan, Workspace
from gapgen.dataset.writer import write_artworks, write_selection
from gapgen.errors import GapgenError
from gapgen.images.canvas import CANVAS_REVISION
from gapgen.recipe import Recipe
from gapgen.render.renderer import Renderer
from gapgen.sources.canvas_cache import CanvasCache
from gapgen.sources.provider import CandidateProvider
from gapgen.utils.executors import WorkerPool
from gapgen.utils.files import write_atomically
from gapgen.utils.hashing import hash_file
from gapgen.utils.progress import logger, track_progress
from gapgen.utils.redaction import redact_urls_in_text
from gapgen.utils.staging import StagingDirectory

_MAX_LISTED_ARTWORKS = 10


@dataclass(frozen=True)
class StoredSelection:
    """Artworks that were selected before the build.

    Attributes:
        directory: Contains `artworks.jsonl` and `fingerprints.npy`.
        skip_counts: The number of images that the selection skipped, for each reason.
        extra_filenames: Other files in `directory` to copy into the dataset.
        unselected_columns: Metadata columns to keep only if the source still provides them.
    """

    directory: Path
    skip_counts: Mapping[str, int] = field(default_factory=dict)
    extra_filenames: Sequence[str] = ()
    unselected_columns: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class DatasetBuilder:
    """Builds one dataset, and resumes from the plan and the shards of an interrupted run.

    Attributes:
        recipe: The build settings.
        renderer: Cuts the puzzles.
        source: Provides the images.
        provenance: What the manifest records. Existing work is reused only if its record matches.
        pool: The workers that decode and render.
        workspace: The output directory and its staging directory.
        overwrite: Whether to replace another dataset, or discard another unfinished build.
        stored_selection: The artworks to render. By default they are selected from `source`.
    """

    recipe: Recipe
    renderer: Renderer
    source: CandidateProvider
    provenance: Provenance
    pool: WorkerPool
    workspace: Workspace
    overwrite: bool
    stored_selection: StoredSelection | None = None

    def build_dataset(self) -> None:
        """Complete the dataset in the output directory."""
        with self._staging.acquire_lock():
            if self._is_output_up_to_date():
                logger.info(f"{self._staging.output_directory} is already built.")
                if not self._staging.content_directory.exists():
                    self._staging.clear_work()  # A run was killed just after its commit.
                return
            plan = self._load_resumable_plan()
            if plan is None:
                plan = self._write_plan(self._stage_selection())
            shards_by_split = self._render_incomplete_shards(plan)
            finalise_dataset(
                self.workspace,
                plan,
                shards_by_split,
                overwrite=self.overwrite,
                skip_counts=plan.skipped,
            )

    @property
    def _staging(self) -> StagingDirectory:
        return self.workspace.staging

    @cached_property
    def _image_resolver(self) -> ImageResolver:
        return ImageResolver(self.source)

    @property
    def _canvas_cache(self) -> CanvasCache:
        return CanvasCache(self._staging.scratch_directory, self.renderer.framing)

    def _is_output_up_to_date(self) -> bool:
        """Return whether the output is the requested dataset.

        Raises:
            GapgenError: The output contains other data that must not be replaced.
        """
        directory = self._staging.output_directory
        mismatch = ""
        if (directory / MANIFEST_FILENAME).is_file() and (directory / ARTWORKS_FILENAME).is_file():
            mismatch = self._describe_output_mismatch(read_manifest(directory))
            if not mismatch:
                return True
        validate_dataset_output(directory, self.overwrite, mismatch)
        return False

    def _describe_output_mismatch(self, manifest: Manifest) -> str:
        """Return why the existing dataset must be built again, or an empty string."""
        if manifest.leak:
            return manifest.leak
        if changes := self.provenance.describe_changes(manifest):
            return changes
        if self.provenance.has_source_changed(manifest):
            return "its source has changed"
        if self.overwrite and manifest.versions != get_library_versions():
            return "it was built with other library versions"
        directory = self._staging.output_directory
        for file in manifest.files:
            if not file.is_intact(directory):
                return f"its {file.path} is missing or corrupt"
        if not (directory / CARD_FILENAME).is_file():
            return f"its {CARD_FILENAME} is missing"
        return ""

    def _load_resumable_plan(self) -> BuildPlan | None:
        """Return the plan of an interrupted run, or None if the selection must be made again."""
        plan = self.workspace.read_plan()
        if plan is None:
            return None
        if changes := self.provenance.describe_changes(plan):
            self._discard_unfinished_build(changes)
            return None
        if not self._is_staged_selection_valid(plan):
            logger.info("The source has changed, so the artworks are selected again.")
            return None
        if plan.versions != get_library_versions() or plan.canvas_revision != CANVAS_REVISION:
            logger.info("Library versions have changed, so every shard is rendered again.")
            self._staging.clear_scratch()
            return self._write_plan(plan.skipped)
        return plan

    def _discard_unfinished_build(self, changes: str) -> None:
        """Delete the work of a run with other settings. Completed shards require `overwrite`."""
        if self.workspace.get_completed_shards() and not self.overwrite:
            raise GapgenError(
                f"{self._staging.root_directory} contains an unfinished build ({changes}). "
                "Resume it with its original settings, or pass --overwrite to discard it."
            )
        self._staging.clear_work()

    def _is_staged_selection_valid(self, plan: BuildPlan) -> bool:
        artworks_path = self._staging.content_directory / ARTWORKS_FILENAME
        if not artworks_path.is_file() or hash_file(artworks_path) != plan.artworks_sha256:
            return False
        if self.provenance.has_source_changed(plan):
            return False
        if not self.source.is_remote:  # The origin covers the content of local images.
            return True
        unavailable_images = self._restore_images(self._staging.content_directory)
        return not unavailable_images

    def _stage_selection(self) -> Mapping[str, int]:
        """Write the selection's files into the staging directory, and return its skip counts."""
        if self.stored_selection is None:
            skip_counts = self._stage_new_selection()
        else:
            self._stage_stored_selection(self.stored_selection)
            skip_counts = self.stored_selection.skip_counts
        redact_skipped_table(self._staging.content_directory / SKIPPED_FILENAME)
        return skip_counts

    def _stage_new_selection(self) -> Mapping[str, int]:
        output_directory = self._staging.output_directory
        has_scratch_space = report_disk_space(self.recipe, self.source, output_directory)
        canvas_cache = self._canvas_cache if has_scratch_space else None
        self._staging.clear_scratch()
        try:
            selection = select_artworks(
                self.recipe, self.source, self.pool, canvas_cache, output_directory
            )
        except BaseException:
            self._staging.clear_scratch()
            raise
        write_selection(
            self._staging.content_directory,
            self._redact_artworks(selection.artworks),
            selection.skipped_images,
            selection.fingerprints,
        )
        return Counter(image.reason for image in selection.skipped_images)

    def _stage_stored_selection(self, selection: StoredSelection) -> None:
        artworks = list(read_artworks(selection.directory))
        puzzle_counts = [artwork.puzzles for artwork in artworks]
        report_disk_space(
            self.recipe, self.source, self._staging.output_directory, sum(puzzle_counts)
        )
        if unavailable_images := self._restore_images(selection.directory, len(puzzle_counts)):
            for image in unavailable_images:
                description = f"{image.source_id}: {image.reason} {image.detail}".rstrip()
                logger.info(redact_urls_in_text(description))
            raise GapgenError(
                f"Cannot build the dataset, because {len(unavailable_images):,} of its artworks "
                f"have changed or are missing: {_format_skipped_images(unavailable_images)}."
            )
        omitted_columns = set(selection.unselected_columns)
        if omitted_columns:
            for candidate in self._image_resolver.local_candidates.values():
                omitted_columns -= candidate.metadata.keys()
        redacted_artworks = self._redact_artworks(artworks, omitted_columns)
        write_artworks(self._staging.content_directory, redacted_artworks)
        for filename in (FINGERPRINTS_FILENAME, *selection.extra_filenames):
            with write_atomically(self._staging.content_directory / filename) as temporary_path:
                shutil.copyfile(selection.directory / filename, temporary_path)

    def _redact_artworks(
        self, artworks: Sequence[Artwork], omitted_columns: Container[str] = ()
    ) -> Iterator[Artwork]:
        """Yield `artworks` without private data, and remember how the source identifies each."""
        for artwork, redacted in zip(
            artworks, redact_artworks(artworks, omitted_columns), strict=True
        ):
            if redacted != artwork:
                self._image_resolver.register_artwork(artwork)
            yield redacted

    def _write_plan(self, skip_counts: Mapping[str, int]) -> BuildPlan:
        """Add the crops to the staged artworks, and store the plan from which a run resumes."""
        directory = self._staging.content_directory
        framing = self.renderer.framing
        cropped_artworks = (artwork.with_crop(framing) for artwork in read_artworks(directory))
        write_artworks(directory, cropped_artworks)
        artworks_hash = hash_file(directory / ARTWORKS_FILENAME)
        plan = self.provenance.create_plan(read_artworks(directory), artworks_hash, skip_counts)
        self.workspace.write_plan(plan)
        return plan

    def _render_incomplete_shards(self, plan: BuildPlan) -> dict[str, list[Shard]]:
        """Render the shards that no earlier run completed, and return all shards by split."""
        directory = self._staging.content_directory
        if not self.source.is_ready() and (unavailable_images := self._restore_images(directory)):
            raise GapgenError(
                f"The image {unavailable_images[0].source_id} has changed or disappeared since it "
                "was selected. Run the same command again."
            )
        self.source.close()  # Another harvest may be waiting for the source's connections.

        def create_tasks() -> Iterator[ShardTask]:
            artworks = read_artworks(directory)
            return plan_shards(
                self.renderer, plan, self._canvas_cache, self._image_resolver, artworks
            )

        return write_shards(self.workspace, plan, create_tasks, self.pool, "Rendering")

    def _restore_images(
        self, selection_directory: Path, artwork_count: int | None = None
    ) -> list[SkippedImage]:
        """Make a selection's images readable, and return those that changed or are missing."""
        artworks = track_progress(
            read_artworks(selection_directory), "Checking", artwork_count, "artworks"
        )
        return self._image_resolver.restore_artworks(
            artworks, self._staging.work_directory / "images"
        )


def _format_skipped_images(images: Sequence[SkippedImage]) -> str:
    listed_images = images[:_MAX_LISTED_ARTWORKS]
    text = ", ".join(
        f"{redact_urls_in_text(image.source_id)} ({image.reason})" for image in listed_images
    )
    if len(images) > len(listed_images):
        text += " and more"
    return text
