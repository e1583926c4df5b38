"""The ramp filter as one matrix, and the continuation of rows that the detector cuts off."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import torch

Filter = Literal["ram-lak", "shepp-logan", "cosine", "hann"]

TAIL = 16  # knots beyond each end of a row
WINDOWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {  # of the frequency in cycles a pixel
    "ram-lak": np.ones_like,
    "shepp-logan": np.sinc,
    "cosine": lambda frequency: np.cos(np.pi * frequency),
    "hann": lambda frequency: np.cos(np.pi * frequency) ** 2,
}


def knots(columns: int) -> np.ndarray:
    """The columns at which a row is known: every pixel, and ever sparser ones for a detector's width each side."""
    counts = np.arange(1, TAIL + 1)
    tail = counts + np.round(columns * np.linspace(0, 1, TAIL) ** 2.5).astype(int)
    return np.concatenate([-tail[::-1], np.arange(columns), columns - 1 + tail])


def ramp_kernel(size: int) -> np.ndarray:
    """The band-limited ramp of Ramachandran and Lakshminarayanan, with its middle at index 0 of an even size."""
    offsets = np.fft.ifftshift(np.arange(size) - size // 2)
    ramp = np.where(offsets % 2, -1 / (np.pi * np.maximum(np.abs(offsets), 1)) ** 2, 0)
    ramp[0] = 1 / 4
    return ramp


def ramp_matrix(name: Filter, columns: int, wanted: np.ndarray) -> np.ndarray:
    """The filtered row at the wanted columns, as a map of the differences between neighbouring knots.

    The ramp cancels nearly all of a row. Taking differences first does that cancelling in full precision,
    and what remains is safe for a GPU's half-precision matrix units.
    """
    known = knots(columns)
    size = 2 ** int(np.ceil(np.log2(8 * (known[-1] - known[0]))))
    ramp = np.fft.fftshift(np.fft.irfft(np.fft.rfft(ramp_kernel(size)) * WINDOWS[name](np.fft.rfftfreq(size))))
    step_response = np.cumsum(ramp) - ramp.sum() / 2
    slope_response = np.cumsum(step_response)[wanted[:, None] - known - 1 + size // 2]
    return -np.diff(slope_response) / np.diff(known)


def tails(rows: torch.Tensor, distances: torch.Tensor, water_per_pixel: float) -> torch.Tensor:
    """Values at these distances beyond both ends of each row, of shape (..., 2, distances).

    They follow the water cylinder that has the row's value and slope at its end (Hsieh et al. 2004).
    """
    columns = rows.shape[-1]
    width = max(1, min(columns // 32, 8))
    ends = torch.stack([rows[..., : 2 * width], rows[..., -2 * width :].flip(-1)], dim=-2)
    outer, inner = ends.unflatten(-1, (2, -1)).clamp(min=0).square().mean(-1, keepdim=True).unbind(-2)
    slope = ((outer - inner) / width).clamp(max=0)  # a chord's square is a parabola
    squares = ends[..., :1].clamp(min=0).square() + slope * distances - (2 * water_per_pixel * distances) ** 2
    return squares.relu().sqrt() * (distances < distances[-1])  # `clamp` would pass on the infinite slope at 0
