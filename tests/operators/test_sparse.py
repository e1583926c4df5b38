import numpy as np
import pytest
import torch

import marpipe as mp
from marpipe.metal.subset import Subset
from marpipe.metal.voxels import Voxels
from marpipe.operators import sparse
from marpipe.operators.sparse import PlainKernels, SparseProjector

GEOMETRY = mp.circular_geometry(views=8, rows=40, columns=50, pixel_mm=1.16, wobble_mm=1)
CENTER_MM = np.array([3.0, -4, 2])


@pytest.fixture(scope="module")
def ball():
    """10 mm wide, in cubes of half a pixel."""
    grid = mp.Grid((42, 42, 42), 0.29, CENTER_MM[::-1])
    voxels = Voxels(grid, torch.arange(42**3))
    distance_mm = (voxels.centers_mm - torch.tensor(CENTER_MM).float()[:, None]).norm(dim=0)
    share = ((5 - distance_mm) / 0.29 + 0.5).clamp(0, 1)
    return voxels.select(share > 0), share[share > 0]


@pytest.mark.parametrize("subrays", [1, 2])
def test_a_ball_projects_to_its_chords_in_every_view(ball, subrays):
    voxels, share = ball
    subset = Subset(torch.ones(GEOMETRY.shape, dtype=torch.bool), GEOMETRY, slice(None), voxels.voxel_mm, subrays)
    chords_mm = subset.integrals(share, voxels.centers_mm).mean(0).view(GEOMETRY.shape).numpy()
    down, across = (((np.arange(4 * count) - 1.5) / 4)[:, None] for count in (40, 50))  # 4 x 4 rays a pixel
    poses = GEOMETRY.first_pixels, GEOMETRY.row_steps, GEOMETRY.column_steps, GEOMETRY.sources
    first, row_step, column_step, source = (part[:, None, None] for part in poses)
    rays = first + down[:, None] * row_step + across * column_step - source
    miss_mm = np.linalg.norm(np.cross(CENTER_MM - source, rays), axis=-1) / np.linalg.norm(rays, axis=-1)
    expected_mm = 2 * np.sqrt(np.maximum(25 - miss_mm**2, 0)).reshape(8, 40, 4, 50, 4).mean(axis=(2, 4))
    assert chords_mm[expected_mm > 6] == pytest.approx(expected_mm[expected_mm > 6], rel=0.015)
    assert not chords_mm[miss_mm[:, ::4, ::4] > 6.5].any()


def test_the_adjoint_is_exact_and_the_gpus_sums_are_the_cpus(monkeypatch):
    generator = torch.Generator().manual_seed(0)
    centers_mm = 50 * torch.rand(3, 3000, generator=generator) - 25  # some miss the detector
    values, images = torch.rand(3000, generator=generator), torch.rand(GEOMETRY.shape, generator=generator)
    projector = SparseProjector(GEOMETRY, 0.5, torch.device("cpu"))
    forward, back = projector.project(values, centers_mm), projector.adjoint(images, centers_mm)
    assert float((forward * images).sum()) == pytest.approx(float(values @ back), rel=1e-5)

    monkeypatch.setattr(sparse, "_kernels", lambda _: PlainKernels)
    monkeypatch.setattr(sparse, "_PAIRS_AT_ONCE", 9000)
    torch.testing.assert_close(projector.project(values, centers_mm), forward, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(projector.adjoint(images, centers_mm), back, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("spacing_mm", [0.2, 0.7, (2, 0.5, 0.5)])
def test_cubes_keep_their_volume_and_place_on_any_grid(ball, spacing_mm):
    voxels, share = ball
    halves, parents = voxels.halved()
    grid = mp.Grid(np.ceil(np.full(3, 22) / spacing_mm).astype(int), spacing_mm)
    resampled = halves.resampled(share[parents], grid).numpy()
    assert resampled.sum() * np.prod(grid.spacing_mm) == pytest.approx(np.pi / 6 * 10**3, rel=0.005)
    middle_mm = [
        np.average(axis, weights=resampled.sum(other))
        for axis, other in zip(grid.axes_mm(), ((1, 2), (0, 2), (0, 1)), strict=True)
    ]
    assert middle_mm == pytest.approx(CENTER_MM[::-1], abs=0.02)
