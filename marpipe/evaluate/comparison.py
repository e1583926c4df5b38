"""Tables and charts that compare variants: ranking, error against time, paired differences, patients and cases."""

import math
from collections.abc import Callable, Iterable, Iterator

from marpipe.core.progress import announce
from marpipe.evaluate.charts import Chart, error_against_time
from marpipe.evaluate.cohort import ByCase, Cohort, Estimate
from marpipe.evaluate.glossary import DELIVERED, ERRORS, QUALITIES, RANKED, REGIONS, SECONDS, STYLES, Style
from marpipe.evaluate.outcomes import Key, Matched
from marpipe.evaluate.tables import Cell, Table, cells, shown, transposed

RATIO = ("near_metal", "error_ratio")


class Comparison:
    """The tables and charts of scores that are matched case by case."""

    def __init__(self, scores: Matched, cohort: Cohort) -> None:
        self.scores, self.cohort = scores, cohort
        self.several = len(cohort.patient_of) > 1
        self.means = {key: {name: cohort.mean(cases) for name, cases in scores[key].items()} for key in scores}
        first = next(iter(scores))
        self.delivered = first[1] in DELIVERED
        sign = -1 if STYLES[first[1]].best is max else 1
        order = {variant: sign * mean.value for variant, mean in self.means[first].items()}
        variants = dict.fromkeys(variant for by_variant in scores.values() for variant in by_variant)
        self.variants = sorted(variants, key=lambda variant: order.get(variant, math.inf))
        self.main_errors = [key for key in scores if key[1] == first[1] and STYLES[key[1]].best is min]

    def ranking(self, seconds: dict[str, float], caption: str) -> Iterator[Table]:
        columns = self._columns(DELIVERED if self.delivered else ERRORS, self.variants, self.means.__getitem__)
        if self.several:
            columns |= self._worst_column(set(self.cohort.patient_of))
        columns[SECONDS.heading] = cells([seconds.get(variant) for variant in self.variants], SECONDS)
        if self.several:
            caption += f" {self.cohort.method}"
        for key, by_variant in self.scores.items():
            if (count := len(next(iter(by_variant.values())))) < len(self.cohort.patient_of):
                caption += f" {self._heading(key)}: only {count} of the cases."
        yield Table("Ranking", caption, columns, wide=True)
        if self.delivered and len(columns := self._columns(ERRORS, self.variants, self.means.__getitem__)) > 1:
            caption = "The ranking is of the delivered volume. These figures are of the fill alone."
            yield Table("Before the metal is put back", caption, columns, wide=True)
        if len(columns := self._columns(QUALITIES, self.variants, self.means.__getitem__)) > 1:
            caption = "The twin has 1 for relative noise and for sharpness. A method that smooths has less."
            yield Table("Image quality", caption, columns, wide=True)

    def charts(self, seconds: dict[str, float], timed: str) -> Iterator[Chart]:
        for key in self.main_errors:
            errors = {variant: mean for variant, mean in self.means[key].items() if variant in seconds}
            if len(errors) > 1:
                caption = f"{timed} The line joins the variants that none beats in both."
                yield error_against_time(self._heading(key), caption, errors, seconds)

    def pairs(self, against: list[str] | None) -> Iterator[Table]:
        for baseline in self.variants[1:2] if against is None else against:
            if baseline not in self.variants:
                announce(f"Nothing is compared with '{baseline}', which this run has no scores of.")
            elif len(self.variants) > 1:
                yield from self._against(baseline)

    def by_patient(self) -> Iterator[Table]:
        if self.cohort.resamples_patients or len(self.cohort.patients) == 1:
            return
        for patient in self.cohort.patients:
            own = {case for case, other in self.cohort.patient_of.items() if other == patient}
            caption = f"Means over this patient's {len(own)} case{'s' * (len(own) > 1)}."
            yield Table(f"Patient: {patient}", caption, self._columns_within(own, RANKED), wide=True)

    def by_group(self, parameter: str, groups: dict[str, set[str]]) -> Iterator[Table]:
        for name, own in groups.items():
            columns = self._columns_within(own, DELIVERED if self.delivered else RANKED)
            caption = f"Means over {len(own)} case{'s' * (len(own) > 1)}."
            yield shown(Table(f"{parameter.capitalize()}: {name}", caption, columns, wide=True))

    def by_case(self) -> Iterator[Table]:
        for key in (key for key in self.scores if key in self.main_errors or key[1] in DELIVERED):
            by_variant = {name: self.scores[key][name] for name in self.variants if name in self.scores[key]}
            columns = {"Variant": [Cell(name) for name in by_variant]}
            for case in next(iter(by_variant.values())):
                columns[case] = cells([scores[case].value for scores in by_variant.values()], STYLES[key[1]])
            yield Table(f"Each case: {self._heading(key)}", "", transposed(columns), wide=True, folded=True)

    def definitions(self) -> Table:
        rows = []
        for (region, metric), by_variant in self.scores.items():
            score, style = next(iter(next(iter(by_variant.values())).values())), STYLES[metric]
            texts = (metric, score.unit, style.value_range, score.data_range, region, style.meaning)
            rows.append([Cell(text) for text in texts])
        headings = ("Metric", "Unit", "Range", "Data range", "Region", "Meaning")
        columns = {heading: [row[index] for row in rows] for index, heading in enumerate(headings)}
        regions = dict.fromkeys(region for region, _ in self.scores)
        caption = " ".join(f"{region}: {REGIONS[region]}." for region in regions if region in REGIONS)
        return Table("What the metrics mean", caption, columns, wide=True, folded=True, prose=True)

    def _against(self, baseline: str) -> Iterator[Table]:
        others = [variant for variant in self.variants if variant != baseline]
        columns = {"Variant": [Cell(variant) for variant in others]}
        for key in (key for key in self.main_errors if baseline in self.scores[key]):
            base, paired = self.scores[key][baseline], [self.scores[key].get(variant) for variant in others]
            ratios = [self.cohort.ratio(scores, base) if scores else None for scores in paired]
            columns[f"Ratio, {key[0].replace('_', ' ')}"] = cells(ratios, Style("", 2, None))
            worst = [_worst_ratio(scores or {}, base) for scores in paired]
            columns[f"Worst case, {key[0].replace('_', ' ')}"] = cells(worst, Style("", 2, None))
        if len(columns) > 1:
            name = STYLES[self.main_errors[0][1]].heading.split()[0]
            caption = f"The mean over that of {baseline}, in the same cases. The worst case has the highest ratio."
            yield shown(Table(f"{name} against {baseline}", caption, columns), intervals=True)

        def differences(key: Key) -> dict[str, Estimate]:
            scores = self.scores[key]
            paired = scores if baseline in scores else {}
            return {variant: self.cohort.difference(cases, scores[baseline]) for variant, cases in paired.items()}

        caption = f"Each variant minus {baseline}, case by case. Bold: the interval leaves out zero."
        columns = self._columns(RANKED, others, differences, signed=True)
        yield Table(f"Paired differences from {baseline}", caption, transposed(columns), wide=True, folded=True)

    def _columns_within(self, own: set[str], metrics: Iterable[str]) -> dict[str, list[Cell]]:
        def means(key: Key) -> dict[str, Estimate]:
            return {name: Estimate(self.cohort.mean(cases).value) for name, cases in self._within(own, key).items()}

        return self._columns(metrics, self.variants, means) | self._worst_column(own)

    def _worst_column(self, own: set[str]) -> dict[str, list[Cell]]:
        if RATIO not in self.scores:
            return {}
        ratios = self._within(own, RATIO)
        worst = {name: max(score.value for score in cases.values()) for name, cases in ratios.items()}
        return {"Worst / NMAR": cells(list(map(worst.get, self.variants)), STYLES[RATIO[1]])}

    def _within(self, own: set[str], key: Key) -> dict[str, ByCase]:
        kept = {name: {case: cases[case] for case in own & set(cases)} for name, cases in self.scores[key].items()}
        return {name: cases for name, cases in kept.items() if cases}

    def _columns(
        self,
        metrics: Iterable[str],
        variants: list[str],
        estimates: Callable[[Key], dict[str, Estimate]],
        signed: bool = False,
    ) -> dict[str, list[Cell]]:
        columns = {"Variant": [Cell(variant) for variant in variants]}
        for key in self.scores:
            if key[1] in metrics:
                columns[self._heading(key)] = cells(
                    list(map(estimates(key).get, variants)), STYLES[key[1]], signed=signed
                )
        return columns

    def _heading(self, key: Key) -> str:
        region, metric = key
        alone = sum(other == metric for _, other in self.scores) == 1
        return STYLES[metric].heading + ("" if alone else f", {region.replace('_', ' ')}")


def _worst_ratio(scores: ByCase, baseline: ByCase) -> float | None:
    return max(
        (score.value / baseline[case].value for case, score in scores.items() if baseline[case].value), default=None
    )
