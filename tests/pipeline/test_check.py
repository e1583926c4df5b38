import re

import pytest

import marpipe as mp
from marpipe.core.files import shipped_folder


def problems(path, **parameters):
    with pytest.raises(mp.MarpipeError) as caught:
        mp.check(path, parameters)
    return str(caught.value).splitlines()


def test_every_problem_is_reported_once_with_its_line(write):
    path = write("""
    parameters:
      n: many
    steps:
      a: {stage: numbr}
      b: {stage: scale, x: $a, bye: 2}
      c: {stage: shift, x: $b, steps: $n}
      d: {stage: scale, x: $nowhere}
      e: {stage: scale, x: $f}
      f: {stage: scale, x: $e}
      g: {stage: pair, x: 1}
      g: {stage: pair, x: 2}
      h: {stage: scale, x: $g}
      i: {stage: scale, x: $g.numbr}
      j: {stage: scale}
      k:
        stage: scale
        x: 1
        mode: slow
    variants: {one: {}, two: {}}
    sumary: {}
    """)
    expected = {
        2: "'steps' should be a valid integer",
        4: "Unknown stage 'numbr'. Did you mean 'number'",
        5: "no setting 'bye'. Did you mean 'by'",
        7: "$nowhere is not a parameter or a step",
        9: "cycle: e -> f -> e",
        11: "Duplicate key 'g', first on line 10",
        12: "takes float, but gets Pair. Add .number",
        13: "no field 'numbr'. Did you mean 'number'",
        14: "scale needs 'x'",
        18: "'fast' or 'exact'",
        20: "Did you mean 'summary'",
    }
    for found, (line, text) in zip(problems(path), expected.items(), strict=True):
        assert found.startswith(f"{path}:{line}: ")
        assert text in found


BASE = "parameters: {n: 1}\nsteps: {a: {stage: shift, x: 0, steps: $n}, p: {stage: pair, x: 1}}\n"


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("variants: {v: {aa: {steps: 2}}}", "Did you mean 'a'"),
        ("variants: {v: {aa: $p.number}}", "Did you mean 'a'"),
        ("variants: {v: {n: $nothing}, w: {n: $nothing, more: {stage: number}}}", "$nothing is not"),
        ("variants: {v: {a: {steps: 0}}}", "greater than 0"),
        ("variants: {v: {a: {steps: true}}}", "valid integer"),
        ("variants: {v: {a: {steps: {cpu: 1, cuda: -1}}}}", "greater than 0"),
        ("variants: {v: {a: {x: $a}}}", "cycle: a -> a"),
        ("variants: {v: {a: {x: $out/a.txt}}}", "takes float, but gets Path"),
        ("variants: {v: {a: {stage: total, xs: [1, $p]}}}", "takes list[float], but gets list[Pair]"),
        ("variants: {v: {a: {stage: save, path: $out/../../a.txt}}}", "leads out of the run's folder"),
        ("variants: {v: {a: {stage: save, path: a$p}}}", "cannot be part of text"),
        ("variants: {../v: {}}", "also names a folder"),
        ("variants: [v, w]", "Expected names with values"),
        ("cases: {left: 3}", "Expected names with values"),
        ("cases: {m: [1, 2]}", "'m' is not one"),
        ("sweep: {n: []}", "is empty"),
        ("sweep: {n: [1, 1]}", "same name"),
        ("sweep: {n: [1, x]}", "valid integer"),
        ("summary: {t: {stage: table, rows: $p}}", "gets list[Outcome[Pair]]"),
        ("summary: {t: {stage: scale, x: $a}}", "gets list[Outcome[float]]"),
        ("summary: {t: {rows: $a}}", "names no `stage`"),
        ("summary: {a: {stage: number}}", "defined twice"),
        ("summary: {out: {stage: number}}", "taken by the built-in"),
        ("extends: study.yaml", "would extend itself"),
        ("format: 2", "Upgrade marpipe"),
        ("plugins: [mine.py]", "use --plugin"),
        ("extends: nothing", "neither a file nor a pipeline"),
    ],
)
def test_one_mistake_gives_one_message(write, addition, message):
    (found,) = problems(write(BASE + addition))
    assert re.match(r".*study\.yaml:3: ", found)
    assert message in found


def test_a_setting_that_no_stage_takes_is_not_lost_when_variants_swap_the_stage(write):
    (found,) = problems(write("steps: {a: {stage: scale, x: 1, bye: 2}}\nvariants: {v: {a: {stage: shift}}}"))
    assert "no setting 'bye'" in found


def test_a_sweep_that_changes_nothing_is_a_problem(write):
    (found,) = problems(write(BASE.replace("$n", "1") + "sweep: {n: [1, 2]}"))
    assert "No step uses $n" in found


def test_the_callers_mistakes_are_put_down_to_the_caller(write):
    assert problems(write(BASE), nn=1) == ["--set nn: The pipeline has no parameter 'nn'. Did you mean 'n'?"]
    assert problems(write(BASE), n=-1)[0].startswith("--set n: shift: 'steps' should be greater than 0")
    assert "would change nothing" in problems(write(BASE + "cases: {only: {n: 2}}"), n=3)[0]


def test_a_problem_in_an_extended_file_names_that_file(write):
    base = write(BASE.replace("x: 0", "x: zero"), "base.yaml")
    (found,) = problems(write("extends: base.yaml"))
    assert found.startswith(f"{base}:2: ")


@pytest.mark.parametrize("name", sorted(file.stem for file in shipped_folder("pipelines").glob("*.yaml")))
def test_the_shipped_pipelines_are_valid(name):
    assert mp.check(name).summary


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ("sweep: {a: N, b: N, c: N, d: N}", "100,000,000 points in its sweep .*limit is 10,000"),
        ("cases: {a: N, b: N, c: N, d: N}", "100,000,000 cases .*limit is 100,000"),
        ("cases: {a: N}\nsweep: {c: N, d: N}", "1,000,000 combinations .*limit is 100,000"),
    ],
)
def test_a_huge_grid_is_refused_before_it_is_spelled_out(write, axes, message):
    study = "parameters: {a: 1, b: 1, c: 1, d: 1}\nsteps: {x: {stage: total, xs: [$a, $b, $c, $d]}}\n"
    with pytest.raises(mp.MarpipeError, match=message):
        mp.check(write(study + axes.replace("N", str(list(range(100))))))
