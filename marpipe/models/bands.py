"""Frequency bands of an image. A projection's detail is a hundredth of its level, so networks see it amplified."""

from itertools import pairwise

from torch import Tensor
from torch.nn import functional

from marpipe.models.unet import pad_to_multiple


def split_bands(images: Tensor, cells: tuple[int, ...] = (2, 4, 16)) -> list[Tensor]:
    """Bands that sum to the images: detail finer than each cell size in pixels, and then what is left."""
    rows, columns = images.shape[1:]
    padded = pad_to_multiple(images[:, None], cells[-1])
    smoothed = [images]
    for cell in cells:
        coarse = functional.avg_pool2d(padded, cell)
        smoothed.append(functional.interpolate(coarse, scale_factor=cell, mode="bilinear")[:, 0, :rows, :columns])
    return [finer - coarser for finer, coarser in pairwise(smoothed)] + smoothed[-1:]


def amplified_bands(images: Tensor) -> list[Tensor]:
    """The four bands at about unit size, with strong edges compressed."""
    fine, middle, coarse, level = split_bands(images)
    return [(fine / 0.005).asinh(), (middle / 0.005).asinh(), (coarse / 0.04).asinh(), level - 1.5]
