"""The examples in the pages on pipelines and geometry."""

import re
from pathlib import Path

import marpipe as mp


def examples(page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    return re.findall(r"```yaml\n(.*?)```", text, flags=re.DOTALL)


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
