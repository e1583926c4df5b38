import base64
import io
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import marpipe as mp
from marpipe.core.results import Timing

GEOMETRY = mp.circular_geometry(views=8, rows=3, columns=6, pixel_mm=2)
SCAN = mp.Projections(np.arange(144).reshape(8, 3, 6) / 50, GEOMETRY, notes=["<script>a & b</script>"])
TRACE = mp.Trace(SCAN.values > 2.15, GEOMETRY)


def pictures(item):
    encoded = re.findall(r'base64,([^"]+)', item._repr_html_())
    return [np.array(Image.open(io.BytesIO(base64.b64decode(text)))) for text in encoded]


@pytest.mark.parametrize(
    ("item", "text"),
    [
        (mp.Volume([[[-1000, 3071.2]]], 0.5), "1 x 1 x 2 voxels of 0.5 x 0.5 x 0.5 mm), -1000 to 3071 HU, on cpu"),
        (SCAN, "8 views of 3 x 6 pixels), line integrals of 0 to 2.86"),
        (TRACE, "25.0% metal"),
        (GEOMETRY, "8 views of 3 x 6 pixels"),
    ],
)
def test_data_print_their_size_and_range(item, text):
    assert text in repr(item)
    assert text in item._repr_html_()


def test_a_score_prints_with_its_unit():
    scores = [mp.Score("limb", "rmse", 16.9312, "HU"), mp.Score("limb", "ssim", 0.5, "1")]
    assert repr(scores) == "[Score(rmse in limb: 16.93 HU), Score(ssim in limb: 0.5)]"


def test_slices_have_their_true_proportions_with_the_front_and_the_head_up():
    hu = np.zeros((4, 20, 10))
    hu[-1], hu[:, :5] = 1000, 1000
    axial, coronal, sagittal = pictures(mp.Volume(hu, (10, 1, 1)))
    assert (axial.shape, coronal.shape, sagittal.shape) == ((110, 55), (220, 55), (220, 110))
    assert (axial[0, 0], axial[-1, 0], coronal[0, 0], coronal[-1, 0]) == (255, 0, 255, 0)


def test_an_empty_trace_is_black():
    assert not np.any(pictures(mp.Trace(SCAN.values < 0, GEOMETRY)))


def test_a_simulation_lists_its_fields_and_keeps_notes_as_text():
    simulation = mp.Simulation(SCAN, SCAN, SCAN, TRACE, mp.Implants())
    assert repr(simulation).splitlines()[::4] == ["Simulation", f"  trace     {TRACE}"]
    assert len(pictures(simulation)) == 12
    assert "<script>" not in simulation._repr_html_()
    assert "&lt;script&gt;a &amp; b" in simulation._repr_html_()


def test_a_run_names_its_variants_and_failures_as_text():
    timings = tuple(Timing("knee", variant, "filled", "fill", 1, False) for variant in ("linear", "<b>"))
    run = mp.RunInfo("study", "", Path("runs"), "cpu", {"seed": 3}, timings, failures={"a": "ct", "<i>": "scan"})
    assert repr(run).splitlines()[4:] == [
        "  parameters  seed=3",
        "  cases       1",
        "  variants    linear, <b>",
        "  failures    a, in the step ct",
        "              <i>, in the step scan",
    ]
    assert "linear, &lt;b&gt;" in run._repr_html_()
    assert "&lt;i&gt;, in the step scan" in run._repr_html_()
