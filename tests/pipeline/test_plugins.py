import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import marpipe as mp
from marpipe.pipeline.running.calls import copied

EXAMPLE = Path(__file__).parents[2] / "examples" / "marpipe-median"

TINY = """
parameters: {geometry: null}
steps:
  scan: {stage: read_projections, path: scan.npz}
  trace: {stage: circle_mask, geometry: $scan.geometry, diameter_pixels: [4, 6]}
  filled: {stage: inpaint_linear, scan: $scan, trace: $trace}
  scores: {stage: score_projections, filled: $filled, reference: $scan, trace: $trace}
variants: {mine: {filled: {stage: STAGE}}, linear: {}}
summary:
  ranking: {stage: rank_variants, scores: $scores, run: $run}
  metrics: {stage: write_metrics, scores: $scores, run: $run}
  report: {stage: write_report, run: $run, tables: $ranking}
"""


@pytest.fixture
def tiny(write):
    geometry = mp.read_geometry("paper").select([0, 1]).window(range(16), range(16))
    mp.write_projections(mp.Projections([[[1.0] * 16] * 16] * 2, geometry), "scan.npz")
    return lambda stage: write(TINY.replace("STAGE", stage))


def errors(folder):
    rows = csv.DictReader(Path(folder, "metrics.csv").read_text().splitlines())
    return {row["variant"]: float(row["value"]) for row in rows if row["metric"] == "mae"}


def test_the_installed_example_package_gets_a_row_in_the_report(tiny, process, tmp_path):
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--target", "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, EXAMPLE], check=True)
    tiny("inpaint_median")
    path = os.pathsep.join([str(tmp_path / "site"), *sys.path])
    finished = process("run study.yaml --out out --device cpu", PYTHONPATH=path)
    assert finished.returncode == 0, finished.stderr
    assert errors("out") == {"mine": 0, "linear": 0}
    assert '<th scope="row">mine</th>' in Path("out/report.html").read_text(encoding="utf-8")


def test_a_file_is_loaded_only_on_request_and_is_then_checked_and_described(study, marpipe):
    status, _, message = marpipe("check toy.yaml")
    assert status == 2
    assert "needs --plugin FILE" in message
    assert marpipe("check toy.yaml --plugin toys.py")[0] == 0
    assert "'gain' should be a valid number" in marpipe("check toy.yaml --plugin toys.py --set gain=high")[2]
    assert "Multiply by the gain" in marpipe("stages amplify --plugin toys.py")[1]
    assert '"const": "amplify"' in marpipe("schema --plugin toys.py")[1]


def test_a_stage_that_writes_into_its_input_spoils_no_other_variant(study, tiny, write):
    code = """
    import marpipe as mp

    @mp.stage
    def blank(scan, trace):
        scan.numpy()[trace.numpy()] = 0
        return scan
    """
    mp.run(tiny("blank"), "out", plugins=write(code, "careless.py"), device="cpu")
    assert errors("out") == {"mine": 1, "linear": 0}


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("mine.py", "def f(): ...", "defines no stage"),
        ("mine.py", "x = 1\nimport not_installed", "Line 3: ModuleNotFoundError"),
        ("mine.py", "def f(:", r"SyntaxError.*line 2"),
        ("mine.py", "@mp.stage\ndef fdk(): ...", "'fdk' is taken"),
        ("mine.py", "@mp.stage\ndef amplify(): ...", "'amplify' is taken"),
        ("json.py", "", "already has a module called 'json'"),
    ],
)
def test_a_faulty_plugin_gets_one_message(study, write, name, code, message):
    plugin = write(f"import marpipe as mp\n{code}", name)
    with pytest.raises(mp.MarpipeError, match=message):
        mp.check("toy.yaml", plugins=["toys.py", plugin])
    assert mp.check(write("steps: {a: {stage: fdk, scan: $b}, b: {stage: read_projections, path: x}}"))


def test_arrays_inside_results_and_lists_are_the_stages_own_too():
    geometry = mp.read_geometry("paper").select([0]).window(range(2), range(2))
    scan, trace = mp.Projections(np.ones(geometry.shape), geometry), mp.Trace(np.ones(geometry.shape), geometry)
    (own,) = copied([mp.Simulation(scan, scan, scan, trace, mp.Implants())])
    own.twin.values.zero_()
    own.trace.mask.zero_()
    assert (scan.values.sum(), trace.mask.sum(), own.scan.values.sum()) == (4, 4, 4)
