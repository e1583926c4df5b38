"""Time every stage, reader, writer and command: `python benchmarks/speed.py`. docs/speed.md explains the table."""

import tempfile
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Annotated

import torch
import typer
from speed_cases import COMMANDS, GROUPS, Case
from speed_doors import DOORS, Attempt, cost_of_command, fastest
from speed_inputs import SIZES, Inputs
from speed_peers import PEERS

import marpipe as mp
from marpipe.core.catalog import is_shipped
from marpipe.core.progress import console
from marpipe.pipeline.catalog import all_stages

Row = tuple[str, str, dict[str, Callable[[], Attempt]]]  # a group, a case, and how to prepare each of its doors


def stages_without_a_case() -> list[str]:
    timed = {name.split()[0] for cases in GROUPS.values() for name in cases}
    return [name for name, function in all_stages().items() if is_shipped(function) and name not in timed]


def rows(inputs: Inputs) -> Iterator[Row]:
    def of_stage(door: str, stage: str, case: Case) -> Attempt:
        return DOORS[door](stage, case(inputs))

    def of_command(name: str) -> Attempt:
        return partial(cost_of_command, COMMANDS[name](inputs))

    for group, cases in GROUPS.items():
        for name, case in cases.items():
            stage = name.split()[0]
            doors = [door for door in DOORS if door != "library" or stage in PEERS]
            yield group, name, {door: partial(of_stage, door, stage, case) for door in doors}
    for name in COMMANDS:
        yield "commands", f"marpipe {name}", {"cli": partial(of_command, name)}


def main(
    only: Annotated[
        list[str] | None, typer.Option(help=f"A case's pattern, or one of: {', '.join(GROUPS)}, commands.")
    ] = None,
    size: Annotated[list[str] | None, typer.Option(help=f"Any of: {', '.join(SIZES)}.")] = None,
    door: Annotated[list[str] | None, typer.Option(help=f"Any of: {', '.join(DOORS)}.")] = None,
    device: str = "auto",
    seconds: Annotated[float, typer.Option(help="How long to repeat each call for.")] = 2.0,
) -> None:
    """Each filter may be repeated. Without any, this runs every case through every door, small and large."""
    if unknown := (set(size or ()) - set(SIZES)) | (set(door or ()) - set(DOORS)):
        raise typer.BadParameter(f"'{unknown.pop()}' is no size and no door.")
    problems = [f"{name} has no case" for name in stages_without_a_case()]
    console.quiet = True
    with mp.use_device(device) as chosen:
        print(torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else "CPU", end=" ")
        print(f"with {torch.get_num_threads()} CPU threads")
        print(f"{'case':28}{'size':7}{'door':9}{'ms':>10}{'CPU ms':>10}{'MB':>8}")
        for size_name in size or ("small", "large"):
            with tempfile.TemporaryDirectory() as folder:
                inputs = Inputs(SIZES[size_name], Path(folder))
                for group, name, doors in rows(inputs):
                    if not only or any(pattern == group or fnmatchcase(name, pattern) for pattern in only):
                        for way in (way for way in doors if not door or way in door):
                            problems += _print_row(f"{name:28}{size_name:7}{way:9}", doors[way], inputs.out, seconds)
    print(*problems, sep="\n")
    raise typer.Exit(bool(problems))


def _print_row(label: str, prepare: Callable[[], Attempt], folder: Path, seconds: float) -> list[str]:
    """A failure is returned, so that it does not stop the other cases."""
    try:
        cost = fastest(prepare(), folder, seconds)
    except Exception as error:
        print(f"{label}{'failed':>10}", flush=True)
        return [f"{label}{type(error).__name__}: {error}"]
    print(f"{label}{1000 * cost.seconds:10.1f}{1000 * cost.cpu_seconds:10.1f}{cost.megabytes:8.0f}", flush=True)
    return []


if __name__ == "__main__":
    typer.run(main)
