"""The network that embeds contour points and scores joins.

The attribute names of the modules are state-dict keys, and their order determines the random
initialisation.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gapgen.solvers.mend.contours import Contours
from gapgen.solvers.mend.features import (
    POINT_FEATURE_COUNT,
    SUMMARY_FEATURE_COUNT,
    WINDOW_FEATURE_COUNT,
    compute_join_features,
    compute_point_features,
)
from gapgen.solvers.mend.joins import ContactGeometry, Joins

_KEY_WIDTH = 48
_POINT_DILATIONS = (1, 2, 4, 8, 1, 16)
_JOIN_DILATIONS = (1, 3, 9)
_JOIN_LOGIT_BIAS = -3  # most proposed joins are incorrect


class PointEmbeddings(NamedTuple):
    """The network's output for the contours of one puzzle."""

    keys: Tensor
    """(points, features)."""
    queries: Tensor
    """(points, features). `keys @ queries.T` is symmetric, and holds the logit that two points
    are in contact."""
    hidden: Tensor
    """(points, width) features for scoring joins."""
    gap_width: Tensor
    """The estimated gap between adjacent pieces in pixels: a scalar, which can be negative."""

    def get_nonnegative_gap_width(self) -> float:
        return max(self.gap_width.item(), 0)


class JoinPredictions(NamedTuple):
    """The network's output for J joins. The 2 J rows follow `Joins.append_swapped`."""

    logits: Tensor
    """(J,) the log-odds that each join is correct."""
    geometry: ContactGeometry
    """(2 J, window points) the points that the next two fields refer to."""
    corrections: Tensor
    """(2 J, window points, 2) the displacement that takes each point to its correct position, in
    pixels outward and along its contour."""
    log_uncertainties: Tensor
    """(2 J, window points) the logarithm of each correction's expected error."""


class MendNetwork(nn.Module):
    """Two stacks of dilated 1D convolutions: one around each contour, one along each contact."""

    def __init__(self, point_width: int, join_width: int) -> None:
        super().__init__()
        # The point encoder and its heads.
        self.point_in = nn.Linear(POINT_FEATURE_COUNT, point_width)
        self.point_layers = nn.ModuleList(
            nn.Linear(3 * point_width, point_width) for _ in _POINT_DILATIONS
        )
        self.key = nn.Linear(point_width, _KEY_WIDTH)
        self.gap = nn.Linear(point_width, 1)

        # The join encoder. `roles` embeds a point both as a window point and as a nearest point.
        self.roles = nn.Linear(point_width, 2 * join_width)
        self.join_in = nn.Linear(WINDOW_FEATURE_COUNT, join_width)
        self.match_in = nn.Linear(_KEY_WIDTH, join_width, bias=False)
        self.join_layers = nn.ModuleList(
            nn.Linear(3 * join_width, join_width) for _ in _JOIN_DILATIONS
        )
        self.side = nn.Linear(2 * join_width + SUMMARY_FEATURE_COUNT, 2 * join_width)

        # The heads for corrections (`feedback` and `move`) and for logits (`verdict`).
        self.feedback = nn.Linear(2 * join_width, 3)
        self.move = nn.Linear(join_width, 3)
        self.verdict = nn.Sequential(nn.Linear(4 * join_width, 64), nn.ReLU(), nn.Linear(64, 1))

    def embed_points(self, contours: Contours) -> PointEmbeddings:
        """Return the embeddings of all contour points, by circular convolutions."""
        hidden = self.point_in(self._convert_to_tensor(compute_point_features(contours)))
        point_indices = np.arange(len(contours.points))[:, None]
        for layer, dilation in zip(self.point_layers, _POINT_DILATIONS, strict=True):
            tap_indices = contours.offset_indices(point_indices, np.array([-dilation, 0, dilation]))
            taps = self._gather_rows(_normalise_features(hidden), tap_indices)
            hidden = hidden + layer(taps.flatten(1)).relu()
        hidden = _normalise_features(hidden)
        keys = self.key(hidden)
        # Every second feature is negated, so that it matches opposites such as convex and concave.
        queries = keys * keys.new_tensor([0.5, -0.5]).repeat(_KEY_WIDTH // 2)
        gap_width = 3 * self.gap(hidden.mean(0))[0] + 3
        return PointEmbeddings(keys, queries, hidden, gap_width)

    def score_joins(
        self, contours: Contours, embeddings: PointEmbeddings, joins: Joins, gap_width: float
    ) -> JoinPredictions:
        """Return the predictions for `joins`, by convolutions along both sides of each contact."""
        two_way_joins = joins.append_swapped()
        geometry = ContactGeometry.from_window(contours, two_way_joins)
        features = compute_join_features(contours, two_way_joins, geometry, gap_width)
        window_features = self._convert_to_tensor(features.window)
        proximity = window_features[..., :1]
        valid_mask = window_features[..., 1:2]

        hidden = self._embed_windows(embeddings, geometry, window_features, proximity)
        for layer, dilation in zip(self.join_layers, _JOIN_DILATIONS, strict=True):
            padded = functional.pad(hidden, (0, 0, dilation, dilation))
            taps = torch.cat([padded[:, : -2 * dilation], hidden, padded[:, 2 * dilation :]], -1)
            hidden = hidden + layer(taps).relu()

        pooled = [
            (hidden * valid_mask).mean(1),
            (hidden * proximity * valid_mask).mean(1) * 3,
            self._convert_to_tensor(features.summary),
        ]
        side_features = self.side(torch.cat(pooled, -1)).relu()
        first_side, second_side = side_features.chunk(2)
        symmetric_features = [first_side + second_side, (first_side - second_side).abs()]
        logits = self.verdict(torch.cat(symmetric_features, -1))[:, 0] + _JOIN_LOGIT_BIAS
        point_outputs = self.move(hidden) + self.feedback(side_features)[:, None]
        return JoinPredictions(
            logits=logits,
            geometry=geometry,
            corrections=2 * point_outputs[..., :2],
            log_uncertainties=point_outputs[..., 2].clamp(-3, 3) + 1,
        )

    def _embed_windows(
        self,
        embeddings: PointEmbeddings,
        geometry: ContactGeometry,
        window_features: Tensor,
        proximity: Tensor,
    ) -> Tensor:
        """Combine each window point with the nearest point of the other piece, if that is close."""
        point_roles, nearest_roles = self.roles(embeddings.hidden).chunk(2, -1)
        keys = self._gather_rows(embeddings.keys, geometry.point_indices)
        matches = keys * self._gather_rows(embeddings.queries, geometry.nearest_indices)
        hidden = self.join_in(window_features)
        hidden = hidden + self._gather_rows(point_roles, geometry.point_indices)
        nearest = self.match_in(matches) + self._gather_rows(
            nearest_roles, geometry.nearest_indices
        )
        return (hidden + proximity * nearest).relu()

    def _convert_to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.key.weight.device)

    def _gather_rows(self, table: Tensor, row_indices: np.ndarray) -> Tensor:
        """Return `table[row_indices]`."""
        flat_indices = self._convert_to_tensor(row_indices.ravel()).long()
        return table.index_select(0, flat_indices).unflatten(0, row_indices.shape)


def _normalise_features(features: Tensor) -> Tensor:
    return functional.layer_norm(features, features.shape[-1:])
