"""Error against time, laid out for an SVG picture."""

import math
from dataclasses import dataclass

import numpy as np

from marpipe.evaluate.cohort import Estimate

# In the picture's own units.
WIDTH, HEIGHT = 600, 330
LEFT, RIGHT, TOP, BOTTOM = 56, 584, 12, 284
LINE_HEIGHT, LETTER_WIDTH = 15, 7.5
SHORTEST_SECONDS = 1e-3


@dataclass(frozen=True)
class Mark:
    """A variant's place in the picture. `unbeaten` means that no other is both faster and more accurate."""

    variant: str
    hint: str
    x: float
    y: float
    whisker: tuple[float, float] | None
    label: tuple[float, float]
    unbeaten: bool


@dataclass(frozen=True)
class Chart:
    """Marks and ticks, by their place in the picture."""

    title: str
    caption: str
    error_name: str
    marks: list[Mark]
    time_ticks: dict[float, str]
    error_ticks: dict[float, str]
    size: tuple[int, int] = (WIDTH, HEIGHT)
    frame: tuple[int, int, int, int] = (LEFT, RIGHT, TOP, BOTTOM)


def error_against_time(error_name: str, caption: str, errors: dict[str, Estimate], seconds: dict[str, float]) -> Chart:
    """Each variant's error, from zero, over the logarithm of its time."""
    from matplotlib.ticker import MaxNLocator

    decades = {variant: math.log10(max(seconds[variant], SHORTEST_SECONDS)) for variant in errors}
    span = min(decades.values()) - 0.35, max(decades.values()) + 0.35
    largest = max(error.interval[1] if error.interval else error.value for error in errors.values())
    levels = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, 1.05 * largest or 1)

    def across(decade: float) -> float:
        return round(float(np.interp(decade, span, (LEFT, RIGHT))), 1)

    def up(error: float) -> float:
        return round(float(np.interp(error, (0, levels[-1]), (BOTTOM, TOP))), 1)

    marks: list[Mark] = []
    for variant, error in sorted(errors.items(), key=lambda item: -item[1].value):
        x, y = across(decades[variant]), up(error.value)
        whisker = error.interval and (up(error.interval[0]), up(error.interval[1]))
        beaten = any(errors[other].value < error.value and seconds[other] < seconds[variant] for other in errors)
        hint = f"{variant}: {error.value:.4g} in {seconds[variant]:.3g} s"
        marks.append(Mark(variant, hint, x, y, whisker, _free_place(variant, x, y, marks), not beaten))
    multiples = (1, 2, 5) if span[1] - span[0] < 3 else (1,)
    times = [
        multiple * 10.0**power for power in range(math.floor(span[0]), math.ceil(span[1])) for multiple in multiples
    ]
    time_ticks = {across(math.log10(time)): f"{time:g}" for time in times if span[0] <= math.log10(time) <= span[1]}
    error_ticks = {up(level): f"{level:g}" for level in levels}
    marks.sort(key=lambda mark: mark.x)
    return Chart(f"Error against time: {error_name}", caption, error_name, marks, time_ticks, error_ticks)


def _free_place(label: str, x: float, y: float, higher: list[Mark]) -> tuple[float, float]:
    """Where a label starts: beside its mark, and below the labels that it would cover."""
    width = LETTER_WIDTH * len(label)
    left = x + 10 if x + 10 + width < WIDTH else max(0, x - 10 - width)
    for mark in sorted(higher, key=lambda mark: mark.label[1]):
        beside = left > mark.label[0] + LETTER_WIDTH * len(mark.variant) or left + width < min(mark.x, mark.label[0])
        if not beside and abs(y - mark.label[1]) < LINE_HEIGHT:
            y = mark.label[1] + LINE_HEIGHT
    return left, y
