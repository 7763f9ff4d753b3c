"""The protocol of user-defined effects, and the validation of their results."""

from typing import Protocol

import numpy as np

from gapgen.errors import UsageError
from gapgen.utils.plugins import get_qualified_name

_PACKED_ALPHA = np.uint32(0xFF000000)  # the alpha byte of a little-endian RGBA pixel


class Effect(Protocol):
    """A callable that modifies each piece, after the built-in damage and the rotation.

    Pass a class, an instance or a `module:Class` reference as the recipe's `effect`. A class is
    instantiated without arguments.

    Examples:
        >>> import gapgen
        >>> from PIL import Image
        >>> class Darken:
        ...     def __call__(self, piece, rng):
        ...         piece[..., :3] //= 2
        ...         return piece
        >>> image = Image.new("RGB", (64, 64), "white")
        >>> puzzle = gapgen.cut(image, grid=2, piece_size=32, effect=Darken)
        >>> int(puzzle.pieces[..., :3].max())
        127
    """

    def __call__(self, piece: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the modified piece.

        Args:
            piece: A (size, size, 4) uint8 RGBA image, which may be modified in place.
            rng: The generator for this effect and piece. Draw all randomness from it, so that
                builds are reproducible.

        Returns:
            A uint8 array of the same shape, with at least one alpha value above 127. gapgen then
            rounds alpha to 0 or 255, and sets RGB to 0 where alpha is 0.
        """
        ...


def apply_effect(effect: Effect, piece: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Run `effect` on a copy of `piece`, then binarise alpha and clear the transparent pixels."""
    result = effect(piece.copy(), rng)
    if (
        not isinstance(result, np.ndarray)
        or result.shape != piece.shape
        or result.dtype != np.uint8
    ):
        raise UsageError(
            f"The effect {get_qualified_name(effect)} must return a uint8 array of shape "
            f"{piece.shape}, got {_describe_result(result)}."
        )
    is_opaque = result[..., 3] > 127
    if not is_opaque.any():
        raise UsageError(
            f"The effect {get_qualified_name(effect)} returned a fully transparent piece. "
            "At least one pixel must have an alpha above 127."
        )
    packed_pixels = np.ascontiguousarray(result).view("<u4") | _PACKED_ALPHA
    return np.where(is_opaque[..., None], packed_pixels, 0).view(np.uint8)


def _describe_result(result: object) -> str:
    if isinstance(result, np.ndarray):
        return f"dtype {result.dtype} and shape {result.shape}"
    return type(result).__name__
