import numpy as np
import pytest
import torch
from skimage.restoration import inpaint_biharmonic as reference

import marpipe as mp
from marpipe.core.device import compute_device
from marpipe.operators.biharmonic import cpu
from marpipe.operators.biharmonic.fill import biharmonic_fill
from marpipe.operators.biharmonic.pyramid import Pyramid

DEVICE = compute_device()


def holes(rows, columns):
    """A disc, a band, a corner with a border, thin wires, speckle, and all but one pixel, each in a view."""
    y, x = np.mgrid[:rows, :columns] / max(rows, columns)
    speckle = np.random.default_rng(0).random(x.shape) < 0.9
    shapes = np.hypot(y - 0.4, x - 0.5) < 0.3, abs(y - 0.4) < 0.25, (x > 0.7) | (x + y < 0.3), np.sin(40 * (x + y)) > 0
    return np.stack([*shapes, speckle, x + y > 0])


def fill(values, mask):
    return biharmonic_fill(torch.tensor(values, device=DEVICE), torch.tensor(mask, device=DEVICE)).numpy(force=True)


@pytest.mark.parametrize("shape", [(96, 96), (75, 101)])
def test_result_is_scikit_images(shape):
    mask = holes(*shape)
    y, x = np.indices(shape)
    values = 2 + np.sin(x / 9) * np.cos(y / 13) + np.random.default_rng(1).normal(0, 0.02, mask.shape)
    expected = [reference(image, hidden) for image, hidden in zip(values, mask, strict=True)]
    np.testing.assert_allclose(fill(np.where(mask, np.nan, values).astype(np.float32), mask), expected, atol=2e-5)


@pytest.mark.parametrize("shape", [(1, 2), (1, 40), (9, 1), (2, 2), (3, 30)])
def test_the_narrowest_detectors_match_too(shape):
    random = np.random.default_rng(2)
    values, mask = random.random(shape), random.random(shape) < 0.7
    mask[0, 0], mask[-1, -1] = False, True
    np.testing.assert_allclose(fill(values[None], mask[None])[0], reference(values, mask), atol=1e-6)


def test_a_cubic_is_restored_across_a_hole_240_pixels_wide():
    y, x = np.mgrid[-1:1:300j, -1:1:300j]
    cubic, mask = 3 + x**3 - 2 * x * y**2 + y, np.hypot(x, y) < 0.8
    np.testing.assert_allclose(fill(cubic[None], mask[None])[0], cubic, atol=1e-5)


def test_iterations_hardly_grow_with_the_width_of_the_hole():
    def iterations(size):
        mask = torch.tensor(holes(size, size)[:1])
        return cpu.solve((~mask).double()[None], Pyramid(mask))

    assert iterations(256) < 2 * iterations(32)


def test_channels_and_batches_of_views_are_independent(monkeypatch):
    mask = holes(20, 24)
    values = np.random.default_rng(3).random((2, *mask.shape)) * np.reshape([1, -100], (2, 1, 1, 1))
    alone = [fill(channel, mask) for channel in values]
    monkeypatch.setattr("marpipe.operators.biharmonic.fill._PIXELS_AT_ONCE", 4000)
    np.testing.assert_allclose(fill(values, mask), alone, atol=1e-5)


def test_a_solve_that_runs_out_of_iterations_is_reported(monkeypatch):
    monkeypatch.setattr("marpipe.operators.biharmonic.fill.MAX_ITERATIONS", 3)
    with pytest.raises(mp.MarpipeError, match="did not converge in 3 iterations"):
        fill(np.ones((6, 20, 24)), holes(20, 24))


def test_the_gpu_kernel_solves_small_holes():
    """Triton's interpreter takes most of a second an iteration, and three unknowns need three."""
    gpu = pytest.importorskip("marpipe.operators.biharmonic.gpu")
    mask = torch.zeros(2, 4, 3, dtype=torch.bool)
    mask[1, 0, :2] = mask[1, 3, 2] = True
    values = torch.rand(2, *mask.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * ~mask
    on_gpu = values.to(DEVICE, copy=True)
    assert gpu.solve(on_gpu, Pyramid(mask.to(DEVICE))) == cpu.solve(values, Pyramid(mask))
    torch.testing.assert_close(on_gpu.cpu(), values)


def test_the_gpu_kernel_takes_the_cpus_steps_through_every_level(monkeypatch):
    gpu = pytest.importorskip("marpipe.operators.biharmonic.gpu")
    mask = torch.ones(1, 37, 42, dtype=torch.bool)
    mask[0, :12, :3] = False
    values = torch.rand(1, *mask.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * ~mask
    if DEVICE.type == "cpu":  # the interpreter is too slow to go all the way
        monkeypatch.setattr(gpu, "_MAX_ITERATIONS", 2)
        monkeypatch.setattr(cpu, "MAX_ITERATIONS", 2)
    on_gpu = values.to(DEVICE, copy=True)
    gpu.solve(on_gpu, Pyramid(mask.to(DEVICE)))
    cpu.solve(values, Pyramid(mask))
    torch.testing.assert_close(on_gpu.cpu(), values, rtol=0, atol=1e-5)
