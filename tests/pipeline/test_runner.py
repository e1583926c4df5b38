from pathlib import Path

import pytest
import torch

import marpipe as mp
from marpipe.core.stage import STAGES
from marpipe.pipeline.plan import make_plan

STUDY = """
description: A toy.
parameters: {start: 1, by: 2, steps: 1}
steps:
  y: {stage: scale, x: $x, by: $by}
  x: {stage: number, value: $start}
variants:
  plain: {y: $x}
  scaled:
  shifted: {y: {stage: shift, steps: $steps}}
summary:
  rows: {stage: table, rows: $y, run: $run}
"""


def test_variants_share_their_common_steps(write, calls):
    result = mp.run(write(STUDY), parameters={"start": 5})
    assert result.summary["rows"] == {("default", "plain"): 5, ("default", "scaled"): 10, ("default", "shifted"): 6}
    assert calls == [("number", 5), ("scale", 5, 2), ("shift", 5, 1)]
    assert [(timing.variant, timing.step, timing.stage, timing.shared) for timing in result.timings] == [
        ("plain", "x", "number", True),
        ("scaled", "x", "number", True),
        ("scaled", "y", "scale", False),
        ("shifted", "x", "number", True),
        ("shifted", "y", "shift", False),
    ]
    assert (result.name, result.description, result.parameters["start"]) == ("study", "A toy.", 5)


def test_a_default_that_is_spelled_out_is_the_same_step(write, calls):
    mp.run(write("steps: {a: {stage: scale, x: 3}, b: {stage: scale, x: 3.0, by: 2, mode: fast}}"))
    assert calls == [("scale", 3, 2)]


def test_only_the_chosen_variants_run(write, calls):
    assert list(mp.run(write(STUDY), variants=["shifted"]).summary["rows"]) == [("default", "shifted")]
    assert [call[0] for call in calls] == ["number", "shift"]
    with pytest.raises(mp.MarpipeError, match="Did you mean 'shifted'"):
        mp.run(write(STUDY), variants=["shiftd"])


def test_tables_of_cases_are_crossed(write):
    study = write(STUDY + "cases: [{small: {start: 1}, large: {start: 10}}, {by: [2, 3]}]")
    rows = mp.run(study, variants=["scaled"]).summary["rows"]
    assert [(case, value) for (case, _), value in rows.items()] == [
        ("small/by=2", 2),
        ("small/by=3", 3),
        ("large/by=2", 20),
        ("large/by=3", 30),
    ]
    assert list(mp.run(study, variants=["scaled"], parameters={"by": 7}).summary["rows"].values()) == [7, 70]


def test_a_sweep_multiplies_only_the_variants_that_use_it(write):
    study = write(STUDY + "sweep: {by: [0.5, 4], steps: [10, 20]}")
    rows = {variant: value for (_, variant), value in mp.run(study).summary["rows"].items()}
    assert rows == {"plain": 1, "scaled/by=0.5": 0.5, "scaled/by=4": 4, "shifted/steps=10": 11, "shifted/steps=20": 21}
    pinned = mp.run(study, parameters={"steps": 3}, variants=["shifted"])
    assert pinned.summary["rows"] == {("default", "shifted/steps=3"): 4}


def test_outcomes_come_from_the_branches_that_have_the_step(write):
    study = """
    parameters: {k: 1}
    steps: {a: {stage: number}}
    variants:
      without: {a: null}
      with: {k: 4, extra: {stage: pair, x: $k}}
    summary:
      all: {stage: echo, value: [$a, $extra.number]}
      again: {stage: echo, value: $all}
    """
    (first,), (second,) = mp.run(write(study)).summary["again"]
    assert (first.variant, first.value) == ("with", 1)
    assert (second.variant, second.value, second.parameters) == ("with", 4, {"k": 4})


def test_references_work_in_lists_and_settings(write):
    study = """
    steps:
      a: {stage: pair, x: 3}
      b: {stage: scale, x: 2, by: $a.number}
      c: {stage: total, xs: [$a.number, $b, 1e2]}
    summary: {rows: {stage: table, rows: $c}}
    """
    assert mp.run(write(study)).summary["rows"] == {("default", "default"): 109}


def test_results_are_freed_after_their_last_use(write):
    study = """
    parameters: {x: 0}
    cases: {x: [1, 2, 3]}
    steps:
      made: {stage: pair, x: $x}
      during: {stage: count_blocks, block: $made.block}
      after: {stage: count_blocks, tag: $case}
    summary:
      during_counts: {stage: table, rows: $during}
      after_counts: {stage: table, rows: $after}
      numbers: {stage: table, rows: $made.number}
    """
    found = [list(rows.values()) for rows in mp.run(write(study)).summary.values()]
    assert found == [[1, 1, 1], [0, 0, 0], [1, 2, 3]]


@pytest.mark.parametrize(("device", "given", "expected"), [("cpu", {}, 12), ("cuda", {}, 1000), ("cpu", {"n": 5}, 5)])
def test_a_default_may_depend_on_the_device(write, device, given, expected):
    study = write("parameters: {n: {cpu: 12, cuda: 1000}}\nsteps: {a: {stage: shift, x: 0, steps: $n}}")
    (step,) = make_plan(study, given, None, device, find_inputs=False).steps.values()
    assert step.arguments["steps"] == expected


def test_a_file_extends_the_one_beside_it(write):
    write(STUDY, "lab/base.yaml")
    child = """
    extends: base.yaml
    parameters: {start: 3}
    steps: {y: {by: 10}}
    variants: {plain: false, mine: {y: {by: -1}}}
    """
    rows = mp.run(write(child, "lab/child.yaml")).summary["rows"]
    assert {variant: value for (_, variant), value in rows.items()} == {"scaled": 30, "shifted": 4, "mine": -3}


LOADING = """
parameters: {folder: null, ct: $folder/knee.txt}
steps: {knee: {stage: load, path: $ct}}
summary: {loaded: {stage: echo, value: $knee}}
"""


def loaded(study, **parameters):
    return mp.run(study, parameters=parameters).summary["loaded"][0].value


def test_text_with_a_null_parameter_is_null(write):
    assert loaded(write(LOADING)) == "phantom"


def test_a_path_is_relative_to_where_it_was_written(write):
    write("beside the file", "lab/data/knee.txt")
    write("beside the user", "data/knee.txt")
    study = write(LOADING.replace("null", "data"), "lab/study.yaml")
    assert loaded(study) == "beside the file"
    assert loaded(study, folder="data") == loaded(study, folder=Path("data")) == "beside the user"


@pytest.mark.parametrize("name", ["47", "047", "1.10", "1e5"])
def test_a_name_that_looks_like_a_number_is_a_path_where_one_is_wanted(write, name):
    write("found", name)
    assert loaded(write(LOADING.replace("$folder/knee.txt", name))) == "found"


def test_the_callers_text_is_not_interpolated(write):
    write("found", "$run.txt")
    assert loaded(write(LOADING), ct="$run.txt") == "found"


def test_a_geometry_is_a_name_or_a_file_beside_the_pipeline(write):
    write("{rows: 2, columns: 3, vectors: [[9, 0, 0, -9, 0, 0, 0, 1, 0, 0, 0, 1]]}", "lab/mine.yaml")
    study = """
    steps: {a: {stage: read_geometry, source: mine.yaml}, b: {stage: read_geometry, source: paper}}
    summary: {views: {stage: echo, value: [$a.views, $b.views]}}
    """
    assert [found.value for (found,) in mp.run(write(study, "lab/study.yaml")).summary["views"]] == [1, 60]


def test_a_missing_input_stops_the_run_before_any_work(write, calls):
    study = write("steps:\n  a: {stage: number}\n  b: {stage: load, path: gone.txt}")
    assert len(mp.check(study).steps) == 2
    with pytest.raises(mp.MarpipeError, match=r"study.yaml:3: .*gone.txt does not exist"):
        mp.run(study)
    assert not calls


def test_a_failing_step_is_named_with_its_line_and_case(write):
    write("", "empty.txt")
    with pytest.raises(mp.MarpipeError, match=r"study.yaml:2: Step 'bad knee' failed. The file is empty."):
        mp.run(write(LOADING + "cases: {good: {}, bad: {ct: empty.txt}}"))


def test_running_out_of_memory_is_the_users_error_but_a_bug_is_not(write, monkeypatch):
    def allocate(*, count: int) -> None:
        torch.empty(count)

    monkeypatch.setitem(STAGES, "allocate", allocate)
    study = write("parameters: {count: -1}\nsteps: {a: {stage: allocate, count: $count}}")
    with pytest.raises(mp.MarpipeError, match="ran out of memory"):
        mp.run(study, parameters={"count": 2**58})
    with pytest.raises(RuntimeError, match="negative"):
        mp.run(study)


def test_a_named_reference_can_be_replaced_by_a_step(write):
    study = """
    steps: {made: {stage: pair, x: 3}, x: $made.number, y: {stage: scale, x: $x}}
    cases: {given: {}, other: {x: {stage: number, value: 5}}}
    summary: {rows: {stage: table, rows: $y}}
    """
    assert list(mp.run(write(study)).summary["rows"].values()) == [6, 10]
