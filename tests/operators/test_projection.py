import numpy as np
import pytest
import torch

import marpipe as mp
from marpipe.operators.backprojection import backproject_values
from marpipe.operators.projection import line_integrals, line_integrals_adjoint
from marpipe.operators.reference import reference_backprojection, reference_integrals

POSES = ["upright", "wobbling", "turned", "mirrored", "about-x", "tilted"]
SMALL = mp.Grid((5, 7, 6), (9, 8, 10), (3, -4, 6))


def noise(shape, device, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(device)


@pytest.mark.parametrize("pose", ["upright", "wobbling", "tilted"])
@pytest.mark.parametrize("direction", [(1, 0, 0), (1, 1, 1)])
def test_thin_wire_matches_quarter_voxel_sampling(backend, interpreted, circle, posed, error, pose, direction):
    grid = mp.Grid((8, 8, 8), 0.5)
    points = np.stack(np.meshgrid(*grid.axes_mm(), indexing="ij"), axis=-1)
    wire = torch.tensor(np.linalg.norm(np.cross(points, direction), axis=-1) < np.linalg.norm(direction) / 2).float()
    geometry = posed(circle(1 if interpreted() else 16, 16, 16, 0.7, start_deg=45), pose)
    result = line_integrals(wire.to(backend), grid, geometry)
    assert error(result, reference_integrals(wire, grid, geometry)) < (0.05 if pose == "tilted" else 0.01)


@pytest.mark.parametrize("pose", POSES)
def test_gradient_is_the_exact_adjoint(backend, circle, posed, pose):
    geometry = posed(circle(1, 11, 13, 11, start_deg=44), pose)
    x, y = noise(SMALL.shape, backend).requires_grad_(), noise(geometry.shape, backend, 1)
    forward = line_integrals(x, SMALL, geometry)
    (backward,) = torch.autograd.grad(forward, x, y)
    assert abs((forward * y).sum() - (x * backward).sum()) < 1e-4 * forward.norm() * y.norm()


@pytest.mark.parametrize("pose", POSES)
def test_backprojection_matches_float64(backend, circle, posed, error, pose):
    geometry = posed(circle(3, 9, 11, 9, start_deg=10), pose)  # the grid overhangs this detector
    values = noise(geometry.shape, backend)
    assert error(backproject_values(values, geometry, SMALL), reference_backprojection(values, geometry, SMALL)) < 1e-3


@pytest.mark.parametrize("pose", POSES)
def test_projection_matches_float64(compiled, circle, posed, error, pose):
    grid = mp.Grid((33, 40, 37), (3, 2.5, 2.7), (4, -3, 2))
    z, y, x = np.meshgrid(*grid.axes_mm(), indexing="ij")
    values = torch.tensor(np.exp(-(x**2 + y**2 + z**2) / 800) * (2 + np.sin(x / 9 + z / 12))).float().to(compiled)
    geometry = posed(circle(3, 13, 15, 12, start_deg=44), pose)
    assert error(line_integrals(values, grid, geometry), reference_integrals(values, grid, geometry)) < 1e-3


def test_rays_start_at_the_source_and_pass_a_virtual_detector(backend):
    geometry = mp.Geometry([[2.5, 0, 0, 0, 0, 0, 0, 0.01, 0, 0, 0, 0.01]], rows=1, columns=1)
    values = torch.ones((3, 3, 9), device=backend)
    assert line_integrals(values, mp.Grid(values.shape, 1), geometry).item() == pytest.approx(7, rel=1e-3)


@pytest.mark.parametrize("scale", [0, 1e-12, 1e12])
def test_any_magnitude_survives_half_precision(backend, circle, scale):
    values = torch.full((3, 3, 3), float(scale), device=backend)
    result = line_integrals(values, mp.Grid(values.shape, 2), circle(1, 1, 1))
    assert result.item() == pytest.approx(6 * scale, rel=1e-3, abs=0)


def test_hounsfield_units_are_clamped_at_air_with_or_without_a_gradient(backend, circle):
    hu = torch.tensor([-3000.0, 0, 1000]).expand(3, 3, 3).clone().requires_grad_()
    scan = mp.project(mp.Volume(hu, 2), circle(1, 1, 1), water_per_mm=0.03)
    plain = mp.project(mp.Volume(hu.detach(), 2), circle(1, 1, 1), water_per_mm=0.03)
    assert [scan.values.item(), plain.values.item()] == pytest.approx([2 * 3 * 0.03] * 2, rel=1e-3)
    scan.values.sum().backward()
    assert hu.grad[1, 1].tolist() == pytest.approx([0, 6e-5, 6e-5], rel=1e-3)


def test_the_adjoint_is_differentiable_too(compiled, circle, error):
    geometry = circle(3, 9, 11, 12)
    x, y = noise(SMALL.shape, compiled), noise(geometry.shape, compiled).requires_grad_()
    (line_integrals_adjoint(y, geometry, SMALL) * x).sum().backward()
    assert error(y.grad, line_integrals(x, SMALL, geometry)) < 1e-6


def test_backproject_stage_counts_the_views(compiled, circle):
    geometry = circle(7)
    volume = mp.backproject(mp.Projections(np.ones(geometry.shape), geometry), shape=(3, 4, 5), spacing_mm=10)
    assert volume.numpy() == pytest.approx(np.full((3, 4, 5), 7), rel=1e-3)


def test_values_of_another_shape_are_refused(circle):
    with pytest.raises(mp.MarpipeError, match=r"\(2, 2, 2\), but their grid has \(5, 7, 6\)"):
        line_integrals(torch.ones(2, 2, 2), SMALL, circle(3))
