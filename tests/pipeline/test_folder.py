import json
from pathlib import Path

import pytest

import marpipe as mp
from marpipe.core.files import LOCK_SUFFIX
from marpipe.pipeline import runner

STUDY = """
parameters: {value: 1, ct: null}
steps:
  knee: {stage: load, path: $ct}
  x: {stage: number, value: $value}
  saved: {stage: save, x: $x, path: $out/x.txt}
cases: {left: {}}
variants: {a: {}, b: {value: 7}}
"""


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_text() for file in Path(folder).rglob("*.*")}


def test_each_branch_writes_into_its_own_folder(write):
    found = contents(mp.run(write(STUDY), out="here").out)
    record = json.loads(found.pop("run.json"))
    assert found == {"left/a/x.txt": "1.0", "left/b/x.txt": "7.0"}
    assert (record["format"], record["finished"]) == (1, True)
    key = record["pipeline"]["branches"][1]["steps"]["x"]
    assert record["pipeline"]["steps"][key] == {"stage": "number", "value": 7}


def test_the_same_resolved_pipeline_reuses_its_folder(write):
    Path("here").mkdir()
    mp.run(write(STUDY), out="here")
    Path("here/left/a/x.txt").write_text("stale")
    mp.run(write("# the same, written otherwise" + STUDY.replace("$value", "$value, "), "copy.yaml"), out="here")
    assert Path("here/left/a/x.txt").read_text() == "1.0"


def test_other_settings_need_overwrite_which_deletes_nothing(write):
    mp.run(write(STUDY), out="here")
    write("mine", "here/notes.txt")
    before = contents("here")
    with pytest.raises(mp.MarpipeError, match=r"other settings.*--overwrite"):
        mp.run(write(STUDY), out="here", parameters={"value": 2})
    assert contents("here") == before
    mp.run(write(STUDY), out="here", parameters={"value": 2}, overwrite=True)
    assert (contents("here")["left/a/x.txt"], contents("here")["notes.txt"]) == ("2.0", "mine")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("here/thesis.txt", "mine", "is not empty"),
        ("here/run.json", "[1]", "is not empty"),
        ("here/run.json", '{"format": 2}', "newer marpipe"),
        ("here", "a file", "not a folder"),
    ],
)
def test_a_place_that_is_not_the_runs_is_refused_before_any_work(write, calls, name, text, message):
    theirs = write(text, name)
    with pytest.raises(mp.MarpipeError, match=message):
        mp.run(write(STUDY), out="here")
    assert theirs.read_text() == text
    assert not calls


def test_the_default_folder_is_the_first_that_is_free_or_the_runs_own(write):
    folders = [mp.run(write(STUDY), parameters={"value": value}).out for value in (1, 2, 1)]
    assert folders == [Path("runs/study"), Path("runs/study-2"), Path("runs/study")]


def test_a_run_that_fails_before_it_writes_claims_no_folder(write):
    with pytest.raises(mp.MarpipeError, match="empty"):
        mp.run(write(STUDY), out="here", parameters={"ct": write("", "damaged.txt")})
    assert not Path("here").exists()


def test_a_file_outside_the_runs_folder_is_not_replaced(write):
    theirs = write("mine", "thesis.txt")
    with pytest.raises(mp.MarpipeError, match="exists"):
        mp.run(write("steps: {saved: {stage: save, x: 1, path: thesis.txt}}"))
    assert theirs.read_text() == "mine"


def test_the_same_file_by_another_path_is_the_same_pipeline(write):
    ct = write("a knee", "data/knee.txt")
    assert {mp.run(write(STUDY), parameters={"ct": path}).out for path in (ct, "data/../data/knee.txt")} == {
        Path("runs/study")
    }


def test_out_alone_is_a_folder_that_exists(write):
    mp.run(write("steps: {where: {stage: echo, value: $out}}\nvariants: {a: {}}"), out="here")
    assert Path("here/a").is_dir()


def test_using_the_runs_folder_does_not_let_a_step_replace_a_file_elsewhere(write):
    theirs = write("mine", "thesis.txt")
    with pytest.raises(mp.MarpipeError, match="exists"):
        mp.run(write("steps: {saved: {stage: save, x: $run.name, path: thesis.txt}}"))
    assert theirs.read_text() == "mine"


@pytest.mark.parametrize(
    ("victim", "more"),
    [
        ("ct.txt", "steps: {a: {stage: load, path: ct.txt}, b: {stage: save, x: $a, path: $out/ct.txt}}"),
        ("ct.txt", "steps: {a: {stage: load, path: $out/ct.txt}, b: {stage: save, x: $a, path: $out/ct.txt}}"),
        ("ct.txt", "steps: {a: {stage: load, path: ct.txt}, b: {stage: save, x: $a, path: ct.txt, overwrite: true}}"),
        ("ct.raw", "steps: {a: {stage: load, path: ct.raw}, b: {stage: save, x: $a, path: $out/ct.mhd}}"),
        ("run.json", "steps: {a: {stage: load, path: run.json}}"),
        ("study.yaml", "steps: {b: {stage: save, x: 1, path: $out/study.yaml}}"),
        ("metrics.csv", "cases: metrics.csv\nsummary: {m: {stage: write_metrics, scores: [], run: $run}}"),
    ],
)
def test_overwrite_never_replaces_an_input(write, calls, victim, more):
    write("value\n3", victim)
    write("parameters: {value: 1}\nsteps: {x: {stage: number, value: $value}}", "base.yaml")
    study = write(f"extends: base.yaml\n{more}")
    before = contents(".")
    with pytest.raises(mp.MarpipeError, match=f"{victim} would replace an input"):
        mp.run(study, out=".", overwrite=True)
    assert (contents("."), calls) == (before, [])


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_folder_is_locked_while_a_run_works(write, monkeypatch, overwrite):
    study, run_here, others = write(STUDY), runner.run_here, []

    def interrupted(*arguments):
        monkeypatch.setattr(runner, "run_here", run_here)
        with pytest.raises(mp.MarpipeError, match="Another run is writing"):
            mp.run(study, out="runs/study", parameters={"value": 2}, overwrite=overwrite)
        others.append(mp.run(study, parameters={"value": 2}, overwrite=overwrite).out)
        return run_here(*arguments)

    monkeypatch.setattr(runner, "run_here", interrupted)
    assert contents(mp.run(study).out)["left/a/x.txt"] == "1.0"
    assert others == [Path("runs/study-2")]


def test_the_lock_of_a_killed_run_holds_nothing(write):
    stale = write("", f"here/{LOCK_SUFFIX}")
    mp.run(write(STUDY), out="here")
    assert not stale.exists()
