"""Gathering what the cases and variants of a run gave."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from marpipe.core.errors import MarpipeError, suggest
from marpipe.core.files import looks_like_file
from marpipe.core.results import Outcome
from marpipe.evaluate.scores import Score

T = TypeVar("T")

# One step's lists over a run, as in `scores: $scores`, or several steps', as in `scores: [$first, $second]`.
Gathered = list[Outcome[list[T]]] | list[list[Outcome[list[T]]]]  # no `type` statement, since pipelines inspect it
type Key = tuple[str, str]  # region, metric
type Matched = dict[Key, dict[str, dict[str, Score]]]


def each[T](gathered: Gathered[T]) -> Iterator[Outcome[T]]:
    """Every item on its own, with its case and variant."""
    for entry in gathered:
        for outcome in entry if isinstance(entry, list) else [entry]:
            yield from (Outcome(outcome.case, outcome.variant, item, outcome.parameters) for item in outcome.value)


def matched(scores: Gathered[Score]) -> Matched:
    """Scores by region and metric, variant and case. A case counts only where all the metric's variants have it."""
    found: Matched = defaultdict(lambda: defaultdict(dict))
    for outcome in each(scores):
        found[outcome.value.region, outcome.value.metric][outcome.variant][outcome.case] = outcome.value
    kept = {}
    for key, by_variant in found.items():
        first, *others = by_variant.values()
        if common := [case for case in first if all(case in other for other in others)]:
            kept[key] = {variant: {case: cases[case] for case in common} for variant, cases in by_variant.items()}
    return kept


def pooled(scores: Gathered[Score]) -> dict[str, dict[Key, float]]:
    """For each variant, each (region, metric) over the cases: the sum for `views`, else the weighted mean."""
    figures: dict[str, dict[Key, float]] = defaultdict(dict)
    for key, by_variant in matched(scores).items():
        for variant, cases in by_variant.items():
            values, weights = np.array([(score.value, score.weight) for score in cases.values()]).T
            figures[variant][key] = values.sum() if key[1] == "views" else np.average(values, weights=weights)
    return dict(figures)


def shown_values[T](outcomes: list[Outcome[T]], parameter: str, use: str) -> list[str]:
    """A parameter's value in each outcome, for a table. Files are numbered, since their names may be patients'."""
    for outcome in outcomes:
        if parameter not in outcome.parameters:
            remedy = suggest(parameter, outcome.parameters)
            raise MarpipeError(f"There is no parameter '{parameter}' to {use}. {remedy}")
    values = [outcome.parameters[parameter] for outcome in outcomes]
    texts = list(map(str, values))
    if parameter != "ct" and not looks_like_file(values):  # a DICOM folder's name need not look like a file's
        return texts
    numbers = {text: number for number, text in enumerate(dict.fromkeys(texts), 1)}
    return [f"file {numbers[text]}" for text in texts]
