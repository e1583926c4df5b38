"""Running a plan: each step once, in order, holding only the results that are still needed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from marpipe.core.device import synchronize, use_device
from marpipe.core.errors import MarpipeError
from marpipe.core.progress import announce, working
from marpipe.core.results import RunInfo, Timing
from marpipe.pipeline.catalog import find_stage
from marpipe.pipeline.folder import choose_folder, write_record
from marpipe.pipeline.graph import RUN, InRunFolder, Plan, Reference, Step, map_leaves
from marpipe.pipeline.plan import DEFAULT_NAME, make_plan


@dataclass(frozen=True)
class RunResult(RunInfo):
    """A finished run. `summary` holds what each summary step returned."""

    summary: dict[str, Any]


def run(
    pipeline: str | Path,
    out: str | Path | None = None,
    *,
    parameters: Mapping[str, Any] | None = None,
    variants: Sequence[str] | None = None,
    device: str | torch.device = "auto",
    overwrite: bool = False,
) -> RunResult:
    """Check a pipeline (a YAML file, or the name of a shipped one), then run it.

    `parameters` replace the file's defaults, and `variants` picks some of its variants. `out` must be empty or hold
    a run of the same resolved pipeline, unless `overwrite` is set; it defaults to a folder in `runs/`.
    """
    variants = [variants] if isinstance(variants, str) else variants
    with use_device(device) as chosen:
        plan = make_plan(pipeline, parameters or {}, variants, chosen.type, find_inputs=True)
        return _Run(plan, choose_folder(plan, out, overwrite=overwrite), chosen).execute()


class _Run:
    def __init__(self, plan: Plan, out: Path, device: torch.device) -> None:
        self.plan, self.out, self.device = plan, out, device
        self.seconds: dict[str, float] = {}
        self.recorded = False
        # Results are held field by field, so that a small field does not keep a large result alive.
        self.held: dict[Reference, Any] = {}
        self.uses = Counter(reference for step in plan.steps.values() for reference in step.references)
        self.uses.update(Reference(key) for key in plan.summary.values())
        self.wanted: dict[str, list[Reference]] = {}
        for reference in self.uses:
            self.wanted.setdefault(reference.key, []).append(reference)
        self.sharers = Counter(key for branch in plan.branches for key in set(branch.steps.values()))

    def execute(self) -> RunResult:
        announce(f"Running {self.plan.name} on {self.device}, into {self.out}")
        for branch in self.plan.branches:
            for name, key in branch.steps.items():
                parts = (branch.case, "" if self.sharers[key] > 1 else branch.variant, name)
                self._compute(key, " ".join(part for part in parts if part not in ("", DEFAULT_NAME)))
        for name, key in self.plan.summary.items():
            self._compute(key, name)
        write_record(self.out, self.plan, str(self.device), finished=True)
        summary = {name: self.held[Reference(key)] for name, key in self.plan.summary.items()}
        return RunResult(**vars(self._info()), summary=summary)

    def _compute(self, key: str, name: str) -> None:
        if key in self.seconds:
            return
        step = self.plan.steps[key]
        # A run that fails before it writes leaves the folder as it was.
        if step.uses_run_folder and not self.recorded:
            write_record(self.out, self.plan, str(self.device), finished=False)
            self.recorded = True
        label = f"[{len(self.seconds) + 1}/{len(self.plan.steps)}] {name} ({step.stage})"
        # Summary stages print their tables, which a live bar would garble.
        with working(label) if key in self.sharers else nullcontext():
            started = perf_counter()
            self._call(step, key, name)
            synchronize(self.device)
            self.seconds[key] = perf_counter() - started
        announce(f"{label} {self.seconds[key]:.2f} s")

    def _call(self, step: Step, key: str, name: str) -> None:
        try:
            result = find_stage(step.stage)(**map_leaves(self._take, step.arguments))
            for reference in self.wanted.get(key, ()):
                self.held[reference] = reduce(_field, reference.fields, result)
        except (MarpipeError, OSError) as error:
            raise MarpipeError(f"{step.place}: Step '{name}' failed. {error}") from error
        except (MemoryError, RuntimeError) as error:
            # torch has an error class for a full GPU, but none for the CPU.
            if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "CPUAllocator" not in str(error):
                raise
            raise MarpipeError(
                f"{step.place}: Step '{name}' ran out of memory on {self.device}. Use fewer views or coarser voxels."
            ) from error

    def _take(self, leaf: Any) -> Any:
        if isinstance(leaf, InRunFolder):
            path = self.out / leaf.path
            (path if leaf.is_folder else path.parent).mkdir(parents=True, exist_ok=True)
            return path
        if not isinstance(leaf, Reference):
            return leaf
        if leaf.key == RUN.key:
            return reduce(_field, leaf.fields, self._info())
        self.uses[leaf] -= 1
        return self.held[leaf] if self.uses[leaf] else self.held.pop(leaf)

    def _info(self) -> RunInfo:
        plan = self.plan
        timings = tuple(
            Timing(branch.case, branch.variant, name, plan.steps[key].stage, self.seconds[key], self.sharers[key] > 1)
            for branch in plan.branches
            for name, key in branch.steps.items()
            if key in self.seconds
        )
        return RunInfo(plan.name, plan.description, self.out, str(self.device), plan.parameters, timings)


def _field(result: Any, name: str) -> Any:
    if not hasattr(result, name):
        raise MarpipeError(f"Its result, a {type(result).__name__}, has no field '{name}'. Mend the reference to it.")
    return getattr(result, name)
