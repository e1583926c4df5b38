"""Putting the metal back into a corrected volume."""

import numpy as np
import torch
import torch.nn.functional as F

from marpipe.core.data import AIR_HU, Volume
from marpipe.core.device import compute_device
from marpipe.core.stage import stage
from marpipe.segment.morphology import dilate
from marpipe.simulate.pose import resample

EDGE_REACH_MM = 1.5


@stage
def restore_metal(volume: Volume, metal: Volume) -> Volume:
    """Put the metal back into a volume that was reconstructed from filled projections.

    `metal` holds the metal's values with air round them, as from `find_metal`, on any grid. A blurred edge lies where
    it has half its height, so only voxels above half of the brightest nearby go back: the metal has no bloom.
    """
    device = compute_device(volume.hu)
    # `resample` continues the end slices, so they must be air.
    capped = F.pad(metal.hu.to(device), (0, 0, 0, 0, 1, 1), value=AIR_HU)
    hu = resample(Volume(capped, metal.spacing_mm, center_mm=metal.grid.center_mm), volume.grid, np.eye(4)).hu
    peak = hu
    for axis, spacing_mm in enumerate(volume.spacing_mm):
        peak = dilate(peak, max(1, round(EDGE_REACH_MM / spacing_mm)), axes=(axis,))
    tissue = volume.hu.to(device)
    return volume.with_hu(torch.where((hu > peak / 2) & (hu > tissue) & (tissue != AIR_HU), hu, tissue))
