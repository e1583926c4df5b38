"""Tables of a run's scores, for the terminal and the report."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean, median

import rich.box
import rich.console
import rich.table
from rich.text import Text

from marpipe.core.results import RunInfo
from marpipe.evaluate.cohort import Estimate
from marpipe.evaluate.glossary import SECONDS, Style


@dataclass(frozen=True)
class Cell:
    """A figure as text. `aside` is a published figure to go beside it.

    A difference has its corrected p-value in `p`, and is `clear` if that is below 0.05. `link` is a case and a variant
    for the viewer to open.
    """

    text: str
    best: bool = False
    aside: str = ""
    interval: str = ""
    clear: bool = False
    p: str = ""
    link: tuple[str, str] | None = None


@dataclass(frozen=True)
class Table:
    """Columns of cells, by heading. The first column names the rows.

    In the report, a `wide` table has the page's width, a `folded` one opens on a click, and one of `prose` wraps.
    Its `finding` is a sentence for the top of the page.
    """

    title: str
    caption: str
    columns: dict[str, list[Cell]]
    wide: bool = False
    folded: bool = False
    prose: bool = False
    finding: str = ""

    @property
    def rows(self) -> list[tuple[Cell, ...]]:
        return list(zip(*self.columns.values(), strict=True))


@dataclass(frozen=True)
class Pairs:
    """For each variant and each other one, their difference in each of the `metrics`. The best variant is the first."""

    title: str
    caption: str
    metrics: list[str]
    means: dict[str, list[Cell]]
    differences: dict[str, dict[str, list[Cell]]]


def p_text(p: float | None) -> str:
    if p is None:
        return ""
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def cells(
    values: Sequence[float | Estimate | None], style: Style, asides: list[str] | None = None, *, signed: bool = False
) -> list[Cell]:
    """A column, with its best value marked. `signed` values are differences, which have no best."""
    estimates = [value if isinstance(value, Estimate | None) else Estimate(value) for value in values]
    known = [estimate.value for estimate in estimates if estimate]
    best = style.best(known) if style.best and len(known) > 1 and not signed else None
    form = f"{'+' * signed}z.{style.decimals}f"

    def cell(estimate: Estimate | None, aside: str) -> Cell:
        if estimate is None:
            return Cell("-", aside=aside)
        interval = " to ".join(format(end, form) for end in estimate.interval or ())
        text, p = format(estimate.value, form), p_text(estimate.p_holm)
        return Cell(text, estimate.value == best, aside, interval, estimate.significant, p)

    return [cell(*pair) for pair in zip(estimates, asides or [""] * len(values), strict=True)]


def transposed(columns: dict[str, list[Cell]]) -> dict[str, list[Cell]]:
    """The same cells, with the first column as the headings."""
    rows = zip(*columns.values(), strict=True)
    return {"": [Cell(heading) for heading in list(columns)[1:]]} | {name.text: row for name, *row in rows}


def timing_table(run: RunInfo) -> Table:
    """Each step's seconds in each variant."""
    steps = list(dict.fromkeys(timing.step for timing in run.timings))
    seconds = [step_seconds(run, step) for step in steps]
    columns = {"Step": [Cell(step) for step in steps]}
    for variant in dict.fromkeys(timing.variant for timing in run.timings):
        columns[variant] = cells([of_step.get(variant) for of_step in seconds], SECONDS)
    caption = "Means over the cases, any first compilation included. A step that variants share ran once."
    return Table("Seconds a step", caption, columns, wide=True, folded=True)


def step_seconds(run: RunInfo, step: str) -> dict[str, float]:
    """For each variant, a step's mean time over the cases."""
    return {variant: fmean(cases.values()) for variant, cases in _case_seconds(run, [step]).items()}


def variant_seconds(run: RunInfo, steps: Collection[str]) -> dict[str, float]:
    """For each variant, the steps' total time in the median case, which a first compilation does not move."""
    return {variant: median(cases.values()) for variant, cases in _case_seconds(run, steps).items()}


def shown(table: Table, *, intervals: bool = False) -> Table:
    """The table, after printing it on standard output. Only a narrow table has room for its `intervals`."""
    printed = rich.table.Table(box=rich.box.SIMPLE_HEAD, padding=0, show_edge=False)
    narrow = table.wide or intervals
    for index, heading in enumerate(table.columns):
        # A word a line keeps the headings as narrow as the figures, and so the table within 80 columns.
        lines = heading.replace(",", "").replace(" / ", "/\n").replace(" ", "\n") if narrow else heading
        printed.add_column(Text(lines), justify="right" if index else "left", overflow="fold")
    for name, *row in table.rows:
        printed.add_row(Text(name.text), *(_text(cell, intervals) for cell in row))
    rich.console.Console().print(Text(f"\n{table.title}", "bold"), printed, Text(table.caption, "dim"))
    if table.finding:
        rich.console.Console().print(Text(table.finding))
    return table


def _case_seconds(run: RunInfo, steps: Collection[str]) -> dict[str, dict[str, float]]:
    seconds: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for timing in run.timings:
        if timing.step in steps:
            seconds[timing.variant][timing.case] += timing.seconds
    return seconds


def _text(cell: Cell, intervals: bool) -> Text:
    aside = cell.interval if intervals else cell.aside
    return Text.assemble(" ", (cell.text, "bold green" if cell.best else ""), (aside and f" ({aside})", "dim"))
