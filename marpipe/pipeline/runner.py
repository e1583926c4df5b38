"""From a pipeline or a record to a finished run."""

import functools
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from marpipe.core.device import use_device
from marpipe.core.errors import MarpipeError
from marpipe.core.progress import announce
from marpipe.core.results import RunInfo
from marpipe.pipeline.cache.folder import limit_bytes, results_folder
from marpipe.pipeline.cache.keys import Origins, environment, step_keys
from marpipe.pipeline.cache.store import Store
from marpipe.pipeline.folder import take_folder
from marpipe.pipeline.overlap import require_no_overlap
from marpipe.pipeline.plan import make_plan
from marpipe.pipeline.plugins import load_plugins
from marpipe.pipeline.record import (
    compare_records,
    describe_machine,
    find_record,
    new_record,
    read_record,
    write_record,
)
from marpipe.pipeline.running.conclusion import RunResult, conclude
from marpipe.pipeline.running.execution import Context
from marpipe.pipeline.running.jobs import case_jobs
from marpipe.pipeline.running.local import run_here

if TYPE_CHECKING:
    from marpipe.pipeline.running.cluster import Cluster


def run(
    pipeline: str | Path,
    out: str | Path | None = None,
    *,
    parameters: Mapping[str, Any] | None = None,
    variants: Sequence[str] | None = None,
    cases: Any = None,
    plugins: Sequence[str | Path] = (),
    device: str | torch.device = "auto",
    overwrite: bool = False,
    cache: bool = True,
    scheduler: Any = None,
    workers: int | None = None,
    keep_names: bool = False,
) -> RunResult:
    """Check a pipeline (a YAML file, a shipped one's name, or an earlier run's `run.json`), then run it.

    `parameters` replace the file's defaults, `variants` picks some of its variants, and `cases` replaces its cases.
    `plugins` are Python files with stages. `out` must be empty or hold a run of the same resolved pipeline, unless
    `overwrite` is set; it defaults to a folder in `runs/`. The cases run on Dask, given a `scheduler` (an address or
    a cluster object) or a number of local `workers`. Cases that stand for files are numbered, unless `keep_names`
    names them after their files.

    A case that fails does not stop the others: `CasesFailedError` is raised at the end, and holds their `result`.
    """
    variants = [variants] if isinstance(variants, str) else variants
    plugin_files = load_plugins(plugins)
    record_file = find_record(pipeline)
    if record_file and (parameters or variants or cases):
        raise MarpipeError("A record is run as it is. For other parameters, variants or cases, run the YAML file.")
    with ExitStack() as stack:
        cluster = _cluster(stack, scheduler, workers, str(device))
        # A cluster's client runs only the summary, and may have no GPU.
        here = stack.enter_context(use_device("cpu" if cluster else device))
        name = cluster.device_kind(str(device)) if cluster else str(here)
        if record_file:
            plan, earlier = read_record(record_file)
        else:
            kind = name.partition(":")[0]
            plan = make_plan(pipeline, parameters or {}, variants, kind, cases, find_inputs=True, keep_names=keep_names)
        folder = take_folder(stack, plan, out, overwrite=overwrite)
        require_no_overlap(plan, folder, plugin_files)
        origins = Origins.of(plan)
        record = new_record(plan, origins, name)
        if record_file:
            compare_records(earlier, record)
        announce(f"Running {plan.name} on {name}, into {folder}")
        info = RunInfo(plan.name, plan.description, folder, name, plan.parameters, ())
        cached = (results_folder(), limit_bytes()) if cache and limit_bytes() else None
        jobs = case_jobs(plan, step_keys(plan, origins) if cached else {}, origins.reads)
        # A run that fails before it writes leaves the folder as it was.
        claim_folder = functools.cache(lambda: write_record(folder, record))
        context = Context(info, here, environment(here), None, claim_folder)
        if cluster:
            from marpipe.pipeline.running.worker import Order

            record["machines"] = cluster.machines
            claim_folder()
            shared = replace(info, out=folder.absolute())
            finished = cluster.run(jobs, Order(shared, plugin_files, origins.code, cached, uuid.uuid4().hex))
        else:
            record["machines"] = [describe_machine(here, context.environment)]
            if store := cached and Store(*cached):
                stack.callback(store.trim)
            finished = run_here(jobs, replace(context, store=store))
        return conclude(plan, finished, context, record)


def _cluster(stack: ExitStack, scheduler: Any, workers: int | None, device: str) -> "Cluster | None":
    if scheduler is None and workers is None:
        return None
    if scheduler is not None and workers is not None:
        raise MarpipeError("--workers starts a cluster, and --scheduler names a running one. Give one of the two.")
    if workers is not None and workers < 1:
        raise MarpipeError(f"--workers must be at least 1, not {workers}.")
    if device.startswith("cuda:"):
        raise MarpipeError("Each worker uses its own GPU. Give --device cuda, and choose with CUDA_VISIBLE_DEVICES.")
    if not all(map(find_spec, ["distributed"] + ["cryptography"] * bool(workers))):
        raise MarpipeError("A cluster needs Dask. Install it with: pip install distributed cryptography")
    from marpipe.pipeline.running.cluster import connected

    return stack.enter_context(connected(scheduler, workers, device))
