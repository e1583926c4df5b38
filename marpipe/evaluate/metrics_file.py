"""A run's scores and times as one tidy CSV file."""

import csv
from pathlib import Path

from marpipe.core.files import atomic_path
from marpipe.core.results import RunInfo
from marpipe.core.stage import stage
from marpipe.evaluate.outcomes import Gathered, each
from marpipe.evaluate.scores import Score

COLUMNS = ("case", "variant", "region", "metric", "value", "unit", "data_range")


@stage
def write_metrics(scores: Gathered[Score], run: RunInfo, *, overwrite: bool = False) -> Path:
    """Write `metrics.csv` into the run's folder, one figure a row. A step's `seconds` have its name as their region.

    So has the row `failed` of a case that failed in that step.

    overwrite: replace an earlier file.
    """
    rows = [(outcome.case, outcome.variant, outcome.value) for outcome in each(scores)]
    rows += [(time.case, time.variant, Score(time.step, "seconds", time.seconds, "s")) for time in run.timings]
    rows += [(case, "", Score(step, "failed", 1, "1")) for case, step in run.failures.items()]
    path = run.out / "metrics.csv"
    with atomic_path(path, overwrite=overwrite) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for case, variant, score in rows:
            names = [as_text(name) for name in (case, variant, score.region, score.metric)]
            writer.writerow([*names, f"{score.value:.6g}", as_text(score.unit), as_text(score.data_range)])
    return path


def as_text(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
