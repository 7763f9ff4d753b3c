"""The outline VAE: a latent for a fragment's overall style, and a decoder that splits edges.

The encoder summarises how strongly an outline bends at coarse scales. Two mixture-density networks
predict each split's bend from the latent and the current polygon: a wide network for the few
coarse splits, and a narrow one for the many fine splits. The prior is a learned Gaussian mixture.

`subdivision` defines splits, bends, stages and levels. `outline_sampler` runs the decoder without
torch.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.models.modeling_utils import ModelMixin
from torch import nn
from torch.distributions import Normal

from gapgen.vae import subdivision
from gapgen.vae.curves import extract_curve, has_fine_detail
from gapgen.vae.outline_sampler import BEND_UNIT, MIN_COMPONENT_STD

_STRETCH_STD = 0.03  # of the augmentation that keeps the decoder from memorising outlines
_POWER_MEAN_EXPONENTS = (0.5, 1.0, 2.0)
_LOG_OFFSET = 0.05  # keeps the logarithm of a power mean finite
_ENCODER_WIDTH = 32


class _MixtureDensityNetwork(nn.Module):
    """Predicts a Gaussian mixture for each bend of `stage_count` consecutive stages."""

    def __init__(
        self, stage_count: int, latent_size: int, widths: Sequence[int], component_count: int
    ) -> None:
        super().__init__()
        self.from_context = nn.Linear(subdivision.CONTEXT_SIZE, widths[0], bias=False)
        self.from_latent = nn.Parameter(0.1 * torch.randn(stage_count, latent_size, widths[0]))
        self.from_stage = nn.Parameter(torch.zeros(stage_count, widths[0]))
        self.layers = nn.ModuleList(
            nn.Linear(input_width, output_width)
            for input_width, output_width in pairwise([*widths, 3 * component_count])
        )

    def forward(self, latents: torch.Tensor, contexts: list[torch.Tensor]) -> torch.Tensor:
        """Return logits, means and log standard deviations, as (3 * components, splits, batch).

        `latents` is (batch, latent), and each stage's context is (splits, batch, CONTEXT_SIZE).
        """
        stage_biases = latents @ self.from_latent + self.from_stage[:, None]
        hidden = torch.cat(
            [
                self.from_context(context) + bias
                for context, bias in zip(contexts, stage_biases, strict=True)
            ]
        )
        for layer in self.layers:
            hidden = layer(hidden.relu())
        return hidden.permute(2, 0, 1)


class OutlineVAE(ModelMixin, ConfigMixin):  # type: ignore[misc]
    """A VAE over closed outlines.

    Args:
        levels: Number of subdivision levels. An outline has `2 ** (levels + 1)` points.
        latent: Size of the latent vector.
        coarse_levels: Number of levels that the encoder reads and the coarse decoder predicts.
        coarse_widths: Hidden layer widths of the coarse decoder.
        fine_widths: Hidden layer widths of the fine decoder.
        components: Number of Gaussians in the mixture of each bend.
        prior_components: Number of Gaussians in the prior.
    """

    @register_to_config
    def __init__(
        self,
        levels: int = 7,
        latent: int = 4,
        coarse_levels: int = 4,
        coarse_widths: Sequence[int] = (128, 96, 96),
        fine_widths: Sequence[int] = (48, 48),
        components: int = 4,
        prior_components: int = 4,
    ) -> None:
        super().__init__()
        self.levels = levels
        self.encoder = nn.Sequential(
            nn.Linear(len(_POWER_MEAN_EXPONENTS) * levels, _ENCODER_WIDTH),
            nn.SiLU(),
            nn.Linear(_ENCODER_WIDTH, 2 * latent),
        )
        self.prior_logits = nn.Parameter(torch.zeros(prior_components))
        self.prior_means = nn.Parameter(0.5 * torch.randn(prior_components, latent))
        self.prior_log_spreads = nn.Parameter(torch.zeros(prior_components, latent))
        coarse_stage_count = len(subdivision.get_stages(coarse_levels))
        fine_stage_count = len(subdivision.get_stages(levels)) - coarse_stage_count
        self.coarse = _MixtureDensityNetwork(coarse_stage_count, latent, coarse_widths, components)
        self.fine = _MixtureDensityNetwork(fine_stage_count, latent, fine_widths, components)

    @staticmethod
    def create_example(mask: np.ndarray) -> np.ndarray:
        """Return the training example for a fragment's boolean mask: its outline as a curve."""
        return extract_curve(mask)

    def compute_loss(self, curves: np.ndarray, rng: np.random.Generator) -> torch.Tensor:
        """Return the mean negative ELBO of (batch, points) `curves`, after random augmentation.

        The fine decoder learns only from the curves with fine detail, if the batch has any.
        """
        is_detailed = has_fine_detail(curves)
        fine_indices = np.flatnonzero(is_detailed).tolist() or list(range(len(curves)))
        stage_bends = subdivision.decompose_curves(_augment_curves(curves, rng).T, self.levels)
        contexts = self._compute_contexts(stage_bends)
        bends = np.concatenate(stage_bends) / BEND_UNIT

        posterior = self.encode(bends)
        noise = self._to_tensor(rng.standard_normal(posterior.loc.shape))
        latents = posterior.loc + posterior.scale * noise
        kl_divergences = self._estimate_kl_divergences(posterior, latents)

        coarse_stage_count = len(self.coarse.from_stage)
        coarse_mixtures = self.coarse(latents, contexts[:coarse_stage_count])
        fine_contexts = [context[:, fine_indices] for context in contexts[coarse_stage_count:]]
        fine_mixtures = self.fine(latents[fine_indices], fine_contexts)

        coarse_bends, fine_bends = np.split(bends, [coarse_mixtures.shape[1]])
        coarse_likelihood = self._compute_log_likelihood(coarse_mixtures, coarse_bends)
        fine_likelihood = self._compute_log_likelihood(fine_mixtures, fine_bends[:, fine_indices])
        log_likelihood = coarse_likelihood + fine_likelihood
        return kl_divergences.mean() - log_likelihood

    def encode(self, bends: np.ndarray) -> Normal:
        """Return the posterior for (splits, batch) `bends`, from power means of each level.

        It reads only the coarse levels, so that the latent cannot distinguish an outline that was
        traced from a polygon from one that was traced from a detailed image.
        """
        level_boundaries = 2 ** np.arange(2, self.levels + 1) - 2
        power_means = [
            (magnitudes**exponent).mean(0) ** (1 / exponent)
            for magnitudes in np.split(np.abs(bends), level_boundaries)
            for exponent in _POWER_MEAN_EXPONENTS
        ]
        features = np.log(np.stack(power_means, axis=1) + _LOG_OFFSET)
        features[:, len(_POWER_MEAN_EXPONENTS) * self.config["coarse_levels"] :] = 0
        mean, log_std = self.encoder(self._to_tensor(features)).chunk(2, dim=-1)
        return Normal(mean, log_std.exp(), validate_args=False)

    def _compute_contexts(self, stage_bends: list[np.ndarray]) -> list[torch.Tensor]:
        """Return each stage's decoder input, given the ground-truth bends (teacher forcing)."""
        polygons = subdivision.create_initial_polygons(stage_bends[0].shape[1])
        contexts = []
        for stage, bends in zip(subdivision.get_stages(self.levels), stage_bends, strict=True):
            contexts.append(self._to_tensor(subdivision.compute_contexts(polygons, stage)))
            polygons = subdivision.split_edges(polygons, stage, bends)
        return contexts

    def _estimate_kl_divergences(self, posterior: Normal, latents: torch.Tensor) -> torch.Tensor:
        """Return a one-sample estimate of each example's divergence from the mixture prior."""
        prior = Normal(self.prior_means, self.prior_log_spreads.exp(), validate_args=False)
        log_densities = prior.log_prob(latents[:, None]).sum(-1) + self.prior_logits.log_softmax(0)
        return -posterior.entropy().sum(-1) - log_densities.logsumexp(-1)

    def _compute_log_likelihood(self, mixtures: torch.Tensor, bends: np.ndarray) -> torch.Tensor:
        """Return the log-likelihood of (splits, batch) `bends`, averaged over the batch."""
        logits, means, log_stds = mixtures.contiguous().chunk(3)
        components = Normal(means, log_stds.exp() + MIN_COMPONENT_STD, validate_args=False)
        log_densities = components.log_prob(self._to_tensor(bends)) + logits.log_softmax(0)
        return log_densities.logsumexp(0).sum(0).mean()

    def _to_tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)


def _augment_curves(curves: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mirror about half of the curves, stretch each slightly, and randomise its first point."""
    curve_count, point_count = curves.shape
    curves = np.where(rng.random((curve_count, 1)) < 0.5, curves, curves[:, ::-1].conj())
    # The map z + a conj(z) stretches along one axis, and compresses along the other.
    complex_noise = rng.standard_normal((curve_count, 2)) @ np.array([1, 1j])
    stretches = _STRETCH_STD * complex_noise[:, None]
    curves = curves + stretches * curves.conj()
    start_indices = rng.integers(point_count, size=(curve_count, 1))
    return np.take_along_axis(curves, (start_indices + np.arange(point_count)) % point_count, 1)
