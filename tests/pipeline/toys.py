"""Toy stages in a file of their own, as a plugin. Each call is noted in calls.log beside it."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import marpipe as mp
from marpipe.core.files import atomic_path
from marpipe.core.results import Outcome, RunInfo

HERE = Path(__file__).parent


@dataclass
class Sample:
    values: np.ndarray
    seed: int


def note(*words):
    with (HERE / "calls.log").open("a") as log:
        print(*words, file=log)


@mp.stage
def draw(*, seed: int = 0, size: int = 8, source: Path | None = None) -> Sample:
    note("draw", seed)
    offset = float(source.read_text()) if source else 0
    return Sample(np.random.default_rng(seed).random(size) + offset, seed)


@mp.stage
def amplify(sample: Sample, *, gain: float = 1) -> np.ndarray:
    """Multiply by the gain. A file named after the seed makes it fail, crash once, or crash always."""
    note("amplify", sample.seed, gain)
    if (HERE / f"fail{sample.seed}").exists() and gain != 1:
        raise ZeroDivisionError("a bug")
    if (once := HERE / f"kill{sample.seed}").exists() or (HERE / f"crash{sample.seed}").exists():
        once.unlink(missing_ok=True)
        os.kill(os.getpid(), signal.SIGKILL)
    return sample.values * gain


@mp.stage
def meet(sample: Sample) -> int:
    """Return the process's id once two processes have got here."""
    (HERE / f"met{os.getpid()}").touch()
    for _ in range(6000):
        if len(list(HERE.glob("met*"))) > 1:
            break
        time.sleep(0.01)
    return os.getpid()


@mp.stage
def average(values: np.ndarray) -> float:
    note("average")
    return float(values.mean())


@mp.stage
def dump(values: np.ndarray, path: Path, *, overwrite: bool = False) -> Path:
    note("dump")
    with atomic_path(path, overwrite=overwrite) as scratch:
        np.save(scratch, values)
        scratch.with_suffix(".txt").write_text("a sidecar")
    return path


@mp.stage
def collect(rows: list[Outcome[float]], run: RunInfo) -> dict:
    found = {f"{row.case} {row.variant}": row.value for row in rows}
    (run.out / "means.txt").write_text(repr(found))
    return found
