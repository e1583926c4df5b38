import numpy as np
import pytest
import torch

import marpipe as mp
from marpipe.models.shape import ShapeNetwork
from marpipe.models.weights import read_weights, weight_file, write_weights
from marpipe.simulate.shapes import Bead, Screw


def rmse(scan, measured):
    twin = mp.fdk(measured.twin)
    regions = mp.scoring_regions(twin, mp.implant_mask(measured.implants, twin))
    return float((mp.fdk(scan).hu - twin.hu)[regions.limb].square().mean().sqrt())


@pytest.fixture(scope="module")
def steps(screwed):
    return mp.correction_steps(screwed.scan)


def test_each_method_beats_the_last_and_correct_halves_nmars_error(screwed, steps):
    bare = mp.segment_learned(screwed.scan, margin_pixels=0)
    fills = mp.inpaint_linear(screwed.scan, bare), mp.inpaint_nmar(screwed.scan, bare)
    uncorrected, linear, nmar, corrected = (rmse(scan, screwed) for scan in (screwed.scan, *fills, steps.filled))
    assert nmar < linear
    assert corrected < min(0.5 * nmar, 0.25 * uncorrected)


def test_the_steps_fit_together(screwed, steps):
    assert torch.equal(steps.without_metal.hu, mp.fdk(steps.filled).hu)
    assert torch.equal(steps.uncorrected.hu, mp.fdk(screwed.scan).hu)
    assert steps.without_metal.hu.max() < 3000 < 10000 < steps.volume.hu.max()
    assert (steps.metal.hu.min(), steps.metal.hu.max()) == (0, pytest.approx(1))
    assert "% of the detector" in steps.notes[-1]
    assert steps.filled.uncertainty[screwed.trace.mask].median() > 0


@pytest.mark.parametrize(("kv", "photons"), [(110, 1e5), (80, 5e3)])
def test_without_metal_it_is_plain_fdk(simulate, kv, photons):
    scan = simulate([], kv=kv, photons=photons).scan
    settings = {"shape": (10, 40, 40), "spacing_mm": 1.5, "filter": "hann"}
    assert torch.equal(mp.correct(scan, **settings).hu, mp.fdk(scan, **settings).hu)


def test_the_glare_and_scatter_that_the_metal_withheld_come_back(screwed, steps):
    beside = mp.widen_trace(screwed.trace, margin_pixels=12).mask & ~mp.widen_trace(screwed.trace, margin_pixels=2).mask
    before, after = ((scan.values - screwed.twin.values)[beside].abs().mean() for scan in (screwed.scan, steps.filled))
    assert after < 0.4 * before


@pytest.mark.parametrize("hu", [3000, 4000])
def test_enamel_and_contrast_agent_are_no_metal(limb, implant, scanner, hu):
    share = mp.implant_mask(mp.Implants((implant(Bead(8), "steel", at_mm=(-14, 4, 0)),)), limb).hu
    scan = mp.simulate_scan(
        limb.with_hu(limb.hu.lerp(torch.tensor(float(hu)), share)), mp.Implants(), scanner(), kv=90
    ).scan
    assert torch.equal(mp.correct(scan).hu, mp.fdk(scan).hu)


def test_a_plastic_plug_round_a_bead_stays(monkeypatch, implant, scanner):
    air = mp.Volume(np.full((60, 80, 80), -1000), 0.5)
    plug, bead = (mp.Implants((implant(Bead(size), "steel", at_mm=(6, -4, 0)),)) for size in (12, 3))
    plastic = mp.implant_mask(plug, air).hu
    measured = mp.simulate_scan(air.with_hu(air.hu + 1150 * plastic), bead, scanner())
    monkeypatch.setattr("marpipe.correction.scan.segment_learned", lambda *_, **__: mp.metal_trace(plug, scanner()))
    volume, twin = mp.correct(measured.scan), mp.fdk(measured.twin)
    inside = (mp.implant_mask(plug, twin).hu > 0.99) & (mp.implant_mask(bead, twin).hu == 0)
    assert float(volume.hu[inside].median()) == pytest.approx(float(twin.hu[inside].median()), abs=60)


def test_a_mask_of_ones_own_is_the_metal_that_goes_back(screwed):
    drawn = mp.implant_mask(screwed.implants, mp.Volume(np.zeros((40, 30, 90)), 0.45, center_mm=(2, 0, 0)))
    steps = mp.correction_steps(screwed.scan, metal=drawn, method="nmar")
    assert float(steps.metal.hu.sum()) * np.prod(steps.metal.spacing_mm) == pytest.approx(
        int((drawn.hu > 0.5).sum()) * 0.45**3, rel=1e-3
    )
    assert steps.trace.mask[screwed.trace.mask].float().mean() > 0.99
    assert torch.equal(steps.filled.values, mp.inpaint_nmar(screwed.scan, steps.trace).values)
    assert torch.equal(
        mp.correct(screwed.scan, metal=drawn, method="nmar", with_metal=False).hu, steps.without_metal.hu
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "nmr"}, "Did you mean 'nmar'"),
        ({"method": "fdk"}, "no inpainter"),
        ({"metal": mp.Volume(np.full((2, 2, 2), -1000), 1)}, "mask"),
    ],
)
def test_a_wrong_method_or_mask_is_refused(screwed, arguments, message):
    with pytest.raises(mp.MarpipeError, match=message):
        mp.correct(screwed.scan, **arguments)


def test_it_runs_where_gradients_are_switched_off(screwed):
    with torch.inference_mode():
        assert mp.correct(screwed.scan, screwed.trace, method="linear").hu.max() > 10000


def test_a_trace_of_another_scan_is_refused(screwed, scanner):
    with pytest.raises(mp.MarpipeError, match="different geometries"):
        mp.correct(screwed.scan, mp.Trace(np.zeros((3, 48, 96), bool), scanner(3)))


def test_counts_are_refused(screwed):
    with pytest.raises(mp.MarpipeError, match=r"counts.*load_scan"):
        mp.correct(screwed.scan.with_values(1e4 * (-screwed.scan.values).exp()))


def test_pixels_too_coarse_for_the_network_are_noted(limb, scanner):
    notes = mp.correction_steps(mp.project(limb.with_hu(limb.hu.clamp(max=0)), scanner(30, 8, 24, 4))).notes
    assert "only a threshold" in notes[0]


def test_a_fracture_beside_the_screw_survives(limb, screwed, steps):
    hurt = mp.simulate_scan(mp.cut_fracture(limb, screwed.implants), screwed.implants, screwed.scan.geometry)
    true = mp.fdk(hurt.clean).hu - mp.fdk(screwed.clean).hu
    kept = mp.fdk(mp.fill_metal(hurt.scan, mp.segment_learned(hurt.scan, margin_pixels=0))).hu - steps.without_metal.hu
    assert kept[true < -500].sum() / true[true < -500].sum() == pytest.approx(1, abs=0.2)


def test_a_large_detector_is_filled_in_bins(simulate, implant, scanner):
    measured = simulate([implant(Bead(3), "steel", at_mm=(-12, 5, 0))], scanner(8, 61, 701, 0.16))
    filled = mp.fill_metal(measured.scan, measured.trace).values
    near = mp.widen_trace(measured.trace, margin_pixels=3).mask
    after, before = ((values - measured.twin.values)[~near].abs() for values in (filled, measured.scan.values))
    assert after.mean() < before.mean()
    assert after.max() < before.max()
    error, metal = ((values - measured.clean.values)[near].abs().mean() for values in (filled, measured.scan.values))
    assert error < 0.05 * metal


def test_the_halo_is_taken_off_the_border_and_the_borders_noise_stays(simulate, implant):
    kind = {"scatter": 0.02, "scatter_model": "simple", "glare": 0, "lag": 0, "csi_mm": None}  # the halo is blur alone
    screw = implant(Screw(4.5, 20), "steel", tilt_deg=20, at_mm=(-16, 0, 0))
    measured = simulate([screw], photons=1e4, water_precorrection=True, **kind)
    border = mp.widen_trace(measured.trace).mask & ~measured.trace.mask
    cleaned = mp.remove_halo(measured.scan, measured.trace).values
    assert torch.equal(cleaned[~border], measured.scan.values[~border])
    before, after = ((values - measured.twin.values)[border] for values in (measured.scan.values, cleaned))
    assert after.mean().abs() < 0.25 * before.mean()
    assert after.square().mean() < 0.6 * before.square().mean()


def test_nmar_carries_a_bones_shadow_across_the_trace_and_copes_with_air(limb, scanner):
    scan = mp.project(limb, scanner(90, 8))
    for x_mm, gain in (-14, 0.5), (-27, 1):  # in soft tissue; just outside the skin
        pose = np.eye(4)
        pose[0, 3] = x_mm
        trace = mp.metal_trace(mp.Implants((mp.Implant(Screw(3, 40), pose, "steel"),)), scan.geometry)
        # This limb is unblurred, and has no spongy bone.
        fills = mp.inpaint_linear(scan, trace), mp.inpaint_nmar(scan, trace, smoothing_mm=0, bone_hu=600)
        linear, nmar = ((fill.values - scan.values).abs() for fill in fills)
        assert nmar.sum() < gain * linear.sum()


def test_a_folder_of_weights_replaces_the_shipped_ones(screwed, tmp_path):
    with pytest.raises(mp.MarpipeError, match=r"no folder with.*shape\.safetensors"):
        mp.correct(screwed.scan, weights=tmp_path)
    model, card = read_weights(ShapeNetwork, weight_file(ShapeNetwork))
    model.unet.head.weight.data.zero_()  # even odds everywhere, so that no voxel is surely metal
    write_weights(tmp_path / "shape.safetensors", model, card)
    assert mp.correct(screwed.scan, screwed.trace, method="linear", weights=tmp_path).hu.max() < 3000
