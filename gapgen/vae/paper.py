"""The GAP paper's convolutional VAE over 128 x 128 masks."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.models.modeling_utils import ModelMixin
from torch import nn

from gapgen.images.fragments import stretch_mask
from gapgen.vae.paper_sampler import MASK_SIZE
from gapgen.vae.saved_model import SavedModel


class PaperVAE(ModelMixin, ConfigMixin):  # type: ignore[misc]
    """An encoder of strided convolutions, and a decoder of transposed convolutions.

    Args:
        channels: Output channels of each encoder layer. The decoder uses them in reverse.
        latent: Size of the latent vector.
        kl_weight: Weight of the KL divergence, relative to a reconstruction loss that is summed
            over pixels. The paper does not state it. At 1, the posteriors cover little of the
            prior, and most samples are lobed shapes unlike any fragment.
    """

    @register_to_config
    def __init__(
        self, channels: Sequence[int] = (32, 64, 128, 256), latent: int = 64, kl_weight: float = 60
    ) -> None:
        super().__init__()
        self.latent = latent
        self.kl_weight = kl_weight
        feature_map_size = MASK_SIZE >> len(channels)
        self._feature_shape = (channels[-1], feature_map_size, feature_map_size)
        feature_count = channels[-1] * feature_map_size**2

        # The order in which the layers are created determines their seeded initial weights.
        encoder_layers: list[nn.Module] = []
        decoder_layers: list[nn.Module] = []
        for outer_channels, inner_channels in pairwise((1, *channels)):
            downsampling = nn.Conv2d(outer_channels, inner_channels, 4, stride=2, padding=1)
            upsampling = nn.ConvTranspose2d(inner_channels, outer_channels, 4, stride=2, padding=1)
            encoder_layers = [*encoder_layers, downsampling, nn.ReLU(inplace=True)]
            decoder_layers = [nn.ReLU(inplace=True), upsampling, *decoder_layers]
        self.encoder = nn.Sequential(*encoder_layers)
        self.to_posterior = nn.Linear(feature_count, 2 * latent)
        self.from_latent = nn.Linear(latent, feature_count)
        self.decoder = nn.Sequential(*decoder_layers)

    @classmethod
    def from_saved(cls, saved_model: SavedModel) -> Self:
        """Return the float32 model for a result of `read_shape_model`, in evaluation mode."""
        with torch.device("meta"):  # skips initialisation, which would advance torch's generator
            model = cls(**saved_model.settings)
        weights = {name: torch.tensor(array).float() for name, array in saved_model.weights.items()}
        model.load_state_dict(weights, assign=True)
        return model.eval()

    @staticmethod
    def create_example(mask: np.ndarray) -> np.ndarray:
        """Return the training example for a fragment's boolean mask, stretched to 128 x 128."""
        return stretch_mask(mask, MASK_SIZE)

    def compute_loss(self, masks: np.ndarray, rng: np.random.Generator) -> torch.Tensor:
        """Return the mean cross-entropy plus weighted KL divergence of augmented `masks`."""
        augmented = np.stack([_augment_mask(mask, rng) for mask in masks])
        targets = torch.as_tensor(augmented[:, None], dtype=torch.float32, device=self.device)
        mean, log_variance = self.encode(targets)
        noise = torch.as_tensor(rng.standard_normal(mean.shape, np.float32), device=self.device)
        logits = self.decode(mean + (log_variance / 2).exp() * noise)
        cross_entropy = nn.functional.binary_cross_entropy_with_logits(
            logits, targets, reduction="sum"
        )
        kl_divergence = (mean**2 + log_variance.exp() - log_variance - 1).sum() / 2
        return (cross_entropy + self.kl_weight * kl_divergence) / len(masks)

    def encode(self, masks: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the posterior's mean and log variance for (count, 1, 128, 128) `masks`."""
        return self.to_posterior(self.encoder(masks).flatten(1)).chunk(2, dim=1)

    def decode(self, z: torch.Tensor) -> torch.Tensor:
        """Return the (count, 1, 128, 128) logits for the (count, latent) latents `z`."""
        return self.decoder(self.from_latent(z).unflatten(1, self._feature_shape))


def _augment_mask(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a random one of the square's eight rotations and reflections."""
    is_transposed, quarter_count = divmod(int(rng.integers(8)), 4)
    return np.rot90(mask.T if is_transposed else mask, quarter_count)
