"""What a key must tell apart besides settings, files and code."""

import pytest

import marpipe as mp
from marpipe.pipeline import runner
from marpipe.pipeline.cache import code

HALVES = """
from dataclasses import dataclass

import marpipe as mp


@dataclass
class Halves:
    left: float
    right: float


@mp.stage
def halves() -> Halves:
    return Halves(1, 2)


@mp.stage
def double(x: float) -> float:
    return 2 * x
"""
PIPELINE = """
steps: {both: {stage: halves}, doubled: {stage: double, x: $both.SIDE}}
summary: {rows: {stage: table, rows: $doubled}}
"""


@pytest.fixture(autouse=True)
def package(tmp_path, monkeypatch):
    """Spares each run the hashing of marpipe."""
    monkeypatch.setattr(code, "PACKAGE", tmp_path / "package")


@pytest.mark.parametrize("change", [{"device": "cuda"}, {"torch": "0.1"}])
def test_another_device_or_library_computes_again(study, monkeypatch, change):
    study.run()
    first, environment = study.calls(), runner.environment
    monkeypatch.setattr(runner, "environment", lambda device: environment(device) | change)
    study.run()
    assert study.calls() == first


@pytest.mark.usefixtures("study")
def test_another_field_of_the_same_result_is_another_input(write):
    plugin = write(HALVES, "halves.py")
    runs = [mp.run(write(PIPELINE.replace("SIDE", side)), side, plugins=[plugin]) for side in ("left", "right")]
    assert [run.summary["rows"]["default", "default"] for run in runs] == [2, 4]
