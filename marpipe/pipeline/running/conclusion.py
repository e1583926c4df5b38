"""The end of a run: the summary over the cases that finished, and an account of those that did not."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from marpipe.core.errors import MarpipeError
from marpipe.core.progress import announce, track
from marpipe.core.results import RunInfo, Timing
from marpipe.pipeline.graph import Plan, Reference
from marpipe.pipeline.record import write_record
from marpipe.pipeline.running.execution import Context, Execution
from marpipe.pipeline.running.gathering import Gathering
from marpipe.pipeline.running.jobs import Done, Failure, summary_job

_MESSAGES_SHOWN = 5


@dataclass(frozen=True, repr=False)
class RunResult(RunInfo):
    """A finished run. `summary` holds what each summary step returned."""

    summary: dict[str, Any]

    def _facts(self) -> Mapping[str, object]:
        return {**super()._facts(), "summary": ", ".join(self.summary)}


class CasesFailedError(MarpipeError):
    """Some cases failed. `result` is the run of the others, whose summary has been written."""

    exit_status = 3
    result: RunResult


def conclude(plan: Plan, finished: Iterable[Done], context: Context, record: dict[str, Any]) -> RunResult:
    """Gather the cases as they finish, then run the summary and complete the record."""
    cases = plan.cases
    gathering, seconds, failed = Gathering(), dict[str, float](), dict[str, Failure]()
    for number, done in enumerate(track(finished, "Cases", len(cases)), 1):
        gathering.add(done.results)
        seconds = done.seconds | seconds
        if done.failure:
            failed[done.case] = done.failure
        _announce(done, number, len(cases))
    failed = {case: failed[case] for case in cases if case in failed}
    if len(failed) == len(cases):
        raise MarpipeError("Every case failed.\n" * (len(cases) > 1) + _messages(failed))

    failures = {case: failure.step for case, failure in failed.items()}
    info = replace(context.run, timings=_timings(plan, seconds, failed), failures=failures)
    record["failures"] = {case: vars(failure) for case, failure in failed.items()}
    job = summary_job(plan, {key: gathering.filled_in(plan.steps[key], info) for key in plan.summary.values()})
    results = Execution(job, replace(context, run=info)).finish().results
    write_record(info.out, record | {"finished": not failed})
    result = RunResult(**vars(info), summary={name: results[Reference(key)] for name, key in plan.summary.items()})
    if failed:
        error = CasesFailedError(
            f"{len(failed)} of {len(cases)} cases failed, and are left out of the summary in {info.out} for every "
            f"variant. Mend them and run again to finish.\n{_messages(failed)}"
        )
        error.result = result
        raise error
    return result


def _announce(done: Done, number: int, total: int) -> None:
    spared = f"{done.cached} step(s) from the cache"
    if total == 1:
        if done.cached:
            announce(f"Took {spared}.")
    elif done.failure:
        announce(f"Case {number} of {total}, {done.case}, FAILED. {done.failure.message}")
    else:
        announce(f"Case {number} of {total}, {done.case}, is done{f', with {spared}' if done.cached else ''}.")


def _messages(failed: dict[str, Failure]) -> str:
    messages = [failure.message for failure in failed.values()]
    rest = len(messages) - _MESSAGES_SHOWN
    return "\n".join(messages[:_MESSAGES_SHOWN] + [f"... and {rest} more, as shown above."] * (rest > 0))


def _timings(plan: Plan, seconds: dict[str, float], failed: Collection[str]) -> tuple[Timing, ...]:
    sharers = Counter(key for branch in plan.branches for key in set(branch.steps.values()))
    return tuple(
        Timing(branch.case, branch.variant, name, plan.steps[key].stage, seconds[key], sharers[key] > 1)
        for branch in plan.branches
        for name, key in branch.steps.items()
        if key in seconds and branch.case not in failed
    )
