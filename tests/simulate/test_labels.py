import numpy as np
import pytest
import torch

import marpipe as mp
from marpipe.operators.projection import line_integrals
from marpipe.physics.materials import Compound

SPACING_MM = (1.3, 0.5, 0.7)


@pytest.fixture(scope="module")
def labels():
    """A block of 13 x 10 x 14 mm round the origin, and one voxel apart from it."""
    values = np.zeros((20, 40, 40))
    values[5:15, 10:30, 10:30], values[1, 2, 3] = 1, 7
    return mp.Volume(values, SPACING_MM)


def test_each_label_keeps_its_volume_place_and_material(labels):
    alumina = Compound("Al2O3", 3.95)
    shifted = mp.Volume(labels.hu, SPACING_MM, center_mm=(4, -3, 9))
    block, speck = implants = mp.implants_from_labels(shifted, materials={7: alumina, 1: "steel"})
    assert (block.material, speck.material) == ("steel", alumina)
    for implant, fraction, voxels in zip(implants, implants.fractions(torch.device("cpu")), (4000, 1), strict=True):
        assert float(fraction.sum()) * implant.shape.voxel_mm**3 == pytest.approx(voxels * np.prod(SPACING_MM), 1e-4)
    assert torch.equal(mp.implant_mask(implants, shifted).hu > 0.5, labels.hu > 0)


def test_a_ray_through_a_block_crosses_its_side(labels):
    block, _ = mp.implants_from_labels(labels, materials={1: "steel", 7: "gold"})
    along_y, along_x = [0, -500, 0, 0, 300, 0, 1, 0, 0, 0, 0, 1], [-500, 0, 0, 300, 0, 0, 0, -1, 0, 0, 0, 1]
    geometry = mp.Geometry(np.array([along_y, along_x], float), rows=3, columns=3).transformed(block.to_own_frame)
    thickness_mm = line_integrals(block.shape.voxelize(torch.device("cpu")), block.shape.grid, geometry)
    assert thickness_mm[:, 1, 1].tolist() == pytest.approx([10, 14], rel=1e-3)


def test_the_implants_follow_a_posed_anatomy(labels):
    ct = mp.Volume(2000 * (labels.hu == 1) - 1000, SPACING_MM, to_patient=np.eye(4))
    placed, materials = ct.with_hu(labels.hu == 1), {1: "steel"}
    posed = mp.pose_volume(ct, turn_deg=30, shift_mm=(2, -4, 3))
    (block,) = mp.implants_from_labels(placed, posed, materials=materials)
    cos = np.sqrt(0.75)
    assert np.allclose(block.pose[:3], [[cos, -0.5, 0, 3], [0.5, cos, 0, -4], [0, 0, 1, 2]])
    with pytest.raises(mp.MarpipeError, match="scaled or mirrored"):
        mp.implants_from_labels(placed, mp.pose_volume(ct, mirror=True), materials=materials)
    with pytest.raises(mp.MarpipeError, match="place in the patient"):
        mp.implants_from_labels(placed, labels, materials=materials)


@pytest.mark.parametrize(
    ("scale", "materials", "cause"),
    [
        (0.5, {1: "steel"}, "whole numbers"),
        (-1, {1: "steel"}, "whole numbers"),
        (0, {1: "steel"}, "0 everywhere"),
        (1, {1: "steel"}, "no material: 7"),
        (1, {0: "water", 1: "steel", 7: "gold"}, "background"),
        (1, {1: "steel", 2: "gold", 7: "gold"}, "lacks: 2"),
        (1, {1: "steel", 7: "mithril"}, "titanium"),
    ],
)
def test_a_mistake_is_named(labels, scale, materials, cause):
    with pytest.raises(mp.MarpipeError, match=cause):
        mp.implants_from_labels(labels.with_hu(scale * labels.hu), materials=materials)
