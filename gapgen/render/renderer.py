"""The `Renderer`: a recipe together with its loaded cut and effects."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from gapgen.errors import UsageError
from gapgen.framing import Framing
from gapgen.recipe import BUILTIN_CUTS, Recipe
from gapgen.render.cuts.grid import Grid
from gapgen.render.cuts.layout import Cut, Layout
from gapgen.render.effects.protocol import Effect
from gapgen.spec import Credit, Spec
from gapgen.utils.hashing import RandomStreams
from gapgen.utils.plugins import (
    get_qualified_name,
    hash_code,
    instantiate_plugin,
    register_pickle_by_value,
    resolve_plugin,
)

_CUSTOM_CUT_CREDIT = Credit(
    description="The pieces are cut by the builder's own code.",
    license="custom-shapes",
    terms="They come from the builder's own code, and the terms of any data behind it apply.",
)


@dataclass(frozen=True)
class Renderer:
    """Everything that a worker needs to render puzzles, apart from their canvases."""

    recipe: Recipe
    """The settings. They hold names instead of plug-in objects, and no `effect`."""
    cut: Cut
    effects: tuple[Effect, ...]

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> Self:
        """Load the cut and the effects that `recipe` names."""
        cut = _load_cut(recipe.cut)
        effects = tuple(_load_effect(effect) for effect in recipe.effect)
        for plugin in (cut, *effects):
            register_pickle_by_value(plugin)
        # The renderer is pickled for workers, which need only the loaded plug-ins. The recipe's
        # objects are replaced with their names, since a source object may be large.
        provenance = recipe.get_provenance()
        plugin_names = {key: provenance[key] for key in ("source", "cut") if key in provenance}
        worker_recipe = recipe.model_copy(update=plugin_names | {"effect": ()})
        renderer = cls(worker_recipe, cut, effects)
        return renderer.for_split(recipe.only) if recipe.only else renderer

    def for_split(self, split: str) -> Self:
        """Return the renderer for the puzzles of `split`. Only the grid cut depends on it."""
        if isinstance(self.cut, Grid):
            return replace(self, cut=replace(self.cut, split=split))
        return self

    def create_layout(self, streams: RandomStreams) -> Layout:
        """Run the cut on its random stream, and check the type of its result."""
        stream_name = getattr(self.cut, "stream_name", "cut")
        layout = self.cut(self.recipe, streams(stream_name))
        if not hasattr(layout, "on_grid"):
            raise UsageError(
                f"The cut {get_qualified_name(self.cut)} must return gapgen.Cells or "
                f"gapgen.Fragments, got {type(layout).__name__}."
            )
        return layout

    def hash_plugins(self) -> dict[str, str]:
        """Return the code hash of each user-defined plug-in, under "cut" or "effect NUMBER"."""
        code_hashes = {}
        if self.recipe.cut not in BUILTIN_CUTS:
            code_hashes["cut"] = hash_code(self.cut)
        for effect_number, effect in enumerate(self.effects, 1):
            code_hashes[f"effect {effect_number}"] = hash_code(effect)
        return code_hashes

    @property
    def credit(self) -> Credit:
        """The origin and terms of the piece shapes, for the dataset card."""
        credit = getattr(self.cut, "credit", _CUSTOM_CUT_CREDIT)
        return credit(self.recipe) if callable(credit) else credit

    @cached_property
    def framing(self) -> Framing:
        """The recipe's framing, with a cell size if the cut keeps each piece inside one cell."""
        cell_size = 0 if self.spec.mating else self.recipe.piece_size
        return replace(self.recipe.framing, cell_size=cell_size)

    @cached_property
    def spec(self) -> Spec:
        """The spec of the rendered puzzles. One trial run of the cut determines the layout type."""
        recipe = self.recipe
        layout = self.create_layout(RandomStreams(0, "trial"))
        return Spec(
            grid=recipe.columns if layout.on_grid else 0,
            rows=recipe.rows if layout.on_grid else 0,
            piece_size=recipe.piece_size,
            frame_size=layout.frame_size if layout.on_grid else None,
            piece_count=recipe.piece_count if layout.on_grid else None,
            distractors=recipe.distractors,
            rotate=recipe.rotate,
            mating=layout.adjacency is not None,
            erosion=recipe.erosion,
            wear=recipe.wear,
            fade=recipe.fade,
            recoloured=bool(self.effects),
            lifelike=self._has_lifelike_shapes(),
        )

    def _has_lifelike_shapes(self) -> bool:
        """Return whether the masks model real fragments, and no later step can alter them."""
        if self.recipe.erosion or self.recipe.rotate == "free" or self.effects:
            return False
        return isinstance(self.cut, Grid) and self.cut.is_lifelike(self.recipe)


def _load_cut(reference: Any) -> Cut:
    plugin = resolve_plugin("cut", reference, BUILTIN_CUTS)
    return instantiate_plugin("cut", plugin, "__call__", "(recipe, rng)")


def _load_effect(reference: Any) -> Effect:
    plugin = resolve_plugin("effect", reference, {})
    return instantiate_plugin("effect", plugin, "__call__", "(piece, rng)")
