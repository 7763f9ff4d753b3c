"""Resolution of the recipe's `shapes` setting to a mask sampler and its hash."""

from functools import cache, lru_cache
from pathlib import Path
from typing import Protocol

import numpy as np

from gapgen.errors import GapgenError
from gapgen.recipe import REAL_SHAPES_PREFIX
from gapgen.utils.hub_names import is_pinned_name
from gapgen.utils.model_location import pin_model_name
from gapgen.utils.training.model_files import WEIGHTS_FILENAME
from gapgen.vae.outline_sampler import OutlineSampler
from gapgen.vae.paper_sampler import PaperSampler
from gapgen.vae.real_outlines import RealOutlineSampler, hash_outlines
from gapgen.vae.saved_model import SHIPPED_SHAPE_MODELS, read_shape_model


class MaskSampler(Protocol):
    """A source of piece masks."""

    def sample(self, rng: np.random.Generator, count: int, size: int) -> np.ndarray:
        """Return (count, size, size) boolean masks, which depend only on the arguments.

        Each mask is one connected component. Unless it is from a paper model, it touches all four
        sides of its array.
        """
        ...


class SquareSampler:
    """Returns masks that cover the whole cell."""

    def sample(self, rng: np.random.Generator, count: int, size: int) -> np.ndarray:
        return np.ones((count, size, size), bool)


def load_shapes(name: str, split: str = "train") -> MaskSampler:
    """Return the sampler for a `shapes` setting. Models and outlines are cached in the process.

    Only real outlines depend on `split`.
    """
    if name == "square":
        return SquareSampler()
    if name.startswith(REAL_SHAPES_PREFIX):
        return RealOutlineSampler(Path(name.removeprefix(REAL_SHAPES_PREFIX)), split)
    if name in SHIPPED_SHAPE_MODELS or is_pinned_name(name):
        return _load_model_sampler(name, None)
    if pinned_name := pin_model_name(name, Path()):
        return _load_model_sampler(pinned_name, None)
    weights_path = Path(name).expanduser() / WEIGHTS_FILENAME
    return _load_model_sampler(name, _get_file_version(weights_path))


def hash_shapes(name: str) -> str:
    """Return the SHA-256 of the model or the outlines of a `shapes` setting, or "" for squares.

    It raises `GapgenError` if `name` is unknown or unreadable.
    """
    if name == "square":
        return ""
    if name.startswith(REAL_SHAPES_PREFIX):
        return hash_outlines(Path(name.removeprefix(REAL_SHAPES_PREFIX)))
    if name in SHIPPED_SHAPE_MODELS:
        return _hash_shipped_model(name)
    return read_shape_model(name).sha256


@cache
def _hash_shipped_model(name: str) -> str:
    return read_shape_model(name).sha256


def _get_file_version(path: Path) -> tuple[int, int] | None:
    """Return the inode and the modification time, or None if `path` is inaccessible."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


@lru_cache(maxsize=8)
def _load_model_sampler(name: str, _weights_version: tuple[int, int] | None) -> MaskSampler:
    """Load and test a model. `_weights_version` invalidates the cache when it is replaced."""
    saved_model = read_shape_model(name)
    sampler: MaskSampler
    try:
        if saved_model.architecture == "outline":
            sampler = OutlineSampler(saved_model.weights, saved_model.settings["levels"])
        else:
            sampler = PaperSampler(saved_model.weights)
        sampler.sample(np.random.default_rng(0), count=1, size=16)
    except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
        raise GapgenError(
            f"The weights in {name} do not match the {saved_model.architecture} architecture "
            "that its config names."
        ) from error
    return sampler
