"""The report: one HTML file that needs no network."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from marpipe.core.errors import suggest
from marpipe.core.files import atomic_path
from marpipe.core.progress import announce
from marpipe.core.results import Outcome, RunInfo
from marpipe.core.stage import stage
from marpipe.evaluate.figures import Figure
from marpipe.evaluate.images import gradient, image_uri
from marpipe.evaluate.outcomes import Gathered, each
from marpipe.evaluate.tables import Table, timing_table

CASES_SHOWN = 6


@dataclass
class Gallery:
    """One figure of one case, with the pictures of all variants."""

    figure: Figure
    pictures: dict[str, np.ndarray] = field(default_factory=dict)

    def add(self, variant: str, figure: Figure) -> None:
        for label, pixels in figure.shared.items():
            if not np.array_equal(self.pictures.setdefault(label, pixels), pixels, equal_nan=True):
                self.pictures[f"{variant}: {label}"] = pixels
        self.pictures |= {f"{variant}: {label}" if label else variant: pixels for label, pixels in figure.own.items()}


@stage
def write_report(
    run: RunInfo,
    tables: list[Table] | None = None,
    figures: Gathered[Figure] | None = None,
    notes: Gathered[str] | None = None,
    *,
    cases: list[str] | None = None,
    headline: list[str] | None = None,
    overwrite: bool = False,
) -> Path:
    """Write `report.html` into the run's folder: tables, pictures, notes and times. It names no input file.

    cases: the cases whose pictures are shown; by default the first six.
    headline: variants to show large at the top, beside the reference, in the first figure that has them.
    overwrite: replace an earlier file.
    """
    import jinja2

    outcomes = list(each(figures or []))
    found = list(dict.fromkeys(outcome.case for outcome in outcomes))
    if unknown := next((case for case in cases or [] if case not in found), None):
        announce(f"The report has no pictures of the case '{unknown}'. {suggest(unknown, found)}")
    shown = found[:CASES_SHOWN] if cases is None else [case for case in cases if case in found]
    by_case = {case: _galleries([outcome for outcome in outcomes if outcome.case == case]) for case in shown}
    choices: dict[str, dict[str, None]] = defaultdict(dict)
    for outcome in outcomes:
        for note in outcome.value.notes:
            choices[outcome.variant][note if len(found) == 1 else f"{outcome.case}: {note}"] = None

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("marpipe.evaluate"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        run=run,
        tables=tables or [],
        times=timing_table(run),
        by_case=by_case,
        headline=_headline(next(iter(by_case.values()), []), headline or []),
        notes=list(dict.fromkeys(outcome.value for outcome in each(notes or []))),
        choices=choices,
        image_uri=image_uri,
        gradient=gradient,
    )
    path = run.out / "report.html"
    with atomic_path(path, overwrite=overwrite) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return path


def _galleries(outcomes: list[Outcome[Figure]]) -> list[Gallery]:
    galleries: dict[tuple[object, ...], Gallery] = {}
    for outcome in outcomes:
        figure = outcome.value
        key = (figure.title, figure.caption, figure.scale, figure.aspect)
        galleries.setdefault(key, Gallery(figure)).add(outcome.variant, figure)
    return list(galleries.values())


def _headline(galleries: list[Gallery], variants: list[str]) -> Gallery | None:
    for gallery in galleries:
        if labels := [variant for variant in variants if variant in gallery.pictures]:
            pictures = {label: gallery.pictures[label] for label in (*labels, *gallery.figure.shared)}
            return Gallery(gallery.figure, pictures)
    return None
