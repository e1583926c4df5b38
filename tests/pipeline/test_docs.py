"""The examples in the pages on pipelines, studies, stages and geometry."""

import re
from pathlib import Path

import marpipe as mp


def examples(page, language="yaml"):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, flags=re.DOTALL)


def test_the_pipeline_examples_are_valid(write):
    study, cases, _, extending = examples("pipelines.md")
    plan = mp.check(write(study.replace("parameters:\n", "parameters:\n  folder: null\n") + cases))
    assert (len(plan.branches), plan.branches[-1].case) == (18, "right/seed=2")
    variants = [branch.variant for branch in mp.check(write(extending)).branches]
    assert "mpn" not in variants
    assert variants[-1] == "columns"


def test_the_geometry_examples_are_valid(write):
    circle, poses = (mp.read_geometry(write(text)) for text in examples("geometry.md"))
    assert circle.shape == (200, 480, 616)
    assert poses == mp.read_geometry("paper").select([0, 15])


def test_the_study_examples_are_valid(write):
    (table,) = examples("studies.md", "csv")
    write(table, "doses.csv"), write("", "cts/knee.nii.gz")
    cohort, outside = (mp.check(write(text)) for text in examples("studies.md"))
    assert cohort.branches[-1].case == "ct-1/seed=2/usual"
    assert outside.branches[-1].variant == "their_volume"


def test_the_example_of_a_stage_is_valid(write, study):
    (code,), (pipeline,) = examples("writing-a-stage.md", "python"), examples("writing-a-stage.md")
    assert len((code + pipeline).splitlines()) <= 15
    assert mp.check(write(pipeline), plugins=write(code, "my_method.py")).branches[-1].variant == "blend"
