"""Running jobs in this process."""

import traceback
from collections.abc import Iterator

from marpipe.core.errors import MarpipeError
from marpipe.pipeline.running.execution import Context, Execution
from marpipe.pipeline.running.jobs import Done, Failure, Job, in_sequence


def run_here(jobs: list[Job], context: Context) -> Iterator[Done]:
    """Each job in turn. With a single case, an error is raised as it is, where a debugger can reach it."""
    execution = None
    for job in in_sequence(jobs):
        execution = Execution(job, context, execution)
        yield attempt(execution) if job.in_cohort else execution.finish()


def attempt(execution: Execution) -> Done:
    """What came of the job, a failure included."""
    try:
        return execution.finish()
    except Exception as error:
        message = str(error) if isinstance(error, MarpipeError) else "".join(traceback.format_exception(error)).strip()
        return Done(execution.job.case, failure=Failure(execution.job.labels[execution.current].step, message))
