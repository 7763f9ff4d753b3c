"""Division of a selection into shard tasks, and the rendering that workers do for each."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import batched, groupby
from typing import NamedTuple

from gapgen.artwork import Artwork
from gapgen.builder.redaction import ImageResolver
from gapgen.dataset.manifest import FORMAT_VERSION
from gapgen.dataset.schema import Row, encode_row
from gapgen.dataset.shard_tasks import ShardTask
from gapgen.dataset.workspace import BuildPlan
from gapgen.dataset.writer import compute_rows_per_shard
from gapgen.errors import GapgenError
from gapgen.images.canvas import Canvas
from gapgen.images.decode import ImageFile
from gapgen.puzzle import Puzzle
from gapgen.recipe import Recipe
from gapgen.render.distractors import (
    get_distractor_window,
    select_distractor_sources,
    validate_distractor_sources,
)
from gapgen.render.pipeline import render_puzzle
from gapgen.render.renderer import Renderer
from gapgen.sources.canvas_cache import CanvasCache
from gapgen.sources.provider import CandidateProvider
from gapgen.utils.hashing import RandomStreams, hash_values
from gapgen.vae.shapes import hash_shapes

# These fields of a plan describe the whole selection. A shard's key covers only its own artworks,
# so that the shard stays valid when other artworks change.
_SELECTION_FIELDS = {"origin", "rows", "skipped", "artworks_sha256"}
# A worker keeps the canvases of this many distractor windows in memory, up to the byte limit.
_CACHED_DISTRACTOR_WINDOWS = 4
_MAX_CACHED_CANVAS_BYTES = 160_000_000


class RenderedPuzzle(NamedTuple):
    """A puzzle with its name, and the canvas pixels per source pixel."""

    name: str
    puzzle: Puzzle
    scale: float


@dataclass(frozen=True)
class _ArtworkJob:
    """The puzzles of one artwork that belong to one shard."""

    artwork: Artwork
    cut_indices: list[int]
    distractor_sources: list[Artwork]


class _PuzzleReference(NamedTuple):
    artwork_index: int
    artwork: Artwork
    cut_index: int


def plan_shards(
    renderer: Renderer,
    plan: BuildPlan,
    canvas_cache: CanvasCache,
    source: CandidateProvider | ImageResolver,
    artworks: Iterable[Artwork],
) -> Iterator[ShardTask]:
    """Yield one task for each shard. `artworks` must be grouped by split."""
    rows_per_shard = compute_rows_per_shard(plan.spec, sum(plan.rows.values()))
    settings_json = plan.model_dump_json(exclude=_SELECTION_FIELDS)
    for split, split_artworks in groupby(artworks, key=lambda artwork: artwork.split):
        shard_count = math.ceil(plan.rows[split] / rows_per_shard)
        job_batches = _batch_jobs(renderer.recipe, split, split_artworks, rows_per_shard)
        for shard_index, jobs in enumerate(job_batches):
            image_files = {
                artwork.sha256: source.get_image_file(artwork)
                for job in jobs
                for artwork in (job.artwork, *job.distractor_sources)
            }
            job_descriptions = [_describe_job(job) for job in jobs]
            cache_key = hash_values(
                FORMAT_VERSION, settings_json, split, shard_index, shard_count, job_descriptions
            )
            render_rows = partial(
                _render_rows, renderer, plan.shapes_sha256, canvas_cache, jobs, image_files
            )
            yield ShardTask(split, shard_index, shard_count, cache_key, render_rows)


def render_artwork(
    renderer: Renderer,
    artwork: Artwork,
    cut_index: int,
    distractor_sources: Sequence[Artwork],
    load_canvas: Callable[[str], Canvas],
) -> RenderedPuzzle:
    """Render one of the puzzles of `artwork`.

    Args:
        renderer: Cuts the puzzle.
        artwork: A selected artwork.
        cut_index: Distinguishes the puzzles of one artwork, and seeds their random streams.
        distractor_sources: The artworks from which distractors may be cut.
        load_canvas: Returns the canvas of the artwork with a given SHA-256.
    """
    recipe = renderer.recipe
    name = artwork.get_puzzle_name(recipe.layout, cut_index)
    canvas = load_canvas(artwork.sha256)
    distractor_loaders = [partial(load_canvas, other.sha256) for other in distractor_sources]
    streams = RandomStreams(recipe.seed, name)
    puzzle = render_puzzle(canvas, renderer.for_split(artwork.split), streams, distractor_loaders)
    return RenderedPuzzle(name, puzzle, canvas.scale)


def _batch_jobs(
    recipe: Recipe, split: str, artworks: Iterable[Artwork], rows_per_shard: int
) -> Iterator[list[_ArtworkJob]]:
    """Yield the jobs of each shard of `split`. An artwork's puzzles may span several shards."""
    # The split is held in memory only if distractors need random access to it.
    distractor_candidates: list[Artwork] = []
    if recipe.distractors:
        artworks = distractor_candidates = list(artworks)
        validate_distractor_sources(recipe, split, len(distractor_candidates))

    references = (
        _PuzzleReference(artwork_index, artwork, cut_index)
        for artwork_index, artwork in enumerate(artworks)
        for cut_index in range(artwork.puzzles)
    )
    for shard_references in batched(references, rows_per_shard):
        jobs = []
        for artwork_index, group in groupby(shard_references, key=lambda item: item.artwork_index):
            artwork_references = list(group)
            job = _ArtworkJob(
                artwork=artwork_references[0].artwork,
                cut_indices=[reference.cut_index for reference in artwork_references],
                distractor_sources=select_distractor_sources(
                    recipe, distractor_candidates, artwork_index
                ),
            )
            jobs.append(job)
        yield jobs


def _describe_job(job: _ArtworkJob) -> list[object]:
    """Return the inputs of `job` as JSON values, for the shard's cache key."""
    distractor_hashes = [artwork.sha256 for artwork in job.distractor_sources]
    return [repr(job.artwork), job.cut_indices, distractor_hashes]


def _render_rows(
    renderer: Renderer,
    expected_shapes_hash: str,
    canvas_cache: CanvasCache,
    jobs: Sequence[_ArtworkJob],
    image_files: Mapping[str, ImageFile],
) -> Iterator[Row]:
    """Yield the rows of one shard. `image_files` holds the file for each artwork's SHA-256."""
    recipe = renderer.recipe
    if hash_shapes(recipe.shapes) != expected_shapes_hash:
        raise GapgenError(f"The shape model {recipe.shapes} changed during the build.")

    canvas_bytes = 3 * recipe.canvas_size**2
    distractor_canvas_count = min(
        _CACHED_DISTRACTOR_WINDOWS * get_distractor_window(recipe),
        _MAX_CACHED_CANVAS_BYTES // canvas_bytes,
    )

    @lru_cache(maxsize=1 + distractor_canvas_count)
    def load_canvas(sha256: str) -> Canvas:
        return canvas_cache.load_canvas(image_files[sha256], sha256)

    for job in jobs:
        for cut_index in job.cut_indices:
            name, puzzle, scale = render_artwork(
                renderer, job.artwork, cut_index, job.distractor_sources, load_canvas
            )
            yield encode_row(name, puzzle, job.artwork, scale)
            del puzzle  # Otherwise two large puzzles would be in memory at once.
