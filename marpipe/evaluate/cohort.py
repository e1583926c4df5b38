"""Means over a cohort, with Student's intervals and tests that respect its patients."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np

from marpipe.core.errors import MarpipeError, suggest
from marpipe.evaluate.outcomes import Gathered, each
from marpipe.evaluate.scores import Score

CONFIDENCE = 0.95

ByCase = dict[str, Score]


@dataclass(frozen=True)
class Estimate:
    """A figure, with its confidence interval where the cases give one.

    A difference also has a two-sided p-value, and `p_holm`, which is that corrected for the number of pairs.
    """

    value: float
    interval: tuple[float, float] | None = None
    p: float | None = None
    p_holm: float | None = None

    @property
    def significant(self) -> bool:
        return self.p_holm is not None and self.p_holm < 1 - CONFIDENCE

    def __neg__(self) -> "Estimate":
        return replace(self, value=-self.value, interval=self.interval and (-self.interval[1], -self.interval[0]))


@dataclass(frozen=True)
class Cohort:
    """Each case's patient.

    The independent units are the patients, or the cases of a lone patient. Standard errors come from leaving out one
    unit at a time. For units of equal weight, that is exactly the t-test on the units' means.
    """

    patient_of: dict[str, str]

    @classmethod
    def of(cls, scores: Gathered[Score], patient: str | None = None) -> "Cohort":
        """Group cases by a parameter. Patients are named after their cases, since its value may name a person."""
        groups = defaultdict(list)
        for case, parameters in {outcome.case: outcome.parameters for outcome in each(scores)}.items():
            if patient is not None and patient not in parameters:
                raise MarpipeError(
                    f"There is no parameter '{patient}' to tell patients by. {suggest(patient, parameters)}"
                )
            identity = _identity(parameters) if patient is None else [parameters[patient]]
            groups[repr(identity or case)].append(case)
        labels = [_shared_parts(cases) for cases in groups.values()]
        if not all(labels) or len(set(labels)) < len(labels):
            labels = [f"patient {number + 1}" for number in range(len(labels))]
        return cls({case: label for label, cases in zip(labels, groups.values(), strict=True) for case in cases})

    @property
    def patients(self) -> list[str]:
        return list(dict.fromkeys(self.patient_of.values()))

    @property
    def method(self) -> str:
        """What the intervals cover, in words."""
        cases, patients = len(self.patient_of), len(self.patients)
        intervals = f"Student's {CONFIDENCE:.0%} intervals"
        if patients > 1:
            return f"Means over {cases} cases of {patients} patients, with {intervals} over the patients."
        return f"Means over {cases} cases of 1 patient, with {intervals} that say nothing of other patients."

    def mean(self, scores: ByCase) -> Estimate:
        return replace(self._student(self._means(scores), scores), p=None)

    def difference(self, scores: ByCase, baseline: ByCase) -> Estimate:
        with np.errstate(invalid="ignore"):  # the PSNR of an exact fill is infinite
            return self._student(self._means(scores) - self._means(baseline), scores)

    def differences(self, by_variant: dict[str, ByCase]) -> dict[tuple[str, str], Estimate]:
        """Each variant minus each other one. Holm's correction counts every pair once."""
        pairs = {pair: self.difference(*(by_variant[name] for name in pair)) for pair in combinations(by_variant, 2)}
        tested = sorted((estimate.p, pair) for pair, estimate in pairs.items() if estimate.p is not None)
        highest = 0.0
        for rank, (p, pair) in enumerate(tested):
            highest = max(highest, min(1.0, (len(tested) - rank) * p))
            pairs[pair] = replace(pairs[pair], p_holm=highest)
        return pairs | {(second, first): -estimate for (first, second), estimate in pairs.items()}

    def ratio(self, scores: ByCase, baseline: ByCase) -> Estimate | None:
        """The mean over the baseline's mean, if that is positive. The interval is that of its logarithm."""
        above, below = self._means(scores), self._means(baseline)
        if not below[0] > 0:
            return None
        value = float(above[0] / below[0])
        if min(above.min(), below.min()) <= 0 or not (ends := self._student(np.log(above / below), scores).interval):
            return Estimate(value)
        with np.errstate(over="ignore"):
            low, high = np.exp(ends).tolist()
        return Estimate(value, (low, high))

    def _units(self, scores: ByCase) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's weighted sum, and its weight."""
        values, weights = np.array([(score.value, score.weight) for score in scores.values()]).T
        patients = [self.patient_of[case] for case in scores]
        units = np.unique(patients if len(set(patients)) > 1 else list(scores), return_inverse=True)[1]
        return np.bincount(units, values * weights), np.bincount(units, weights)

    def _means(self, scores: ByCase) -> np.ndarray:
        """The mean of all the cases, and then without each unit in turn."""
        sums, weights = self._units(scores)
        mean = np.array([sums.sum() / weights.sum()])
        if len(sums) == 1 or not np.isfinite(mean[0]):
            return mean
        return np.concatenate([mean, (sums.sum() - sums) / (weights.sum() - weights)])

    def _student(self, figures: np.ndarray, scores: ByCase) -> Estimate:
        """From a figure, followed by the same without each unit."""
        value, without = float(figures[0]), figures[1:]
        if not len(without) or not np.isfinite(figures).all():
            return Estimate(value)
        error = float(without.std()) * math.sqrt(len(without) - 1)
        if error <= 1e-9 * abs(value):
            # Without any spread, t is infinite, and all that is known is that the signs agree.
            return Estimate(value, (value, value), math.ldexp(2, -len(without)) if value else 1.0)
        from scipy.special import stdtr, stdtrit

        freedom = _freedom(tuple(self._units(scores)[1]))
        reach = error * float(stdtrit(freedom, (1 + CONFIDENCE) / 2))
        return Estimate(value, (value - reach, value + reach), 2 * float(stdtr(freedom, -abs(value) / error)))


@lru_cache(maxsize=32)
def _freedom(weights: tuple[float, ...]) -> float:
    """Satterthwaite's degrees of freedom of the jackknife's variance: n - 1, or fewer where some units weigh more."""
    kept = np.array(weights) * (1 - np.eye(len(weights)))
    shares = kept / kept.sum(axis=1, keepdims=True)
    deviations = shares - shares.mean(axis=0)
    form = deviations.T @ deviations
    return float(form.trace() ** 2 / np.square(form).sum())


def _identity(parameters: dict[str, Any]) -> list[Any]:
    """What tells a case's patient. Where `ct` is null, that is what seeds the phantom."""
    if given := [parameters[name] for name in ("patient", "ct") if parameters.get(name) is not None]:
        return given
    return [parameters[name] for name in ("phantom", "seed") if "ct" in parameters and name in parameters][:1]


def _shared_parts(cases: list[str]) -> str:
    """`knee7` for the cases `knee7/plate` and `knee7/nail`."""
    parts = zip(*(case.split("/") for case in cases), strict=False)
    return "/".join(part[0] for part in parts if len(set(part)) == 1)
