"""A study's viewer in a real browser."""

import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import marpipe as mp
from marpipe.core.results import Outcome, RunInfo
from marpipe.evaluate import layers, viewer

AXIAL, CORONAL, SAGITTAL, PROJECTION = range(4)
SLOW, OTHER, TWIN = range(3)


@pytest.fixture
def page(open_page, study):
    return open_page(study.report).settled()


def report_of(folder, volumes, twin, metal, cutting=None, **settings):
    """A case for each volume."""
    regions = mp.scoring_regions(twin, twin.with_hu(metal))
    sections = [
        Outcome(f"case{at}", "ours", mp.cut_sections(twin.with_hu(hu), twin, regions, **cutting or {}))
        for at, hu in enumerate(volumes)
    ]
    return mp.write_report(RunInfo("trial", "", folder, "cpu", {}, ()), sections=sections, **settings)


def drag(page, canvas, right, down, button="left"):
    canvas.hover()
    box = canvas.bounding_box()
    page.mouse.down(button=button)
    page.mouse.move(box["x"] + box["width"] / 2 + right, box["y"] + box["height"] / 2 + down)
    page.mouse.up(button=button)


def test_the_planes_open_on_the_metal_and_are_linked(page):
    assert page.places() == ["z = 6.0 mm", "y = -6.0 mm", "x = -5.0 mm", "view 0"]
    assert [page.reading(row, CORONAL) for row in (SLOW, OTHER, TWIN)] == ["17451 HU", "17531 HU", "40 HU"]
    page.uncheck("#metal")
    assert page.settled().value_at(SLOW, AXIAL, -5, 6) == 60

    page.canvas(SLOW, AXIAL).click(position=page.spot(7, 5))
    page.keyboard.press("PageDown")
    assert page.places()[:3] == ["z = 5.0 mm", "y = -5.0 mm", "x = 7.0 mm"]
    for plane, right_mm in ((AXIAL, 6), (CORONAL, 6), (SAGITTAL, -6)):
        assert page.value_at(TWIN, plane, right_mm, 7) == 500
        assert page.color_at(TWIN, plane, right_mm, 7) == [255] * 3
        assert page.color_at(TWIN, plane, -right_mm, 7) == page.color_at(TWIN, plane, right_mm, -7) != [255] * 3
    # View 0 looks along x, so the crosshair's y of -5 mm is 5 pixels to the left.
    red, _, blue = max((page.color_at(TWIN, PROJECTION, -5 + at / 20, -8) for at in range(-4, 5)), key=np.ptp)
    assert blue > red + 50


def test_every_voxel_is_there_and_reads_its_own_value(open_page, tmp_path, monkeypatch):
    for module in (layers, viewer):
        monkeypatch.setattr(module, "CHUNK_VALUES", 1000)
    random = np.random.default_rng(0)
    twin = mp.Volume(np.full((70, 9, 11), 40), (2, 1, 1))
    twin.hu[:, 4] = -1000
    hu = random.normal(twin.numpy(), 100).astype(np.float32)
    hu[:, 2, 3] = random.uniform(3000, 90_000, 70)
    page = open_page(report_of(tmp_path, [hu], twin, hu > 2999)).settled()
    read_all = """() => {
        const [z, y, x] = document.querySelectorAll("#planes input");
        const move = (slider, to) => Object.assign(slider, { value: to }).dispatchEvent(new Event("input"));
        const along = (slider) => Array.from({ length: +slider.max + 1 }, (_, to) => {
            move(slider, to);
            return parseFloat(document.querySelector(".pane output").value);
        });
        return [along(z), along(y), (move(y, 4), along(x))];
    }"""
    assert page.evaluate(read_all) == [line.round().tolist() for line in (hu[:, 2, 3], hu[-1, :, 3], hu[-1, 4])]


def test_presets_differences_trace_and_uncertainty(page):
    page.uncheck("#crosshair")
    assert page.color_at(OTHER, AXIAL, 0, -5) == pytest.approx([255 * (140 + 160) / 400] * 3, abs=1)
    edge = max((page.color_at(OTHER, PROJECTION, 4.5 + at / 20, 0) for at in range(-2, 3)), key=np.ptp)
    assert edge == pytest.approx([255, 176, 32], abs=60)
    assert page.color_at(OTHER, PROJECTION, 0, 9) == [255, 40, 200]
    page.check("[value=bone]")
    assert page.settled().color_at(OTHER, AXIAL, 6, 6) == pytest.approx([255 * (600 + 500) / 2000] * 3, abs=1)
    page.check("[value=difference]")
    assert page.settled().value_at(OTHER, AXIAL, 6, 6) == 100
    assert page.value_at(OTHER, PROJECTION, 0, 0) == 0.1
    assert page.reading(OTHER, AXIAL) == "not scored"
    ends = page.locator("#windows span:last-child").all_inner_texts()
    assert ends == ["200 HU", "0.15 line integral", "1500 HU", "1.1 line integral"]
    page.check("[value=uncertainty]")
    assert page.settled().value_at(OTHER, PROJECTION, 0, 0) == page.value_at(OTHER, AXIAL, 0, 0) == 0.01
    expect(page.locator(".row-name").first).to_contain_text("predicts no uncertainty")


def test_any_window_by_numbers_or_by_dragging(page):
    page.uncheck("#crosshair")
    level, width = (page.get_by_label(f"Slices: {name}") for name in ("level", "width"))
    level.fill("50")
    width.fill("80")
    assert page.color_at(SLOW, AXIAL, 0, -5) == pytest.approx([255 * (60 - 10) / 80] * 3, abs=1)
    drag(page, page.canvas(SLOW, AXIAL), 0, 50, "right")
    assert (float(level.input_value()), float(width.input_value())) == (70, 80)
    page.click("[value=soft]")
    expect(level).to_have_value("40")


def test_the_keys_move_the_crosshair_and_zoom_follows_it(page):
    page.uncheck("#crosshair")
    page.canvas(SLOW, CORONAL).focus()
    for key in ("Shift+ArrowRight", "ArrowUp", "PageUp", *"+++"):
        page.keyboard.press(key)
    assert page.places()[:3] == ["z = 7.0 mm", "y = -5.0 mm", "x = 5.0 mm"]
    assert page.reading(SLOW, CORONAL) == "520 HU"
    # At 1.95 times, the bone ends 2.5 voxels or 4.9 mm to the left of the crosshair, which is in the middle.
    assert [page.value_at(TWIN, AXIAL, right_mm, 0) for right_mm in (-5.5, -4, 0)] == [40, 500, 500]
    page.keyboard.down("Shift")
    drag(page, page.canvas(TWIN, AXIAL), page.spot(7, 0)["x"] - page.spot(0, 0)["x"], 0)
    page.keyboard.up("Shift")
    assert [page.value_at(TWIN, AXIAL, right_mm, 0) for right_mm in (0, 3)] == [40, 500]
    assert page.places()[2] == "x = 5.0 mm"


def test_the_saved_picture_is_what_is_shown(page):
    page.uncheck("#crosshair")
    with page.expect_download() as download:
        page.click("#save")
    picture, box = Image.open(download.value.path()).convert("RGB"), page.canvas(SLOW, AXIAL).bounding_box()
    assert picture.width > 4 * box["width"] and picture.height > 3 * box["height"]
    assert list(picture.getpixel((box["width"] // 2, box["height"] // 2 + 24))) == page.color_at(SLOW, AXIAL, 0, 0)


def test_going_back_shows_the_same_case(page, study):
    page.select_option("#case", index=1)
    page.check("[value=difference]")
    page.goto("about:blank")
    page.go_back()
    expect(page.settled().locator("#case")).to_have_value(f"{study.name} (hardest)")
    assert page.value_at(SLOW, AXIAL, 0, 0) == 10
    assert page.color_at(SLOW, AXIAL, 0, -5) != [0] * 3


def test_a_large_study_keeps_its_cases_beside_the_page(open_page, tmp_path):
    twin = mp.Volume(np.full((31, 31, 31), 40), 1)
    volumes = [np.random.default_rng(at).normal(40, 10 + at, twin.shape).astype(np.float32) for at in range(8)]
    path = report_of(tmp_path, volumes, twin, 0 * twin.hu, largest_mb=0.15, cases=["case2"])
    assert 0.11e6 < path.stat().st_size <= 0.15e6
    page = open_page(path).settled()
    expect(page.locator(".row-name").first).to_contain_text("Error in the body")
    for at in (2, 0, 7, 0):
        page.select_option("#case", index=at)
        assert page.settled().reading(0, AXIAL) == f"{volumes[at][15, 15, 15]:.0f} HU"

    shutil.rmtree(tmp_path / "report-cases")
    page.select_option("#case", index=1)
    expect(page.locator("#status")).to_contain_text("needs the file report-cases/2.js")
    assert page.locator("canvas").count() == 0
    page.select_option("#case", index=2)
    assert page.settled().reading(0, AXIAL) == f"{volumes[2][15, 15, 15]:.0f} HU"


def test_fewer_slices_still_hold_all_the_metal(open_page, tmp_path):
    twin, metal = mp.Volume(np.full((60, 9, 9), 40), 1), np.zeros((60, 9, 9))
    metal[10:40, 4, 4] = 1
    page = open_page(report_of(tmp_path, [twin.hu], twin, metal, {"slices": 2})).settled()
    for index, place in ((0, "z = -22.5 mm"), (35, "z = 12.5 mm")):
        page.move_to(index)
        assert page.places()[0] == place
