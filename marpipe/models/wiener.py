"""The best linear denoiser of a projection, which leaves a network only the anatomy to learn."""

import functools
import math

import torch
from torch import Tensor

CURVATURE_VARIANCE = 3e-4  # of a projection's Laplacian, taken as white


def wiener_filter(images: Tensor, sigma: Tensor) -> Tensor:
    """Solve (1 + sigma^2 L L / variance) x = images, for the Laplacian L with mirrored borders.

    `sigma` broadcasts against the images, so several noise levels share one transform.
    """
    down, row_curvature = _cosine_basis(images.shape[-2], images.device)
    across, column_curvature = _cosine_basis(images.shape[-1], images.device)
    roughness = (row_curvature[:, None] + column_curvature).square() / CURVATURE_VARIANCE
    return down.T @ ((down @ images @ across.T / (1 + sigma**2 * roughness)) @ across)


@functools.lru_cache(maxsize=8)
def _cosine_basis(size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The orthonormal DCT-II matrix, whose rows are the Laplacian's eigenvectors, and their eigenvalues."""
    frequencies = torch.arange(size, dtype=torch.float64, device=device) * math.pi / size
    waves = torch.cos(frequencies[:, None] * (torch.arange(size, device=device) + 0.5))
    return torch.nn.functional.normalize(waves).float(), (2 - 2 * frequencies.cos()).float()
