import numpy as np
import pytest
import torch
import trimesh
from scipy import ndimage

import marpipe as mp


def saved(mesh, path, **options):
    mesh.export(path, **options)
    return path


def volume_mm3(path, **settings):
    (implant,) = mp.place_mesh(mp.read_mesh(path, **settings))
    return float(implant.shape.voxelize(torch.device("cpu")).sum()) * implant.shape.voxel_mm**3


@pytest.fixture
def ball():
    return trimesh.creation.icosphere(2, radius=2).apply_translation([40, -7, 3])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.stl", {}),
        ("a.STL", {"file_type": "stl_ascii"}),
        ("a.obj", {}),
        ("a.ply", {}),
        ("a.ply", {"encoding": "ascii"}),
    ],
)
def test_every_format_gives_the_meshs_volume(tmp_path, ball, name, options):
    assert volume_mm3(saved(ball, tmp_path / name, **options)) == pytest.approx(ball.volume, rel=0.005)


def test_text_in_another_encoding_is_read(tmp_path, ball):
    path = saved(ball, tmp_path / "a.obj")
    path.write_bytes("# Schraube für Größe 4\n".encode("cp1252") + path.read_bytes())
    assert volume_mm3(path) == pytest.approx(ball.volume, rel=0.005)


def test_holes_and_flipped_triangles_do_no_harm(tmp_path, ball):
    faces = np.random.default_rng(0).permutation(ball.faces)[12:]
    faces[::3] = faces[::3, ::-1]
    assert volume_mm3(saved(trimesh.Trimesh(ball.vertices, faces), tmp_path / "a.stl")) == pytest.approx(
        ball.volume, rel=0.01
    )


def test_a_rod_without_its_ends_is_filled(tmp_path):
    rod = trimesh.creation.cylinder(1, 8)
    tube = trimesh.Trimesh(rod.vertices, rod.faces[np.abs(rod.face_normals[:, 2]) < 0.5])
    assert volume_mm3(saved(tube, tmp_path / "a.stl")) == pytest.approx(rod.volume, rel=0.01)


def test_overlapping_parts_join_and_a_cavity_stays_empty(tmp_path):
    box, cavity = trimesh.creation.box([3, 4, 6]), trimesh.creation.box([1, 2, 2]).apply_translation([0, 0, -1.5])
    cavity.invert()
    parts = box + box.copy().apply_translation([0, 0, 4]) + cavity
    assert volume_mm3(saved(parts, tmp_path / "a.ply")) == pytest.approx(3 * 4 * 10 - 4, rel=0.02)


def test_a_mesh_is_placed_as_it_lies_in_its_file_and_then_turned(tmp_path):
    mesh = mp.read_mesh(saved(trimesh.creation.box([8, 2, 4]), tmp_path / "a.stl"))
    like = mp.Volume(np.zeros((20, 20, 20)), 1)
    for turn_deg, box in (0, np.s_[11:15, 9:11, 4:12]), (90, np.s_[11:15, 6:14, 7:9]):
        mask = mp.implant_mask(mp.place_mesh(mesh, center_mm=(3, 0, -2), rotation_deg=(turn_deg, 0, 0)), like)
        assert ndimage.find_objects((mask.numpy() > 0.5).astype(int)) == [box]


def test_a_file_in_metres_is_noticed_and_scaled(tmp_path, ball):
    path = saved(ball.copy().apply_scale(0.001), tmp_path / "a.stl")
    with pytest.raises(mp.MarpipeError, match="mm_per_unit"):
        mp.read_mesh(path)
    assert volume_mm3(path, mm_per_unit=1000) == pytest.approx(ball.volume, rel=0.005)


@pytest.mark.parametrize("name", ["a.stl", "a.obj", "a.ply", "a.step"])
@pytest.mark.parametrize("content", [None, b"", b"\xff\xfe not a mesh" * 20])
def test_a_missing_or_damaged_file_is_named(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(mp.MarpipeError, match=name):
        mp.read_mesh(tmp_path / name)


@pytest.mark.parametrize("name", ["a.stl", "a.ply"])
def test_a_file_cut_short_is_named(tmp_path, ball, name):
    path = saved(ball, tmp_path / name)
    path.write_bytes(path.read_bytes()[:-999])
    with pytest.raises(mp.MarpipeError, match=name):
        mp.read_mesh(path)


def test_a_sheet_is_refused():
    with pytest.raises(mp.MarpipeError, match="encloses no volume"):
        mp.place_mesh(mp.Mesh(np.array([[[0.0, 0, 0], [5, 0, 0], [0, 5, 1]]])))


def test_a_real_screw_that_is_not_watertight_is_solid_and_goes_into_bone(shared):
    path = shared / "data/implants/pedicle_screw.stl"
    knee = mp.knee_phantom(spacing_mm=2)
    implants = mp.place_implants(knee, mp.read_mesh(path), wires=0, screws=0, plates=0)
    mask, surface = mp.implant_mask(implants, knee).numpy(), trimesh.load_mesh(path)
    assert not surface.is_watertight
    assert 8 * mask.sum() == pytest.approx(surface.apply_translation(-surface.centroid).volume, rel=0.03)
    assert knee.numpy()[mask > 0.2].max() > 150
