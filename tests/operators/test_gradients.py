import pytest
import torch

import marpipe as mp
from marpipe.operators import memory
from marpipe.operators.backprojection import backproject_values
from marpipe.operators.reference import reference_backprojection

GRID = {"shape": (4, 14, 14), "spacing_mm": 12}  # its corners lie outside the field of view


def noise(shape, seed=0):
    return torch.randn(tuple(shape), generator=torch.Generator().manual_seed(seed))


def slopes(function, values, step):
    """The derivative of a random sum of the function's results: by autograd, and by central differences."""
    leaf, direction = values.clone().requires_grad_(), noise(values.shape) * (values > 0.5)
    result = function(leaf).cpu()
    change = (function(values + step * direction).double() - function(values - step * direction)).cpu() / (2 * step)
    weights = noise(result.shape, 5).abs() * change.sign().float()  # so that no terms cancel
    (gradient,) = torch.autograd.grad(result, leaf, weights)
    return float((gradient * direction).sum()), float((change * weights).sum())


@pytest.fixture
def limb(chords):
    """Water round a bone."""

    def scan(geometry, radius_mm=50):
        water, bone = (chords(geometry, (mm, 0.9 * mm, 1e5), (5, -3, 0)) for mm in (radius_mm, 22))
        return mp.Projections(0.02 * water + 0.03 * bone, geometry)

    return scan


@pytest.mark.parametrize("pose", ["upright", "wobbling", "turned", "mirrored", "about-x", "tilted"])
def test_backprojection_has_the_gradient_of_float64(backend, circle, posed, error, pose):
    grid, geometry = mp.Grid((5, 7, 6), (9, 8, 10), (3, -4, 6)), posed(circle(5, 9, 11, 9, start_deg=10), pose)
    values, weights = noise(geometry.shape).to(backend).requires_grad_(), noise(grid.shape, 1).to(backend)
    (gradient,) = torch.autograd.grad(backproject_values(values, geometry, grid), values, weights)
    (expected,) = torch.autograd.grad(reference_backprojection(values, geometry, grid), values, weights.double())
    assert error(gradient, expected) < 1e-5


@pytest.mark.parametrize(("pose", "outside"), [("wobbling", "air"), ("upright", "air"), ("rolled", "keep")])
def test_fdk_without_extrapolation_has_its_exact_adjoint(backend, circle, posed, pose, outside):
    geometry = posed(circle(8, 8, 24, arc_deg=220), pose)
    values = noise(geometry.shape).requires_grad_()
    settings = {"shape": (9, 14, 14), "spacing_mm": 11, "extrapolate": False, "outside": outside}
    volume = mp.fdk(mp.Projections(values, geometry), **settings).hu.cpu() + 1000
    (gradient,) = torch.autograd.grad(volume, values, volume.detach())
    assert (gradient * values).sum().item() == pytest.approx(volume.square().sum().item(), rel=1e-3)


def test_fdk_matches_finite_differences_on_a_wobbling_short_scan(backend, circle, posed, limb):
    scan = limb(posed(circle(8, 12, 24, arc_deg=220), "wobbling"))
    found, expected = slopes(lambda values: mp.fdk(scan.with_values(values), **GRID).hu, scan.values, 0.02)
    assert found == pytest.approx(expected, rel=0.01)


def test_the_gradient_follows_the_continuation_of_truncated_rows(circle, posed, limb):
    scan = limb(posed(circle(8, 12, 24, arc_deg=220), "wobbling"), 100)
    with mp.use_device("cpu"):  # where a continuation ends is a kink, so the step is finer than a GPU's half floats
        found, expected = slopes(lambda values: mp.fdk(scan.with_values(values), **GRID).hu, scan.values, 3e-4)
    assert found == pytest.approx(expected, rel=0.01)


def test_an_offset_detector_in_pieces_and_a_tiny_loss(compiled, circle, limb, error, monkeypatch):
    scan = limb(circle(12, 12, 32).window(range(12), range(10, 32)))

    def gradient(scale):
        values = scan.values.clone().requires_grad_()
        (mp.fdk(scan.with_values(values), **GRID).hu.cpu() * noise(GRID["shape"]) * scale).sum().backward()
        return values.grad / scale

    whole = gradient(1)
    for name in ("SMALL_BYTES", "SLAB_BYTES", "GROUP_BYTES"):
        monkeypatch.setattr(memory, name, 1)
    assert error(gradient(1e-12), whole) < 1e-4


def test_the_gradient_of_a_backprojections_sum_counts_the_voxels(compiled, circle):
    geometry = circle(3)
    values = torch.zeros(geometry.shape, requires_grad=True)
    mp.backproject(mp.Projections(values, geometry), shape=(3, 4, 5), spacing_mm=10).hu.sum().backward()
    assert values.grad.sum(dim=(1, 2)).tolist() == pytest.approx([60] * 3)


@pytest.mark.parametrize("inpaint", [mp.inpaint_linear, mp.inpaint_nmar])
def test_a_loss_in_the_volume_reaches_the_pixels_outside_the_trace(compiled, circle, posed, chords, limb, inpaint):
    scan = limb(posed(circle(40, 12, 24, arc_deg=220), "wobbling"))
    trace = mp.Trace(chords(scan.geometry, (10, 10, 15), (22, 0, 0)) > 0, scan.geometry)
    trace.mask[3, 5] = True  # a whole row

    def removed(values):
        # Thresholds that no voxel crosses: at a jump, finite differences are no derivative.
        settings = {"air_hu": -1e5, "bone_hu": -1e5} if inpaint is mp.inpaint_nmar else {}
        filled = inpaint(scan.with_values(values), trace, **settings)
        return mp.fdk(scan.with_values(filled.values.cpu() * trace.mask), **GRID).hu

    found, expected = slopes(removed, scan.values, 0.002)
    assert found == pytest.approx(expected, rel=0.01)
    values = scan.values.clone().requires_grad_()
    inpaint(scan.with_values(values), trace).values.sum().backward()
    assert values.grad.isfinite().all()
    assert not values.grad[trace.mask].any()


def test_restored_voxels_pass_their_gradient_to_where_they_came_from(compiled, circle):
    geometry = circle(8)
    tissue, measured = torch.zeros(2, 5, 5, 5)
    measured[2, 2, 2] = 9000
    volumes = [mp.Volume(hu.requires_grad_(), 1) for hu in (tissue, measured)]
    mp.restore_metal(*volumes, mp.Trace(torch.ones(geometry.shape), geometry)).hu.sum().backward()
    assert torch.equal(measured.grad, (measured > 0).float())
    assert torch.equal(tissue.grad, 1 - measured.grad)


def test_a_stage_that_would_drop_a_gradient_says_so(circle, limb, tmp_path):
    scan = limb(circle(8, 6, 8))
    scan.values.requires_grad_()
    trace = mp.Trace(torch.eye(6, 8).expand(8, 6, 8), scan.geometry)
    for stage in mp.inpaint_biharmonic, mp.inpaint_score_samples, mp.multiview_prior, mp.correction_steps:
        with pytest.raises(mp.MarpipeError, match=f"^{stage.__name__} carries no gradient.*no_grad"):
            stage(scan, trace)
    with pytest.raises(mp.MarpipeError, match="engine astra carries no gradient"):
        mp.fdk(scan, engine="astra")
    with torch.no_grad():
        assert not mp.inpaint_biharmonic(scan, trace).values.requires_grad
    volume = mp.fdk(scan, **GRID)
    assert mp.read_volume(mp.write_volume(volume, tmp_path / "volume.nii")).shape == GRID["shape"]
