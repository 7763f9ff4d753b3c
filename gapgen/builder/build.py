"""The entry points that build a dataset and download its images."""

from pathlib import Path
from typing import Unpack

from gapgen.builder.cluster import open_worker_pool
from gapgen.builder.dataset_builder import DatasetBuilder
from gapgen.builder.disk_space import report_disk_space
from gapgen.builder.provenance import Provenance
from gapgen.builder.selection.selector import select_artworks
from gapgen.dataset.summary import DatasetSummary, info
from gapgen.dataset.workspace import Workspace
from gapgen.errors import UsageError
from gapgen.keywords import RecipeKeywords
from gapgen.recipe import Recipe, create_recipe
from gapgen.render.recipe_validation import validate_recipe
from gapgen.render.renderer import Renderer
from gapgen.sources.factory import open_source
from gapgen.utils.executors import open_process_pool
from gapgen.utils.signatures import document_settings


@document_settings(Recipe)
def build(
    recipe: Recipe | Path | str | None = None,
    *,
    out: Path | str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    **settings: Unpack[RecipeKeywords],
) -> DatasetSummary:
    """Build a dataset, or resume an interrupted build.

    The dataset appears in `out` only when it is complete. Repeating a completed build changes
    nothing, and the output does not depend on the number of workers.

    Args:
        recipe: A `Recipe`, a TOML file of settings, or the name of a shipped recipe: gap-3, gap-5,
            damage-1 to damage-5, or repair.
        out: The dataset's directory. The default is ./gap-GRID, such as ./gap-5.
        workers: The number of local worker processes. The default is one per CPU core.
        scheduler: The address of a Dask scheduler whose workers share this file system. It cannot
            be combined with `workers`.
        overwrite: Replace another dataset in `out` once the new one is complete, and discard an
            unfinished build with other settings.
        **settings: Fields of `Recipe`, which override those of `recipe`.

    Returns:
        The summary of the completed dataset, with its `path` and the `rows` of each split.

    Raises:
        UsageError: A setting or an argument is invalid.
        GapgenError: The source has too few usable images or cannot be reached, the disk is full,
            or `out` contains data that must not be replaced.

    Examples:
        >>> import gapgen
        >>> summary = gapgen.build(source="sample", grid=3, piece_size=32, workers=1)
        >>> summary.path.name, summary.rows
        ('gap-3', {'train': 9, 'validation': 3, 'test': 2})
    """
    recipe = create_recipe(recipe, **settings)
    validate_recipe(recipe)
    renderer = Renderer.from_recipe(recipe)
    _ = renderer.spec  # Report an invalid cut or shape model before any download starts.
    workspace = Workspace.from_output(out or f"gap-{recipe.layout}")
    with open_source(recipe) as source, open_worker_pool(workers, scheduler) as pool:
        DatasetBuilder(
            recipe=recipe,
            renderer=renderer,
            source=source,
            provenance=Provenance.from_recipe(recipe, renderer, source),
            pool=pool,
            workspace=workspace,
            overwrite=overwrite,
        ).build_dataset()
    return info(workspace.staging.output_directory)


@document_settings(Recipe)
def harvest(
    recipe: Recipe | Path | str | None = None,
    *,
    workers: int | None = None,
    **settings: Unpack[RecipeKeywords],
) -> int:
    """Download a build's images into the cache, so that the same build needs no network.

    Args:
        recipe: A `Recipe`, a TOML file of settings, or the name of a shipped recipe: gap-3, gap-5,
            damage-1 to damage-5, or repair.
        workers: The number of worker processes. The default is one per CPU core.
        **settings: Fields of `Recipe`, which override those of `recipe`.

    Returns:
        The number of selected artworks.

    Raises:
        UsageError: A setting is invalid, or the source is neither the Met nor a table of URLs.
        GapgenError: The source has too few usable images, or cannot be reached.
    """
    recipe = create_recipe(recipe, **settings)
    validate_recipe(recipe)
    with open_source(recipe) as source, open_process_pool(workers) as pool:
        if not source.is_remote:
            raise UsageError(
                "Only the Met and tables of URLs can be harvested, got the source "
                f"{recipe.source!r:.200}. Run `gapgen build` on it directly."
            )
        report_disk_space(recipe, source, output_directory=None)
        return len(select_artworks(recipe, source, pool).artworks)
