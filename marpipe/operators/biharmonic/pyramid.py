"""The unknowns of a biharmonic fill at every scale, and the settings that the CPU and GPU solvers share.

Both solvers run conjugate gradients with an additive multilevel preconditioner (Bramble, Pasciak and Xu):

    z[level] = r[level] + COARSE_GAIN P z[level + 1],    r[level + 1] = P' r[level]

P subdivides quadratic B-splines: along each axis a node takes 3/4 of its own parent and 1/4 of the next nearest.
These are smooth enough for a fourth-order equation, so the iterations hardly grow with the width of the hole.
"""

import torch
from torch import Tensor
from torch.nn import functional

COARSE_GAIN = 4.5  # a spline twice as wide bends with about a quarter of the energy
TOLERANCE = 1e-19  # of r . z, against its first value; leaves errors of a few millionths of the values at most
MAX_ITERATIONS = 10_000


class Pyramid:
    """Masks (views, rows, columns), halved again and again, rounding up.

    `unknown` (views, places) holds each view's levels end to end, finest first. Each row of `levels` is one level's
    first place, rows and columns, and `counts` (views, levels) says how many unknowns it has.
    """

    def __init__(self, mask: Tensor) -> None:
        masks = [mask]
        while len(masks) < 2 or max(masks[-1].shape[1:]) > 2:
            # A coarse spline joins in where at most one of the four rows or columns beneath it is known.
            share = functional.avg_pool2d(masks[-1].float(), 4, 2, padding=1, ceil_mode=True, count_include_pad=False)
            masks.append(share > 0.7)
        self.unknown = torch.cat([level.flatten(1) for level in masks], dim=1)
        self.counts = torch.stack([level.sum(dim=(1, 2)) for level in masks], dim=1)
        self.levels = []
        first = 0
        for level in masks:
            self.levels.append((first, *level.shape[1:]))
            first += level[0].numel()
