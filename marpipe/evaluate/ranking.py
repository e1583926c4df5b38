"""The stage that compares a run's variants."""

from collections import defaultdict

from marpipe.core.results import RunInfo
from marpipe.core.stage import stage
from marpipe.evaluate.charts import Chart
from marpipe.evaluate.cohort import Cohort
from marpipe.evaluate.comparison import Comparison
from marpipe.evaluate.glossary import RANKED
from marpipe.evaluate.outcomes import Gathered, each, matched, shown_values
from marpipe.evaluate.scores import Score
from marpipe.evaluate.tables import Pairs, Table, shown, variant_seconds


@stage
def rank_variants(
    scores: Gathered[Score],
    run: RunInfo,
    *,
    timed_steps: tuple[str, ...] = ("filled",),
    against: list[str] | None = None,
    patient: str | None = None,
    group: str | None = None,
) -> list[Table | Chart | Pairs]:
    """Print the variants' scores, best first by the first column, and give the report its tables and charts.

    With the scores of `score_delivered`, that column is the delivered volume's error near metal. Several cases give
    means with Student's intervals, and paired t-tests with Holm's correction. A metric counts only in the cases where
    all its variants have it.

    timed_steps: the steps whose seconds add up to a variant's time.
    against: the variants that the others are compared with, case by case; by default the runner-up.
    patient: the parameter that tells patients apart; by default `patient` and `ct`. Where `ct` is null it is
        `phantom` or `seed`, and without any of these the case.
    group: a parameter, such as the anatomy. Each of its values gets a table, in place of each patient.
    """
    found = matched(scores)
    if not (keys := [key for metric in RANKED for key in found if key[1] == metric]):
        return []
    comparison = Comparison({key: found[key] for key in keys}, Cohort.of(scores, patient))
    seconds = variant_seconds(run, timed_steps)
    timed = f"Seconds are those of the step{'s' * (len(timed_steps) > 1)} {' + '.join(timed_steps)}"
    timed += ", in the median case." if comparison.several else "."
    caption = f"Best first by the first column. {timed}"
    if run.failures:
        caption += f" Failed, and left out: {', '.join(run.failures)}."
    parts: list[Table | Chart | Pairs] = [*map(shown, comparison.ranking(seconds, caption))]
    parts += [*comparison.charts(seconds, timed), *comparison.any_pair()]
    if comparison.several:
        groups = comparison.by_group(group, _groups(scores, group)) if group else comparison.by_patient()
        tables = [comparison.worst_cases(), *comparison.pairs(against), *groups, *comparison.by_case()]
        parts += sorted(tables, key=lambda table: table.folded)
    return [*parts, comparison.definitions()]


def _groups(scores: Gathered[Score], parameter: str) -> dict[str, set[str]]:
    """The cases, by the parameter's value."""
    groups, outcomes = defaultdict(set), list(each(scores))
    for outcome, value in zip(outcomes, shown_values(outcomes, parameter, "group the cases by"), strict=True):
        groups[value].add(outcome.case)
    return groups
