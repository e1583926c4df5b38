"""Time projection and FDK beside every peer that is installed: `python benchmarks/operators.py [CASE]...`.

A time is the median of warm calls, and counts only if the result passes its accuracy check.
"""

import statistics
import time
from typing import Annotated

import torch
import typer
from operators_cases import WORKLOADS, Case
from operators_tools import TOOLS, Run

import marpipe as mp
from marpipe.core.device import synchronize


def median_ms(run: Run, device: torch.device, seconds: float) -> float:
    """Of as many calls as fit in the time, and of three at least."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        synchronize(device)
        start = time.perf_counter()
        run.call()
        synchronize(device)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def main(
    cases: Annotated[list[str] | None, typer.Argument(help=f"Any of: {', '.join(WORKLOADS)}.")] = None,
    device: str = "auto",
    seconds: Annotated[float, typer.Option(help="How long to repeat each call for.")] = 0.2,
) -> None:
    """Without cases, a GPU runs them all and the CPU all but the clinical ones."""
    if unknown := set(cases or ()) - set(WORKLOADS):
        raise typer.BadParameter(f"there is no case {unknown.pop()}. Choose from: {', '.join(WORKLOADS)}.")
    tools, failed = dict(TOOLS), False
    with mp.use_device(device) as chosen:
        on_gpu = chosen.type == "cuda"
        print(torch.cuda.get_device_name(chosen) if on_gpu else "CPU", f"with {torch.get_num_threads()} CPU threads")
        print(f"{'case':16}{'operation':10}{'data':10}{'tool':9}{'error':>8}{'ms':>10}{'/ marpipe':>11}")
        for name in cases or [name for name in WORKLOADS if on_gpu or "clinical" not in name]:
            case, ours = Case(*WORKLOADS[name], chosen), {}
            for tool, runs in list(tools.items()):
                try:
                    for run in runs(case):
                        check = case.projection_error if run.operation == "project" else case.fdk_error
                        error = check(run.plain(run.call()))
                        label = f"{name:16}{run.operation:10}{run.data:10}{tool:9}{error:8.1e}"
                        if error <= case.bound(run.operation, tool):
                            ms = median_ms(run, chosen, seconds)
                            if tool == "marpipe":
                                ours[run.operation, run.data] = ms
                            print(f"{label}{ms:10.2f}{ms / ours.get((run.operation, run.data), torch.nan):11.2f}")
                        else:
                            print(f"{label}  too inaccurate to count")
                            failed |= tool == "marpipe"
                except (ImportError, mp.MarpipeError) as reason:
                    if tool == "marpipe":
                        raise
                    print(f"{tool} is left out: {reason}")
                    del tools[tool]
    raise typer.Exit(int(failed))


if __name__ == "__main__":
    typer.run(main)
