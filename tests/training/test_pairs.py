import csv
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import marpipe as mp
from marpipe.pipeline.plugins import unload_plugins

EXAMPLE = Path(__file__).parents[2] / "examples" / "dual_domain.py"
GEOMETRY = mp.circular_geometry(views=16, rows=10, columns=32, pixel_mm=9)


@pytest.fixture
def cts(tmp_path):
    """Two CTs each of two patients. Anna's soft tissue has 200 HU less than Bert's."""
    _, y, x = np.meshgrid(*mp.Grid((40, 44, 44), 3).axes_mm(), indexing="ij")
    for name, hu in ("anna_1", -140), ("anna_2", -140), ("bert_1", 60), ("bert_2", 60):
        limb = np.select([np.hypot(x, y) < 18, np.hypot(x, y) < 55], [900, hu], -1000)
        mp.write_volume(mp.Volume(limb, 3), tmp_path / f"{name}.nii")
    return tmp_path


def test_pairs_are_split_by_patient_and_the_same_in_a_worker(cts):
    ideal = {"photons": None, "scatter": 0, "glare": 0, "lag": 0, "blur_mm": 0, "polychromatic": False, "motion_mm": 0}
    settings = {"count": 2, "patient_pattern": "[a-z]+", "validation": ["bert"], "anatomy_mm": 3, "physics": ideal}
    training, held_out = (mp.SimulatedPairs(GEOMETRY, cts, split=s, **settings) for s in ("training", "validation"))
    assert (training.names, held_out.names) == (["anna_1", "anna_2"], ["bert_1", "bert_2"])
    with mp.use_device("cpu"):
        (batch,), last, other = DataLoader(training, batch_size=2, num_workers=1), training[-1], held_out[0]
        twin = mp.fdk(mp.Projections(last["twin"], GEOMETRY)).hu
    for name, tensor in last.items():
        torch.testing.assert_close(batch[name][1].float(), tensor.float(), rtol=1e-4, atol=0.1)
    assert not torch.equal(*batch["scan"])
    assert torch.equal(last["trace"], last["scan"] - last["twin"] > 0.05)
    torch.testing.assert_close(last["truth"], twin, rtol=0, atol=0.1)
    assert (last["uncorrected"] - last["truth"]).flatten()[last["metal"].argmax()] > 500
    tissue_hu = [item["truth"][item["truth"].abs() < 400].median() for item in (last, other)]
    assert tissue_hu[0] < -70 < tissue_hu[1]
    with pytest.raises(IndexError):
        training[2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": "test"}, "'training' or 'validation'"),
        ({"count": 0}, "greater than 0"),
        ({"validation": ["carl"]}, "no patient 'carl'"),
        ({"patient_pattern": "("}, "no regular expression"),
    ],
)
def test_wrong_settings_are_refused(cts, settings, message):
    with pytest.raises(mp.MarpipeError, match=message):
        mp.SimulatedPairs(GEOMETRY, cts, **settings)


def test_the_example_learns_through_fdk_and_enters_the_comparison(tmp_path):
    assert len(EXAMPLE.read_text(encoding="utf-8").splitlines()) < 60
    weights, options = tmp_path / "weights.pt", ["--pairs", "1", "--epochs", "8", "--columns", "48"]
    done = subprocess.run([sys.executable, EXAMPLE, weights, *options], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    losses = [float(loss) for loss in re.findall(r"([\d.]+) HU", done.stdout)]
    assert losses[-1] < losses[0]
    assert torch.load(weights)["views.2.weight"].any()  # it starts at zero, and only the volume has a loss
    small = {"weights": str(weights), "views": 31, "rows": 12, "columns": 48, "pixel_mm": 6.2, "anatomy_mm": 3}
    try:
        pipeline, variants = EXAMPLE.with_suffix(".yaml"), ["linear", "dual_domain"]
        result = mp.run(pipeline, tmp_path / "run", parameters=small, variants=variants, plugins=[EXAMPLE])
    finally:
        unload_plugins()
    with (result.out / "metrics.csv").open(encoding="utf-8") as file:
        figures = {(row["variant"], row["region"], row["metric"]): float(row["value"]) for row in csv.DictReader(file)}
    # Eight steps move the network off its start, the linear fill, but not far.
    assert 0 < abs(figures["dual_domain", "limb", "rmse"] / figures["linear", "limb", "rmse"] - 1) < 0.1
