"""Parallel beams through a stack of slices, in N^2 log N a slice. The cone-beam kernels need many slices to be fast."""

import math

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn import functional

from marpipe.reconstruction.ramp import ramp_kernel

_TAPS, _OVERSAMPLING = 4, 2
_BETA = math.pi * math.sqrt((_TAPS * (1 - 0.5 / _OVERSAMPLING)) ** 2 - 0.8)  # Beatty, Nishimura and Pauly 2005


class Radon:
    """By the Fourier slice theorem, a view's spectrum is a line through the slice's: P(w) = X(w u).

    That line is interpolated from an oversampled FFT with a Kaiser-Bessel kernel. Lengths count in detector columns.
    `directions` holds each view's unit vector u along the detector as (y, x), and `pixel` a pixel's height and width.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        pixel: tuple[float, float],
        directions: np.ndarray,
        columns: int,
        device: torch.device,
    ) -> None:
        self.shape, self.columns, self.area = shape, columns, math.prod(pixel)
        self.padded = [next_fast_len(_OVERSAMPLING * length, real=True) for length in shape]
        along = torch.fft.rfftfreq(columns, device=device)
        cycles = along.new_tensor(directions * pixel).T[..., None] * along  # a pixel, for y and x
        # The FFT's origin is the pixel length // 2, and the detector's is its middle.
        offsets = along.new_tensor([length // 2 - (length - 1) / 2 for length in shape])
        turns = torch.tensordot(offsets, cycles, 1) + along * (columns - 1) / 2
        self.phases = torch.polar((cycles.abs() <= 0.5).all(dim=0).float(), -2 * math.pi * turns)[..., None]

        (rows, down), (cells, across) = (_taps(f.flatten() * n, n) for f, n in zip(cycles, self.padded, strict=True))
        self.cells = (rows[:, :, None] * self.padded[1] + cells[:, None]).flatten(1)
        self.weights = (down[:, :, None] * across[:, None]).flatten(1)
        y, x = (torch.arange(length, device=device) - length // 2 for length in shape)
        self.places = (y % self.padded[0])[:, None], x % self.padded[1]
        self.taper = _taper(y / self.padded[0])[:, None] * _taper(x / self.padded[1])

    def project(self, slices: Tensor) -> Tensor:
        """The line integrals (views, slices, columns) of (slices, y, x)."""
        padded = slices.new_zeros(len(slices), *self.padded)
        padded[:, *self.places] = slices * (self.area / self.taper)
        spectra = torch.view_as_real(torch.fft.fft2(padded).flatten(1).T.contiguous()).flatten(1)
        lines = functional.embedding_bag(self.cells, spectra, mode="sum", per_sample_weights=self.weights)
        lines = torch.view_as_complex(lines.view(*self.phases.shape[:2], -1, 2)) * self.phases
        return torch.fft.irfft(lines.mT, self.columns)

    def reconstruct(self, views: Tensor) -> Tensor:
        """Filtered backprojection, for views that cover every direction evenly."""
        spectra = torch.fft.rfft(_ramp_filtered(views)).mT * self.phases.conj()
        spectra[:, 1:] *= 2  # for the negative frequencies
        lines = torch.view_as_real(spectra.contiguous()).flatten(2).flatten(0, 1)
        grid = lines.new_zeros(math.prod(self.padded), lines.shape[1])
        for cells, weights in zip(self.cells.T, self.weights.T, strict=True):
            grid.index_add_(0, cells, lines * weights[:, None])
        spectra = torch.view_as_complex(grid.view(*self.padded, -1, 2)).permute(2, 0, 1)
        slices = torch.fft.ifft2(spectra, norm="forward").real[:, *self.places]
        return slices * (math.pi / len(views) / self.columns / self.taper)


def _taps(places: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """The cells round each place on a periodic axis, and their weights."""
    cells = places.floor()[:, None] + torch.arange(1 - _TAPS // 2, 1 + _TAPS // 2, device=places.device)
    inside = (1 - ((places[:, None] - cells) * (2 / _TAPS)).square()).clamp_(min=0)
    return cells.long() % length, torch.special.i0(_BETA * inside.sqrt())


def _taper(shares: Tensor) -> Tensor:
    """The kernel's Fourier transform, by which the interpolation scales the pixel at each share of the padded side."""
    root = (_BETA**2 - (math.pi * _TAPS * shares).square()).sqrt()
    return _TAPS * root.sinh() / root


def _ramp_filtered(views: Tensor) -> Tensor:
    size = 2 * next_fast_len(views.shape[2], real=True)
    ramp = views.new_tensor(np.fft.rfft(ramp_kernel(size)).real)
    return torch.fft.irfft(torch.fft.rfft(views, size) * ramp)[..., : views.shape[2]]
