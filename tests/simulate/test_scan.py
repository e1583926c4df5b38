import numpy as np
import pytest
import torch

import marpipe as mp
from marpipe.physics.detector import Lag, blurred, with_glare
from marpipe.physics.materials import ENERGIES_KEV, attenuation_per_mm, reference_kev, relative_to_water
from marpipe.physics.spectrum import panel_response, tube_photons
from marpipe.simulate.fitting import frame
from marpipe.simulate.motion import seen_by_moving_patient
from marpipe.simulate.shapes import Bead, Wire

IDEAL = {"photons": None, "scatter": 0, "blur_mm": 0, "glare": 0, "lag": 0, "polychromatic": False}
NO_METAL = mp.Implants()
AIR = mp.Volume(np.full((2, 2, 2), -1000), 1)


def scanner(views=1, rows=48, columns=48, pixel_mm=1.16):
    return mp.circular_geometry(views=views, rows=rows, columns=columns, pixel_mm=pixel_mm)


def slab(hu=0, thickness_mm=100):
    """Wider than the beam, and facing the first view."""
    return mp.Volume(np.full((10, 10, 10), hu), (20, 20, thickness_mm / 10))


def metal(shape, material="steel", at=(0, 0, 0), axis=(0, 0, 1)):
    return mp.Implant(shape, frame(np.array(at, float), np.array(axis, float), np.array([0.3, 1, 0.1])), material)


def alone(*arguments, **settings):
    return mp.Implants((metal(*arguments, **settings),))


def middle(scan):
    return scan.numpy()[0, 23:25, 23:25].mean()


def through(kv=110, csi_mm=0.6, **paths_mm):
    signal = tube_photons(kv, 3, 0.1) * panel_response(csi_mm)
    depth = sum(mm * attenuation_per_mm(material, ENERGIES_KEV) for material, mm in paths_mm.items())
    return -np.log(np.average(np.exp(-depth), weights=signal))


def test_with_every_effect_off_it_is_plain_projection():
    volume = mp.Volume(
        np.pad(np.random.default_rng(0).uniform(-1100, 2500, (9, 12, 7)), ((1, 4),), constant_values=-1000), 2
    )
    result = mp.simulate_scan(volume, NO_METAL, scanner(5), **IDEAL)
    np.testing.assert_allclose(result.scan.numpy(), mp.project(volume, scanner(5)).numpy(), atol=1e-4)
    assert not result.trace.mask.any()


@pytest.mark.parametrize("kv", [70, 125])
def test_water_and_bone_harden_the_beam_as_the_whole_spectrum_says(kv):
    settings = IDEAL | {"polychromatic": True, "water_precorrection": False, "kv": kv}
    water = mp.simulate_scan(slab(), NO_METAL, scanner(), **settings).scan
    bone = mp.simulate_scan(slab(1000 * (relative_to_water("bone") - 1), 30), NO_METAL, scanner(), **settings).scan
    assert middle(water) == pytest.approx(through(kv, water=100), rel=1e-3)
    assert middle(water) == pytest.approx(100 * water.water_per_mm, rel=1e-3)
    assert middle(bone) == pytest.approx(through(kv, bone=30), rel=1e-3)


@pytest.mark.parametrize(("material", "hu", "tissue"), [("titanium", 0, "water"), ("cobalt_chrome", None, "bone")])
def test_metal_takes_the_place_of_tissue(material, hu, tissue):
    volume = slab(1000 * (relative_to_water("bone") - 1) if hu is None else hu, 40)
    settings = IDEAL | {"polychromatic": True, "water_precorrection": False}
    scan = mp.simulate_scan(volume, alone(Wire(6, 30), material), scanner(pixel_mm=0.2), **settings).scan
    assert middle(scan) == pytest.approx(through(**{tissue: 34, material: 6}), rel=0.005)


def test_precorrected_water_reconstructs_to_zero_and_raw_water_cups():
    y, x = np.ogrid[-63:64:2, -63:64:2]
    cylinder = mp.Volume(np.tile(1000 * np.clip((55 - np.hypot(x, y)) / 2 + 0.5, 0, 1) - 1000, (12, 1, 1)), 2)

    def center_and_edge(water_precorrection):
        settings = IDEAL | {"polychromatic": True, "water_precorrection": water_precorrection}
        scan = mp.simulate_scan(cylinder, NO_METAL, scanner(90, 6, 80, 3), **settings).scan
        image = mp.fdk(scan, shape=(1, 64, 64), spacing_mm=2).numpy()[0]
        return image[np.hypot(x, y) < 10].mean(), image[abs(np.hypot(x, y) - 45) < 3].mean()

    assert center_and_edge(True) == pytest.approx((0, 0), abs=2)
    # A reading of a t - b t^2 through a disc of radius R reconstructs to a - 8 b sqrt(R^2 - r^2) / pi.
    bend = np.polyfit([20, 65, 110], [through(water=mm) for mm in (20, 65, 110)], 2)[0]
    cupping_hu = 1000 * -8 * bend / np.pi * (55 - np.sqrt(55**2 - 45**2)) / (through(water=100) / 100)
    assert np.diff(center_and_edge(False)) == pytest.approx(cupping_hu, rel=0.15)


@pytest.mark.parametrize("material", ["titanium", "steel"])
def test_a_1_mm_wire_takes_as_much_of_the_beam_as_a_true_cylinder(material):
    across_mm = (np.arange(1000) + 0.5) / 1000 - 0.5
    per_mm = attenuation_per_mm(material, reference_kev()) - 0.02
    expected_mm = np.mean(1 - np.exp(-per_mm * 2 * np.sqrt(0.25 - across_mm**2)))
    geometry, tilt = scanner(), np.hypot(1, 0.2)

    def lost_mm(**settings):
        result = mp.simulate_scan(slab(), alone(Wire(1, 80), material, axis=(0, 0.2, 1)), geometry, **IDEAL, **settings)
        return (
            (1 - np.exp(result.clean.numpy() - result.scan.numpy())).sum(axis=2)[0]
            * geometry.pixel_at_isocenter_mm
            / tilt
        )

    assert lost_mm().mean() == pytest.approx(expected_mm, rel=0.01)
    assert lost_mm() == pytest.approx(expected_mm, rel=0.06)
    assert lost_mm(metal_subrays=1).std() > 2 * lost_mm().std()


def test_tissue_subrays_average_a_finer_detector():
    volume = mp.Volume(np.random.default_rng(0).uniform(-1000, 1000, (20, 20, 20)), 0.5)
    coarse = mp.simulate_scan(volume, NO_METAL, scanner(2, 8, 8, 2), tissue_subrays=2, **IDEAL).scan.numpy()
    fine = mp.project(volume, scanner(2, 16, 16, 1)).numpy()
    np.testing.assert_allclose(coarse, fine.reshape(2, 8, 2, 8, 2).mean(axis=(2, 4)), atol=1e-4)


def test_a_beads_shadow_falls_where_it_should_in_every_view_even_off_the_detector():
    geometry, center = scanner(12, 40, 56), np.array([17.0, -9, 11])
    scan = mp.simulate_scan(AIR, alone(Bead(5), "titanium", center), geometry, **IDEAL).scan.numpy()
    fine = scanner(12, 160, 224, 0.29)
    rows, columns = np.ogrid[:160, :224]
    first, row_step, column_step, source = (
        v[:, None, None] for v in (fine.first_pixels, fine.row_steps, fine.column_steps, fine.sources)
    )
    rays = first + rows[..., None] * row_step + columns[..., None] * column_step - source
    miss_mm = np.linalg.norm(np.cross(center - source, rays), axis=-1) / np.linalg.norm(rays, axis=-1)
    intensity = np.exp(-attenuation_per_mm("titanium", reference_kev()) * 2 * np.sqrt(np.maximum(6.25 - miss_mm**2, 0)))
    expected = -np.log(intensity.reshape(12, 40, 4, 56, 4).mean(axis=(2, 4)))
    assert np.linalg.norm(scan - expected) < 0.03 * np.linalg.norm(expected)


def test_metal_outside_the_field_of_view_shows_in_the_views_that_cross_it():
    seen = mp.metal_trace(alone(Bead(5), at=(90, 0, 0)), scanner(4)).numpy().any(axis=(1, 2))
    assert seen.tolist() == [True, False, True, False]


def test_overlapping_implants_count_once_and_those_in_line_add():
    def scan(*implants):
        return mp.simulate_scan(AIR, mp.Implants(implants), scanner(), **IDEAL).scan

    bead = metal(Bead(6))
    np.testing.assert_allclose(scan(bead, bead, metal(Bead(3))).numpy(), scan(bead).numpy(), atol=1e-3)
    assert middle(scan(bead, metal(Bead(6), at=(8, 0, 0)))) == pytest.approx(2 * middle(scan(bead)), rel=0.01)


@pytest.mark.parametrize(("photons", "electronic_noise"), [(1e4, 0), (1e4, 40), (1e9, 0)])
def test_noise_has_the_variance_of_counts_and_readout(photons, electronic_noise):
    settings = IDEAL | {"photons": photons, "electronic_noise": electronic_noise}
    result = mp.simulate_scan(slab(), NO_METAL, scanner(rows=160, columns=160, pixel_mm=0.2), **settings)
    added = mp.add_noise(result.clean, photons=photons, electronic_noise=electronic_noise)
    counts = photons * np.exp(-2)
    for noisy in result.scan, added:
        noise = noisy.numpy() - result.clean.numpy()
        assert noise.std() == pytest.approx(np.sqrt(counts + electronic_noise**2) / counts, rel=0.02)
        assert abs(noise.mean()) < 0.05 * noise.std()


def test_a_starved_pixel_reads_one_photon():
    settings = IDEAL | {"photons": 1e3, "electronic_noise": 0}
    scan = mp.simulate_scan(slab(), alone(Bead(30), "cobalt_chrome"), scanner(), **settings).scan
    assert middle(scan) == pytest.approx(np.log(1e3))


def test_simple_scatter_behind_a_slab_grows_with_its_line_integral_and_floors_the_metal():
    settings = IDEAL | {"scatter": 0.05, "scatter_model": "simple"}
    result = mp.simulate_scan(slab(), alone(Bead(30), "cobalt_chrome"), scanner(), **settings)
    assert middle(result.clean) == pytest.approx(2 - np.log(1 + 0.05 * 2), abs=1e-3)
    assert middle(result.scan) == pytest.approx(2 - np.log(0.05 * 2), abs=1e-3)


@pytest.mark.parametrize("blur_mm", [0.1, 0.3, 2])
def test_blur_keeps_the_signal_and_has_its_standard_deviation(blur_mm):
    point = torch.zeros(1, 41, 61)
    point[0, 20, 30] = 1
    spread = blurred(point, scanner(1, 41, 61, (1.0, 0.5)), blur_mm).numpy()[0]
    assert spread.sum() == pytest.approx(1)
    assert spread.sum(axis=1) @ (np.arange(41) - 20) ** 2 == pytest.approx(blur_mm**2, rel=1e-3)
    assert spread.sum(axis=0) @ (0.5 * (np.arange(61) - 30)) ** 2 == pytest.approx(blur_mm**2, rel=1e-3)


def test_the_trace_and_the_twin_follow_their_definitions():
    implants = mp.Implants((metal(Wire(1.6, 60), axis=(1, 1, 1)), metal(Bead(8), "titanium", (0, 6, -5))))
    result = mp.simulate_scan(slab(), implants, scanner(3))
    still = mp.simulate_scan(slab(), implants, scanner(3), photons=None)
    bare = mp.simulate_scan(slab(), implants, scanner(3), photons=None, scatter=0, glare=0, lag=0)
    trace, noise = result.trace.numpy(), result.scan.numpy() - still.scan.numpy()
    assert np.array_equal(trace, bare.scan.numpy() - bare.clean.numpy() > 0.05)
    assert np.array_equal(
        result.clean.numpy(), mp.simulate_scan(slab(), NO_METAL, scanner(3), photons=None).scan.numpy()
    )
    np.testing.assert_allclose(result.twin.numpy() - result.clean.numpy(), noise * ~trace, atol=1e-6)
    assert (mp.metal_trace(implants, scanner(3)).numpy() != trace).sum() < 0.01 * trace.sum()


def cylinder(radius_mm):
    y, x = np.ogrid[-radius_mm - 3 : radius_mm + 4 : 2, -radius_mm - 3 : radius_mm + 4 : 2]
    disc = 1000 * np.clip((radius_mm - np.hypot(x, y)) / 2 + 0.5, 0, 1) - 1000
    return mp.Volume(np.tile(disc, (12, 1, 1)), (20, 2, 2))


def intensity(projections):
    return np.exp(-projections.numpy())


@pytest.mark.parametrize("rows", [64, 16, 1])
def test_scatter_behind_a_knee_is_a_fifth_to_a_third_of_the_signal(rows):
    arguments = mp.knee_phantom(spacing_mm=2), NO_METAL, scanner(1, rows, 64, 4.64)
    total, primary = (
        intensity(mp.simulate_scan(*arguments, photons=None, glare=0, **settings).scan)[0, rows // 2, 32]
        for settings in ({}, {"scatter": 0})
    )
    assert total - primary == pytest.approx(0.02, abs=0.003)
    assert 1 / 5 < 1 - primary / total < 1 / 3


def test_metal_shields_scatter_in_the_scan_and_not_in_the_twin():
    arguments = cylinder(55), alone(Wire(20, 150), "gold"), scanner(1, 64, 64, 4.64)
    hazy, bare = (mp.simulate_scan(*arguments, **IDEAL | {"scatter": scatter}) for scatter in (0.1, 0))
    kept = (intensity(hazy.scan) - intensity(bare.scan)) / (intensity(hazy.clean) - intensity(bare.clean))
    assert kept.max() < 1
    assert 0.65 < kept[0, 32, 32] < 0.85


def test_glare_and_lag_act_on_the_scan_and_on_its_twin():
    arguments = cylinder(15), alone(Bead(8), at=(0, 8, 0)), scanner(6)
    bare = mp.simulate_scan(*arguments, **IDEAL)
    settings = {"glare": 0.1, "glare_mm": (2, 9), "lag": 0.05, "lag_fading": 0.5}
    result = mp.simulate_scan(*arguments, **IDEAL | settings)
    for before, after in (bare.scan, result.scan), (bare.clean, result.clean):
        expected = Lag(0.05, 0.5)(with_glare(before.values.neg().exp(), scanner(6), 0.1, (2, 9)))
        np.testing.assert_allclose(intensity(after), expected.cpu(), atol=1e-5)
    assert np.array_equal(result.trace.numpy(), bare.trace.numpy())


@pytest.mark.parametrize("csi_mm", [None, 0.15])
def test_the_panel_weighs_the_spectrum(csi_mm):
    scan = mp.simulate_scan(slab(), NO_METAL, scanner(), **IDEAL | {"polychromatic": True, "csi_mm": csi_mm}).scan
    assert middle(scan) == pytest.approx(through(csi_mm=csi_mm, water=100), rel=1e-3)


@pytest.mark.parametrize("material", ["gold", "tantalum", "amalgam", mp.Compound("Pt0.9Ir0.1", 21.5)])
def test_a_wire_with_a_k_edge_reads_as_the_whole_spectrum_says(material):
    settings = IDEAL | {"polychromatic": True}
    scan = mp.simulate_scan(slab(), alone(Wire(1, 10), material), scanner(pixel_mm=0.05), **settings).scan
    depth = 99 * attenuation_per_mm("water", ENERGIES_KEV) + attenuation_per_mm(material, ENERGIES_KEV)
    expected = -np.log(np.average(np.exp(-depth), weights=tube_photons(110, 3, 0.1) * panel_response(0.6)))
    assert middle(scan) == pytest.approx(expected, rel=0.005)


def test_a_truncated_scan_is_the_middle_of_a_whole_one():
    arguments = cylinder(150), alone(Bead(10), at=(0, 100, 0))
    narrow, wide = (scanner(4, 8, columns, 4.64) for columns in (64, 144))
    cut, whole = (mp.simulate_scan(*arguments, geometry, **IDEAL).scan.numpy() for geometry in (narrow, wide))
    np.testing.assert_allclose(cut, whole[..., 40:-40], atol=2e-3)
    assert cut.min() > 4
    # Neither scatter nor glare may take the detector's border for air.
    realistic = mp.simulate_scan(*arguments, narrow, photons=None).clean.numpy()
    assert 3.5 < realistic.min() < realistic.max() < 6


def test_a_moving_patient_takes_the_metal_along_and_the_scan_keeps_its_geometry():
    arguments, geometry = (cylinder(15), alone(Bead(5), at=(3, 8, 0))), scanner(8)
    moving = mp.simulate_scan(*arguments, geometry, motion_mm=2, seed=4, **IDEAL)
    tracked = mp.simulate_scan(*arguments, seen_by_moving_patient(geometry, 2, 4), **IDEAL)
    assert moving.scan.geometry == moving.trace.geometry == geometry
    assert np.array_equal(moving.scan.numpy(), tracked.scan.numpy())
    assert np.array_equal(moving.twin.numpy(), tracked.twin.numpy())
    assert not np.array_equal(moving.trace.numpy(), mp.simulate_scan(*arguments, geometry, **IDEAL).trace.numpy())


def test_motion_is_rigid_smooth_and_of_its_size():
    geometry = scanner(100)
    moved = seen_by_moving_patient(geometry, 1.5, 0)
    before, after = (g.vectors.reshape(-1, 4, 3) for g in (geometry, moved))
    frames = [np.stack([v[:, 1] - v[:, 0], v[:, 2], v[:, 3]], axis=1) for v in (before, after)]
    turns = np.linalg.solve(*frames)
    np.testing.assert_allclose(turns @ turns.transpose(0, 2, 1), np.tile(np.eye(3), (100, 1, 1)), atol=1e-9)
    shifts = after[:, 0] - (before[:, :1] @ turns)[:, 0]
    assert np.linalg.norm(shifts, axis=1).max() == pytest.approx(1.5)
    assert shifts.mean(axis=0) == pytest.approx(0, abs=1e-9)
    assert np.linalg.norm(np.diff(shifts, axis=0), axis=1).max() < 0.2
    assert np.arccos((np.trace(turns, axis1=1, axis2=2).min() - 1) / 2) == pytest.approx(0.015)


def test_a_c_arm_wobbles_smoothly_by_its_seed():
    size = {"views": 100, "rows": 8, "columns": 8, "pixel_mm": (1, 2)}
    circle = mp.circular_geometry(**size)
    first, again, other = (mp.circular_geometry(**size, wobble_mm=2, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    for strayed in first.sources - circle.sources, first.centers - circle.centers:
        assert np.linalg.norm(strayed, axis=1).max() == pytest.approx(2)
        assert np.linalg.norm(np.diff(strayed, axis=0), axis=1).max() < 0.25
    assert first.pixel_mm == pytest.approx((1, 2))
    assert np.abs(first.column_steps[:, 2]).max() / 2 == pytest.approx(np.sin(0.004))
    assert mp.circular_geometry(**size | {"views": 1}, wobble_mm=2) == circle.select([0])


def test_the_seed_decides_the_noise():
    first, again, other = (mp.simulate_scan(slab(), NO_METAL, scanner(), seed=seed).scan.numpy() for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_batches_of_views_join_up(monkeypatch):
    arguments = slab(), alone(Wire(2, 40), axis=(1, 0, 1)), scanner(5)
    whole = mp.simulate_scan(*arguments, photons=None).scan.numpy()
    monkeypatch.setattr("marpipe.simulate.scan._PIXELS_AT_ONCE", {"cpu": 5000, "cuda": 5000})
    np.testing.assert_allclose(mp.simulate_scan(*arguments, photons=None).scan.numpy(), whole, atol=2e-3)


@pytest.mark.parametrize(
    "setting",
    [
        {"kv": 20},
        {"photons": 0},
        {"scatter": -1},
        {"blur_mm": float("nan")},
        {"glare": 6},
        {"glare_mm": (0, 20)},
        {"lag_fading": 0},
        {"csi_mm": 0},
        {"scatter_mm": 0},
        {"motion_mm": -1},
    ],
)
def test_impossible_settings_are_named(setting):
    with pytest.raises(mp.MarpipeError, match=next(iter(setting))):
        mp.simulate_scan(slab(), NO_METAL, scanner(), **setting)
