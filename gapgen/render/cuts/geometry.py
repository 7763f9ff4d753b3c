"""Geometry that the fracture cuts share. Points are complex numbers, x + iy."""

import numpy as np
import shapely


def compute_radii(polygons: np.ndarray) -> np.ndarray:
    """Return the distance from each shapely polygon's centroid to its farthest vertex."""
    return shapely.hausdorff_distance(polygons, shapely.centroid(polygons))


def apply_shear_waves(
    rng: np.random.Generator,
    points: np.ndarray,
    wavelengths: np.ndarray,
    slopes: np.ndarray | float,
    is_triangular: bool = False,
) -> np.ndarray:
    """Displace `points` by one transverse wave per wavelength, of random direction and phase.

    The displacement depends only on position, so both sides of a crack move alike. Each wave is a
    shear and so invertible, which means that no outline can fold. `slopes` are the waves' maximum
    gradients. The waves are sinusoidal unless `is_triangular`.
    """
    directions = np.exp(2j * np.pi * rng.random(len(wavelengths)))
    phases = 2 * np.pi * rng.random(len(wavelengths))
    wavenumbers = 2 * np.pi / wavelengths
    amplitudes = 1j * directions * slopes / wavenumbers
    for wavenumber, direction, phase, amplitude in zip(
        wavenumbers, directions, phases, amplitudes, strict=True
    ):
        angles = (points * (wavenumber / direction)).real + phase
        wave = np.sin(angles.astype(np.float32))
        if is_triangular:
            wave = np.arcsin(wave)
        points = points + wave.astype(float) * amplitude
    return points
