import numpy as np
import pytest
import torch
from scipy import ndimage

import marpipe as mp
from marpipe.physics.materials import Compound
from marpipe.simulate.dental_shapes import Crown, DentalImplant, Filling
from marpipe.simulate.hip import HipCup, HipHead, HipStem
from marpipe.simulate.implants import move, sample
from marpipe.simulate.shapes import Plate, Screw, Thread
from marpipe.simulate.spine import PedicleScrew, Rod

CPU = torch.device("cpu")
EVERY_FAMILY = {"coplanar": 2, "dental_implants": 2, "crowns": 2, "fillings": 2, "pedicle_screws": 2, "hip": True}


@pytest.fixture(scope="module")
def knee():
    return mp.load_anatomy(spacing_mm=2)


def volume_mm3(shape):
    return float(shape.voxelize(CPU).sum()) * shape.voxel_mm**3


def of_kind(implants, kind):
    return [implant for implant in implants if isinstance(implant.shape, kind)]


def hu_at(volume, implant, own_z_mm):
    points = move(np.outer(own_z_mm, [0, 0, 1]), implant.pose)
    return sample(volume.hu, volume.grid, volume.hu.new_tensor(points)).numpy(force=True)


def test_shapes_have_the_volumes_of_their_closed_forms():
    assert volume_mm3(HipHead(28)) == pytest.approx(np.pi / 6 * 28**3, rel=0.005)
    assert volume_mm3(HipCup(50, 4)) == pytest.approx(2 / 3 * np.pi * (25**3 - 21**3), rel=0.01)
    assert volume_mm3(Rod(5.5, ((0, 0, -30), (3, 5, 0), (1, 2, 30)))) == pytest.approx(np.pi * 2.75**2 * 60, rel=0.01)
    assert volume_mm3(Filling(((0, 0, 0, 3),))) == pytest.approx(2 / 3 * np.pi * 27, rel=0.01)
    rounded_rim_mm3 = 2 * np.pi * (5 - 0.2234) * (1 - np.pi / 4)  # by Pappus
    assert volume_mm3(Crown(10, 10, 8, 1)) == pytest.approx(np.pi * (25 * 8 - 16 * 7) - rounded_rim_mm3, rel=0.01)


def test_a_thread_has_its_pitch_bore_and_span():
    solid, hollow = (
        volume_mm3(Screw(6, 60, Thread(bore=bore))) - volume_mm3(Screw(6, 36, Thread(bore=bore))) for bore in (0, 0.4)
    )
    assert solid - hollow == pytest.approx(np.pi * 1.2**2 * 24, rel=0.02)
    crests = Screw(5, 40, Thread(pitch=0.25, span=0.5)).distance_mm(
        torch.tensor(2.3), torch.tensor(0.01), torch.linspace(-10, 10, 2001)
    )
    assert ndimage.label(crests[:1000] < 0)[1] == 8
    assert (crests[1001:] > 0).all()


@pytest.mark.parametrize("seed", range(4))
def test_every_family_goes_into_any_bone_and_each_part_is_one_piece_inside_its_grid(knee, seed):
    posed = mp.pose_volume(knee, turn_deg=100 * seed, tilt_deg=5 * seed, shift_mm=(0, 15 * seed, 0))
    implants = mp.place_implants(posed, seed=seed, **EVERY_FAMILY)
    counts = {DentalImplant: 2, Crown: 2, Filling: 2, PedicleScrew: 4, Rod: 2, HipStem: 1, HipCup: 1, Screw: 8}
    assert {kind: len(of_kind(implants, kind)) for kind in counts} == counts
    for implant in implants:
        fraction = implant.shape.voxelize(CPU).numpy()
        assert np.linalg.det(implant.pose) == pytest.approx(1)
        assert ndimage.label(fraction > 0.5, np.ones((3, 3, 3)))[1] == 1, implant
        assert fraction[1:-1, 1:-1, 1:-1].sum() == pytest.approx(fraction.sum(), rel=1e-3), implant


def test_dental_work_follows_a_turned_arch_in_about_one_plane():
    jaw = mp.pose_volume(mp.load_anatomy(site="jaw", spacing_mm=1.25, length_mm=80), turn_deg=70)
    for seed in range(3):
        implants = mp.place_implants(jaw, seed=seed, dental_implants=3, crowns=4, fillings=3)
        assert len(implants) == 10
        assert all(hu_at(jaw, root, [-3]) > 150 for root in of_kind(implants, DentalImplant))
        assert all(-5 < part.pose[2, 3] < 25 for part in of_kind(implants, Crown | Filling))
        assert {part.material for part in of_kind(implants, Filling)} == {"amalgam"}
    assert len(mp.place_implants(jaw, dental_implants=20, crowns=20, fillings=8)) == 48
    with pytest.raises(mp.MarpipeError, match="needs 29 teeth"):
        mp.place_implants(jaw, crowns=20, fillings=9)


def test_pedicle_screws_pass_both_sides_of_the_canal_and_the_rods_pass_their_tulips():
    spine = mp.load_anatomy(site="spine", spacing_mm=2, length_mm=120)
    for seed in range(3):
        *screws, left, right = mp.place_implants(spine, seed=seed, pedicle_screws=3)
        for rod, side in (left, screws[::2]), (right, screws[1::2]):
            for screw in side:
                seat = move(move(np.array([0, 0, screw.shape.seat_mm]), screw.pose), rod.to_own_frame)
                assert rod.shape.distance_mm(*torch.tensor(seat)) == pytest.approx(-rod.shape.diameter_mm / 2, abs=0.01)
                assert screw.pose[1, 2] > 0.9
                assert screw.pose[0, 3] * rod.pose[0, 3] > 0
                assert (hu_at(spine, screw, np.arange(4, 24) - screw.shape.length_mm / 2) > 150).mean() > 0.8
        assert left.pose[0, 3] * right.pose[0, 3] < 0


def test_a_hips_stem_lies_in_the_canal_and_its_neck_ends_in_the_head():
    hip = mp.load_anatomy(site="hip", spacing_mm=2, length_mm=260)
    for seed in range(3):
        stem, head, cup = mp.place_implants(hip, seed=seed, hip=True)
        assert (hu_at(hip, stem, [-60, -70, -80]) < 0).all()
        assert move(np.array([stem.shape.offset_mm, 0, stem.shape.rise_mm]), stem.pose) == pytest.approx(
            head.pose[:3, 3]
        )
        assert head.shape.diameter_mm < cup.shape.diameter_mm - 2 * cup.shape.wall_mm


def test_coplanar_screws_share_a_slice_and_diverge_from_a_plate(knee):
    sets = [mp.place_implants(knee, seed=seed, coplanar=3) for seed in range(10)]
    assert {len(of_kind(implants, Plate)) for implants in sets} == {0, 1}
    for implants in sets:
        screws = of_kind(implants, Screw)
        assert np.ptp([screw.pose[2, 3] for screw in screws]) < 2.5
        if of_kind(implants, Plate):
            heads, tips = (
                [move(np.array([0, 0, end * screw.shape.length_mm]), screw.pose) for screw in screws[:2]]
                for end in (0.5, -0.5)
            )
            assert np.linalg.norm(np.subtract(*tips)) > np.linalg.norm(np.subtract(*heads))


@pytest.mark.parametrize("family", ["coplanar", "pedicle_screws", "dental_implants"])
def test_a_fracture_can_be_cut_beside_any_screw(knee, family):
    implants = mp.place_implants(knee, **{family: 1})
    assert (mp.cut_fracture(knee, implants).hu < knee.hu - 20).any()


def test_varied_threads_leave_the_places_and_a_compound_makes_every_part(knee):
    alumina = Compound("Al2O3", 3.95)
    plain, varied = mp.place_implants(knee), mp.place_implants(knee, vary_threads=True, material=alumina)
    assert np.array_equal([item.pose for item in plain], [item.pose for item in varied])
    assert len({screw.shape.thread for screw in of_kind(varied, Screw)}) == len(of_kind(plain, Screw))
    assert {item.material for item in varied} == {alumina}
