"""What a build records about its inputs, and how that differs from an earlier record."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from gapgen.artwork import METADATA_COLUMNS, Artwork
from gapgen.builder.redaction import redact_credit
from gapgen.builder.selection.related import hash_related_datasets
from gapgen.dataset.manifest import DatasetSettings, Origin, get_library_versions
from gapgen.dataset.workspace import BuildPlan
from gapgen.errors import GapgenError
from gapgen.images.canvas import CANVAS_REVISION
from gapgen.recipe import Recipe, describe_differences
from gapgen.render.renderer import Renderer
from gapgen.sources.provider import CandidateProvider
from gapgen.spec import Credit, Spec
from gapgen.vae.shapes import hash_shapes

LIVE_CATALOGS = ("hub", "api")
"""The Met's catalogues that are updated daily."""

_MAX_EXTRA_TEXT_COLUMNS = 100


@dataclass(frozen=True)
class Provenance:
    """The inputs of a build, apart from its artworks, as its manifest records them.

    Attributes:
        spec: The properties of the puzzles, without the source's extra text columns.
        images_credit: The attribution of the images.
        shapes_credit: The attribution of the piece shapes.
        license: The licence that the user states for the images.
        recipe_settings: The recipe, without local paths and objects.
        plugin_hashes: The hash of each user-defined source, cut and effect, by role.
        shapes_hash: The hash of the shape model.
        related_dataset_hashes: The hash of each list of artworks that the selection depends on.
        get_origin: Returns the state of the source. It is called only when needed, because it may
            download a catalogue.
        is_origin_pinned: Whether an update of a live catalogue counts as a changed source.
    """

    spec: Spec
    images_credit: Credit
    shapes_credit: Credit
    license: str
    recipe_settings: dict[str, Any]
    plugin_hashes: dict[str, str]
    shapes_hash: str
    related_dataset_hashes: list[str]
    get_origin: Callable[[], Origin]
    is_origin_pinned: bool = False

    @classmethod
    def from_recipe(cls, recipe: Recipe, renderer: Renderer, source: CandidateProvider) -> Self:
        """Create the provenance of a build that selects its artworks from `source`."""
        puzzle_count = recipe.get_puzzle_count(source.default_n)
        return cls(
            spec=renderer.spec,
            images_credit=source.credit,
            shapes_credit=renderer.credit,
            license=recipe.license,
            recipe_settings=recipe.get_provenance() | {"n": puzzle_count or "all"},
            plugin_hashes=_hash_plugins(renderer, source),
            shapes_hash=hash_shapes(recipe.shapes),
            related_dataset_hashes=hash_related_datasets(recipe),
            get_origin=source.get_origin,
        )

    @classmethod
    def from_manifest(
        cls, original: DatasetSettings, renderer: Renderer, source: CandidateProvider
    ) -> Self:
        """Create the provenance of a rebuild, which describes its selection as `original` does."""
        return cls(
            spec=renderer.spec,
            images_credit=source.credit,
            shapes_credit=renderer.credit,
            license=original.license,
            recipe_settings=original.recipe or {},
            plugin_hashes=_hash_plugins(renderer, source),
            shapes_hash=hash_shapes(renderer.recipe.shapes),
            related_dataset_hashes=original.excluded,
            get_origin=lambda: original.origin,
            is_origin_pinned=True,
        )

    def create_plan(
        self, artworks: Iterable[Artwork], artworks_hash: str, skip_counts: Mapping[str, int]
    ) -> BuildPlan:
        """Return the plan for rendering `artworks` with the installed libraries.

        Args:
            artworks: The selected artworks.
            artworks_hash: The SHA-256 of their `artworks.jsonl`.
            skip_counts: The number of skipped images for each reason.
        """
        row_counts = Counter[str]()
        metadata_fields = set[str]()
        for artwork in artworks:
            row_counts[artwork.split] += artwork.puzzles
            metadata_fields.update(artwork.metadata)
        extra_text = tuple(sorted(metadata_fields - set(METADATA_COLUMNS)))
        if len(extra_text) > _MAX_EXTRA_TEXT_COLUMNS:
            raise GapgenError(
                f"The source has {len(extra_text):,} custom metadata fields, but the limit is "
                f"{_MAX_EXTRA_TEXT_COLUMNS}. Remove the fields that the dataset does not need."
            )
        plan = BuildPlan(
            spec=self.spec.model_copy(update={"extra_text": extra_text}),
            images=redact_credit(self.images_credit),
            shapes=self.shapes_credit,
            license=self.license,
            recipe=self.recipe_settings,
            code=self.plugin_hashes,
            shapes_sha256=self.shapes_hash,
            origin=self.get_origin(),
            excluded=self.related_dataset_hashes,
            versions=get_library_versions(),
            canvas_revision=CANVAS_REVISION,
            rows=row_counts,
            skipped=skip_counts,
            artworks_sha256=artworks_hash,
        )
        # The JSON round trip gives this run the same values that a resumed run reads from disk.
        return BuildPlan.model_validate_json(plan.model_dump_json())

    def describe_changes(self, previous: DatasetSettings) -> str:
        """Return how the settings differ from `previous`, or an empty string if they match."""
        previous_settings = previous.recipe or {"source": "imported"}
        setting_changes = describe_differences(
            previous_settings | {"license": previous.license},
            self.recipe_settings | {"license": self.license},
        )
        if setting_changes:
            return ", ".join(setting_changes)
        plugin_changes = [
            f"the code of the {role} has changed"
            for role, plugin_hash in self.plugin_hashes.items()
            if previous.code.get(role) != plugin_hash
        ]
        if plugin_changes:
            return ", ".join(plugin_changes)
        if previous.shapes_sha256 != self.shapes_hash:
            return "the shape model has changed"
        if previous.excluded != self.related_dataset_hashes:
            return "a list of artworks that it depends on has changed"
        return ""

    def has_source_changed(self, previous: DatasetSettings) -> bool:
        """Return whether the source differs from the one that `previous` records."""
        if previous.origin.catalog in LIVE_CATALOGS and not self.is_origin_pinned:
            return False
        return previous.origin != self.get_origin()


def _hash_plugins(renderer: Renderer, source: CandidateProvider) -> dict[str, str]:
    plugin_hashes = renderer.hash_plugins()
    if source.code_hash:
        return plugin_hashes | {"source": source.code_hash}
    return plugin_hashes
