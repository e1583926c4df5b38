import numpy as np
import pytest

import marpipe as mp


@pytest.mark.parametrize(("arc_deg", "offset_mm"), [(360, 9), (-360, -70), (-215, 9)])
def test_offset_roll_and_direction_are_found(scanner, exact_scan, arc_deg, offset_mm):
    true = scanner(arc_deg=arc_deg, detector_offset_mm=(0, offset_mm), detector_roll_deg=1.5)
    scan = mp.add_noise(exact_scan(true), photons=2e4)
    found = mp.calibrate(mp.Projections(scan.values, scanner(arc_deg=abs(arc_deg))))
    assert (found.direction, found.misplaced, found.doubt) == ("as given" if arc_deg > 0 else "reversed", True, "")
    assert found.offset_mm == pytest.approx(offset_mm, abs=0.6)  # 0.15 pixels
    assert found.roll_deg == pytest.approx(1.5, abs=0.3)
    np.testing.assert_allclose(found.geometry.vectors, true.vectors, atol=0.6)


def test_a_wrong_geometry_is_warned_of_and_a_right_one_is_kept(scanner, exact_scan, capsys):
    scan = exact_scan(scanner(detector_offset_mm=(0, 6)))
    assert mp.check_geometry(scan, fix=True).geometry is scan.geometry
    assert "Warning" not in capsys.readouterr().err
    wrong = mp.Projections(scan.values, scanner(arc_deg=-360))
    assert mp.check_geometry(wrong).geometry is wrong.geometry
    warning = capsys.readouterr().err
    assert "Warning" in warning and "the axis lies 1.5" in warning and "the other way" in warning


def test_a_round_object_does_not_tell_the_direction(scanner, exact_scan):
    scan = mp.add_noise(exact_scan(scanner(), [((0, 0, 0), (40, 40, 1e5), 0.02)]), photons=1e4)
    assert "mirror image" in mp.check_geometry(scan).notes[-1]


def test_a_wrong_arc_is_doubted(scanner, exact_scan):
    wrong = mp.Projections(exact_scan(scanner(arc_deg=200)).values, scanner())
    assert "Check the arc" in mp.check_geometry(wrong, fix=True).notes[-1]


def test_an_arc_without_opposite_rays_is_said_to_be_unchecked(scanner, exact_scan):
    assert "cannot be checked" in mp.check_geometry(exact_scan(scanner(arc_deg=120))).notes[-1]


def test_the_measured_cylinder(shared):
    images = mp.read_images(shared / "data/scans/cylinder")
    distances = {"source_to_isocenter_mm": 308.7, "source_to_detector_mm": 457.7}
    geometry = mp.Geometry.circular(views=120, rows=350, columns=350, pixel_mm=0.3703, **distances)
    scan = mp.make_scan(images, geometry, values="counts", air="auto", bin_pixels=3)
    assert "--turn-deg" in mp.calibrate(scan).doubt
    found = mp.calibrate(mp.Projections(scan.values, scan.geometry.rolled(90)))
    assert found.direction == "as given"
    # A search for the sharpest whole volume gives 2.1 unbinned pixels.
    assert found.offset_mm / 0.3703 == pytest.approx(2.1, abs=0.5)
