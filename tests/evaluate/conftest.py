"""A real browser, and a small study whose every value is known."""

import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import marpipe as mp
from marpipe.core.results import Outcome, RunInfo, Timing

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
NAME = '</script><img src=x onerror="document.title=1">{{ 1 }} Müller'
SIDE = 21  # voxels of 1 mm, so that voxel i lies at i - 10 mm
GEOMETRY = mp.Geometry.circular(
    views=4, source_to_isocenter_mm=600, source_to_detector_mm=1200, rows=SIDE, columns=SIDE, pixel_mm=2
)


class Page:
    """A report that is open in the browser. Panes are counted by row and plane, and places in mm from their middle."""

    def __init__(self, tab):
        self.tab = tab

    def __getattr__(self, name):
        return getattr(self.tab, name)

    def settled(self):
        self.tab.wait_for_selector("#viewer:has(#status:empty) canvas")
        return self

    def canvas(self, row, plane):
        return self.tab.locator("#rows .panes").nth(row).locator("canvas").nth(plane)

    def reading(self, row, plane):
        return self.tab.locator("#rows .panes").nth(row).locator("output").nth(plane).inner_text()

    def places(self):
        return self.tab.locator("#planes output").all_inner_texts()

    def spot(self, right_mm, up_mm):
        box = self.canvas(0, 0).bounding_box()
        per_mm = box["height"] / SIDE
        return {"x": box["width"] / 2 + right_mm * per_mm, "y": box["height"] / 2 - up_mm * per_mm}

    def value_at(self, row, plane, right_mm, up_mm):
        self.canvas(row, plane).hover(position=self.spot(right_mm, up_mm), force=True)
        return float(self.reading(row, plane).split()[0])

    def color_at(self, row, plane, right_mm, up_mm):
        read = "(canvas, {x, y}) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data].slice(0, 3)"
        return self.canvas(row, plane).evaluate(read, self.spot(right_mm, up_mm))

    def move_to(self, *position):
        for slider, index in zip(self.tab.locator("#planes input").all(), position, strict=False):
            slider.fill(str(index))


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def open_page(browser):
    """Opens a file, offline. No script may fail, and nothing but files may be asked for."""
    errors, requests = [], []
    permissions = ["clipboard-read", "clipboard-write"]
    tab = browser.new_page(offline=True, viewport={"width": 1100, "height": 1100}, permissions=permissions)
    tab.set_default_timeout(15_000)
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("request", lambda request: requests.append(request.url))

    def opened(path):
        tab.goto(path.as_uri())
        return Page(tab)

    yield opened
    tab.close()
    assert not errors
    assert all(url.startswith(("file:", "data:")) for url in requests)


def variant_in_case(offset_hu, uncertainty):
    """Tissue of 40 HU, bone of 500 HU in the corner towards head, front and +x, and one voxel of metal."""
    z, y, x = np.indices((SIDE,) * 3) - 10
    twin = mp.Volume(np.where((z > 2) & (y < -2) & (x > 2), 500, 40), 1)
    metal = twin.with_hu((z == 6) & (y == -6) & (x == -5))
    regions = mp.scoring_regions(twin, metal)
    volume = twin.with_hu(twin.hu + offset_hu)
    restored = twin.with_hu(volume.hu + 17_391 * metal.hu)
    _, rows, columns = np.indices(GEOMETRY.shape) - 10
    found = mp.Trace((abs(rows) <= 4) & (abs(columns) <= 4), GEOMETRY)
    true = mp.Trace(rows >= 8, GEOMETRY)
    clean = mp.Projections(np.ones(GEOMETRY.shape), GEOMETRY)
    spread = uncertainty and torch.full(GEOMETRY.shape, uncertainty)
    filled = mp.Projections(clean.values + 0.1 * found.mask, GEOMETRY, uncertainty=spread)
    sections = mp.cut_sections(volume, twin, regions, restored, filled, clean, found, true)
    return mp.score_volume(volume, twin, regions, restored), sections


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """Two variants in two cases, one of each with a hostile `name`. A third case failed."""
    plan = [("first", "slow", 20, None), ("first", NAME, 100, 0.01), (NAME, "slow", -30, None), (NAME, NAME, -60, 0.01)]
    results = [(case, variant, variant_in_case(*settings)) for case, variant, *settings in plan]
    scores, sections = ([Outcome(*names, parts[at], {"patient": 1}) for *names, parts in results] for at in (0, 1))
    steps = {"slow": ("inpaint_biharmonic", 10), NAME: ("inpaint_linear", 1)}
    timings = tuple(Timing(case, variant, "filled", *steps[variant], False) for case, variant, *_ in plan)
    run = RunInfo("trial", "", tmp_path_factory.mktemp("study"), "cpu", {}, timings, failures={"third": "measured"})
    report = mp.write_report(run, mp.rank_variants(scores, run), sections=sections, cases=["first"])
    return SimpleNamespace(run=run, report=report, name=NAME, geometry=GEOMETRY)
