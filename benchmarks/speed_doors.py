"""One call of a stage through each door, and what it costs. Memory is read from Linux's /proc, or from CUDA."""

import os
import re
import resource
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import chdir, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from time import perf_counter, process_time, sleep
from typing import Any, NamedTuple

import speed_plugin
import torch
import yaml
from speed_peers import PEERS

import marpipe as mp
from marpipe.core.device import compute_device, synchronize
from marpipe.pipeline.catalog import find_stage

MOST_CALLS = 5
POLL_SECONDS = 0.005


class Cost(NamedTuple):
    """`megabytes` is the peak above what was held before the call. That of a command is its whole process's."""

    seconds: float
    cpu_seconds: float
    megabytes: float


Attempt = Callable[[], Cost]


def python_door(stage: str, arguments: dict[str, Any]) -> Attempt:
    return lambda: cost_of(lambda: find_stage(stage)(**arguments))


def library_door(stage: str, arguments: dict[str, Any]) -> Attempt:
    return lambda: cost_of(lambda: PEERS[stage](**arguments))


def yaml_door(stage: str, arguments: dict[str, Any]) -> Attempt:
    def attempt() -> Cost:
        speed_plugin.IN_MEMORY = _write_pipeline(stage, arguments)
        return cost_of(lambda: mp.run("case.yaml", device=compute_device()))

    return attempt


def cli_door(stage: str, arguments: dict[str, Any]) -> Attempt:
    import cloudpickle

    def attempt() -> Cost:
        for name, value in _write_pipeline(stage, arguments).items():
            Path(f"{name}.pickle").write_bytes(cloudpickle.dumps(value))
        return cost_of_command(["run", "case.yaml", "--plugin", speed_plugin.__file__, "--device", compute_device()])

    return attempt


DOORS = {"python": python_door, "library": library_door, "yaml": yaml_door, "cli": cli_door}


def fastest(attempt: Attempt, folder: Path, seconds: float) -> Cost:
    """Of the attempts that begin within the time, each in an empty folder and with an empty cache."""
    costs: list[Cost] = []
    os.environ["MARPIPE_CACHE"] = str(folder / "cache")
    while len(costs) < MOST_CALLS and sum(cost.cpu_seconds for cost in costs) <= seconds:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        with chdir(folder), redirect_stdout(StringIO()):
            costs.append(attempt())
    return min(costs)


def cost_of(call: Callable[[], object]) -> Cost:
    synchronize(device := compute_device())
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    else:
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    held, started, cpu_started = _peak_megabytes(device), perf_counter(), process_time()
    call()
    synchronize(device)
    return Cost(perf_counter() - started, process_time() - cpu_started, _peak_megabytes(device) - held)


def cost_of_command(words: list[object]) -> Cost:
    megabytes, started, cpu_started = 0.0, perf_counter(), _cpu_seconds_of_children()
    with Path("log.txt").open("w") as log:
        process = subprocess.Popen([sys.executable, "-m", "marpipe", *map(str, words)], stdout=log, stderr=log)
    # The peak that `wait` reports starts from this process's own.
    while process.poll() is None:
        with suppress(OSError, TypeError):  # it has just ended
            megabytes = _resident_peak_megabytes(process.pid)
        sleep(POLL_SECONDS)
    if process.returncode:
        raise RuntimeError(Path("log.txt").read_text().strip().rpartition("\n")[2])
    return Cost(perf_counter() - started, _cpu_seconds_of_children() - cpu_started, megabytes)


def _write_pipeline(stage: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Write the pipeline that makes this one call. Returns the data, which YAML cannot hold."""
    data = {name: value for name, value in arguments.items() if not isinstance(value, int | float | str | tuple | Path)}
    step = {name: str(value) if isinstance(value, Path) else value for name, value in arguments.items()}
    steps = {f"the_{name}": {"stage": "handed", "name": name} for name in data}
    steps["timed"] = {"stage": stage} | step | {name: f"$the_{name}" for name in data}
    Path("case.yaml").write_text(yaml.safe_dump({"steps": steps}))
    return data


def _peak_megabytes(device: torch.device) -> float:
    on_gpu = device.type == "cuda"
    return torch.cuda.max_memory_allocated(device) / 1e6 if on_gpu else _resident_peak_megabytes(os.getpid())


def _resident_peak_megabytes(process: int) -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) * 1024 / 1e6


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
