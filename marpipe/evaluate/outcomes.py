"""Gathering what the cases and variants of a run gave."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TypeAlias, TypeVar

import numpy as np

from marpipe.core.results import Outcome
from marpipe.evaluate.scores import Score

T = TypeVar("T")

# One step's lists over a run, as in `scores: $scores`, or several steps', as in `scores: [$first, $second]`.
Gathered: TypeAlias = list[Outcome[list[T]]] | list[list[Outcome[list[T]]]]


def each(gathered: Gathered[T]) -> Iterator[Outcome[T]]:
    """Every item on its own, with its case and variant."""
    for entry in gathered:
        for outcome in entry if isinstance(entry, list) else [entry]:
            yield from (Outcome(outcome.case, outcome.variant, item, outcome.parameters) for item in outcome.value)


def pooled(scores: Gathered[Score]) -> dict[str, dict[tuple[str, str], float]]:
    """For each variant, each (region, metric) over the cases: the sum for `views`, else the weighted mean."""
    groups: dict[tuple[str, str, str], list[Score]] = defaultdict(list)
    for outcome in each(scores):
        groups[outcome.variant, outcome.value.region, outcome.value.metric].append(outcome.value)
    figures: dict[str, dict[tuple[str, str], float]] = defaultdict(dict)
    for (variant, region, metric), group in groups.items():
        values, weights = [score.value for score in group], [score.weight for score in group]
        figures[variant][region, metric] = sum(values) if metric == "views" else np.average(values, weights=weights)
    return dict(figures)
