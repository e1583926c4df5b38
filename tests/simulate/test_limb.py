import numpy as np
import pytest

import marpipe as mp
from marpipe.simulate.limb import split_limbs
from marpipe.simulate.limb_joint import find_joint_slice

GRID = mp.Grid((12, 130, 200), (3, 1, 1))
_, Y, X = np.meshgrid(*GRID.axes_mm(), indexing="ij")


def leg(x, radius):
    """The part of each voxel that a cylinder fills, with a soft edge."""
    return np.clip(0.5 + (radius - np.hypot(X - x, Y + 5)) / 3, 0, 1)


@pytest.fixture(scope="module")
def two_legs():
    """A thick right leg pressed against a thinner left one, under a blanket, on a hollow table."""
    legs = np.maximum(leg(-40, 42), leg(34, 36))
    table = (np.abs(Y - 52) < 10) & (np.abs(X) < 90) & ~((np.abs(Y - 52) < 7) & (np.abs(X) < 87))
    hu = 1000 * legs + 1300 * table + 200 * (np.abs(Y + 55) < 3) - 1000
    return mp.Volume(hu, GRID.spacing_mm, to_patient=np.eye(4))


@pytest.mark.parametrize(("side", "x", "radius"), [("largest", -40, 42), ("right", -40, 42), ("left", 34, 36)])
def test_one_leg_is_kept_whole_centred_and_extended(two_legs, side, x, radius):
    limb = mp.prepare_limb(two_legs, spacing_mm=1.5, joint_slice=2, length_mm=90, leg=side)
    assert limb.grid.center_mm == (0, 0, 0)
    assert limb.grid.size_mm[0] == 90
    assert (limb.numpy() / 1000 + 1).sum(axis=(1, 2)) * 1.5**2 == pytest.approx(np.pi * radius**2, rel=0.015)
    assert limb.to_patient[:3, 3] == pytest.approx((x, -5, -10.5), abs=0.6)
    assert limb.real_z_mm == pytest.approx((-7.5, 28.5))
    _, down, across = limb.grid.axes_mm()
    assert limb.numpy()[:, np.hypot(down[:, None], across) > radius + 4].max() < -995  # no table, no blanket


def test_the_skins_soft_edge_survives(two_legs):
    thick, thin = split_limbs(two_legs)
    z, y, x = np.meshgrid(*thick.grid.axes_mm(), indexing="ij")
    expected = np.clip(0.5 + (42 - np.hypot(x + 40, y + 5)) / 3, 0, 1) * 1000 - 1000
    away_from_the_rest = (x < -10) & (y < 30)
    assert thick.numpy()[away_from_the_rest] == pytest.approx(expected[away_from_the_rest], abs=0.01)
    assert thick.spacing_mm == thin.spacing_mm == GRID.spacing_mm
    assert z.shape[0] == GRID.shape[0]


def test_a_limb_without_a_joint_is_centred_on_its_middle(two_legs):
    assert mp.prepare_limb(two_legs, spacing_mm=3).real_z_mm == pytest.approx((-18, 18))


@pytest.mark.parametrize(
    ("hu", "settings", "cause"),
    [
        (leg(0, 40) * 1000, {}, "Hounsfield"),
        (leg(0, 3) * 1000 - 1000, {}, "no limb"),
        (leg(0, 40) * 1000 - 1000, {"joint_slice": 12}, "0 to 11"),
        (leg(0, 40) * 1000 - 1000, {"leg": "left"}, "only one"),
    ],
)
def test_bad_input_is_named(hu, settings, cause):
    with pytest.raises(mp.MarpipeError, match=cause):
        mp.prepare_limb(mp.Volume(hu, GRID.spacing_mm), **settings)


@pytest.mark.parametrize(
    ("name", "joint"),
    [("knee_sts010", 51), ("knee_sts017", 0), ("knee_sts035", 60), ("knee_sts042", 7), ("knee_sts051", 9),
     ("shin_sts032", None), ("thigh_sts043", None)],
)  # fmt: skip
def test_real_joints_are_found_within_a_slice(shared, name, joint):
    (limb,) = split_limbs(mp.read_volume(shared / f"data/ct/train/{name}.nii.gz"))
    assert find_joint_slice(limb) == pytest.approx(joint, abs=1)


def test_a_prepared_knee_lies_on_its_ct(shared):
    path = shared / "data/ct/train/knee_sts010.nii.gz"
    ct, knee = mp.read_volume(path), mp.load_knee(ct=path, spacing_mm=1, joint_slice=51)
    positions = []
    for volume, z_mm in (ct, ct.grid.axes_mm()[0][25]), (knee, (25 - 51) * 3.27):
        z, y, x = volume.grid.axes_mm()
        index = np.abs(z - z_mm).argmin()
        rows, columns = np.nonzero(volume.numpy()[index, y < 30] > 900)  # cortex, above the table
        positions.append(volume.to_patient[:2] @ (x[columns].mean(), y[rows].mean(), z[index], 1))
    assert positions[0] == pytest.approx(positions[1], abs=1)
    assert knee.real_z_mm == pytest.approx((-100, 7.5 * 3.27), abs=0.01)


def test_metal_in_the_ct_is_warned_of(two_legs, capsys):
    mp.prepare_limb(two_legs, spacing_mm=3)
    assert not capsys.readouterr().err
    hu = two_legs.hu.clone()
    hu[4:6, 58:62, 58:62] = 3071
    mp.prepare_limb(two_legs.with_hu(hu), spacing_mm=3)
    assert "96 mm³ of this limb exceed 3000 HU" in capsys.readouterr().err
