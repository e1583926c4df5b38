import subprocess
import sys
from pathlib import Path

import pytest
import torch

import marpipe as mp

STUDY = """
parameters: {value: 1}
steps:
  x: {stage: number, value: $value}
  saved: {stage: save, x: $x, path: $out/x.txt}
variants: {a: {}, b: {}, c: {}}
"""


@pytest.fixture(autouse=True)
def _study_file(write):
    write(STUDY)


def test_run_takes_parameters_variants_and_a_folder(marpipe):
    status, out, err = marpipe("run study.yaml --set value=1e5 --variants a,c --out here --device cpu")
    assert (status, out) == (0, "Done. The results are in here\n")
    assert "[1/3] x (number)" in err
    assert {file.parent.name: file.read_text() for file in Path("here").glob("*/x.txt")} == dict.fromkeys(
        "ac", "100000.0"
    )


def test_check_counts_the_work_and_does_none(marpipe, calls):
    assert marpipe("check study.yaml")[:2] == (0, "study.yaml is valid: 1 case(s), 3 variant(s), 4 step(s).\n")
    assert not calls


def test_stages_lists_and_describes(marpipe):
    assert "Read a scanner" in marpipe("stages")[1]
    description = marpipe("stages thin_geometry")[1]
    assert "Data\n  geometry: Geometry\n" in description
    assert "Settings\n  every_view: int = 1\n" in description


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run missing.yaml", "neither a file nor a pipeline"),
        ("run study.yaml --set value", "NAME=VALUE"),
        ("run study.yaml --set valeu=2", "Did you mean 'value'"),
        ("run study.yaml --device tpu", "Unknown device"),
        (f"run study.yaml --device cuda:{torch.cuda.device_count()}", "GPU"),
        ("run study.yaml --out .", "not empty"),
        ("run study.yaml --workers 0", "at least 1"),
        ("run study.yaml --workers 2 --scheduler there", "one of the two"),
        ("run study.yaml --plugin study.yaml", "no Python file"),
        ("run study.yaml --cases gone.csv", "Cannot read the cases"),
        ("data fetch knee_sts47", "Did you mean 'knee_sts047'"),
        ("init study.yaml", "exists"),
        ("check study.yaml --set value=x", "valid number"),
        ("stages read_geomtry", "Did you mean 'read_geometry'"),
    ],
)
def test_a_mistake_gives_status_2_and_one_line(marpipe, line, message):
    status, out, err = marpipe(line)
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert message in err


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "marpipe", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "Check a pipeline" in result.stdout
    assert "typer" in loaded
    assert not loaded & {"torch", "numpy", "pydantic", "rich"}


def test_check_takes_a_recipe(marpipe, write):
    assert marpipe("check mpn")[:2] == (0, "mpn is a valid recipe.\n")
    write("model: mpn\nshedule: {}", "recipe.yaml")
    status, _, err = marpipe("check recipe.yaml")
    assert status == 2
    assert "recipe.yaml:2: Unknown key 'shedule'. Did you mean 'schedule'?" in err


def test_a_cohort_shows_its_cases_and_not_its_quick_steps(marpipe):
    lines = marpipe("run study.yaml --cases value=[1,2] --device cpu")[2].splitlines()
    assert lines[1:] == ["Case 1 of 2, value=1, is done.", "Case 2 of 2, value=2, is done."]


def test_a_plan_and_a_result_print_briefly():
    assert repr(mp.check("study.yaml")) == "Plan(study: 1 case(s), 3 variant(s), 4 step(s))"
    printed = repr(mp.run("study.yaml", "here"))
    assert "a, b, c" in printed
    assert "Timing(" not in printed
