"""The report in a real browser."""

import json
import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from playwright.sync_api import expect, sync_playwright

import marpipe as mp
from marpipe.core.results import Outcome, RunInfo, Timing

NAME = '</script><img src=x onerror="document.title=1">{{ 1 }} Müller'
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
AXIAL, CORONAL, SAGITTAL, PROJECTION = range(4)
SIDE = 21  # voxels of 1 mm, so that voxel i lies at i - 10 mm
GEOMETRY = mp.Geometry.circular(
    views=4, source_to_isocenter_mm=600, source_to_detector_mm=1200, rows=SIDE, columns=SIDE, pixel_mm=2
)


def run_in(folder, timings=()):
    return RunInfo("trial", "", folder, "cpu", {}, tuple(timings))


def variant_in_case(offset_hu, uncertainty):
    """Tissue of 40 HU, bone of 500 HU in the corner towards head, front and +x, and one voxel of metal."""
    z, y, x = np.indices((SIDE,) * 3) - 10
    twin = mp.Volume(np.where((z > 2) & (y < -2) & (x > 2), 500, 40), 1)
    metal = twin.with_hu((z == 6) & (y == -6) & (x == -5))
    regions = mp.scoring_regions(twin, metal)
    volume = twin.with_hu(twin.hu + offset_hu)
    restored = twin.with_hu(volume.hu + 2000 * metal.hu)
    _, rows, columns = np.indices(GEOMETRY.shape) - 10
    found = mp.Trace((abs(rows) <= 4) & (abs(columns) <= 4), GEOMETRY)
    true = mp.Trace(rows >= 8, GEOMETRY)
    clean = mp.Projections(np.ones(GEOMETRY.shape), GEOMETRY)
    spread = uncertainty and torch.full(GEOMETRY.shape, uncertainty)
    filled = mp.Projections(clean.values + 0.1 * found.mask, GEOMETRY, uncertainty=spread)
    sections = mp.cut_sections(volume, twin, regions, restored, filled, clean, found, true)
    return mp.score_volume(volume, twin, regions, restored), sections


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    plan = [("first", "slow", 20, None), ("first", NAME, 100, 0.01), (NAME, "slow", -20, None), (NAME, NAME, -60, 0.01)]
    results = [(case, variant, variant_in_case(*settings)) for case, variant, *settings in plan]
    scores, sections = ([Outcome(*names, parts[at], {"patient": 1}) for *names, parts in results] for at in (0, 1))
    timings = (Timing(case, name, "filled", "", 10 if name == "slow" else 1, False) for case, name, *_ in plan)
    run = run_in(tmp_path_factory.mktemp("report"), timings)
    return mp.write_report(run, mp.rank_variants(scores, run), sections=sections, cases=["first"])


@pytest.fixture(scope="module")
def tab():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield browser.new_page(offline=True, viewport={"width": 1100, "height": 1100})


@pytest.fixture
def page(tab, report):
    errors, requests = [], []
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto(report.as_uri())
    tab.wait_for_selector("canvas")
    yield tab
    assert not errors
    assert all(url.startswith(("file:", "data:")) for url in requests)


def pane(page, row, plane):
    return page.locator(".pane").nth(4 * row + plane)


def spot(canvas, right_mm, up_mm):
    box = canvas.bounding_box()
    per_mm = box["height"] / SIDE
    return {"x": box["width"] / 2 + right_mm * per_mm, "y": box["height"] / 2 - up_mm * per_mm}


def value_at(page, row, plane, right_mm, up_mm):
    canvas = pane(page, row, plane).locator("canvas")
    canvas.hover(position=spot(canvas, right_mm, up_mm), force=True)
    return float(pane(page, row, plane).locator("output").inner_text().split()[0])


def color_at(page, row, plane, right_mm, up_mm):
    canvas = pane(page, row, plane).locator("canvas")
    read = "(canvas, {x, y}) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data].slice(0, 3)"
    return canvas.evaluate(read, spot(canvas, right_mm, up_mm))


def places(page):
    return page.locator("#planes output").all_inner_texts()


def test_the_planes_open_on_the_metal_and_are_linked(page):
    assert places(page) == ["z = 6.0 mm", "y = -6.0 mm", "x = -5.0 mm", "view 0"]
    assert value_at(page, 0, AXIAL, -5, 6) == pytest.approx(2060, rel=0.02)
    page.uncheck("#metal")
    assert value_at(page, 0, AXIAL, -5, 6) == pytest.approx(60, abs=4)

    canvas = pane(page, 0, AXIAL).locator("canvas")
    canvas.click(position=spot(canvas, 7, 5))
    page.keyboard.press("ArrowDown")
    assert places(page)[:3] == ["z = 5.0 mm", "y = -5.0 mm", "x = 7.0 mm"]
    for plane, right_mm in ((AXIAL, 6), (CORONAL, 6), (SAGITTAL, -6)):
        assert value_at(page, 2, plane, right_mm, 7) == pytest.approx(500, rel=0.02)
        assert color_at(page, 2, plane, right_mm, 7) == [255] * 3
        assert color_at(page, 2, plane, -right_mm, 7) == color_at(page, 2, plane, right_mm, -7) != [255] * 3
    # View 0 looks along x, so the crosshair's y of -5 mm is 5 pixels to the left.
    red, _, blue = max((color_at(page, 2, PROJECTION, -5 + at / 20, -8) for at in range(-4, 5)), key=np.ptp)
    assert blue > red + 50


def test_windows_differences_trace_and_uncertainty(page):
    page.uncheck("#crosshair")
    assert color_at(page, 1, AXIAL, 0, -5) == pytest.approx([255 * (140 + 160) / 400] * 3, abs=3)
    assert color_at(page, 1, PROJECTION, 4, 0) == pytest.approx([255, 176, 32], abs=25)
    assert color_at(page, 1, PROJECTION, 0, 9) == [255, 40, 200]
    page.check("[value=bone]")
    assert color_at(page, 1, AXIAL, 6, 6) == pytest.approx([255 * (600 + 500) / 2000] * 3, abs=3)
    page.check("[value=difference]")
    assert value_at(page, 1, AXIAL, 6, 6) == pytest.approx(100, abs=3)
    assert value_at(page, 1, PROJECTION, 0, 0) == pytest.approx(0.1, abs=0.004)
    page.check("[value=uncertainty]")
    assert value_at(page, 1, PROJECTION, 0, 0) == value_at(page, 1, AXIAL, 0, 0) == 0.01
    expect(page.locator(".row-name").first).to_contain_text("predicts no uncertainty")


def test_names_stay_text_and_cases_switch(page):
    assert page.locator(".table").first.locator("tbody th").all_text_contents() == ["slow", NAME]
    marks = page.locator(".chart").first.locator(".mark")
    assert marks.locator("text").all_text_contents() == [NAME, "slow"]
    fast, slow = (circle.bounding_box() for circle in marks.locator("circle").all())
    assert fast["x"] < slow["x"] and fast["y"] < slow["y"]
    page.select_option("#case", index=1)
    expect(page.locator(".row-name").nth(1)).to_have_text(f"{NAME}Error near metal 60.0 HU")
    assert value_at(page, 1, AXIAL, 0, 0) == pytest.approx(-20, abs=4)
    assert page.locator("img").count() == 0 and page.title() == "trial · marpipe"


def test_a_cohort_keeps_every_case_within_the_size(tab, tmp_path):
    random = np.random.default_rng(0)
    twin = mp.Volume(np.full((41, 41, 41), 40), 1)
    regions = mp.scoring_regions(twin, twin.with_hu(0 * twin.hu))
    noisy = mp.cut_sections(twin.with_hu(random.normal(140, 10, twin.shape)), twin, regions, slices=12)
    sections = [Outcome(f"{at}", f"{of}", replace(noisy, rmse_hu=at)) for at in range(24) for of in range(7)]
    path = mp.write_report(run_in(tmp_path), sections=sections, largest_mb=0.6)
    assert 0.5e6 < path.stat().st_size <= 0.6e6
    scenes = json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text("utf-8"))[1])["scenes"]
    assert len(scenes) == 24 and min(len(scene["packets"]) for scene in scenes) >= 2
    assert [scene["name"] for scene in scenes if scene["stacks"][0]["binning"] == 1] == ["11", "23"]

    tab.goto(path.as_uri())
    tab.select_option("#case", "0")
    expect(tab.locator("#kept")).to_contain_text("averaged over 2 x 2")
    assert value_at(tab, 0, AXIAL, 9, -9) == pytest.approx(140, abs=20)
