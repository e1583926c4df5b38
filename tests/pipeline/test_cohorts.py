import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import marpipe as mp
from marpipe.pipeline.running import gathering

STUDY = """
parameters: {ct: null, by: 2}
steps: {knee: {stage: load, path: $ct}, x: {stage: scale, x: 1, by: $by}}
summary: {knees: {stage: echo, value: $knee}, xs: {stage: table, rows: $x}}
"""


def cohort(path, **options):
    summary = mp.run(path, **options).summary
    return {knee.case: (knee.value, x) for knee, x in zip(summary["knees"], summary["xs"].values(), strict=True)}


def test_a_pattern_gives_a_case_for_each_match_in_natural_order(write):
    for name in ("p10.nii.gz", "p9.nii.gz", "p$1.nii.gz", ".hidden.nii.gz", "notes.txt"):
        write(name, f"lab/cts/{name}")
    path = write(STUDY + "cases: [{ct: cts/*.nii.gz}, {by: [3]}]", "lab/study.yaml")
    assert list(cohort(path).items()) == [
        (f"ct-{n}/by=3", (f"{name}.nii.gz", 3)) for n, name in enumerate(("p9", "p10", "p$1"), 1)
    ]
    assert list(cohort(path, parameters={"ct": "lab/cts/*9*"}, keep_names=True)) == ["p9/by=3"]


def test_kept_names_are_the_parts_that_the_pattern_leaves_open(write):
    for name in ("a/pre", "a/post", "b/pre"):
        write(name, f"data/{name}/ct.txt")
    assert list(cohort(write(STUDY), cases={"ct": "data/*/*/ct.txt"}, keep_names=True)) == ["a_post", "a_pre", "b_pre"]
    assert list(cohort(write(STUDY), cases={"ct": "data/**/ct.txt"}, keep_names=True)) == ["a_post", "a_pre", "b_pre"]


def test_a_pattern_without_matches_stops_a_run_but_not_a_check(write):
    path = write(STUDY + "cases: {ct: cts/*.nii}")
    assert len(mp.check(path).branches) == 1
    with pytest.raises(mp.MarpipeError, match=r"study.yaml:4: Nothing matches"):
        mp.run(path)


@pytest.mark.parametrize(
    "text",
    [
        "case,ct,by\n047,a b.txt,0.5\nZoë,,\n",
        "\ufeffCase;CT;By;\r\n047;a b.txt;0,5;\r\nZoë;;;\r\n;;;\r\n",
        'sep=,\nMy cases, 2nd try\n\n"case", "ct", "by", Comment\n047 , "a b.txt", 5E-01, "one, two\nthree"\nZoë,,,',
        "by\tcase\tct\r0.5\t047\ta b.txt\r\tZoë\t\r",
    ],
)
def test_a_table_reads_as_spreadsheets_save_it(write, text):
    write("found", "lab/a b.txt").with_name("cases.csv").write_bytes(text.encode())
    assert cohort(write(STUDY + "cases: lab/cases.csv")) == {"047": ("found", 0.5), "Zoë": ("phantom", 2)}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"case,by\na,1\na,2", r"cases.csv:3: The case 'a' is on cases.csv:2 too"),
        (b"case,by\n,1", r"cases.csv:2: .*nothing in the column 'case'"),
        (b"case,by\n\na,many", r"cases.csv:3: scale: 'by' should be a valid number"),
        (b"case,by\na,1,5", r"cases.csv:2: .*more cells"),
        (b"case;by\na;1,500", r"cases.csv:2: '1,500' may have a thousands separator"),
        (b"case;by\na;1.500", r"cases.csv:2: '1.500' may have a thousands separator"),
        (b"case,by\na,1\nTotal,1", r"cases.csv:3: 'Total' looks like a total"),
        (b"case,by\na,1\nExported today", r"cases.csv:3: .*or a note"),
        (b"case,by\n../a,1", r"cases.csv:2: .*also names a folder"),
        (b"case,ct\na,gone.txt", r"cases.csv:2: .*gone.txt does not exist"),
        (b"case,by,cts\na,1,x", r"cases.csv:1: .*Did you mean 'ct'"),
        (b"case,by,By\na,1,2", r"cases.csv:1: .*two columns"),
        (b"case,file\na,x", r"cases.csv:1: No column is a parameter"),
        (b"case,by\n", r"cases.csv:1: .*no rows"),
        (b"a,1\nb,2", r"no heading row"),
        ("case,by\nZoë,1".encode("cp1252"), r"save it as 'CSV UTF-8'"),
    ],
)
def test_a_wrong_table_gets_its_line_and_cause(write, calls, data, message):
    Path("cases.csv").write_bytes(data)
    with pytest.raises(mp.MarpipeError, match=message):
        mp.run(write(STUDY), cases="cases.csv")
    assert not calls


def test_cases_from_the_command_line_are_crossed_with_variants_and_sweeps(write, marpipe):
    write("by\n1\n2", "cases.csv")
    write("", "cts/a.txt"), write("", "cts/b.txt")
    sweep = "variants: {u: {}, v: {x: {x: $k}}}\nsweep: {k: [1, 2]}"
    write(STUDY.replace("by: 2", "by: 2, k: 1") + sweep)
    assert "4 case(s), 3 variant(s)" in marpipe("check study.yaml --cases cases.csv --cases ct=cts/*")[1]


def test_a_failing_case_is_left_out_for_every_variant_and_the_rest_finish(study, marpipe):
    Path("fail1").touch()
    with pytest.raises(mp.CasesFailedError, match=r"(?s)1 of 3 cases failed.*ZeroDivisionError: a bug") as caught:
        study.run(cases={"seed": [0, 1, 2]})
    result = caught.value.result
    assert list(result.summary["means"]) == ["seed=0 plain", "seed=0 loud", "seed=2 plain", "seed=2 loud"]
    assert result.failures == {"seed=1": "values"}
    assert {timing.case for timing in result.timings} == {"seed=0", "seed=2"}
    record = json.loads(Path("out/run.json").read_text())
    assert (record["finished"], list(record["failures"])) == (False, ["seed=1"])
    line = "run toy.yaml --plugin toys.py --cases seed=[0,1,2] --out out --device cpu"
    assert marpipe(line)[0] == 3
    Path("fail1").unlink()
    assert marpipe(line)[0] == 0


def test_when_every_case_fails_there_is_no_summary(study):
    Path("fail0").touch()
    with pytest.raises(mp.MarpipeError, match="Every case failed"):
        study.run(cases={"size": [1, 2]})
    assert not Path("out/means.txt").exists()


def test_neighbouring_cases_compute_what_they_share_once(study):
    study.run(cases=[{"seed": [0, 1]}, {"gain": [2, 3, 4]}], cache=False)
    calls = study.calls()
    assert [call for call in calls if call.startswith("draw")] == ["draw 0", "draw 1"]
    assert calls.count("amplify 1 1.0") == 1


def test_memory_stays_flat_as_cases_grow(study, write, monkeypatch):
    """Each case hands 0.8 MB to the summary, and shares as much with a case far from it."""
    monkeypatch.setattr(gathering, "MEMORY_BYTES", 10**6)
    write("""
    parameters: {seed: 0, gain: 1}
    steps: {sample: {stage: draw, seed: $seed, size: 100000}, values: {stage: amplify, sample: $sample, gain: $gain}}
    summary: {all: {stage: echo, value: $values}}
    """)
    peaks = []
    for seeds in (5, 50):
        tracemalloc.start()
        result = study.run(pipeline="study.yaml", cases=[{"gain": [1, 2]}, {"seed": range(seeds)}], cache=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2e6
    assert np.array_equal(result.summary["all"][-1].value, 2 * np.random.default_rng(49).random(100000))


@pytest.mark.parametrize(
    ("rows", "message"), [("left,1\nLeft,2", "would share a folder"), ('"le\tft",1', r"'le\\tft' also names a folder")]
)
def test_names_that_cannot_each_have_a_folder_are_refused(study, write, rows, message):
    with pytest.raises(mp.MarpipeError, match=message):
        study.run(cases=write(f"case,seed\n{rows}\n", "cases.csv"))
