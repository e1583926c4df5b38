import json
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

import marpipe as mp
from marpipe.core.files import shipped_folder
from marpipe.io.yaml_file import read_yaml
from marpipe.pipeline.schema import pipeline_schema
from marpipe.pipeline.source import SECTIONS


@pytest.fixture(scope="module")
def validator():
    return Draft7Validator(pipeline_schema())


def test_the_schema_is_one_and_knows_every_section(validator):
    Draft7Validator.check_schema(validator.schema)
    assert tuple(validator.schema["properties"]) == SECTIONS


@pytest.mark.parametrize("file", sorted(shipped_folder("pipelines").glob("*.yaml")), ids=lambda file: file.stem)
def test_the_shipped_pipelines_fit_the_schema(validator, file):
    validator.validate(read_yaml(file).data)


@pytest.mark.parametrize(
    ("step", "valid"),
    [
        ({"stage": "fdk", "filter": "hann", "shape": [8, "$n", 8], "spacing_mm": {"cpu": 2, "cuda": 1}}, True),
        ({"stage": "fdk", "shape": [8, 8, 8], "filter": "$filter"}, True),
        ("$other.scan", True),
        ({"stage": "fkd"}, False),
        ({"stage": "fdk", "filtre": "hann"}, False),
        ({"stage": "fdk", "filter": "han"}, False),
        ({"stage": "fdk", "shape": [8, 0, 8]}, False),
    ],
)
def test_the_schema_tells_right_steps_from_wrong(validator, step, valid):
    assert validator.is_valid({"steps": {"a": step}}) == valid
    assert validator.is_valid({"variants": {"v": {"a": step}}}) == valid
    assert validator.is_valid({"cases": ["cases.csv", {"c": {"a": step}}]}) == valid


def test_init_writes_a_pipeline_that_does_the_same_and_a_schema(marpipe):
    assert marpipe("init lab/mine.yaml --from demo")[0] == 0
    assert mp.check("lab/mine.yaml").branches == mp.check("demo").branches
    assert Path("lab/mine.yaml").read_text().startswith("# yaml-language-server: $schema=mine.schema.json\n")
    assert json.loads(Path("lab/mine.schema.json").read_text()) == json.loads(marpipe("schema")[1])


def test_the_stage_reference_is_up_to_date(marpipe):
    page = (Path(__file__).parents[2] / "docs" / "stages.md").read_text(encoding="utf-8")
    assert page == marpipe("stages --markdown")[1], "Run `make docs`."
