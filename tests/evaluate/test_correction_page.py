"""The page of one correction in a real browser."""

import numpy as np
import pytest
from playwright.sync_api import expect

import marpipe as mp

AXIAL, CORONAL, SAGITTAL, PROJECTION = range(4)
BEFORE, AFTER, REMOVED = range(3)
GEOMETRY = mp.Geometry.circular(
    views=30, source_to_isocenter_mm=600, source_to_detector_mm=1200, rows=21, columns=21, pixel_mm=2
)
AMBER = pytest.approx([255, 176, 32], abs=60)


def correction_with_scan(shape=(21, 21, 21), with_metal=True):
    """Each slice has its own streaks. The trace is a square, which view 17 has all but lost."""
    z, y, x = np.indices(shape)
    metal = (z == shape[0] // 2) & (y == 4) & (x == 6) & with_metal
    after = mp.Volume(40 + y + 100 * x + 17_000 * metal, 1)
    before = after.with_hu(after.numpy() + 7 * z * with_metal)
    views, rows, columns = np.indices(GEOMETRY.shape)
    trace = (np.maximum(abs(rows - 10), abs(columns - 10)) <= np.where(views == 17, 1, 4)) & with_metal
    filled = mp.Projections(1 + views / 100, GEOMETRY)
    scan = filled.with_values(filled.numpy() + 2 * trace)
    steps = mp.Correction(mp.Trace(trace, GEOMETRY), filled, before, after, after, ("A <note>.",), after.with_hu(metal))
    return steps, scan


def edge_color(page, row, plane, right_mm, up_mm):
    return max((page.color_at(row, plane, right_mm + at / 20, up_mm) for at in range(-2, 3)), key=np.ptp)


def test_every_slice_and_every_view_with_its_trace(open_page, tmp_path):
    page = open_page(mp.write_correction_report(*correction_with_scan(), tmp_path / "page.html")).settled()
    page.uncheck("#crosshair")
    assert page.places() == ["z = 0.0 mm", "y = -6.0 mm", "x = -4.0 mm", "view 17"]
    assert [page.reading(row, AXIAL) for row in range(3)] == ["17714 HU", "17644 HU", "70 HU"]
    assert edge_color(page, BEFORE, PROJECTION, 1.5, 0) == AMBER
    for z, view in ((0, 0), (20, 29)):
        page.move_to(z, 10, 10, view)
        assert [page.reading(row, SAGITTAL) for row in range(3)] == [f"{hu} HU" for hu in (1050 + 7 * z, 1050, 7 * z)]
        assert [page.value_at(row, PROJECTION, 0, 0) for row in range(3)] == [3 + view / 100, 1 + view / 100, 2]
        assert edge_color(page, AFTER, PROJECTION, 4.5, 0) == AMBER
    assert [path.name for path in tmp_path.iterdir()] == ["page.html"]
    expect(page.locator(".stills")).to_be_hidden()
    page.emulate_media(media="print")
    expect(page.locator(".stills img").first).to_be_visible()


def test_a_scan_without_metal(open_page, tmp_path):
    page = open_page(mp.write_correction_report(*correction_with_scan(with_metal=False), tmp_path / "page.html"))
    assert [page.settled().reading(row, CORONAL) for row in range(3)] == ["1050 HU", "1050 HU", "0 HU"]
    assert page.reading(REMOVED, PROJECTION) == "0.000 line integral"
    expect(page.locator("#trace")).to_be_hidden()


@pytest.mark.parametrize("slices", [21, 1])
def test_a_ct_alone_has_its_metal_outlined_and_no_views(open_page, tmp_path, slices):
    steps, _ = correction_with_scan((slices, 21, 21))
    page = open_page(mp.write_correction_report(steps, None, tmp_path / "page.html")).settled()
    page.uncheck("#crosshair")
    assert page.places() == ["z = 0.0 mm", "y = -6.0 mm", "x = -4.0 mm"]
    assert page.reading(AFTER, AXIAL) == "17644 HU"
    assert edge_color(page, BEFORE, AXIAL, -4.5, 6) == AMBER
    expect(page.locator("#assumed li")).to_have_text("A <note>.")


def test_a_large_volume_keeps_every_slice_and_true_values_and_says_what_it_lacks(open_page, tmp_path):
    path = mp.write_correction_report(*correction_with_scan(), tmp_path / "page.html", most_voxels=8000)
    page = open_page(path).settled()
    kept = "It holds every slice, with one row and column in 2. It holds every view, with one row and column in 3."
    expect(page.locator("#kept")).to_have_text(kept)
    page.move_to(20, 10, 1, 29)
    assert page.places() == ["z = 10.0 mm", "y = 10.0 mm", "x = -8.0 mm", "view 29"]
    assert page.reading(BEFORE, AXIAL) == f"{40 + 20 + 200 + 140} HU"
    page.move_to(10, 5, 5)
    assert page.reading(BEFORE, PROJECTION) == "3.290 line integral"
