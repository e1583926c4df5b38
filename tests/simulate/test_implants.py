import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

import marpipe as mp
from marpipe.simulate.bone import NoBoneError
from marpipe.simulate.implants import move
from marpipe.simulate.prosthesis import FemoralComponent, TibialTray
from marpipe.simulate.shapes import Bead, Nail, Plate, Screw, Wire

CPU = torch.device("cpu")
NONE = {"wires": 0, "screws": 0, "plates": 0}
SHAFT_X_MM, SHAFT_RADIUS_MM = 10, 15


@pytest.fixture(scope="module")
def thigh():
    """A tube of cortex, off centre in a cylinder of muscle."""
    y, x = np.ogrid[-60:61:1.5, -60:61:1.5]
    from_axis = np.hypot(x - SHAFT_X_MM, y)
    hu = np.select([from_axis < 9, from_axis < SHAFT_RADIUS_MM, np.hypot(x, y) < 55], [-50, 400, 50], -1000)
    return mp.Volume(np.tile(hu, (100, 1, 1)), (2, 1.5, 1.5), real_z_mm=(-50, 90))


@pytest.fixture(scope="module")
def knee():
    return mp.knee_phantom(spacing_mm=2)


def volume_mm3(shape):
    return float(shape.voxelize(CPU).sum()) * shape.voxel_mm**3


def from_shaft_axis_mm(implant, own_points_mm):
    points = move(np.array(own_points_mm, float), implant.pose)
    return np.hypot(points[..., 0] - SHAFT_X_MM, points[..., 1])


def of_kind(implants, kind):
    return [implant for implant in implants if isinstance(implant.shape, kind)]


def test_shapes_have_the_volumes_of_their_closed_forms():
    assert volume_mm3(Bead(3)) == pytest.approx(np.pi * 27 / 6, rel=0.01)
    assert volume_mm3(Wire(1, 50)) == pytest.approx(np.pi / 4 * (50 - 2 / 3 * np.sqrt(0.75)), rel=0.015)
    bent = Plate(100, 14, 4, 4, bend=(0.002, 0.1, 5), twist=(0.002, 0), radius_mm=20)
    area_mm2 = 86 * 14 + np.pi * 49 - len(bent.holes_mm) * np.pi * 4
    assert volume_mm3(bent) == pytest.approx(4 * area_mm2, rel=0.01)
    assert volume_mm3(Nail(10, 110)) - volume_mm3(Nail(10, 80)) == pytest.approx(30 * np.pi * (25 - 1.75**2), rel=0.01)


def test_a_screws_thread_has_its_pitch_and_diameters():
    screw = Screw(5, 40)
    z = torch.linspace(-10, 10, 2001)
    ridges, count = ndimage.label(screw.distance_mm(torch.tensor(2.3), torch.tensor(0.01), z + 0.3) < 0)
    assert count == 10
    assert np.diff(ndimage.center_of_mass(ridges > 0, ridges, range(2, 10)), axis=0) / 100 == pytest.approx(2, abs=0.02)
    assert (screw.distance_mm(torch.tensor(1.6), torch.tensor(0.0), z) < 0).all()
    assert (screw.distance_mm(torch.tensor(2.55), torch.tensor(0.0), z) > 0).all()


@pytest.mark.parametrize(
    "shape",
    [
        Screw(3.5, 20),
        Nail(8, 60),
        Plate(70, 14, 3, 4, 20, (0.004, 0.2, 9), (0.3,), 15),
        FemoralComponent(60),
        TibialTray(60),
    ],
)
def test_a_shape_is_one_piece_inside_its_grid(shape):
    fraction = shape.voxelize(CPU).numpy()
    assert ndimage.label(fraction > 0.5, np.ones((3, 3, 3)))[1] == 1
    assert fraction[1:-1, 1:-1, 1:-1].sum() == pytest.approx(fraction.sum(), rel=1e-4)


@pytest.mark.parametrize("spacing_mm", [0.5, (2, 1, 0.7)])
def test_the_mask_holds_the_metals_volume_in_its_place(spacing_mm):
    pose = np.eye(4)
    pose[:3] = np.column_stack([Rotation.from_rotvec([0.5, 0.8, 0.1]).as_matrix(), [3, -2, 1]])
    like = mp.Volume(np.zeros((60, 60, 60)), spacing_mm, center_mm=(1, 0, 2))
    wire = mp.Implant(Wire(1, 24), pose, "steel")
    mask = mp.implant_mask(mp.Implants((wire, wire)), like).numpy()
    center_mm = like.grid.first_voxel_mm + np.multiply(ndimage.center_of_mass(mask), like.spacing_mm)
    assert mask.sum() * np.prod(like.spacing_mm) == pytest.approx(volume_mm3(wire.shape), rel=0.01)
    assert center_mm[::-1] == pytest.approx(move(np.array([0, 0, 0.29]), pose), abs=0.1)


def test_the_usual_sets_hold_the_bone_within_the_real_slices(thigh):
    sets = [mp.place_implants(thigh, seed=seed) for seed in range(20)]
    assert {len(of_kind(implants, Wire)) for implants in sets} == {1, 2, 3}
    assert {len(of_kind(implants, Screw)) for implants in sets} == {2, 3, 4, 5}
    assert 12 <= sum(len(of_kind(implants, Plate)) for implants in sets) < 20
    for implants in sets:
        assert all(-50 <= z <= 90 for implant in implants for z in implant.corners_mm[:, 2])
        for rod in of_kind(implants, Wire | Screw):
            axis = np.outer(np.linspace(-0.5, 0.5, 200), [0, 0, rod.shape.length_mm])
            assert from_shaft_axis_mm(rod, axis).min() < SHAFT_RADIUS_MM - 2
        for screw in of_kind(implants, Screw):
            assert SHAFT_RADIUS_MM < from_shaft_axis_mm(screw, [0, 0, screw.shape.length_mm / 2]) < SHAFT_RADIUS_MM + 10


@pytest.mark.parametrize("seed", range(4))
def test_a_plate_lies_on_the_bone_with_screws_through_its_holes(thigh, seed):
    plate, *screws = mp.place_implants(thigh, seed=seed, plates=1, screws=2, wires=0)
    holes = np.array([(x, plate.shape.underside_mm(x, z), z) for x, z in plate.shape.holes_mm])
    assert from_shaft_axis_mm(plate, holes[holes[:, 0] == 0]) == pytest.approx(SHAFT_RADIUS_MM + 1, abs=2)
    for screw in screws:
        assert np.hypot(*move(holes, screw.to_own_frame @ plate.pose)[:, :2].T).min() < 1.5


def test_a_nail_runs_down_the_canal_and_is_locked(thigh):
    nail, screw = mp.place_implants(thigh, **NONE | {"nails": 1, "screws": 1})
    assert from_shaft_axis_mm(nail, np.outer([-0.5, 0.5], [0, 0, nail.shape.length_mm])).max() < 3
    assert np.abs(move(screw.pose[:3, 3], nail.to_own_frame)[2] - nail.shape.holes_z_mm).min() < 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_plates_and_nails_do_not_cross_the_joint(knee, seed):
    for implant in mp.place_implants(knee, seed=seed, **NONE | {"nails": 1, "plates": 1}):
        z_mm = move(np.outer([-0.45, 0.45], [0, 0, implant.shape.length_mm]), implant.pose)[:, 2]
        assert z_mm.prod() > 0


@pytest.mark.parametrize("turn_deg", [0, 130])
def test_the_prosthesis_faces_the_way_the_knee_does(knee, turn_deg):
    femoral, tibial = mp.place_implants(mp.pose_volume(knee, turn_deg=turn_deg), prosthesis=True, **NONE)
    backward = Rotation.from_euler("z", turn_deg, degrees=True).apply([0, 1, 0])
    assert femoral.pose[:3, 1] @ backward > 0.9
    assert tibial.corners_mm[:, 2].max() < femoral.corners_mm[:, 2].min()
    assert femoral.material == "cobalt_chrome"


def test_the_seed_and_the_material_are_kept(thigh):
    first, again, other = (mp.place_implants(thigh, seed=seed, beads=2, material="titanium") for seed in (1, 1, 2))
    assert all(a.shape == b.shape and np.array_equal(a.pose, b.pose) for a, b in zip(first, again, strict=True))
    assert not np.array_equal(first.items[0].pose, other.items[0].pose)
    assert {implant.material for implant in first} == {"titanium"}
    assert len(of_kind(first, Bead)) == 2


def test_bone_that_cannot_hold_the_implants_is_refused(thigh):
    muscle = thigh.with_hu(thigh.hu.clamp(max=60))
    with pytest.raises(NoBoneError, match="no bone"):
        mp.place_implants(muscle)
    with pytest.raises(NoBoneError, match="No nail fits"):
        mp.place_implants(mp.Volume(thigh.hu[:20], thigh.spacing_mm), nails=1)
    with pytest.raises(NoBoneError, match="knee joint"):
        mp.place_implants(thigh, prosthesis=True)
    assert len(mp.place_implants(muscle, **NONE)) == 0


def test_implants_can_be_drawn_to_cover_a_share_of_the_detector(knee):
    geometry = mp.read_geometry("paper").select([0, 10, 20])
    share = mp.metal_trace(mp.place_implants_covering(knee, geometry), geometry).numpy().mean()
    assert 0.08 <= share <= 0.12


@pytest.mark.parametrize("name", ["arm_sts019", "shin_sts025", "thigh_sts024", "feet_vhf"])
def test_real_limbs_hold_implants(shared, name):
    ct = mp.read_volume(shared / f"data/ct/train/{name}.nii.gz")
    for rod in of_kind(mp.place_implants(ct, wires=2, screws=3, plates=1), Wire | Screw):
        axis_mm = move(np.outer(np.linspace(-0.5, 0.5, 200), [0, 0, rod.shape.length_mm]), rod.pose)
        indices = (axis_mm[:, ::-1] - ct.grid.first_voxel_mm) / ct.spacing_mm
        assert ndimage.map_coordinates(ct.numpy(), indices.T, order=1).max() > 150
