"""One job's steps: each once, in order, unless the cache has what follows from it. Results are freed after use."""

from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import reduce
from time import perf_counter
from typing import Any

import torch

from marpipe.core.catalog import is_shipped
from marpipe.core.device import synchronize
from marpipe.core.progress import QUIET_SECONDS, announce, working
from marpipe.core.results import RunInfo
from marpipe.pipeline.cache.keys import digest
from marpipe.pipeline.cache.results import Results
from marpipe.pipeline.cache.store import Store
from marpipe.pipeline.graph import RUN, InRunFolder, Reference, map_leaves
from marpipe.pipeline.running.calls import copied, explained, files_in_reach, require_unchanged, value_of_field
from marpipe.pipeline.running.jobs import Done, Job


@dataclass(frozen=True)
class Context:
    """Where jobs run. `claim_folder` is called before anything is written there."""

    run: RunInfo
    device: torch.device
    environment: dict[str, str]
    store: Store | None
    claim_folder: Callable[[], None] = lambda: None


class Execution:
    """Results are held field by field, so that a small field does not keep a large result alive."""

    def __init__(self, job: Job, context: Context, before: "Execution | None" = None) -> None:
        self.job, self.context = job, context
        self.held: dict[Reference, Any] = {}
        self.seconds: dict[str, float] = {}
        if before:
            self.held = {reference: before.held[reference] for reference in before.job.kept & before.held.keys()}
            self.seconds = {key: seconds for key, seconds in before.seconds.items() if key in job.steps}
        self.lasting = {*job.wanted, *job.kept}
        self.fields: dict[str, set[Reference]] = {key: set() for key in [*job.steps, RUN.key]}
        for reference in self.lasting.union(*(step.references for step in job.steps.values())):
            self.fields[reference.key].add(reference)
        self.uses: Counter[Reference] = Counter()
        self.timed = set(self.seconds)
        self.current = next(iter(job.steps), "")
        keys = {key: digest(cache_key, context.environment) for key, cache_key in job.cache_keys.items()}
        self.cache = context.store and Results(context.store, job.steps, keys, context.run.out, self.seconds)

    def finish(self) -> Done:
        goals = {key for key in self.job.goals if not self._restore(key)}
        while to_do := self._to_do(goals):
            for key in to_do:
                self.current = key
                # An entry may prove damaged, or another run may remove it. Then there is more to do.
                if not all(map(self._fetch, self.job.steps[key].references)):
                    break
                self._compute(key)
                goals.discard(key)
        results = {reference: self.held[reference] for reference in self.job.wanted}
        return Done(self.job.case, results, self.seconds, len(self.seconds.keys() - self.timed))

    def _to_do(self, goals: set[str]) -> list[str]:
        steps = self.job.steps
        needed = goals | {reference.key for reference in self.job.wanted if not self._fetch(reference)}
        for key in reversed(steps):
            if key in needed:
                needed |= {reference.key for reference in steps[key].references if not self._at_hand(reference)}
        self.uses = Counter(reference for key in needed for reference in steps[key].references)
        self._free(list(self.held))
        return [key for key in steps if key in needed]

    def _at_hand(self, reference: Reference) -> bool:
        return reference.key == RUN.key or reference in self.held or bool(self.cache and self.cache.holds(reference))

    def _fetch(self, reference: Reference) -> bool:
        if reference not in self.held and self.cache and self.cache.holds(reference):
            with suppress(KeyError):
                self.held[reference] = self.cache.load(reference)
        return reference.key == RUN.key or reference in self.held

    def _restore(self, key: str) -> bool:
        self.current = key
        if not self.cache or not self.cache.has_run(key):
            return False
        if self.job.steps[key].uses_run_folder:
            self.context.claim_folder()
        return self.cache.restore(key)

    def _compute(self, key: str) -> None:
        step, label, out = self.job.steps[key], self.job.labels[key], self.context.run.out
        if step.uses_run_folder:
            self.context.claim_folder()
        function, line = self.job.functions[step.stage], f"[{label.count}] {label.title} ({step.stage})"
        # Summary stages print their tables, which a live bar would garble.
        bar = working(line) if self.job.case and not self.job.in_cohort else nullcontext()
        with explained(step, label, self.context.device), bar:
            files_before = files_in_reach(step, out)
            arguments = map_leaves(lambda leaf: self._take(leaf, guarded=not is_shipped(function)), step.arguments)
            started = perf_counter()
            # A plugin's result may want a gradient, which no step of a pipeline passes on.
            with torch.no_grad() if is_shipped(function) else nullcontext():
                result = function(**arguments)
            synchronize(self.context.device)
            self.seconds[key] = perf_counter() - started
            del arguments
            values = {reference: reduce(value_of_field, reference.fields, result) for reference in self.fields[key]}
            require_unchanged(self.job.reads.get(key, {}))
        self.timed.add(key)
        if not self.job.in_cohort or self.seconds[key] > QUIET_SECONDS:
            announce(f"{line} {self.seconds[key]:.2f} s")
        if self.cache and result is not None:  # a stage that returns nothing is called for what else it does
            self.cache.save(key, values, self.job.wanted)
            if key in self.job.goals:
                self.cache.save_receipt(key, [file for file, _ in files_in_reach(step, out) - files_before])
        self.held |= values
        self._free(list(values))

    def _take(self, leaf: Any, *, guarded: bool) -> Any:
        if isinstance(leaf, InRunFolder):
            path = self.context.run.out / leaf.path
            (path if leaf.is_folder else path.parent).mkdir(parents=True, exist_ok=True)
            return path
        if not isinstance(leaf, Reference):
            return leaf
        if leaf.key == RUN.key:
            return reduce(value_of_field, leaf.fields, self.context.run)
        value = self.held[leaf]
        self.uses[leaf] -= 1
        self._free([leaf])
        return copied(value) if guarded else value

    def _free(self, references: list[Reference]) -> None:
        for reference in references:
            if not self.uses[reference] and reference not in self.lasting:
                del self.held[reference]
