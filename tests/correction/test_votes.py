import numpy as np
import torch

import marpipe as mp
from marpipe.metal.votes import Poll


def test_a_poll_reads_the_pixel_that_a_voxel_projects_to():
    geometry = mp.circular_geometry(views=1, rows=20, columns=30, pixel_mm=2)
    grid = mp.Grid((4, 5, 6), (3, 2, 1), center_mm=(1, -2, 0))
    voxels = np.array([[0, 0, 0], [3, 1, 5], [1, 4, 2]])
    z, y, x = (grid.first_voxel_mm + voxels * grid.spacing_mm).T
    pixels_per_mm = 1164 / (622 - x) / 2
    rows, columns = torch.meshgrid(torch.arange(20.0), torch.arange(30.0), indexing="ij")
    for ballots, expected in (rows, 9.5 + z * pixels_per_mm), (columns, 14.5 + y * pixels_per_mm):
        np.testing.assert_allclose(Poll(ballots[None], geometry, grid).mean(torch.tensor(voxels)), expected, atol=1e-3)
