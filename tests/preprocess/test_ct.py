import numpy as np
import pytest
import torch

import marpipe as mp
from marpipe.simulate.clinical import CtScanner
from marpipe.training.patients import moved

IN_LINE_WITH_BONE, BESIDE_BONE = [(-20, 5), (0, 5)], [(-20, -12), (12, -12)]  # two pins' x and y in mm


@pytest.fixture(scope="module")
def pinned(scanner, exact_scan):
    """A limb with two pins, and the error that a volume has in the tissue against its twin without them."""

    def scanned(pins, views, **settings):
        geometry = scanner(views=views, rows=12)
        clean = exact_scan(geometry)
        metal = exact_scan(geometry, [((*pin, 0), (4, 4, 1e5), 0.4) for pin in pins]).values
        hardened = clean.with_values(clean.values + metal - 0.06 * metal**2)
        ct, twin = (mp.fdk(scan, shape=(3, 56, 56), spacing_mm=2, **settings) for scan in (hardened, clean))
        _, y, x = np.meshgrid(*ct.grid.axes_mm(), indexing="ij")
        tissue = (twin.numpy() > -500) & (np.min([np.hypot(x - pin[0], y - pin[1]) for pin in pins], axis=0) > 7)
        return ct, lambda volume: np.linalg.norm((volume.hu - twin.hu)[tissue])

    return scanned


@pytest.mark.parametrize(("pins", "views", "kernel"), [(IN_LINE_WITH_BONE, 90, "ram-lak"), (BESIDE_BONE, 180, "hann")])
def test_a_cts_streaks_are_halved_and_its_metal_is_kept(pinned, pins, views, kernel):
    ct, error = pinned(pins, views, filter=kernel)
    corrected = mp.correct_volume(ct)
    assert error(corrected) < 0.5 * error(ct)
    metal = ct.hu > 0.6 * ct.hu.max()
    assert (corrected.hu == ct.hu)[metal].all()


@pytest.mark.parametrize("axis", [1, 2])
def test_the_scanners_axis_need_not_be_z(pinned, axis):
    ct, _ = pinned(BESIDE_BONE, 180, filter="hann")
    steps = mp.volume_correction_steps(mp.Volume(ct.hu.movedim(0, axis), ct.spacing_mm))
    assert f"turned about {'zyx'[axis]}" in steps.notes[0]
    assert steps.volume.hu.movedim(axis, 0).numpy() == pytest.approx(mp.correct_volume(ct).numpy(), abs=0.1)


def test_a_ct_clipped_to_twelve_bits_is_corrected_and_keeps_its_padding(pinned):
    ct, error = pinned(BESIDE_BONE, 180, filter="hann")
    hu = ct.hu.clamp(-1024, 3071)
    hu[:, :4, :4] = -1000
    corrected = mp.correct_volume(ct.with_hu(hu))
    assert error(corrected) < 0.7 * error(ct.with_hu(hu))
    assert (corrected.hu[:, :4, :4] == -1000).all()


def test_metal_without_streaks_costs_no_bone_and_leaves_far_slices_alone():
    hu = np.full((16, 48, 48), -990.0)
    hu[:, 4:44, 4:44], hu[:, 10:38, 28:31] = 40, 1400
    hu[1:3, 22:25, 21:24] = 9000
    corrected = mp.correct_volume(mp.Volume(hu, 1)).numpy()
    assert np.abs(corrected - hu)[:, 10:38, 28:31].max() < 30
    assert np.array_equal(corrected[6:], hu[6:])


def test_values_that_show_no_air_get_a_warning():
    stored = np.full((4, 9, 9), 24.0)
    assert "not Hounsfield units" in mp.volume_correction_steps(mp.Volume(stored, 1)).notes[-1]


def test_a_mask_or_a_threshold_of_ones_own_replaces_what_is_found(pinned, tmp_path):
    ct, error = pinned(BESIDE_BONE, 180, filter="hann")
    ct = mp.read_volume(mp.write_volume(ct, tmp_path / "ct.nii"))
    by_threshold = mp.volume_correction_steps(ct, metal_hu=4000)
    assert torch.equal(by_threshold.metal.hu > 0, ct.hu > 4000)
    assert error(by_threshold.volume) < 0.5 * error(ct)
    drawn = mp.read_metal_mask(mp.write_volume(by_threshold.metal, tmp_path / "mask.nii", unit="share"), ct)
    assert torch.equal(mp.correct_volume(ct, drawn).hu, by_threshold.volume.hu)
    with pytest.raises(mp.MarpipeError, match="either a mask"):
        mp.correct_volume(ct, drawn, metal_hu=4000)


def test_the_voxels_size_and_the_other_slices_do_not_matter(pinned):
    ct, _ = pinned(BESIDE_BONE, 180, filter="hann")
    one = mp.correct_volume(mp.Volume(ct.hu[1:2], 0.05))
    assert one.numpy() == pytest.approx(mp.correct_volume(ct).numpy()[1:2], abs=0.5)


@pytest.fixture(scope="module")
def jaw():
    """A phantom with very dense enamel and three fillings, in a 12-bit CT."""
    body = mp.load_anatomy(site="jaw", seed=12345, spacing_mm=0.8, length_mm=60)
    implants = mp.place_implants(body, seed=1, fillings=3, within_mm=20)
    body = body.with_hu(body.hu + (body.hu - 1200).relu() * (2200 / (body.hu.max() - 1200) - 1))
    z_mm = body.grid.axes_mm()[0][int(mp.implant_mask(implants, body).hu.sum((1, 2)).argmax())]
    body, implants = moved(body, implants, np.array([0, 0, -z_mm]))
    return CtScanner(views=300, channel_mm=0.7).scan(body, implants, mp.Grid((2, 160, 160), (1, 0.6, 0.6)))


def test_enamel_alone_is_left_bit_for_bit(jaw):
    assert jaw.twin.hu.max() > 2500
    assert torch.equal(mp.correct_volume(jaw.twin).hu, jaw.twin.hu)


def test_fillings_lose_their_streaks_and_the_teeth_stay(jaw):
    body, corrected = mp.scoring_regions(jaw.twin, jaw.metal).limb, mp.correct_volume(jaw.ct)
    before, after = ((volume.hu - jaw.twin.hu)[body] for volume in (jaw.ct, corrected))
    assert after.norm() < 0.5 * before.norm()
    teeth = body & (jaw.twin.hu > 1500)
    assert (corrected.hu[teeth] > 1000).float().mean() > 0.95
