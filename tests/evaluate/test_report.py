import base64
import csv
import io
import re
from dataclasses import replace
from html import escape

import numpy as np
import pytest
from PIL import Image

import marpipe as mp
from marpipe.core.results import Outcome, RunInfo, Timing
from marpipe.evaluate.figures import Scale
from marpipe.evaluate.glossary import ERRORS, QUALITIES
from marpipe.evaluate.images import image_uri
from marpipe.evaluate.scores import Score

NAME = '=SUM(1,2) <b>"Müller"</b> [red]'
GEOMETRY = mp.circular_geometry(views=2, rows=6, columns=8, pixel_mm=1)


@pytest.fixture
def run(tmp_path):
    timings = (Timing("default", NAME, "filled", "inpaint_linear", 1.5, False),)
    return RunInfo("trial", "A test.", tmp_path, "cpu", {"ct": "/data/Jane Doe.nii"}, timings)


@pytest.fixture
def scores():
    return [
        Outcome("default", "worse", [Score("limb", "rmse", 80, "HU"), Score("limb", "ssim", 0.9, "1", "2000 HU")]),
        Outcome("default", NAME, [Score("limb", "rmse", 20, "HU"), Score("limb", "ssim", -0.1, "1", "2000 HU")]),
    ]


def texts(table):
    return [[cell.text for cell in row] for row in table.rows]


def test_the_ranking_is_sorted_and_printed(scores, run, capsys):
    table, *_ = mp.rank_variants(scores, run)
    assert texts(table) == [[NAME, "20.0", "-0.100", "1.50"], ["worse", "80.0", "0.900", "-"]]
    assert [cell.best for cell in table.columns["SSIM"]] == [False, True]
    assert NAME in capsys.readouterr().out


def test_the_terminal_keeps_names_and_figures_whole_in_80_columns(run, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    paired = [(region, metric) for metric in ("rmse", "ssim", "bone_dice") for region in ("limb", "near_metal")]
    single = [("other", metric) for metric in ERRORS | QUALITIES if ("limb", metric) not in paired]
    figures = [Score(*key, 1234.5 if key[1] in ("rmse", "streak") else 0.5, "") for key in paired + single]
    run = replace(run, timings=(Timing("default", "uncorrected", "filled", "fdk", 1234.56, False),))
    tables = mp.rank_variants([Outcome("default", "uncorrected", figures)], run)[:2]
    printed = [line.split() for line in capsys.readouterr().out.splitlines() if "uncorrected" in line]
    assert printed == [texts(table)[0] for table in tables]


def test_the_csv_is_tidy_and_holds_no_formula(scores, run):
    with mp.write_metrics([scores[:1], scores[1:]], run).open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))
    assert rows[0] == ["case", "variant", "region", "metric", "value", "unit", "data_range", "value_range"]
    assert rows[-2:] == [
        ["default", f"'{NAME}", "limb", "ssim", "-0.1", "1", "2000 HU", "[-1, 1]"],
        ["default", f"'{NAME}", "filled", "seconds", "1.5", "s", "", "[0, inf)"],
    ]
    with pytest.raises(mp.MarpipeError, match="exists"):
        mp.write_metrics(scores, run)


def test_the_report_is_self_contained_and_keeps_names_as_text(scores, run):
    truth = mp.Projections(np.ones(GEOMETRY.shape), GEOMETRY)
    trace = mp.Trace(np.ones(GEOMETRY.shape), GEOMETRY)
    unsure = mp.Projections(truth.values, GEOMETRY, notes=["It chose the prior."], uncertainty=truth.values / 100)
    figures = [
        Outcome("default", variant, mp.picture_projections(filled, truth, trace))
        for variant, filled in (("worse", truth), (NAME, unsure))
    ]
    notes = [Outcome("default", "worse", mp.describe_setting(GEOMETRY, ct=run.parameters["ct"], steps=15))]
    page = mp.write_report(run, mp.rank_variants(scores, run), figures, notes).read_text(encoding="utf-8")

    assert "<b>" not in page and escape(NAME).replace("&quot;", "&#34;") in page
    assert "Jane" not in page
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert page.count("<img") == (2 + 2) + 2 + 2  # shared and filled views, differences, uncertainty
    for words in ("no medical device", "a real CT", "15 steps", "shrunk", "It chose the prior.", "Uncertainty"):
        assert words in page


def test_a_failed_case_is_named_everywhere(scores, run):
    run = replace(run, failures={"knee7": "measured"})
    assert "knee7" in mp.rank_variants(scores, run)[0].caption
    assert "knee7,,measured,failed,1," in mp.write_metrics(scores, run).read_text(encoding="utf-8")
    assert "knee7 failed in the step measured" in mp.write_report(run).read_text(encoding="utf-8")


def test_pictures_have_the_head_up_and_cut_through_the_metal():
    z, y, _ = np.indices((12, 10, 8))
    volume, metal = mp.Volume(100 * z + y, (2, 1, 1)), np.zeros(z.shape)
    metal[8, 3, 2:6] = metal[7:10, 3, 1] = metal[8, 2:5, 6] = 1
    regions = mp.scoring_regions(volume, volume.with_hu(metal))
    axial, _, coronal, difference = mp.picture_volume(volume, volume, regions)
    assert np.diff(axial.own[""][:, 0]).tolist() == [1] * 9 and abs(axial.own[""][0, 0] - 800) <= 100
    assert np.diff(coronal.own[""][:, 0]).tolist() == [-100] * 11 and coronal.aspect == pytest.approx(8 / 24)
    assert np.isnan(difference.own[""][11 - 8, 3])

    rising = mp.Projections(np.indices(GEOMETRY.shape)[1], GEOMETRY)
    nothing = mp.Trace(np.zeros(GEOMETRY.shape), GEOMETRY)
    assert mp.picture_trace(rising, nothing, nothing)[0].shared["measured"][:, 0].tolist() == [5, 4, 3, 2, 1, 0]
    with pytest.raises(mp.MarpipeError, match="no view 2"):
        mp.picture_projections(rising, rising, nothing, view=2)


def test_an_image_shows_its_stated_window():
    uri = image_uri(np.array([[-900, -100, 100, 300, 900, np.nan]]), Scale(-100, 300, "HU", marked_color="#ff0000"))
    image = Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))).convert("RGB")
    expected = [[0] * 3, [0] * 3, [128] * 3, [255] * 3, [255] * 3, [255, 0, 0]]
    assert np.asarray(image)[0] == pytest.approx(np.array(expected), abs=1)


def view_scores(mae, ratio):
    figures = {"mae": mae, "mae_ratio": ratio, "psnr": 40, "views": 30}
    return [Score("metal", metric, value, "") for metric, value in figures.items()]


def test_table_3_sets_the_papers_ratios_beside_ours():
    scores = [Outcome("a", "linear", view_scores(0.06, 1)), Outcome("a", "mpn", view_scores(0.03, 0.5))]
    ratios, *_ = mp.tabulate_masks(scores, published={"mpn": {"metal": 0.81}})
    assert [(cell.text, cell.aside) for cell in ratios.columns["metal"]] == [("1.000", ""), ("0.500", "0.81")]


def test_table_2_is_a_grid_with_seconds_a_view(tmp_path):
    grid = [{"steps": steps, "snr": snr} for steps in (10, 20) for snr in (0.2, 0.4)]
    scores = [Outcome("a", str(at), view_scores(0.01, at["snr"] / at["steps"]), at) for at in grid]
    timings = tuple(Timing("a", str(at), "filled", "inpaint_score_pc", 3 * at["steps"], False) for at in grid)
    run = RunInfo("sweep", "", tmp_path, "cpu", {}, timings)
    ratios, *_, seconds = mp.tabulate_sweep(scores, run, rows="snr", columns="steps")
    assert texts(ratios) == [["snr = 0.2", "0.020", "0.010"], ["snr = 0.4", "0.040", "0.020"]]
    assert texts(seconds)[0] == ["snr = 0.2", "1.000", "2.000"]
    with pytest.raises(mp.MarpipeError, match="Did you mean 'steps'"):
        mp.tabulate_sweep(scores, run, rows="snr", columns="step")
