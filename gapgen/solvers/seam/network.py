"""The network that scores seams and cells.

The attribute names of the modules are state-dict keys, and their order determines the random
initialisation.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gapgen.solvers.seam.features import (
    FEATURE_CHANNEL_COUNT,
    FEATURE_MAP_SIZE,
    extract_side_strips,
)

_SEGMENT_COUNT = 8  # per side; two facing sides are compared segment by segment
_ATTENTION_HEAD_COUNT = 4

# Feature counts. A segment's output is split into a descriptor, a bias for its seams' features, a
# query, a key, and one extrapolation slope for each entry of _EXTRAPOLATED_CHANNELS.
_DESCRIPTOR_WIDTH = 24
_SEAM_SEGMENT_WIDTH = 32
_KEY_WIDTH = 32
_EXTRAPOLATED_CHANNELS = [0, 1, 2, 0, 1, 2, 0, 0]  # indices into luma and chroma
_SLOPE_WIDTH = len(_EXTRAPOLATED_CHANNELS)
_SEGMENT_OUTPUT_WIDTHS = [
    _DESCRIPTOR_WIDTH,
    _SEAM_SEGMENT_WIDTH,
    _KEY_WIDTH,
    _KEY_WIDTH,
    _SLOPE_WIDTH,
]
_PAIR_WIDTH = 96
_CELL_FEATURE_COUNT = 9
_CELL_EMBEDDING_WIDTH = 64

# The top, bottom, left and right sides of a piece after 0, 1, 2 and 3 quarter rotations. Indices 0
# to 3 are the sides of the piece, and 4 to 7 are the sides of the piece rotated by 180 degrees.
_VIEW_SIDE_INDICES = [0, 1, 2, 3, 3, 2, 5, 4, 4, 5, 6, 7, 7, 6, 1, 0]

# The two sides of a piece along a grid axis.
_LEADING = 0  # top or left
_TRAILING = 1  # bottom or right


class Logits(NamedTuple):
    """The network's output for a batch of puzzles.

    For rotated pieces, P is the number of views, and `seams` has only the vertical axis, because
    every horizontal seam is a vertical seam between two other views.
    """

    seams: Tensor
    """(B, axis, P, P). Entry (i, j): piece j directly follows piece i along the axis."""
    borders: Tensor
    """(B, axis, 2, P). The piece has no predecessor (0) or no successor (1) along the axis."""
    cells: Tensor
    """(B, P, cells). The piece belongs in the cell."""


class SeamNetwork(nn.Module):
    """Encodes each side once, applies self-attention across the pieces, and scores every pair."""

    def __init__(self, strip_width: int, token_width: int, layer_count: int) -> None:
        super().__init__()
        # The side encoder, which gives one feature vector for each segment.
        self.strip = nn.Sequential(
            nn.Conv2d(FEATURE_CHANNEL_COUNT, strip_width, kernel_size=4, stride=4),
            nn.ReLU(inplace=True),
            _ResidualConvolution(strip_width, (3, 3)),
            nn.Conv2d(strip_width, 2 * strip_width, kernel_size=3, stride=2, padding=1),
            nn.ReLU(inplace=True),
            _ResidualConvolution(2 * strip_width, (3, 3)),
            _ResidualConvolution(2 * strip_width, (3, 3)),
        )
        self.collapse = nn.Linear(2 * strip_width * FEATURE_MAP_SIZE // 16, token_width)
        self.along = nn.Sequential(
            _ResidualConvolution(token_width, (1, 3)), _ResidualConvolution(token_width, (1, 3))
        )

        # The piece encoder, which gives one token for each piece.
        self.summary = nn.Linear(2 * token_width, token_width // 2)
        self.piece = nn.Linear(2 * token_width, token_width)
        self.setting = nn.Linear(4, token_width)
        self.turned = nn.Parameter(torch.zeros(token_width))  # embeds "the pieces are rotated"
        self.context = nn.Sequential(*(_TransformerLayer(token_width) for _ in range(layer_count)))

        # The comparison of facing sides, conditioned on the tokens.
        self.feedback = nn.Linear(token_width, 4 * token_width)
        self.mix = _ResidualConvolution(token_width, (1, 3))
        self.station = nn.Linear(token_width, sum(_SEGMENT_OUTPUT_WIDTHS))
        self.compare = nn.Linear(_DESCRIPTOR_WIDTH + _SLOPE_WIDTH, _SEAM_SEGMENT_WIDTH, bias=False)
        self.seam = nn.Linear(_SEGMENT_COUNT * _SEAM_SEGMENT_WIDTH, _PAIR_WIDTH)

        # The comparison of tokens.
        self.relate = nn.Linear(token_width, 4 * _PAIR_WIDTH)
        self.pair = nn.Linear(_PAIR_WIDTH, _PAIR_WIDTH)

        # The output heads, and the embedding of cell coordinates.
        self.seam_hidden = nn.Linear(_PAIR_WIDTH, _PAIR_WIDTH)
        self.seam_out = nn.Linear(_PAIR_WIDTH, 1)
        self.border_out = nn.Linear(token_width, 4)
        self.cell_out = nn.Linear(token_width, _CELL_EMBEDDING_WIDTH)
        self.place = nn.Sequential(
            nn.Linear(_CELL_FEATURE_COUNT, _CELL_EMBEDDING_WIDTH),
            nn.ReLU(),
            nn.Linear(_CELL_EMBEDDING_WIDTH, _CELL_EMBEDDING_WIDTH),
        )

    def forward(
        self,
        feature_maps: Tensor,
        colour_maps: Tensor,
        grid_shape: tuple[int, int],
        is_rotated: bool,
    ) -> Logits:
        """Return the logits for the fields of `PieceFeatures`, each stacked over the batch."""
        segments = self._encode_sides(feature_maps)
        if is_rotated:
            half_rotated_segments = self._encode_sides(feature_maps.flip(-1, -2))
            segments = torch.cat([segments, half_rotated_segments], 2)
            segments = segments[:, :, _VIEW_SIDE_INDICES].unflatten(2, (4, 4)).flatten(1, 2)
            rotated_maps = [colour_maps.rot90(count, (-2, -1)) for count in range(4)]
            colour_maps = torch.stack(rotated_maps, 2).flatten(1, 2)
        tokens = self._encode_pieces(segments, colour_maps, grid_shape, is_rotated)

        segments = segments + self.feedback(tokens).unflatten(2, (4, 1, -1))
        side_count = 2 if is_rotated else 4  # views need only their top and bottom
        segments = self.station(_convolve_along_sides(self.mix, segments[:, :, :side_count]))
        seam_features, similarities = self._compare_sides(segments, colour_maps)
        pair_features = self._compare_tokens(tokens)
        hidden = (seam_features + pair_features[:, None]).relu()
        seam_logits = self.seam_out(self.seam_hidden(hidden).relu() + hidden)[..., 0].float()
        seam_logits = seam_logits + similarities

        cell_embeddings = self.place(_compute_cell_features(grid_shape).to(tokens.device))
        return Logits(
            seams=seam_logits,
            borders=self.border_out(tokens).float().transpose(1, 2).unflatten(1, (2, 2)),
            cells=(self.cell_out(tokens) @ cell_embeddings.T).float() / 4,
        )

    def _encode_sides(self, feature_maps: Tensor) -> Tensor:
        """Return segment features with shape (B, P, side, segment, token width)."""
        strips = extract_side_strips(feature_maps.flatten(0, 1), depth=FEATURE_MAP_SIZE // 2)
        segments = self.collapse(self.strip(strips).permute(0, 3, 2, 1).flatten(2))
        segments = _normalise_features(_convolve_along_sides(self.along, segments))
        return segments.unflatten(0, (*feature_maps.shape[:2], 4))

    def _encode_pieces(
        self, segments: Tensor, colour_maps: Tensor, grid_shape: tuple[int, int], is_rotated: bool
    ) -> Tensor:
        """Return tokens with shape (B, P, token width)."""
        half_side_means = segments.unflatten(3, (2, -1)).mean(4).flatten(3)
        tokens = self.piece(self.summary(half_side_means).relu().flatten(2))
        tokens = tokens + self.setting(_compute_global_features(colour_maps, grid_shape))
        # A zero weight gives `turned` a zero gradient. Without one, the optimiser would skip it.
        rotation_weight = 1.0 if is_rotated else 0.0
        tokens = tokens + rotation_weight * self.turned
        return _normalise_features(self.context(tokens.float()))

    def _compare_sides(self, segments: Tensor, colour_maps: Tensor) -> tuple[Tensor, Tensor]:
        """Return features and a dot-product similarity for each pair of facing sides.

        Their shapes are (B, axis, P, P, pair width) and (B, axis, P, P).
        """
        # The new shape is (leading or trailing, B, axis, P, segment, feature).
        segments = segments.unflatten(2, (-1, 2)).permute(3, 0, 2, 1, 4, 5)
        descriptors, biases, queries, keys, slopes = segments.split(_SEGMENT_OUTPUT_WIDTHS, -1)
        trailing_vectors = torch.cat([queries[_TRAILING], keys[_TRAILING]], -1).flatten(-2)
        leading_vectors = torch.cat([keys[_LEADING], queries[_LEADING]], -1).flatten(-2)
        similarities = (trailing_vectors @ leading_vectors.mT).float() / 32

        # Subtract colours in float32: on a plain background they differ by under one grey level.
        edge_colours = _extrapolate_edge_colours(colour_maps, slopes.float())
        colour_differences = _subtract_facing_sides(edge_colours).abs().add(0.3).log()
        colour_differences = colour_differences.to(descriptors.dtype)
        descriptor_differences = _subtract_facing_sides(descriptors).abs()
        features = self.compare(torch.cat([descriptor_differences, colour_differences], -1))
        features = features + biases[_TRAILING][:, :, :, None] + biases[_LEADING][:, :, None]
        return self.seam(features.relu_().flatten(-2)), similarities

    def _compare_tokens(self, tokens: Tensor) -> Tensor:
        """Return features of each ordered pair of pieces, with shape (B, P, P, pair width)."""
        first_bias, second_bias, first_key, second_key = self.relate(tokens).chunk(4, -1)
        biases = first_bias[:, :, None] + second_bias[:, None]
        distances = (first_key[:, :, None] - second_key[:, None]).abs()
        return self.pair((biases + distances).relu())


class _ResidualConvolution(nn.Module):
    def __init__(self, width: int, kernel_size: tuple[int, int]) -> None:
        super().__init__()
        padding = (kernel_size[0] // 2, kernel_size[1] // 2)
        self.convolve = nn.Conv2d(width, width, kernel_size, padding=padding)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.convolve(features).relu_()


class _TransformerLayer(nn.Module):
    """Pre-norm multi-head self-attention, followed by a feed-forward block."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        projections = self.project(_normalise_features(tokens))
        projections = projections.unflatten(-1, (3, _ATTENTION_HEAD_COUNT, -1))
        query, key, value = projections.permute(2, 0, 3, 1, 4)
        attention = (query @ key.mT * key.shape[-1] ** -0.5).softmax(-1)
        tokens = tokens + self.merge((attention @ value).transpose(1, 2).flatten(2))
        return tokens + self.feed(_normalise_features(tokens))


def _normalise_features(features: Tensor) -> Tensor:
    return functional.layer_norm(features, features.shape[-1:])


def _convolve_along_sides(layers: nn.Module, segments: Tensor) -> Tensor:
    """Apply 2D convolution `layers` along the sides, to (..., segment, feature) `segments`."""
    single_row_images = segments.flatten(0, -3)[:, None].permute(0, 3, 1, 2)
    return layers(single_row_images).permute(0, 2, 3, 1).reshape(segments.shape)


def _extrapolate_edge_colours(colour_maps: Tensor, slopes: Tensor) -> Tensor:
    """Extrapolate each segment's colour across the gap to the next piece, by learned `slopes`.

    `slopes` and the result have shape (leading or trailing, B, axis, P, segment, slope).
    """
    strips = extract_side_strips(colour_maps.flatten(0, 1), depth=3)
    strips = strips.unflatten(0, (*colour_maps.shape[:2], 2, 2))
    axis_count = slopes.shape[2]
    strips_by_depth = strips[:, :, :axis_count].permute(5, 3, 0, 2, 1, 6, 4)
    outer, middle, inner = strips_by_depth[..., _EXTRAPOLATED_CHANNELS]
    return outer + slopes * (outer - (middle + inner) / 2)


def _subtract_facing_sides(features: Tensor) -> Tensor:
    """Return the trailing side of piece i minus the leading side of piece j, for all (i, j)."""
    return features[_TRAILING][:, :, :, None] - features[_LEADING][:, :, None]


def _compute_global_features(colour_maps: Tensor, grid_shape: tuple[int, int]) -> Tensor:
    """Return (B, P, 4): each piece's mean colour, which the feature maps omit, and the grid size.

    The constants bring each feature to a range of about -2 to 2.
    """
    mean_colours = colour_maps.mean((-1, -2)) / 64
    luma = mean_colours[..., :1]
    chroma = mean_colours[..., 1:]
    grid_size = sum(grid_shape) / 2
    return torch.cat([luma - 2, chroma * 2, torch.full_like(luma, 15 / grid_size - 4)], -1)


def _compute_cell_features(grid_shape: tuple[int, int]) -> Tensor:
    """Return (cells, 9) features of relative coordinates, which suit a grid of any shape."""
    coordinates = torch.cartesian_prod(*(torch.linspace(-1, 1, length) for length in grid_shape))
    is_first = coordinates == -1
    is_last = coordinates == 1
    cell_size = torch.full((len(coordinates), 1), 6 / sum(grid_shape))
    return torch.cat([coordinates * 2, coordinates.abs() * 2, is_first, is_last, cell_size], 1)
