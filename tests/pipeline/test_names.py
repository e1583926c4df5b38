"""What is shared names no input, and the record holds the key."""

import json
from pathlib import Path

import numpy as np
import pytest

import marpipe as mp
from marpipe.core.results import Outcome
from marpipe.evaluate.outcomes import shown_values
from marpipe.training.pack import read_pack

STUDY = """
parameters: {ct: null, name: null, label: null}
steps:
  knee: {stage: load, path: $ct}
  other: {stage: load, path: cts/$name}
  x: {stage: echo, value: $label}
  saved: {stage: save, x: 1, path: $out/x.txt}
summary:
  metrics: {stage: write_metrics, scores: [], run: $run}
  report: {stage: write_report, run: $run}
  pairs: {stage: index_pairs, pairs: $saved, run: $run}
"""


@pytest.fixture(autouse=True)
def patients(write):
    for name in ("cts/Doe.nii", "cts/Smith.nii", "Smith", "4471123"):
        write("a knee", name)


@pytest.mark.parametrize(
    ("axis", "key"),
    [
        ("cases: {ct: cts/*.nii}", {"ct-1": "cts/Doe.nii", "ct-2": "cts/Smith.nii"}),
        ("cases: {ct: [null, Smith, 4471123]}", {"ct-1": "Smith", "ct-2": "4471123"}),
        ("cases: {name: [Smith.nii]}", {"name-1": "Smith.nii"}),
        ("sweep: {ct: [cts/Smith.nii, cts/Doe.nii]}", {"ct-1": "cts/Smith.nii", "ct-2": "cts/Doe.nii"}),
    ],
)
def test_only_the_record_names_a_file(write, axis, key):
    out = mp.run(write(STUDY + axis)).out
    assert json.loads((out / "run.json").read_text())["names"] == key
    shared = " ".join(f"{file} {file.read_text()}" for file in out.rglob("*.*") if file.name != "run.json")
    assert [name for name in key if name in shared] == list(key)
    assert not [name for name in ("Doe", "Smith", "4471123") if name in shared]
    assert json.loads((mp.run(out / "run.json", "again").out / "run.json").read_text())["names"] == key


def test_names_that_the_user_chose_stay(write):
    write("case,ct\nleft,cts/Smith.nii", "cases.csv")
    assert mp.check(write(STUDY + "cases: [cases.csv, {label: [steel]}]")).cases == ["left/label=steel"]


def test_keep_names_names_cases_after_their_files(write, marpipe):
    write(STUDY + "cases: [{ct: cts/S*.nii}, {name: [Doe.nii]}]")
    assert marpipe("run study.yaml --keep-names --out here")[0] == 0
    assert Path("here/Smith/name=Doe.nii/x.txt").exists()


def test_a_path_with_the_case_finds_a_file_under_either_name(write):
    write("by number", "theirs/ct-1.txt"), write("by name", "theirs/Smith.txt")
    study = """
    parameters: {ct: null}
    steps: {theirs: {stage: load, path: theirs/$case.txt}}
    cases: {ct: cts/*.nii}
    summary: {found: {stage: echo, value: $theirs}}
    """
    found = mp.run(write(study)).summary["found"]
    assert [(outcome.case, outcome.value) for outcome in found] == [("ct-1", "by number"), ("ct-2", "by name")]


def test_tables_number_the_files_among_a_parameters_values():
    outcomes = [Outcome("a", "b", 0, {"scan": name, "kv": 70}) for name in ("Doe.nii", "x/Smith", "Doe.nii")]
    assert shown_values(outcomes, "scan", "show") == ["file 1", "file 2", "file 1"]
    assert shown_values(outcomes, "kv", "show") == ["70"] * 3


@pytest.fixture
def scans():
    geometry = mp.read_geometry("paper").select([0, 1]).window(range(4), range(4))
    for name in ("Doe", "Smith"):
        mp.write_projections(mp.Projections(np.ones(geometry.shape), geometry), f"scans/{name}.npz")
    return "scans"


def names(pack):
    return [entry.name for entry in read_pack(pack)]


def test_a_pack_has_its_files_names_only_beside_its_own_key(scans, capsys):
    pack = mp.make_pack(scans, "a.npz")
    assert "Smith" not in np.load(pack)["index"].item()
    assert names(pack) == ["Doe", "Smith"]
    assert names(pack.rename("shared.npz")) == ["file-1", "file-2"]
    assert "Each file now counts as one patient" in capsys.readouterr().err
    assert names(mp.make_pack("scans/Smith.npz", "b.npz").rename(pack)) == ["file-1"]


def test_a_pack_keeps_names_if_asked(scans):
    assert names(mp.make_pack(scans, "a.npz", keep_names=True).rename("shared.npz")) == ["Doe", "Smith"]


def test_a_pack_never_replaces_its_source(scans):
    with pytest.raises(mp.MarpipeError, match="would replace an input"):
        mp.make_pack(scans, "scans/Doe.npz", overwrite=True)
