"""Masks from the outlines of real fragments. Each outline belongs to exactly one split."""

import re
from functools import lru_cache
from pathlib import Path

import numpy as np

from gapgen.artwork import SPLITS, assign_split
from gapgen.errors import GapgenError
from gapgen.images.fragments import read_fragments
from gapgen.images.masks import fill_boxes, rasterise_outlines
from gapgen.utils.hashing import hash_bytes, hash_values
from gapgen.vae.curves import extract_curve

_REPAIR_FRAGMENT_ID = re.compile(r"RPf_\d+[a-z]?")
_HARMONIC_COUNT = 8  # in each direction of an outline's Fourier descriptor
_DUPLICATE_TOLERANCE = 0.004  # the descriptors of near-duplicate outlines differ by less

# The latest result of `read_outlines` for each path, so that a puzzle need not stat every file.
_latest_curves: dict[Path, dict[str, np.ndarray]] = {}


class RealOutlineSampler:
    """Samples masks from the fragments of one split, in a directory or zip at `path`."""

    def __init__(self, path: Path, split: str) -> None:
        curves_by_split = _latest_curves.get(path) or read_outlines(path)
        self._curves = curves_by_split[split]

    def sample(self, rng: np.random.Generator, count: int, size: int) -> np.ndarray:
        return sample_curve_masks(self._curves, rng, count, size)


def sample_curve_masks(
    curves: np.ndarray, rng: np.random.Generator, count: int, size: int
) -> np.ndarray:
    """Return (count, size, size) masks of randomly rotated and mirrored `curves`.

    A curve is repeated only after all the others have been used.
    """
    curves = curves[np.resize(rng.permutation(len(curves)), count)]
    curves = np.where(rng.random((count, 1)) < 0.5, curves, curves.conj())
    curves = curves * np.exp(2j * np.pi * rng.random((count, 1)))
    return fill_boxes(rasterise_outlines(curves, size))


def hash_outlines(path: Path) -> str:
    """Return the SHA-256 of each split's curves."""
    return hash_values([hash_bytes(curves.tobytes()) for curves in read_outlines(path).values()])


def read_outlines(path: Path) -> dict[str, np.ndarray]:
    """Return each split's complex (count, points) curves, cached until a file changes."""
    paths = sorted(path.rglob("*")) if path.is_dir() else [path]
    modification_times = [(file.name, file.stat().st_mtime_ns) for file in paths if file.is_file()]
    _latest_curves[path] = _read_split_curves(path, hash_values(modification_times))
    return _latest_curves[path]


@lru_cache(maxsize=2)
def _read_split_curves(path: Path, _cache_key: str) -> dict[str, np.ndarray]:
    """Read the fragments at `path`, remove near-duplicates, and assign the others to splits.

    The split is a hash of the fragment's RePAIR ID, or of its pixels if it has no such ID.
    """
    curves_by_key = {}
    for name, mask in read_fragments(path):
        repair_id = _REPAIR_FRAGMENT_ID.search(name)
        key = repair_id[0] if repair_id else hash_bytes(mask.tobytes())
        curves_by_key[key] = extract_curve(mask)

    curves_by_split: dict[str, list[np.ndarray]] = {split: [] for split in SPLITS}
    descriptors = np.zeros((len(curves_by_key), 2 * _HARMONIC_COUNT))
    for index, key in enumerate(sorted(curves_by_key)):
        curve = curves_by_key[key]
        descriptors[index] = _compute_fourier_descriptor(curve)
        distances = np.abs(descriptors[:index] - descriptors[index]).max(1)
        if not (distances < _DUPLICATE_TOLERANCE).any():
            curves_by_split[assign_split(key)].append(curve[::2])  # half the points suffice

    for split, curves in curves_by_split.items():
        if not curves:
            raise GapgenError(
                f"Real outlines require at least one fragment in each split, but none of the "
                f"{len(curves_by_key)} in {path} is assigned to {split}. Add more fragments."
            )
    return {split: np.array(curves) for split, curves in curves_by_split.items()}


def _compute_fourier_descriptor(curve: np.ndarray) -> np.ndarray:
    """Return low harmonics, which are invariant to position, scale, rotation and mirroring."""
    magnitudes = np.abs(np.fft.fft(curve))
    harmonics = [magnitudes[-_HARMONIC_COUNT:], magnitudes[2 : 2 + _HARMONIC_COUNT]]
    return np.concatenate(harmonics) / magnitudes[1]
