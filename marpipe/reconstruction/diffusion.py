"""The prior's regulariser: diffusion that runs along edges and hardly across them.

That carries a bone's surface on through the voxels which the metal hides from every view.
"""

import torch
from torch import Tensor

from marpipe.core.grid import Grid

_PAIRS = ((0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1))  # the six entries of a symmetric 3 x 3 matrix
_ACROSS_POWER = 0.3  # softens the fall of conduction across an edge
_ALONG_POWER = 0.15  # the far gentler fall in every direction


class EdgeDiffusion:
    """The flow div(D grad u), with D = s^-0.15 (I + s^-0.3 J)^-1 and s = 1 + trace J.

    J is the structure tensor of the volume: the local mean of g g', for the gradient g in units of `edge` a voxel.
    """

    def __init__(self, like: Tensor, grid: Grid, edge: float) -> None:
        self._scales, self._edge = [grid.spacing_mm[2] / spacing for spacing in grid.spacing_mm], edge
        # Made once, since on a CPU new memory costs more than the arithmetic in it.
        self._slopes, self._flux = like.new_zeros(2, 3, *like.shape)
        self._conduction, self._spare = like.new_empty(3, 3, *like.shape), like.new_empty(6, *like.shape)

    def find_edges(self, values: Tensor) -> None:
        """Set D from these values."""
        slopes, scales = self._differences(values), self._scales
        structure, spare = self._spare, self._conduction.flatten(0, 1)[:6]
        gradient = [torch.mul(slopes[axis], scales[axis] / self._edge, out=self._flux[axis]) for axis in range(3)]
        for entry, (first, second) in zip(structure, _PAIRS, strict=True):
            torch.mul(gradient[first], gradient[second], out=entry)
        structure, spare = _blurred(structure, spare)
        strength, factor, _ = self._flux
        torch.sum(structure[:3], dim=0, out=strength).log1p_()
        structure *= torch.mul(strength, -_ACROSS_POWER, out=factor).exp_()
        structure[:3] += 1
        determinant = _cofactors(structure, spare, factor)
        spare *= strength.mul_(-_ALONG_POWER).exp_().div_(determinant)
        largest_rate = 4 * sum(scale**2 for scale in scales)
        for entry, (first, second) in zip(spare, _PAIRS, strict=True):
            for row, column in {(first, second), (second, first)}:
                torch.mul(entry, scales[first] * scales[second] / largest_rate, out=self._conduction[row, column])

    def add_flow(self, values: Tensor, out: Tensor, rate: float) -> None:
        """Add the flow of `values` to `out`. At a rate of 1, one step flattens the finest ripple."""
        slopes = self._differences(values)
        torch.mul(self._conduction[0], slopes[0], out=self._flux)
        self._flux.addcmul_(self._conduction[1], slopes[1]).addcmul_(self._conduction[2], slopes[2])
        for axis, length in enumerate(values.shape):
            flux = self._flux[axis].narrow(axis, 0, length - 1)
            out.narrow(axis, 0, length - 1).add_(flux, alpha=rate)
            out.narrow(axis, 1, length - 1).sub_(flux, alpha=rate)

    def _differences(self, values: Tensor) -> tuple[Tensor, ...]:
        """Forward differences along z, y and x, which are zero in the last plane."""
        slopes = self._slopes.unbind()
        for axis, length in enumerate(values.shape):
            ahead, behind = values.narrow(axis, 1, length - 1), values.narrow(axis, 0, length - 1)
            torch.sub(ahead, behind, out=slopes[axis].narrow(axis, 0, length - 1))
        return slopes


def _blurred(fields: Tensor, spare: Tensor) -> tuple[Tensor, Tensor]:
    """Each field filtered with (1, 2, 1) / 4 along z, y and x, in `spare`; and the input, which is used up."""
    for axis in (1, 2, 3):
        inner = fields.shape[axis] - 1
        torch.mul(fields, 0.5, out=spare)
        spare.narrow(axis, 0, inner).add_(fields.narrow(axis, 1, inner), alpha=0.25)
        spare.narrow(axis, 1, inner).add_(fields.narrow(axis, 0, inner), alpha=0.25)
        fields, spare = spare, fields
    return fields, spare


def _cofactors(matrix: Tensor, cofactors: Tensor, determinant: Tensor) -> Tensor:
    """Write the cofactors and the determinant of a symmetric 3 x 3 matrix at each voxel, and return the latter."""
    zz, yy, xx, yx, zx, zy = matrix
    terms = (yy, xx, yx, yx), (zz, xx, zx, zx), (zz, yy, zy, zy), (zy, zx, zz, yx), (zy, yx, yy, zx), (zx, yx, xx, zy)
    for cofactor, (a, b, c, d) in zip(cofactors, terms, strict=True):
        torch.mul(a, b, out=cofactor).addcmul_(c, d, value=-1)
    return torch.mul(zz, cofactors[0], out=determinant).addcmul_(zx, cofactors[4]).addcmul_(zy, cofactors[5])
