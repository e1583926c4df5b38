"""A plan cut into jobs, one for each case, which can run anywhere and fail alone."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from marpipe.pipeline.annotations import writes_files
from marpipe.pipeline.cache.inputs import Stamp
from marpipe.pipeline.catalog import find_stage
from marpipe.pipeline.graph import DEFAULT_NAME, Plan, Reference, Step


@dataclass(frozen=True)
class Label:
    """A step's own name, its name with case and variant, and its place in the run, as in `3/47`."""

    step: str
    title: str
    count: str


@dataclass(frozen=True)
class Job:
    """Steps by key, each after those that it needs.

    `wanted` are the results to hand back. `goals` must run though nothing asks for their results, and `kept` are the
    results that the following cases share. `cache_keys` and `reads` are by step. A job `in_cohort` shows only its slow
    steps.
    """

    case: str
    steps: dict[str, Step]
    labels: dict[str, Label]
    functions: dict[str, Callable[..., Any]]
    wanted: list[Reference]
    goals: list[str]
    cache_keys: dict[str, str] = field(default_factory=dict)
    reads: dict[str, dict[Path, Stamp]] = field(default_factory=dict)
    kept: frozenset[Reference] = frozenset()
    in_cohort: bool = False


@dataclass(frozen=True)
class Failure:
    step: str
    message: str


@dataclass
class Done:
    """What came of a job. `cached` counts the steps that the cache spared."""

    case: str
    results: dict[Reference, Any] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    cached: int = 0
    failure: Failure | None = None


def case_jobs(plan: Plan, cache_keys: dict[str, str], reads: dict[str, dict[Path, Stamp]]) -> list[Job]:
    wanted: dict[str, dict[Reference, None]] = {}
    for reference in (reference for key in plan.summary.values() for reference in plan.steps[key].references):
        wanted.setdefault(reference.key, {})[reference] = None
    numbers: dict[str, int] = {}
    jobs, in_cohort = [], len(plan.cases) > 1
    for case, group in groupby(plan.branches, lambda branch: branch.case):
        branches, earlier = list(group), len(numbers)
        sharers = Counter(key for branch in branches for key in set(branch.steps.values()))
        labels: dict[str, Label] = {}
        for branch in branches:
            for name, key in branch.steps.items():
                parts = (case, "" if sharers[key] > 1 else branch.variant, name)
                title = " ".join(part for part in parts if part not in ("", DEFAULT_NAME))
                number = numbers.setdefault(key, len(numbers) + 1)
                labels.setdefault(key, Label(name, title, f"{number}/{len(plan.steps)}"))
        steps = {key: plan.steps[key] for key in labels}
        functions = _functions(steps)
        used = {reference.key for step in steps.values() for reference in step.references}
        unused = {key for key in steps if key not in used and key not in wanted}
        goals = [key for key, step in steps.items() if key in unused or writes_files(functions[step.stage])]
        jobs.append(
            Job(
                case,
                steps,
                labels,
                functions,
                wanted=[reference for key in steps for reference in wanted.get(key, ())],
                goals=[key for key in goals if numbers[key] > earlier],  # one that cases share falls to the first
                cache_keys={key: cache_keys[key] for key in steps if key in cache_keys},
                reads={key: reads[key] for key in steps if reads.get(key)},
                in_cohort=in_cohort,
            )
        )
    return jobs


def summary_job(plan: Plan, steps: dict[str, Step]) -> Job:
    first = len(plan.steps) - len(steps) + 1
    names = {key: name for name, key in plan.summary.items()}
    labels = {key: Label(names[key], names[key], f"{n}/{len(plan.steps)}") for n, key in enumerate(steps, first)}
    return Job("", steps, labels, _functions(steps), [Reference(key) for key in steps], [])


def in_sequence(jobs: list[Job]) -> list[Job]:
    """The jobs, each keeping what those right after it share with it, and no more, so that memory stays flat."""
    linked = [jobs[-1]]
    for job in reversed(jobs[:-1]):
        after = linked[-1]
        asked = {
            reference for key, step in after.steps.items() if key not in job.steps for reference in step.references
        }
        kept = frozenset(reference for reference in asked.union(after.wanted, after.kept) if reference.key in job.steps)
        linked.append(replace(job, kept=kept))
    return linked[::-1]


def _functions(steps: dict[str, Step]) -> dict[str, Callable[..., Any]]:
    return {step.stage: find_stage(step.stage) for step in steps.values()}
