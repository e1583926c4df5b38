"""The table of a run that corrects many CTs."""

import os
from pathlib import Path
from typing import Annotated

from marpipe.core.files import Writes
from marpipe.core.results import Outcome, RunInfo
from marpipe.core.stage import stage
from marpipe.evaluate.metrics_file import write_csv

INDEX = "volumes.csv"


@stage
def index_volumes(
    volumes: list[Outcome[Path]],
    notes: list[Outcome[tuple[str, ...]]],
    run: Annotated[RunInfo, Writes(INDEX)],
    *,
    overwrite: bool = False,
) -> Path:
    """Write `volumes.csv` into the run's folder: each case's volume with its correction's notes, or its failed step.

    overwrite: replace an earlier file.
    """
    said = {(outcome.case, outcome.variant): " ".join(outcome.value) for outcome in notes}
    rows = [
        [volume.case, os.path.relpath(volume.value, run.out), said.get((volume.case, volume.variant), "")]
        for volume in volumes
    ]
    rows += [[case, "", f"Failed in the step {step}."] for case, step in run.failures.items()]
    return write_csv(run.out / INDEX, [["case", "volume", "notes"], *rows], overwrite)
