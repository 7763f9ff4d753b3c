"""The parameters of the loose fracture."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FractureParameters:
    """How a wall breaks and erodes. `benchmarks/realism.py` fits the defaults to real puzzles."""

    unit_length: float = 0.666
    """The wall's unit of length, as a fraction of `piece_size`."""
    unit_length_log_std: float = 0.267
    """The standard deviation of that unit's logarithm, between puzzles."""
    split_area_log_std: float = 2.03
    """The standard deviation of the logarithm of the area above which a polygon splits."""
    crack_offset_std: float = 0.303
    """A crack's offset from the middle of its polygon, as a fraction of the polygon's length."""
    crack_angle_std: float = 0.302
    """A crack's deviation from its polygon's short axis, in radians."""
    contact_exponent: float = 5.19
    """How strongly piece selection favours a long contact with the selected pieces."""
    area_exponent: float = 0.91
    """How strongly piece selection favours a large area."""
    min_roundness: float = 0.73
    """The value of 4 pi area / perimeter^2 below which a split is usually rejected."""
    long_wave_slope: float = 0.0297
    """The slope of the longest sine wave along a crack."""
    short_wave_slope: float = 0.0903
    """The slope of the shortest sine wave along a crack."""
    kink_slope: float = 0.0979
    """The slope of each triangle wave along a crack."""
    gap_log_std: float = 0.965
    """The standard deviation of the logarithm of a gap's width, between cracks."""
    gap_taper_std: float = 0.779
    """How much a gap widens or narrows along its crack."""
    corner_loss: float = 4.95
    """The mean extra depth that a right-angled corner loses, as a multiple of the erosion depth.
    Sharper corners lose more."""
    uneven_erosion: float = 0.419
    """The mean depth of the irregular part of the erosion, as a multiple of the erosion depth."""
