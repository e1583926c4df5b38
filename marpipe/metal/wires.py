"""Thin metal, which is faint in a reconstruction but plain in the views."""

import torch
import torch.nn.functional as F

from marpipe.core.data import AIR_HU, Projections
from marpipe.core.grid import Grid
from marpipe.filters.morphology import dilate
from marpipe.metal.votes import QUORUM, Poll

LINE_REACH_PIXELS = 2
LINE_HEIGHT = 0.012  # over its surroundings, as a line integral; a 1 mm titanium wire gives about 0.05
AGREEMENT = 0.7  # the share of views that must see a line; noise alone gives under half, at any dose
STRIDE_VOXELS = 2
CONTRAST_HU, CONTRAST_REACH_VOXELS = 600.0, 6
AIR_REACH_VOXELS = 3
FAINT_HU = 1500.0


def stands_out(hu: torch.Tensor) -> torch.Tensor:
    """The voxels that outshine both the slices above and below, and their own slice on two opposite sides.

    A wire does. A shaft's cortex fails the first test, and a joint's surface the second.
    """
    reach = CONTRAST_REACH_VOXELS
    limit = 2 * (hu - CONTRAST_HU)
    padded = F.pad(hu[None], (reach,) * 6, "replicate")[0]
    middle = [slice(reach, reach + length) for length in hu.shape]

    def beside(axis: int, shift: int) -> torch.Tensor:
        return padded[(*middle[:axis], slice(reach + shift, reach + shift + hu.shape[axis]), *middle[axis + 1 :])]

    along_z, along_y, along_x = (beside(axis, -reach) + beside(axis, reach) < limit for axis in range(3))
    return along_z & (along_y | along_x)


def faint_in_air(hu: torch.Tensor) -> torch.Tensor:
    """Outside the limb, and where FDK sees nothing and so gives air, there is no bone to mistake for a wire."""
    return dilate(hu < AIR_HU / 2, AIR_REACH_VOXELS, axes=(0, 1, 2)) & (hu < FAINT_HU)


class LineVote:
    """Asks each view whether a voxel lies on a thin bright line.

    A wire does in nearly all views, a cortex only in those that graze it, and a streak in none. Views that miss the
    voxel abstain, so the vote holds outside the field of view too.
    """

    def __init__(self, scan: Projections, thick_trace: torch.Tensor, grid: Grid) -> None:
        reach = LINE_REACH_PIXELS
        around = F.avg_pool2d(F.pad(scan.values, (reach,) * 4, "replicate"), 2 * reach + 1, stride=1)
        agrees = (scan.values - around > LINE_HEIGHT) & ~thick_trace
        hidden = dilate(thick_trace, reach, axes=(1, 2)) & ~agrees  # no line stands out beside thick metal
        self.poll = Poll((agrees.float() - AGREEMENT) * ~hidden, scan.geometry, grid)

    def passed(self, voxels: torch.Tensor) -> torch.Tensor:
        """Those of the voxels, given as rows of z, y, x indices, that win the vote."""
        return voxels[self.poll.mean(voxels) > (1 - AGREEMENT) * QUORUM]


def follow_wires(starts: torch.Tensor, allowed: torch.Tensor, vote: LineVote) -> torch.Tensor:
    """The mask `starts`, grown through the allowed voxels that win the vote, over gaps of one voxel."""
    found, untried = starts.clone(), allowed & ~starts
    steps = torch.cartesian_prod(*[torch.arange(-STRIDE_VOXELS, STRIDE_VOXELS + 1, device=starts.device)] * 3)
    last = steps.new_tensor(starts.shape) - 1
    place_values = steps.new_tensor([starts[0].numel(), starts.shape[2], 1])
    # Thick metal has too many voxels to list the neighbours of each.
    candidates = (dilate(starts, STRIDE_VOXELS, axes=(0, 1, 2)) & untried).nonzero()
    while len(candidates):
        untried[candidates.unbind(1)] = False
        winners = vote.passed(candidates)
        found[winners.unbind(1)] = True
        near = (winners[:, None] + steps).flatten(0, 1).clamp(min=0).minimum(last)
        numbers = (near[untried[near.unbind(1)]] * place_values).sum(1).unique()
        candidates = numbers[:, None] // place_values % (last + 1)
    return found
