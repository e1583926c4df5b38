"""A run's scores, times and statistics as tidy CSV files."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations
from pathlib import Path
from typing import Annotated

from marpipe.core.files import Writes, atomic_path
from marpipe.core.results import RunInfo
from marpipe.core.stage import stage
from marpipe.evaluate.cohort import ByCase, Cohort, Estimate
from marpipe.evaluate.glossary import STYLES, value_range
from marpipe.evaluate.outcomes import Gathered, each, matched
from marpipe.evaluate.scores import Score

METRICS, STATISTICS = "metrics.csv", "statistics.csv"
COLUMNS = ("case", "variant", "region", "metric", "value", "unit", "data_range", "value_range")
STATISTICS_COLUMNS = (
    *("statistic", "variant", "against", "region", "metric", "value", "low", "high", "unit"),
    *("cases", "patients", "resampled", "p", "p_holm"),
)


@stage
def write_metrics(
    scores: Gathered[Score], run: Annotated[RunInfo, Writes(METRICS)], *, overwrite: bool = False
) -> Path:
    """Write `metrics.csv` into the run's folder, one figure a row. A step's `seconds` have its name as their region.

    So has the row `failed` of a case that failed in that step.

    overwrite: replace an earlier file.
    """
    found = [(outcome.case, outcome.variant, outcome.value) for outcome in each(scores)]
    found += [(time.case, time.variant, Score(time.step, "seconds", time.seconds, "s")) for time in run.timings]
    found += [(case, "", Score(step, "failed", 1, "1")) for case, step in run.failures.items()]
    rows = [
        (case, variant, it.region, it.metric, it.value, it.unit, it.data_range, value_range(it.metric))
        for case, variant, it in found
    ]
    return write_csv(run.out / METRICS, [COLUMNS, *rows], overwrite)


@stage
def write_statistics(
    scores: Gathered[Score],
    run: Annotated[RunInfo, Writes(STATISTICS)],
    *,
    patient: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write `statistics.csv`: each mean, paired difference and ratio of errors, with its 95% confidence interval.

    A difference has the p-value of a paired t-test, and that after Holm's correction for all pairs in its metric.

    patient: as in `rank_variants`.
    overwrite: replace an earlier file.
    """
    cohort = Cohort.of(scores, patient)
    rows: list[Sequence[str | float]] = [STATISTICS_COLUMNS]
    for (region, metric), by_variant in matched(scores).items():
        cases = next(iter(by_variant.values()))
        size = len(cases), len({cohort.patient_of[case] for case in cases})
        units = "patients" if size[1] > 1 else "cases within patients"
        for statistic, variant, against, estimate in _statistics(cohort, metric, by_variant):
            unit = "1" if statistic == "ratio" else next(iter(cases.values())).unit
            figures = (estimate.value, *(estimate.interval or ("", "")), unit, *size)
            tests = (
                units if estimate.interval else "",
                *("" if p is None else p for p in (estimate.p, estimate.p_holm)),
            )
            rows.append((statistic, variant, against, region, metric, *figures, *tests))
    return write_csv(run.out / STATISTICS, rows, overwrite)


def _statistics(cohort: Cohort, metric: str, scores: dict[str, ByCase]) -> Iterator[tuple[str, str, str, Estimate]]:
    for variant, cases in scores.items():
        yield "mean", variant, "", cohort.mean(cases)
    is_error = metric in STYLES and STYLES[metric].best is min
    differences = cohort.differences(scores)
    for variant, against in permutations(scores, 2):
        yield "difference", variant, against, differences[variant, against]
        if is_error and (ratio := cohort.ratio(scores[variant], scores[against])):
            yield "ratio", variant, against, ratio


def write_csv(path: Path, rows: Iterable[Sequence[str | float]], overwrite: bool) -> Path:
    """Floats get six digits. An apostrophe keeps a spreadsheet from running a name as a formula."""

    def cell(value: str | float) -> str:
        if isinstance(value, str):
            return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
        return str(value) if isinstance(value, int) else f"{value:.6g}"

    with atomic_path(path, overwrite=overwrite) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(cell, row) for row in rows)
    return path
