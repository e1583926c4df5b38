"""Toy stages, so that the runner is tested apart from the physics."""

import os
import shutil
import subprocess
import sys
import textwrap
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pytest
from pydantic import PositiveInt

import marpipe as mp
from marpipe.cli.app import main
from marpipe.core.files import atomic_path
from marpipe.core.results import Outcome, RunInfo
from marpipe.core.stage import STAGES
from marpipe.pipeline.plugins import unload_plugins


class Block:
    """Stands for a large array."""


@dataclass
class Pair:
    number: float
    block: Block


@pytest.fixture(autouse=True)
def calls(tmp_path, monkeypatch):
    """Defines the toy stages, and lists the calls of those that compute."""
    monkeypatch.chdir(tmp_path)
    calls, blocks = [], weakref.WeakSet()

    @mp.stage
    def number(*, value: float = 1) -> float:
        calls.append(("number", value))
        return value

    @mp.stage
    def scale(x: float, *, by: float = 2, mode: Literal["fast", "exact"] = "fast") -> float:
        calls.append(("scale", x, by))
        return x * by

    @mp.stage
    def shift(x: float, *, steps: PositiveInt = 1) -> float:
        calls.append(("shift", x, steps))
        return x + steps

    @mp.stage
    def total(xs: list[float]) -> float:
        return sum(xs)

    @mp.stage
    def pair(x: float) -> Pair:
        blocks.add(block := Block())
        return Pair(x, block)

    @mp.stage
    def count_blocks(block: Block | None = None, *, tag: str = "") -> int:
        return len(blocks)

    @mp.stage
    def load(path: Path | None) -> str:
        if path and not path.read_text():
            raise mp.MarpipeError("The file is empty.")
        return path.read_text() if path else "phantom"

    @mp.stage
    def save(x: Any, path: Path, *, overwrite: bool = False) -> Path:
        with atomic_path(path, overwrite=overwrite) as scratch:
            scratch.write_text(str(x))
        return path

    @mp.stage
    def table(rows: list[Outcome[float]], run: RunInfo | None = None) -> dict:
        return {(row.case, row.variant): row.value for row in rows}

    @mp.stage
    def echo(value: Any) -> Any:
        return value

    yield calls
    for toy in (number, scale, shift, total, pair, count_blocks, load, save, table, echo):
        del STAGES[toy.__name__]


@pytest.fixture
def write(tmp_path):
    def write(text, name="study.yaml"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    return write


@pytest.fixture
def marpipe(monkeypatch, capsys):
    """Runs a command line, and returns its status, output and errors."""

    def call(line):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["marpipe", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def process():
    """Runs a command line in a process of its own."""

    def call(line, **environment):
        command = [sys.executable, "-m", "marpipe", *line.split()]
        return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)

    return call


STUDY = """
parameters: {seed: 0, gain: 2, size: 8, source: null}
steps:
  sample: {stage: draw, seed: $seed, size: $size, source: $source}
  values: {stage: amplify, sample: $sample}
  mean: {stage: average, values: $values}
  saved: {stage: dump, values: $values, path: $out/values.npy}
variants: {plain: {}, loud: {values: {gain: $gain}}}
summary: {means: {stage: collect, rows: $mean, run: $run}}
"""


class Study:
    """A pipeline of the stages in toys.py, both in the working folder."""

    def __init__(self):
        shutil.copy(Path(__file__).with_name("toys.py"), "toys.py")
        Path("toy.yaml").write_text(STUDY)

    def run(self, out="out", pipeline="toy.yaml", **options):
        return mp.run(pipeline, out, plugins=["toys.py"], device="cpu", **{"overwrite": True} | options)

    def means(self, out="out", **options):
        return self.run(out, **options).summary["means"]

    def calls(self):
        """Those since it was last asked."""
        log = Path("calls.log")
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return lines


@pytest.fixture
def study():
    yield Study()
    unload_plugins()
