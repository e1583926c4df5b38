"""Projecting a few voxels out of a large grid, such as an implant's, at a cost that only their number sets."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from marpipe.core.geometry import Geometry

_PAIRS_AT_ONCE = 2**24  # of a voxel and a view


class SparseProjector:
    """Distance-driven projection (De Man and Basu 2004) of cubes that are no larger than a pixel's footprint.

    A cube at depth w adds its volume over the pixel's cross-section there, shared among the pixels that it overlaps.
    """

    def __init__(self, geometry: Geometry, voxel_mm: float, device: torch.device) -> None:
        # The border takes the cubes that miss the detector.
        self.bordered_shape, matrices = (geometry.views, geometry.rows + 3, geometry.columns + 3), geometry.matrices
        # At depth 1: the pixels that a cube spans along columns and rows, and its volume over a pixel's area.
        slopes = matrices[:, :2, :3] - matrices[:, :2, 3:] / matrices[:, 2:, 3:] * matrices[:, 2:, :3]
        spans = voxel_mm * np.abs(slopes).max(axis=2)
        area = np.linalg.norm(np.cross(geometry.column_steps, geometry.row_steps), axis=1)
        table = np.column_stack([matrices.reshape(-1, 12), spans, voxel_mm**3 / area])
        self.table = torch.tensor(table, dtype=torch.float32, device=device)

    def flat_index(self, view: Tensor, row: Tensor, column: Tensor) -> Tensor:
        """Names pixels for a call."""
        _, rows, columns = self.bordered_shape
        return (view * rows + row + 1) * columns + column + 1

    def __call__(self, values: Tensor, centers_mm: Tensor, pixels: Tensor) -> Tensor:
        """Some pixels of `project`, each named once by `flat_index`. Differentiable."""
        return _Project.apply(values, centers_mm, pixels, self)

    def project(self, values: Tensor, centers_mm: Tensor) -> Tensor:
        """Integrals along the detector's normal, for cubes at these x, y, z of shape (3, count)."""
        return self._bordered(values, centers_mm)[:, 1:-2, 1:-2]

    def adjoint(self, images: Tensor, centers_mm: Tensor) -> Tensor:
        """The exact transpose of `project`."""
        return _kernels(images).sum_pixels(torch.nn.functional.pad(images, (1, 2, 1, 2)), centers_mm, self.table)

    def _bordered(self, values: Tensor, centers_mm: Tensor) -> Tensor:
        images = values.new_zeros(self.bordered_shape)
        _kernels(values).add_cubes(values.detach().contiguous(), centers_mm, self.table, images)
        return images


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, centers_mm: Tensor, pixels: Tensor, projector: SparseProjector) -> Tensor:
        context.setting = centers_mm, pixels, projector
        return projector._bordered(values, centers_mm).take(pixels)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        centers_mm, pixels, projector = context.setting
        images = gradient.new_zeros(projector.bordered_shape).put_(pixels, gradient)
        return _kernels(images).sum_pixels(images, centers_mm, projector.table), None, None, None


def _kernels(like: Tensor) -> Any:
    from marpipe.operators.cpu import sparse

    return PlainKernels if like.is_cuda else sparse


class PlainKernels:
    """The sums in torch: what a GPU runs, and the reference of the CPU's kernels."""

    @staticmethod
    def add_cubes(values: Tensor, centers_mm: Tensor, table: Tensor, images: Tensor) -> None:
        count = max(1, _PAIRS_AT_ONCE // images.shape[0])
        for some, centers in zip(values.split(count), centers_mm.split(count, dim=1), strict=True):
            for pixels, weights in _taps(centers, table, images.shape):
                images.view(-1).index_add_(0, pixels.flatten(), (weights * some).flatten())

    @staticmethod
    def sum_pixels(images: Tensor, centers_mm: Tensor, table: Tensor) -> Tensor:
        sums = []
        for centers in centers_mm.split(max(1, _PAIRS_AT_ONCE // images.shape[0]), dim=1):
            terms = [(images.take(pixels) * weights).sum(0) for pixels, weights in _taps(centers, table, images.shape)]
            sums.append(torch.stack(terms).sum(0))
        return torch.cat(sums)


def _taps(centers_mm: Tensor, table: Tensor, shape: torch.Size) -> list[tuple[Tensor, Tensor]]:
    """The four pixels that each cube may overlap in each bordered image, and its weights there."""
    views, rows, columns = shape
    matrices = table[:, :12].view(-1, 3, 4)
    *places, depth = (matrices[..., 3:] + sum(matrices[..., k, None] * centers_mm[k] for k in range(3))).unbind(1)
    sides = []
    for place, span, length in zip(places, table[:, 12:14].T, (columns, rows), strict=True):
        place = (place / depth + 1).clamp_(0, length - 2)
        first = place.floor()
        share = ((place - first - 0.5) * (depth / span[:, None]).clamp_(min=1) + 0.5).clamp_(0, 1)
        sides.append([(first.long(), 1 - share), (first.long() + 1, share)])
    starts, gain = torch.arange(views, device=table.device)[:, None] * rows, table[:, 14:] / depth**2
    return [((starts + row) * columns + column, gain * a * b) for column, a in sides[0] for row, b in sides[1]]
