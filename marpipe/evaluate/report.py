"""The report: one HTML file that needs no network."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import PositiveFloat

from marpipe.core.errors import suggest
from marpipe.core.files import Writes, atomic_path
from marpipe.core.progress import announce
from marpipe.core.results import Outcome, RunInfo
from marpipe.core.stage import stage
from marpipe.evaluate.charts import Chart
from marpipe.evaluate.figures import Figure
from marpipe.evaluate.images import gradient, image_uri
from marpipe.evaluate.outcomes import Gathered, each
from marpipe.evaluate.sections import Sections
from marpipe.evaluate.tables import Table, timing_table
from marpipe.evaluate.viewer import pack_viewer

REPORT = "report.html"
CASES_SHOWN = 6
SCRIPT_BYTES = 30_000  # the viewer's own code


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
    run: Annotated[RunInfo, Writes(REPORT)],
    tables: list[Table | Chart] | None = None,
    figures: Gathered[Figure] | None = None,
    notes: Gathered[str] | None = None,
    sections: list[Outcome[Sections]] | None = None,
    *,
    cases: list[str] | None = None,
    headline: list[str] | None = None,
    largest_mb: PositiveFloat = 19.0,
    overwrite: bool = False,
) -> Path:
    """Write `report.html` into the run's folder: tables, viewer, pictures, notes and times. It names no input file.

    cases: the cases that get pictures, and the most and finest slices in the viewer. By default the first six get
        pictures, or beside a viewer only the first, and the viewer favours the median and the hardest case.
    headline: variants to show at the top, beside the first case's best and the reference, and first in the viewer.
    largest_mb: the viewer drops slices, and at last whole cases, to keep the file within this size.
    overwrite: replace an earlier file.
    """
    outcomes = list(each(figures or []))
    found = list(dict.fromkeys(outcome.case for outcome in outcomes))
    known = {*found, *(outcome.case for outcome in sections or [])}
    if unknown := next((case for case in cases or [] if case not in known), None):
        announce(f"The report has no pictures of the case '{unknown}'. {suggest(unknown, known)}")
    shown = found[: 1 if sections else CASES_SHOWN] if cases is None else [case for case in cases if case in found]
    by_case = {case: _galleries([outcome for outcome in outcomes if outcome.case == case]) for case in shown}
    choices: dict[str, dict[str, None]] = defaultdict(dict)
    for outcome in outcomes:
        for note in outcome.value.notes:
            choices[outcome.variant][note if len(found) == 1 else f"{outcome.case}: {note}"] = None

    first_case = [outcome for outcome in sections or [] if outcome.case in shown[:1]]
    best = [outcome.variant for outcome in sorted(first_case, key=lambda outcome: outcome.value.rmse_hu)[:1]]

    page = _render(
        "report.html",
        run=run,
        tables=tables or [],
        has_viewer=bool(sections),
        times=timing_table(run),
        by_case=by_case,
        headline=_headline(next(iter(by_case.values()), []), [*headline, *best] if headline else []),
        notes=list(dict.fromkeys(outcome.value for outcome in each(notes or []))),
        choices=choices,
    )
    if sections:
        room_bytes = 1e6 * largest_mb - len(page.encode()) - SCRIPT_BYTES
        page += _render("viewer-scripts.html", viewer=pack_viewer(sections, cases, headline or [], room_bytes))
    return _save(page, run.out / REPORT, overwrite)


def write_page(template: str, path: Path, overwrite: bool, **content: object) -> Path:
    """Fill one of the templates, in which all text is escaped."""
    return _save(_render(template, **content), path, overwrite)


def _render(template: str, **content: object) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("marpipe.evaluate"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(image_uri=image_uri, gradient=gradient, **content)


def _save(page: str, path: Path, overwrite: bool) -> Path:
    with atomic_path(path, overwrite=overwrite) as scratch:
        scratch.write_bytes(page.encode())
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
