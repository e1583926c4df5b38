"""Tables and charts that compare variants: ranking, error against time, paired differences, patients and cases."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from marpipe.core.progress import announce
from marpipe.evaluate.charts import Chart, error_against_time
from marpipe.evaluate.cohort import ByCase, Cohort, Estimate
from marpipe.evaluate.glossary import DELIVERED, ERRORS, PUBLISHED, QUALITIES, RANKED, REGIONS, SECONDS, STYLES, Style
from marpipe.evaluate.outcomes import Key, Matched
from marpipe.evaluate.scores import Score
from marpipe.evaluate.tables import Cell, Pairs, Table, cells, p_text, shown, transposed

RATIO = ("near_metal", "error_ratio")
MOST_PATIENT_TABLES = 7


class Comparison:
    """The tables and charts of scores that are matched case by case."""

    def __init__(self, scores: Matched, cohort: Cohort) -> None:
        self.scores, self.cohort = scores, cohort
        self.several = len(cohort.patient_of) > 1
        self.means = {key: {name: cohort.mean(cases) for name, cases in scores[key].items()} for key in scores}
        self.differences = {key: cohort.differences(scores[key]) for key in scores}
        self.first = first = next(iter(scores))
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
        yield Table("Ranking", caption, columns, wide=True, finding=self._verdict())
        if self.delivered and len(columns := self._columns(ERRORS, self.variants, self.means.__getitem__)) > 1:
            caption = "The ranking is of the delivered volume. These figures are of the fill alone."
            yield Table("Before the metal is put back", caption, columns, wide=True)
        if len(columns := self._columns(QUALITIES, self.variants, self.means.__getitem__)) > 1:
            caption = "The twin has 1 for relative noise and for sharpness. A method that smooths has less."
            yield Table("Image quality", caption, columns, wide=True)
        if len(columns := self._columns(PUBLISHED, self.variants, self.means.__getitem__)) > 1:
            ranges = {self._example(key).data_range: None for key in self.scores if key[1] == "volume_psnr"}
            caption = f"Unclipped, and before the metal is put back. PSNR's peak is {' or '.join(ranges)}."
            yield Table("PSNR and MAE", caption, columns, wide=True)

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

    def any_pair(self) -> Iterator[Pairs]:
        def column(estimates: Callable[[Key], Estimate | None], signed: bool) -> list[Cell]:
            return [cells([estimates(key)], STYLES[key[1]], signed=signed)[0] for key in self.scores]

        def mean(name: str) -> list[Cell]:
            return column(lambda key: self.means[key].get(name), signed=False)

        def difference(name: str, other: str) -> list[Cell]:
            return column(lambda key: self.differences[key].get((name, other)), signed=True)

        if len(names := self.variants) > 1:
            differences = {name: {other: difference(name, other) for other in names if other != name} for name in names}
            caption = self._tests() if self.several else "One case gives no intervals and no p-values."
            means = {name: mean(name) for name in names}
            yield Pairs("Any two variants", caption, list(map(self._heading, self.scores)), means, differences)

    def worst_cases(self) -> Table:
        style, by_variant = STYLES[self.first[1]], self.scores[self.first]
        names, sign = [name for name in self.variants if name in by_variant], -1 if style.best is max else 1
        worst = [max((sign * score.value, case) for case, score in by_variant[name].items()) for name in names]
        columns = {
            "Variant": [Cell(name) for name in names],
            "Case": [Cell(case, link=(case, name)) for name, (_, case) in zip(names, worst, strict=True)],
            self._heading(self.first): cells([sign * value for value, _ in worst], style),
        }
        return Table("Worst cases", "Each variant's worst case, by the ranking's first column.", columns)

    def by_patient(self) -> Iterator[Table]:
        patients = len(self.cohort.patients)
        if patients in (1, len(self.cohort.patient_of)) or patients > MOST_PATIENT_TABLES:
            return
        for patient in self.cohort.patients:
            own = {case for case, other in self.cohort.patient_of.items() if other == patient}
            yield Table(f"Patient: {patient}", self._caption_within(own), self._columns_within(own, RANKED), wide=True)

    def by_group(self, parameter: str, groups: dict[str, set[str]]) -> Iterator[Table]:
        for name, own in groups.items():
            columns = self._columns_within(own, DELIVERED if self.delivered else RANKED)
            yield shown(Table(f"{parameter.capitalize()}: {name}", self._caption_within(own), columns, wide=True))

    def by_case(self) -> Iterator[Table]:
        for key in (key for key in self.scores if key in self.main_errors or key[1] in DELIVERED):
            by_variant = {name: self.scores[key][name] for name in self.variants if name in self.scores[key]}
            columns = {"Variant": [Cell(name) for name in by_variant]}
            for case in next(iter(by_variant.values())):
                column = cells([scores[case].value for scores in by_variant.values()], STYLES[key[1]])
                columns[case] = [
                    replace(cell, link=(case, name)) for name, cell in zip(by_variant, column, strict=True)
                ]
            yield Table(f"Each case: {self._heading(key)}", "", transposed(columns), wide=True, folded=True)

    def definitions(self) -> Table:
        rows = []
        for region, metric in self.scores:
            score, style = self._example((region, metric)), STYLES[metric]
            texts = (metric, score.unit, style.value_range, score.data_range, region, style.meaning)
            rows.append([Cell(text) for text in texts])
        headings = ("Metric", "Unit", "Range", "Data range", "Region", "Meaning")
        columns = {heading: [row[index] for row in rows] for index, heading in enumerate(headings)}
        regions = dict.fromkeys(region for region, _ in self.scores)
        caption = " ".join(f"{region}: {REGIONS[region]}." for region in regions if region in REGIONS)
        return Table("What the metrics mean", caption, columns, wide=True, folded=True, prose=True)

    def _example(self, key: Key) -> Score:
        return next(iter(next(iter(self.scores[key].values())).values()))

    def _verdict(self) -> str:
        """A variant has won only if it is clearly ahead of every other."""
        style, means = STYLES[self.first[1]], self.means[self.first]
        best, *others = (name for name in self.variants if name in means)
        if not others or style.best not in (min, max):
            return ""
        region, unit = self.first[0].replace("_", " "), self._example(self.first).unit
        ours, theirs = (
            f"{means[name].value:.{style.decimals}f} {unit}".removesuffix(" 1") for name in (best, others[0])
        )
        measure = style.heading.removesuffix(f" {unit}").replace("Error", "error")
        lead = f"the best {measure} ({region}), {ours} against {theirs} for {others[0]}"
        if means[best].value == means[others[0]].value:
            return f"No method won: {best} and {others[0]} tie for the best {measure} ({region}), {ours}."
        if not self.several:
            return f"{best} won this one case, with {lead}."
        leads = {name: self.differences[self.first][best, name] for name in others}
        if doubted := [name for name in others if not leads[name].significant]:
            p = p_text(leads[doubted[0]].p_holm)
            doubt = f"its lead over {doubted[0]} may be chance" + (p and f" (corrected {p})")
            return f"No method won clearly: {best} has {lead}, but {doubt}."
        whose = " in this one patient" * (len(self.cohort.patients) == 1)
        return f"{best} won{whose}, with {lead} (corrected {p_text(leads[others[0]].p_holm)})."

    def _tests(self) -> str:
        units = "patients" if len(self.cohort.patients) > 1 else "one patient's cases"
        return (
            f"Paired t-tests over the {units}. Each p is corrected by Holm's method for all pairs of variants in its "
            "metric, and bold is p < 0.05. The 95% intervals are not corrected."
        )

    def _against(self, baseline: str) -> Iterator[Table]:
        others = [variant for variant in self.variants if variant != baseline]
        columns = {"Variant": [Cell(variant) for variant in others]}
        for key in (key for key in self.main_errors if baseline in self.scores[key]):
            base, paired = self.scores[key][baseline], [self.scores[key].get(variant) for variant in others]
            ratios = [self.cohort.ratio(scores, base) if scores else None for scores in paired]
            columns[f"Ratio, {key[0].replace('_', ' ')}"] = cells(ratios, Style("", 2, None))
            by_case = {name: _ratios(scores or {}, base) for name, scores in zip(others, paired, strict=True)}
            columns[f"Worst case, {key[0].replace('_', ' ')}"] = _highest(by_case, Style("", 2, None))
        if len(columns) > 1:
            name = STYLES[self.main_errors[0][1]].heading.split()[0]
            caption = (
                f"The mean over that of {baseline}, in the same cases, with a 95% interval that is not corrected for "
                "the number of pairs. The worst case has the highest ratio."
            )
            yield shown(Table(f"{name} against {baseline}", caption, columns), intervals=True)

        def differences(key: Key) -> dict[str, Estimate]:
            return {variant: found for (variant, other), found in self.differences[key].items() if other == baseline}

        caption = f"Each variant minus {baseline}, case by case. {self._tests()}"
        columns = self._columns(RANKED, others, differences, signed=True)
        yield Table(f"Paired differences from {baseline}", caption, transposed(columns), wide=True, folded=True)

    def _caption_within(self, own: set[str]) -> str:
        return Cohort({case: self.cohort.patient_of[case] for case in own}).method if len(own) > 1 else "One case."

    def _columns_within(self, own: set[str], metrics: Iterable[str]) -> dict[str, list[Cell]]:
        def means(key: Key) -> dict[str, Estimate]:
            return {name: self.cohort.mean(cases) for name, cases in self._within(own, key).items()}

        return self._columns(metrics, self.variants, means) | self._worst_column(own)

    def _worst_column(self, own: set[str]) -> dict[str, list[Cell]]:
        if RATIO not in self.scores:
            return {}
        ratios = self._within(own, RATIO)
        by_case = {name: {case: it.value for case, it in ratios.get(name, {}).items()} for name in self.variants}
        return {"Worst / NMAR": _highest(by_case, STYLES[RATIO[1]])}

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


def _ratios(scores: ByCase, baseline: ByCase) -> dict[str, float]:
    return {case: score.value / baseline[case].value for case, score in scores.items() if baseline[case].value}


def _highest(by_variant: dict[str, dict[str, float]], style: Style) -> list[Cell]:
    """Each variant's highest figure, linked to its case."""
    column = cells([max(cases.values(), default=None) for cases in by_variant.values()], style)
    return [
        replace(cell, link=(max(cases, key=cases.__getitem__), name)) if cases else cell
        for cell, (name, cases) in zip(column, by_variant.items(), strict=True)
    ]
