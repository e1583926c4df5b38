"""Means over a cohort, with bootstrap intervals that respect its patients."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from marpipe.core.errors import MarpipeError, suggest
from marpipe.evaluate.outcomes import Gathered, each
from marpipe.evaluate.scores import Score

CONFIDENCE = 0.95
FEWEST_PATIENTS = 8  # with fewer, resampling them says too little about other patients
RESAMPLES = 10_000
PATIENT_PARAMETERS = ("patient", "ct")

ByCase = dict[str, Score]


@dataclass(frozen=True)
class Estimate:
    """A figure, with its confidence interval where the cases give one."""

    value: float
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Cohort:
    """Each case's patient. All estimates over the same cases use the same resamples, so comparisons are paired."""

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
            names = PATIENT_PARAMETERS if patient is None else [patient]
            groups[repr([parameters[name] for name in names if name in parameters] or case)].append(case)
        labels = [_shared_parts(cases) for cases in groups.values()]
        if not all(labels) or len(set(labels)) < len(labels):
            labels = [f"patient {number + 1}" for number in range(len(labels))]
        return cls({case: label for label, cases in zip(labels, groups.values(), strict=True) for case in cases})

    @property
    def patients(self) -> list[str]:
        return list(dict.fromkeys(self.patient_of.values()))

    @property
    def resamples_patients(self) -> bool:
        return len(self.patients) >= FEWEST_PATIENTS

    @property
    def method(self) -> str:
        """What the intervals cover, in words."""
        cases, patients = len(self.patient_of), len(self.patients)
        size = f"Means over {cases} cases of {patients} patient{'s' * (patients > 1)}"
        if self.resamples_patients:
            return f"{size}. The {CONFIDENCE:.0%} intervals resample patients, each with all their cases."
        if cases == patients:
            return f"{size}. Intervals need {FEWEST_PATIENTS} patients, or several cases of one."
        return (
            f"{size}. With fewer than {FEWEST_PATIENTS} patients, the {CONFIDENCE:.0%} intervals resample cases within "
            "patients: they cover implant placement only, and say nothing of other patients."
        )

    def mean(self, scores: ByCase) -> Estimate:
        return self._estimate(self._means(scores), scores)

    def difference(self, scores: ByCase, baseline: ByCase) -> Estimate:
        return self._estimate(self._means(scores) - self._means(baseline), scores)

    def ratio(self, scores: ByCase, baseline: ByCase) -> Estimate | None:
        """The mean over the baseline's mean, if that is positive."""
        below = self._means(baseline)
        return self._estimate(self._means(scores) / below, scores) if below.min() > 0 else None

    def _means(self, scores: ByCase) -> np.ndarray:
        """The mean of the cases as they are, and then of each resample."""
        values, weights = np.array([(scores[case].value, scores[case].weight) for case in sorted(scores)]).T
        counts, _ = self._draws(scores)
        with np.errstate(invalid="ignore"):  # the PSNR of an exact fill is infinite
            return counts @ (values * weights) / (counts @ weights)

    def _estimate(self, figures: np.ndarray, cases: Iterable[str]) -> Estimate:
        _, tail = self._draws(cases)
        if len(figures) == 1 or not np.isfinite(figures).all():
            return Estimate(float(figures[0]))
        low, high = np.quantile(figures[1:], [tail, 1 - tail])
        return Estimate(float(figures[0]), (float(low), float(high)))

    def _draws(self, cases: Iterable[str]) -> tuple[np.ndarray, float]:
        return _draws(tuple(self.patient_of[case] for case in sorted(cases)), self.resamples_patients)


def _shared_parts(cases: list[str]) -> str:
    """`knee7` for the cases `knee7/plate` and `knee7/nail`."""
    parts = zip(*(case.split("/") for case in cases), strict=False)
    return "/".join(part[0] for part in parts if len(set(part)) == 1)


@lru_cache(maxsize=4)
def _draws(patients: tuple[str, ...], by_patient: bool) -> tuple[np.ndarray, float]:
    """How often each case is drawn, after a first row of ones; and the tail of the resamples that an interval omits."""
    sizes, random = Counter(patients), np.random.default_rng(0)
    units, freedom = (len(sizes), len(sizes) - 1) if by_patient else (len(patients), len(patients) - len(sizes))
    if not freedom:
        return np.ones((1, len(patients))), 0
    from scipy.special import ndtr, stdtrit

    counts = np.ones((1 + RESAMPLES, len(patients)))
    members = np.array([[patient == other for other in patients] for patient in sizes])
    if by_patient:
        counts[1:] = random.multinomial(units, [1 / units] * units, RESAMPLES) @ members
    else:
        for own, size in zip(members, sizes.values(), strict=True):
            counts[1:, own] = random.multinomial(size, [1 / size] * size, RESAMPLES)
    # Plain percentiles are too narrow for few units. These tails give the width of Student's interval.
    return counts, float(ndtr(np.sqrt(units / freedom) * stdtrit(freedom, (1 - CONFIDENCE) / 2)))
