"""Selection of the artworks from which a puzzle's distractors are cut."""

from collections.abc import Sequence

from gapgen.errors import GapgenError
from gapgen.recipe import Recipe

_MIN_WINDOW_SIZE = 8


def select_distractor_sources[T](
    recipe: Recipe, artworks: Sequence[T], target_index: int, epoch: int = 0
) -> list[T]:
    """Return the artworks from which puzzles of `artworks[target_index]` may take distractors.

    `artworks` is one split, in random order. So the sources are simply the following artworks,
    whose canvases a worker is about to load anyway. Each `epoch` advances by one window.
    """
    window_size = get_distractor_window(recipe)
    other_count = len(artworks) - 1
    first_offset = epoch * window_size
    offsets = range(first_offset, first_offset + min(window_size, other_count))
    return [
        artworks[(target_index + 1 + offset % other_count) % len(artworks)] for offset in offsets
    ]


def get_distractor_window(recipe: Recipe) -> int:
    """Return the maximum number of artworks that `select_distractor_sources` returns."""
    return max(_MIN_WINDOW_SIZE, recipe.distractors) if recipe.distractors else 0


def validate_distractor_sources(recipe: Recipe, split: str, artwork_count: int) -> None:
    """Raise `GapgenError` if `recipe` has distractors, and `split` has no second artwork."""
    if recipe.distractors and artwork_count < 2:
        raise GapgenError(
            f"distractors={recipe.distractors} requires at least two artworks in each split, but "
            f"{split} has only one. Use more artworks (a larger --n or a smaller --per-image), "
            "or --distractors 0."
        )
