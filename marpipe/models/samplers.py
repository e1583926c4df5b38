"""Samplers. Each view has its own stream of noise, so a result does not depend on the batch."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

Network = Callable[[Tensor, Tensor], Tensor]


def falling_levels(highest: float, lowest: float, count: int, device: torch.device | None = None) -> Tensor:
    """Noise levels in a constant ratio, as the variance-exploding SDE has them at even times."""
    return torch.tensor(np.geomspace(highest, lowest, count), dtype=torch.float32, device=device)


def noise_stream(like: Tensor, seeds: Iterable[tuple[int, ...]], *, at_once: int = 1) -> Iterator[Tensor]:
    """Endless standard normal images, with one seed for each view. Drawing many `at_once` saves GPU launches."""
    generators = [
        torch.Generator(like.device).manual_seed(int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]))
        for seed in seeds
    ]
    while True:
        drawn = like.new_empty(len(like), at_once, *like.shape[1:])
        for view, generator in zip(drawn, generators, strict=True):
            view.normal_(generator=generator)
        yield from drawn.unbind(1)


def predictor_corrector(
    score: Network,
    known: Tensor,
    mask: Tensor,
    sigmas: Tensor,
    snr: float,
    noise: Iterator[Tensor],
    on_level: Callable[[], object] = lambda: None,
) -> Tensor:
    """Inpaint by the reverse variance-exploding SDE (Song et al. 2021), through falling noise levels `sigmas`.

    With the score s and fresh noise z, each level takes two steps, and resets the known pixels after both:

        Langevin corrector    x += e s + sqrt(2 e) z,               e = 2 (snr |z| / |s|)^2
        ancestral predictor   x += d s + sqrt(d) (next / sigma) z,  d = sigma^2 - next^2

    Inside the mask, `known` holds the starting guess.
    An `snr` of 0 leaves the corrector out. The last level is followed by 0, so the result is a mean without noise.
    """
    x = known + sigmas[0] * next(noise)
    for sigma, following in pairwise(torch.cat([sigmas, sigmas.new_zeros(1)])):
        if snr:
            s, z = score(x, sigma), next(noise)
            step = 2 * (snr * _norm(z) / _norm(s)) ** 2
            x = torch.where(mask, x + step * s + (2 * step).sqrt() * z, known + sigma * z)
        s, z = score(x, sigma), next(noise)
        drop = sigma**2 - following**2
        x = torch.where(mask, x + drop * s + drop.sqrt() * following / sigma * z, known + following * z)
        on_level()
    return x


def probability_flow(denoise: Network, noise: Tensor, sigmas: Tensor) -> Tensor:
    """Turn noise into a sample with DPM-Solver++(2M) (Lu et al. 2022). `sigmas` fall by a constant ratio."""
    x = sigmas[0] * noise
    earlier = denoised = denoise(x, sigmas[0])
    for sigma, following in pairwise(sigmas):
        x = torch.lerp(1.5 * denoised - 0.5 * earlier, x, following / sigma)
        earlier, denoised = denoised, denoise(x, following)
    return denoised


def _norm(images: Tensor) -> Tensor:
    return torch.linalg.vector_norm(images, dim=(1, 2), keepdim=True)
