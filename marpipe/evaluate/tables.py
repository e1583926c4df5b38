"""Tables of a run's scores, for the terminal and the report."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

import rich.box
import rich.console
import rich.table
from rich.text import Text

from marpipe.core.results import RunInfo
from marpipe.core.stage import stage
from marpipe.evaluate.outcomes import Gathered, pooled
from marpipe.evaluate.scores import Score


@dataclass(frozen=True)
class Cell:
    """A figure as text. `aside` is a published figure to set beside it."""

    text: str
    best: bool = False
    aside: str = ""


@dataclass(frozen=True)
class Table:
    """Columns of cells, by heading. The first column names the rows."""

    title: str
    caption: str
    columns: dict[str, list[Cell]]

    @property
    def rows(self) -> list[tuple[Cell, ...]]:
        return list(zip(*self.columns.values(), strict=True))


@dataclass(frozen=True)
class Style:
    """How a metric is headed and rounded, and which of its values is the best."""

    heading: str
    decimals: int
    best: Callable[[list[float]], float] | None


# In the order of a ranking's columns.
STYLES = {
    "rmse": Style("RMSE HU", 1, min),
    "ssim": Style("SSIM", 3, max),
    "mae": Style("MAE", 4, min),
    "mae_ratio": Style("MAE / linear", 3, min),
    "psnr": Style("PSNR dB", 1, max),
}
SECONDS = Style("Seconds", 2, None)


@stage
def rank_variants(scores: Gathered[Score], run: RunInfo, *, timed_step: str = "filled") -> list[Table]:
    """Print the variants' scores, best first by the first column. Several cases are averaged.

    timed_step: the step whose seconds are shown.
    """
    figures = pooled(scores)
    found = dict.fromkeys(key for of_variant in figures.values() for key in of_variant)
    keys = [(region, metric) for metric in STYLES for region, other in found if other == metric]
    if not keys:
        return []
    sign = 1 if STYLES[keys[0][1]].best is min else -1
    variants = sorted(figures, key=lambda variant: sign * figures[variant].get(keys[0], sign * math.inf))
    columns = {"Variant": [Cell(variant) for variant in variants]}
    for region, metric in keys:
        alone = sum(other == metric for _, other in keys) == 1
        heading = STYLES[metric].heading + ("" if alone else f", {region.replace('_', ' ')}")
        columns[heading] = cells([figures[variant].get((region, metric)) for variant in variants], STYLES[metric])
    seconds = step_seconds(run, timed_step)
    columns[SECONDS.heading] = cells([seconds.get(variant) for variant in variants], SECONDS)
    caption = f"Best first by the first column. Seconds are those of the step '{timed_step}'."
    if run.failures:
        caption += f" Failed, and left out: {', '.join(run.failures)}."
    return [shown(Table("Ranking", caption, columns))]


def timing_table(run: RunInfo) -> Table:
    """Each step's seconds in each variant."""
    steps = list(dict.fromkeys(timing.step for timing in run.timings))
    seconds = [step_seconds(run, step) for step in steps]
    columns = {"Step": [Cell(step) for step in steps]}
    for variant in dict.fromkeys(timing.variant for timing in run.timings):
        columns[variant] = cells([of_step.get(variant) for of_step in seconds], SECONDS)
    caption = "Means over the cases, any first compilation included. A step that variants share ran once."
    return Table("Seconds a step", caption, columns)


def cells(values: list[float | None], style: Style, asides: list[str] | None = None) -> list[Cell]:
    """A column, with its best value marked."""
    known = [value for value in values if value is not None]
    best = style.best(known) if style.best and len(known) > 1 else None
    return [
        Cell("-" if value is None else f"{value:.{style.decimals}f}", value is not None and value == best, aside)
        for value, aside in zip(values, asides or [""] * len(values), strict=True)
    ]


def step_seconds(run: RunInfo, step: str) -> dict[str, float]:
    """For each variant, a step's mean time over the cases."""
    seconds = defaultdict(list)
    for timing in run.timings:
        if timing.step == step:
            seconds[timing.variant].append(timing.seconds)
    return {variant: fmean(times) for variant, times in seconds.items()}


def shown(table: Table) -> Table:
    """The table, after printing it on standard output."""
    printed = rich.table.Table(
        title=Text(table.title, "bold"), caption=Text(table.caption, "dim"), box=rich.box.SIMPLE_HEAD, padding=0
    )
    for index, heading in enumerate(table.columns):
        lines = heading.replace(", ", "\n").replace(" / ", " /\n")  # narrow enough for 80 columns
        printed.add_column(Text(lines), justify="right" if index else "left", overflow="fold", no_wrap=not index)
    for row in table.rows:
        printed.add_row(*(_text(cell) for cell in row))
    rich.console.Console().print(printed)
    return table


def _text(cell: Cell) -> Text:
    return Text.assemble(
        " ", (cell.text, "bold green" if cell.best else ""), (cell.aside and f" ({cell.aside})", "dim")
    )
