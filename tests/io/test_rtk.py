"""RTK's matrices lead to mm on the detector, and the images' origin and direction lead on to pixels."""

import numpy as np
import pytest
import SimpleITK as sitk

import marpipe as mp

POINT = np.array([5, 10, -7, 1.0])
PLACES = [
    ((-31, -11), (1, 0, 0, 0, 1, 0, 0, 0, 1)),
    ((-31, 25), (1, 0, 0, 0, -1, 0, 0, 0, -1)),
    ((20, -31), (0, -1, 0, 1, 0, 0, 0, 0, 1)),
]


def matrix(angle):
    """With a detector that the XML itself offsets, by 9 mm."""
    cos, sin = np.cos(angle), np.sin(angle)
    centred = np.array([[-1500 * cos, 0, 1500 * sin, 0], [0, -1500, 0, 0], [sin, 0, cos, -1000]])
    return np.array([[1, 0, -9], [0, 1, 0], [0, 0, 1]]) @ centred


def save_scan(folder, origin, direction):
    matrices = (" ".join(map(str, matrix(angle).ravel())) for angle in np.arange(12) * np.pi / 6)
    views = "".join(f"<Projection><Matrix>{numbers}</Matrix></Projection>" for numbers in matrices)
    (folder / "g.xml").write_text(f"<RTKThreeDCircularGeometry>{views}</RTKThreeDCircularGeometry>")
    image = sitk.GetImageFromArray(np.zeros((12, 20, 32), np.float32))
    image.SetSpacing((2, 3, 1))
    image.SetOrigin((*origin, 0))
    image.SetDirection(direction)
    sitk.WriteImage(image, folder / "p.mha")
    return image


def rtks_pixel(image):
    u, v, w = matrix(0) @ POINT
    return np.array(image.TransformPhysicalPointToContinuousIndex((u / w, v / w, 0))[:2])


def our_pixel(geometry):
    column, row, depth = geometry.matrices[0] @ np.linalg.solve(geometry.to_patient, POINT)
    return np.array([column, row]) / depth


@pytest.mark.parametrize(("origin", "direction"), PLACES)
@pytest.mark.parametrize("scale", [1, 2])
def test_a_pixel_size_keeps_the_images_direction(tmp_path, origin, direction, scale):
    image = save_scan(tmp_path, origin, direction)
    geometry = mp.read_geometry(tmp_path / "g.xml", mp.read_images(tmp_path / "p.mha"), pixel_mm=(3 * scale, 2 * scale))
    image.SetSpacing((2 * scale, 3 * scale, 1))
    image.SetOrigin(np.multiply(image.GetOrigin(), scale).tolist())
    np.testing.assert_allclose(our_pixel(geometry), rtks_pixel(image))


def test_images_without_an_origin_are_centred_in_their_own_direction(tmp_path):
    image = save_scan(tmp_path, (0, 0), PLACES[1][1])
    geometry = mp.read_geometry(tmp_path / "g.xml", mp.read_images(tmp_path / "p.mha"))
    np.testing.assert_allclose(our_pixel(geometry), rtks_pixel(image) + np.array([15.5, 9.5]))


@pytest.mark.parametrize(("origin", "direction"), PLACES)
@pytest.mark.parametrize("suffix", [".mha", ".nrrd", ".nii"])
def test_saved_projections_fit_the_same_xml_also_after_cropping_and_binning(tmp_path, origin, direction, suffix):
    image = save_scan(tmp_path, origin, direction)
    geometry = mp.read_geometry(tmp_path / "g.xml", mp.read_images(tmp_path / "p.mha"))
    geometry = geometry.window(range(2, 18, 2), range(4, 32, 2))
    first = mp.write_projections(mp.Projections(np.zeros(geometry.shape), geometry), tmp_path / "first.npz")
    saved = sitk.ReadImage(mp.write_projections(mp.read_projections(first), tmp_path / f"out{suffix}"))
    np.testing.assert_allclose(rtks_pixel(saved), (rtks_pixel(image) - (4.5, 2.5)) / 2, atol=1e-5)
