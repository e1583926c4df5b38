import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import marpipe as mp
from marpipe.inpaint.prior import reproject
from marpipe.reconstruction.diffusion import EdgeDiffusion

# Centre (x, y, z) and radii in mm, and added attenuation per mm. The first is a limb longer than the beam.
LIMB = [((0, 0, 0), (58, 50, 400), 0.02), ((12, 5, 45), (20, 16, 42), 0.012), ((8, 0, -45), (24, 18, 40), 0.012)]
LIMB += [((-25, -20, 0), (8, 8, 300), 0.015)]
SECOND_LEG = [((125, 10, 0), (55, 55, 400), 0.02), ((130, 5, 0), (15, 15, 400), 0.015)]
METAL = [((36, 5, 10), (5, 10, 120), 1), ((5, 0, 25), (42, 4, 4), 1), ((0, 0, -30), (4, 38, 4), 1)]


def scanner(views=30, pixels=48, turn_deg=0, **settings):
    circle = mp.Geometry.circular(
        views=views,
        source_to_isocenter_mm=622,
        source_to_detector_mm=1164,
        rows=pixels,
        columns=pixels,
        pixel_mm=297 / pixels,
        **settings,
    )
    turn = Rotation.from_rotvec(np.deg2rad(turn_deg) * circle.sources / 622)
    steps = [turn.apply(step.copy()) for step in (circle.column_steps, circle.row_steps)]
    return mp.Geometry.from_vectors(np.hstack([circle.sources, circle.centers, *steps]), rows=pixels, columns=pixels)


def exact_projections(ellipsoids, geometry):
    rows, columns = np.indices(geometry.shape[1:])[..., None]
    source, first, right, down = (
        vectors[:, None, None]
        for vectors in (geometry.sources, geometry.first_pixels, geometry.column_steps, geometry.row_steps)
    )
    rays = first + rows * down + columns * right - source
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    total = 0
    for center, radii, per_mm in ellipsoids:
        start, direction = (source - center) / radii, rays / radii
        a, b, c = (direction**2).sum(-1), (start * direction).sum(-1), (start**2).sum(-1) - 1
        total += 2 * per_mm * np.sqrt(np.maximum(b**2 - a * c, 0)) / a
    return total


def example(geometry, ellipsoids=LIMB):
    scan = mp.Projections(exact_projections(ellipsoids, geometry), geometry)
    return scan, mp.Trace(exact_projections(METAL, geometry) > 0, geometry)


@pytest.mark.parametrize(
    ("geometry", "ellipsoids"),
    [
        pytest.param(scanner(), LIMB, id="circle"),
        pytest.param(scanner(arc_deg=200), LIMB, id="short scan"),
        pytest.param(scanner(turn_deg=90), LIMB, id="detector on its side"),
        pytest.param(scanner(turn_deg=25), LIMB, id="detector askew"),
        pytest.param(scanner(), LIMB + SECOND_LEG, id="second leg"),
        pytest.param(scanner().window(range(48), range(10, 38)), LIMB, id="truncated"),
    ],
)
def test_other_views_beat_the_biharmonic_fill(geometry, ellipsoids):
    scan, trace = example(geometry, ellipsoids)
    prior = mp.multiview_prior(scan, trace, steps=24)
    with_prior = (mp.inpaint_prior(scan, trace, prior).values.cpu() - scan.values).abs().mean()
    without = (mp.inpaint_biharmonic(scan, trace).values.cpu() - scan.values).abs().mean()
    assert with_prior < 0.75 * without


@pytest.fixture(scope="module")
def small():
    scan, trace = example(scanner(views=15, pixels=32))
    return scan, trace, mp.multiview_prior(scan, trace)


@pytest.mark.parametrize(("point_mm", "hu"), [((0, 30, -20), 0), ((45, 5, 12), 600), ((10, 5, 39), 0)])
def test_the_prior_holds_hounsfield_units_in_place_even_inside_the_metal(small, point_mm, hu):
    prior = small[2]
    voxel = tuple(np.abs(axis - at).argmin() for axis, at in zip(prior.grid.axes_mm(), point_mm, strict=True))
    assert prior.numpy()[voxel] == pytest.approx(hu, abs=150)


def test_scaling_the_intensities_scales_the_fill(small):
    scan, trace, prior = small
    scaled = mp.inpaint_prior(scan.with_values(4 * scan.values), trace)
    np.testing.assert_allclose(scaled.numpy() / 4, mp.inpaint_prior(scan, trace, prior).numpy(), atol=1e-3)


def test_a_true_prior_restores_the_scan_even_with_an_offset(small):
    _, trace, prior = small
    scan = mp.project(prior, trace.geometry, water_per_mm=0.03)
    scan = scan.with_values(scan.values + 0.1)
    np.testing.assert_allclose(mp.inpaint_prior(scan, trace, prior).numpy(), scan.numpy(), atol=1e-4)


def test_a_fine_detector_gets_the_projections_of_the_prior():
    z, y, x = np.mgrid[-20:20, -20:20, -20:20]
    blob = mp.Volume(2000 * np.exp(-(x**2 + y**2 + (z - 10) ** 2) / 60) - 1000, spacing_mm=(7, 5, 5))
    exact = mp.project(blob, scanner(views=2, pixels=200).window(range(197), range(3, 200)))
    assert (reproject(blob, exact) - exact.values).abs().mean() < 0.002 * exact.values.mean()


def test_diffusion_removes_noise_but_keeps_a_slanted_edge_and_the_mass():
    z, y, x = torch.meshgrid(*[torch.arange(20.0)] * 3, indexing="ij")
    step = torch.sigmoid(2 * (x + y - z / 2 - 14))
    noisy = step + 0.03 * torch.randn(step.shape, generator=torch.Generator().manual_seed(0))
    values = noisy.clone()
    diffusion = EdgeDiffusion(values, mp.Grid(values.shape, 1.0), edge=0.02)
    diffusion.find_edges(values)
    for _ in range(15):
        diffusion.add_flow(values.clone(), values, rate=1)
    assert (values - step).abs().mean() < 0.6 * (noisy - step).abs().mean()
    assert float(values.sum()) == pytest.approx(float(noisy.sum()), rel=1e-5)
