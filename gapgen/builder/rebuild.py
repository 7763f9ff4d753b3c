"""Reproduction of a dataset from its manifest and its list of artworks."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gapgen.artwork import Artwork
from gapgen.builder.cluster import open_worker_pool
from gapgen.builder.dataset_builder import DatasetBuilder, StoredSelection
from gapgen.builder.provenance import Provenance
from gapgen.dataset.card.provenance import get_custom_settings
from gapgen.dataset.location import open_dataset
from gapgen.dataset.manifest import FINGERPRINTS_FILENAME, Manifest, read_manifest
from gapgen.dataset.reader import read_artworks, read_fingerprints
from gapgen.dataset.summary import DatasetSummary, info
from gapgen.dataset.workspace import Workspace
from gapgen.dataset.writer import hash_shard_without_columns
from gapgen.errors import GapgenError, UsageError
from gapgen.publishing.privacy import list_unselected_columns
from gapgen.recipe import OUTLINE_0_1, Recipe, create_recipe
from gapgen.render.renderer import Renderer
from gapgen.sources.factory import open_source
from gapgen.sources.provider import CandidateProvider
from gapgen.utils.hub_names import is_pinned_name
from gapgen.utils.settings import validate_settings
from gapgen.vae.shapes import hash_shapes


@dataclass(frozen=True)
class RebuildResult:
    """A rebuilt dataset, and how it compares with the original.

    Attributes:
        summary: The summary of the new dataset.
        differing_shards: The paths of the original's shards that were not reproduced byte for byte.
            Columns that the original's format version lacks are not compared.
        version_changes: The original and the current version of each library that differs.
        fixed_leak: The description of a known leak in the original's pixels, or an empty string.
            If there is one, the shards are expected to differ.
        changed_plugins: The role of each user-defined source, cut or effect whose code differs.
        redacted_fields: The columns and artwork fields that were omitted, or from which credentials
            or local directory names were removed.
    """

    summary: DatasetSummary
    differing_shards: list[str]
    version_changes: dict[str, tuple[str, str]]
    fixed_leak: str = ""
    changed_plugins: Sequence[str] = ()
    redacted_fields: Sequence[str] = ()

    def __str__(self) -> str:
        if self.fixed_leak:
            comparison = (
                "The artworks, splits and labels match the original. The pixels are new, and so "
                f"are the ids. In the original, {self.fixed_leak}. "
                "Solve and evaluate the new dataset again."
            )
        elif self.differing_shards:
            comparison = (
                f"{len(self.differing_shards)} shards differ from the original, such as "
                f"{self.differing_shards[0]}. No artwork has changed. {self._describe_cause()}"
            )
        else:
            comparison = "Every shard is identical to the original."
        if self.redacted_fields:
            comparison += f"\nPrivate data was removed from: {', '.join(self.redacted_fields)}."
        return f"{self.summary}\n{comparison}"

    def _describe_cause(self) -> str:
        if self.redacted_fields:
            return "Their text columns differ."
        if self.version_changes:
            changes = ", ".join(
                f"{library} {original_version} is now {current_version}"
                for library, (original_version, current_version) in self.version_changes.items()
            )
            return f"Library versions differ: {changes}."
        if self.changed_plugins:
            return f"The code of the {' and the '.join(self.changed_plugins)} has changed."
        return "The library versions match, so the likely cause is a different type of CPU."


def rebuild(
    dataset: Path | str,
    out: Path | str,
    *,
    source: Any = None,
    shapes: Path | str | None = None,
    cut: Any = None,
    effect: Any | Sequence[Any] = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> RebuildResult:
    """Build a dataset again from its manifest, and compare the hashes of the shards.

    A manifest contains no paths, and gapgen never imports code that a manifest names. A custom
    source, shape model, cut or effect must therefore be passed again. Credentials, local directory
    names and source columns outside the allowlist are not copied from the original.

    Args:
        dataset: A dataset's directory, or USER/NAME on the Hugging Face Hub.
        out: The directory for the new dataset. It must differ from the original's.
        source: The source of the images, if it was local or user-defined. The Met, the sample,
            Hub datasets and tables of URLs need none, unless the URLs require credentials or
            refer to a private host.
        shapes: The model's directory or real:FRAGMENTS, if the dataset used custom shapes.
        cut: The module:Class of the dataset's custom cut. In Python, also the class or an object.
        effect: The module:Class of each custom effect, in the original order. In Python, also
            classes or objects.
        workers: The number of local worker processes. The default is one per CPU core.
        scheduler: The address of a Dask scheduler whose workers share this file system. It cannot
            be combined with `workers`.
        overwrite: Replace another dataset in `out` once the new one is complete.

    Returns:
        The new dataset's summary, the shards that differ, and the likely cause.

    Raises:
        UsageError: A custom setting is missing or unnecessary, or `out` is the original.
        GapgenError: The dataset was imported, an artwork has changed or is missing, the shape
            model differs, or `out` contains data that must not be replaced.

    Examples:
        >>> import gapgen
        >>> original = gapgen.build(source="sample", grid=2, piece_size=32, workers=1)
        >>> gapgen.rebuild(original.path, "rebuilt", workers=1).differing_shards
        []
    """
    original_directory, original = open_dataset(dataset, shards=False)
    workspace = Workspace.from_output(out)
    output_directory = workspace.staging.output_directory
    if output_directory == original_directory.resolve():
        raise UsageError(
            f"--out must differ from the original's directory, got {output_directory}. "
            "The original is needed for the comparison."
        )
    overrides = {"source": source, "shapes": shapes, "cut": cut, "effect": effect or None}
    recipe = restore_recipe(original, overrides)
    renderer = Renderer.from_recipe(recipe)
    selection = _get_original_selection(original_directory, original)

    with (
        open_original_source(recipe, original, has_source_override=source is not None) as provider,
        open_worker_pool(workers, scheduler) as pool,
    ):
        provider.block_private_addresses()
        DatasetBuilder(
            recipe=recipe,
            renderer=renderer,
            source=provider,
            provenance=Provenance.from_manifest(original, renderer, provider),
            pool=pool,
            workspace=workspace,
            overwrite=overwrite,
            stored_selection=selection,
        ).build_dataset()
    return _compare_with_original(output_directory, original_directory, original)


def restore_recipe(original: Manifest, overrides: Mapping[str, Any]) -> Recipe:
    """Return the recipe of `original`, with the custom settings from `overrides`."""
    if original.recipe is None:
        raise GapgenError(
            "Cannot rebuild an imported dataset: its manifest has no recipe and no source images."
        )
    settings = original.recipe | {"license": original.license}
    if unknown_names := settings.keys() - Recipe.model_fields.keys():
        raise GapgenError(
            f"The dataset was built with unknown settings: {', '.join(sorted(unknown_names))}. "
            "Upgrade gapgen."
        )
    overrides = _validate_overrides(original, overrides)
    if original.origin.catalog == "hf":
        repository, _, _ = settings["source"].partition("@")
        settings["source"] = f"{repository}@{original.origin.revision}"
    recipe = create_recipe(validate_settings(Recipe, settings), **overrides)

    # Release 0.1.0 recorded its default shape model under the name of the current default.
    if original.shapes_sha256 == hash_shapes(OUTLINE_0_1):
        recipe = recipe.model_copy(update={"shapes": OUTLINE_0_1})
    if hash_shapes(recipe.shapes) != original.shapes_sha256:
        raise GapgenError(
            f"The shape model {recipe.shapes} differs from the one with which gapgen "
            f"{original.versions.get('gapgen')} built the dataset."
        )
    return recipe


def _validate_overrides(original: Manifest, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Check that exactly the custom settings of `original` are not None, and return those."""
    custom_settings = get_custom_settings(original)
    recorded_source = (original.recipe or {}).get("source")
    accepted_overrides = {}
    for name, value in overrides.items():
        if value is None:
            if name in custom_settings:
                raise UsageError(
                    f"The dataset was built with a custom {name} ({custom_settings[name]}): "
                    f"pass --{name}."
                )
        elif name in custom_settings:
            accepted_overrides[name] = value
        elif name == "source" and isinstance(value, str) and value == recorded_source:
            continue  # Repeating the recorded source is harmless.
        elif name == "source" and original.origin.catalog == "urls":
            accepted_overrides[name] = value  # The user's table may allow private hosts.
        elif name == "shapes" and is_pinned_name(str((original.recipe or {}).get("shapes"))):
            accepted_overrides[name] = value  # The repository may have been deleted.
        else:
            raise UsageError(f"Omit --{name}: the dataset was not built with a custom {name}.")
    return accepted_overrides


def _get_original_selection(directory: Path, original: Manifest) -> StoredSelection:
    if read_fingerprints(directory, original) is None:
        raise GapgenError(f"{directory / FINGERPRINTS_FILENAME} is missing.")
    private_filenames = [file.path for file in original.private_files if file.is_intact(directory)]
    return StoredSelection(
        directory, original.skipped, private_filenames, list_unselected_columns(original)
    )


def open_original_source(
    recipe: Recipe, original: Manifest, *, has_source_override: bool
) -> AbstractContextManager[CandidateProvider]:
    if original.origin.catalog == "urls" and not has_source_override:
        from gapgen.sources.url_table import (
            UrlTableProvider,  # Imports the HTTP client, which is slow.
        )

        # The table itself is not needed, because each artwork records its URL.
        return closing(UrlTableProvider({}, recipe, is_trusted=False))
    return open_source(recipe)


def _list_redacted_fields(directory: Path, original_directory: Path) -> list[str]:
    redacted_fields = set[str]()
    # Both datasets list the same artworks in the same order.
    artwork_pairs = zip(read_artworks(directory), read_artworks(original_directory), strict=False)
    for artwork, original in artwork_pairs:
        texts = _get_text_fields(artwork)
        redacted_fields.update(name for name, _ in _get_text_fields(original) - texts)
    return sorted(redacted_fields)


def _get_text_fields(artwork: Artwork) -> set[tuple[str, str]]:
    return {
        ("source_id", artwork.source_id),
        ("image_url", artwork.image_url),
        *artwork.metadata.items(),
    }


def _compare_with_original(
    directory: Path, original_directory: Path, original: Manifest
) -> RebuildResult:
    manifest = read_manifest(directory)
    shard_hashes = {
        hash_shard_without_columns(directory, shard, manifest.spec, original.absent_columns)
        for shard in manifest.shards
    }
    return RebuildResult(
        summary=info(directory),
        differing_shards=[
            shard.path for shard in original.shards if shard.sha256 not in shard_hashes
        ],
        version_changes={
            library: (original_version, manifest.versions.get(library, "absent"))
            for library, original_version in original.versions.items()
            if original_version != manifest.versions.get(library)
        },
        fixed_leak=original.leak,
        redacted_fields=_list_redacted_fields(directory, original_directory),
        changed_plugins=[
            role
            for role, plugin_hash in original.code.items()
            if manifest.code.get(role) != plugin_hash
        ],
    )
