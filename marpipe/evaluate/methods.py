"""A line on each variant of a run, from the stages that it used."""

import inspect
from collections import defaultdict

from marpipe.core.catalog import stage_named
from marpipe.core.results import RunInfo

METHOD_STEPS = ("chain", "volume", "filled")  # as the shipped pipelines name them
PLAIN_NAMES = {"correction_steps": "correct", "volume_correction_steps": "correct_volume"}
NO_METHOD = ("fdk", "simulate_scan")


def describe_methods(run: RunInfo, given: dict[str, str]) -> dict[str, str]:
    """By variant: the line that was given, or the first line of its method's docstring."""
    stages: dict[str, dict[str, str]] = defaultdict(dict)
    for timing in run.timings:
        stages[timing.variant][timing.step] = timing.stage
    lines = {variant: given.get(variant) or _line(used) for variant, used in stages.items()}
    return {variant: line for variant, line in lines.items() if line}


def _line(stages: dict[str, str]) -> str:
    used = [stages[step] for step in METHOD_STEPS if step in stages]
    if name := next((PLAIN_NAMES.get(name, name) for name in used if name not in NO_METHOD), None):
        function = stage_named(name)
        summary = (inspect.getdoc(function) or "").partition("\n")[0].replace("`", "") if function else ""
        return f"{summary} ({name})".strip()
    return "No fill: FDK of the scan as it is." if "fdk" in used else ""
