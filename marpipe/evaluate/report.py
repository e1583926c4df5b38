"""The report: a page that needs no network."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import PositiveFloat

from marpipe.core.errors import suggest
from marpipe.core.files import Writes, atomic_path, require_writable
from marpipe.core.progress import announce
from marpipe.core.results import Outcome, RunInfo
from marpipe.core.stage import stage
from marpipe.evaluate.charts import Chart
from marpipe.evaluate.figures import Figure
from marpipe.evaluate.images import gradient, image_uri
from marpipe.evaluate.methods import describe_methods
from marpipe.evaluate.outcomes import Gathered, each
from marpipe.evaluate.saved_report import REPORT, report_data
from marpipe.evaluate.sections import Sections
from marpipe.evaluate.tables import Pairs, Table, timing_table
from marpipe.evaluate.viewer import CASE_FILES, StudyViewer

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
    run: Annotated[RunInfo, Writes(REPORT), Writes(CASE_FILES)],
    tables: list[Table | Chart | Pairs] | None = None,
    figures: Gathered[Figure] | None = None,
    notes: Gathered[str] | None = None,
    sections: list[Outcome[Sections]] | None = None,
    *,
    cases: list[str] | None = None,
    headline: list[str] | None = None,
    methods: dict[str, str] | None = None,
    largest_mb: PositiveFloat = 19.0,
    overwrite: bool = False,
) -> Path:
    """Write `report.html` into the run's folder: tables, viewer, pictures, notes and times. It names no input file.

    cases: the cases that get pictures, and come first in the viewer. By default the first six get pictures, or beside
        a viewer only the first, and the viewer favours the median and the hardest case.
    headline: variants to show at the top, beside the first case's best and the reference, and first in the viewer.
    methods: a line on each variant, by name, in place of the first line of its stage's docstring.
    largest_mb: the viewer's volumes that would take the page past this size go into `report-cases`, beside it.
    overwrite: replace an earlier file.
    """
    require_writable(run.out / REPORT, overwrite)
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

    viewer = StudyViewer(sections, cases or [], headline or []) if sections else None

    page = render(
        "report.html",
        run=run,
        tables=tables or [],
        findings=[table.finding for table in tables or [] if isinstance(table, Table) and table.finding],
        methods=describe_methods(run, methods or {}),
        data=report_data(tables or [], viewer.layout() if viewer else None),
        times=timing_table(run),
        by_case=by_case,
        headline=_headline(next(iter(by_case.values()), []), [*headline, *best] if headline else []),
        notes=list(dict.fromkeys(outcome.value for outcome in each(notes or []))),
        choices=choices,
    )
    layers = viewer.store(run.out, 1e6 * largest_mb - len(page.encode()), overwrite) if viewer else ""
    return save_page(run.out / REPORT, page, layers, overwrite)


def render(template: str, **content: object) -> str:
    """Fill one of the templates, in which all text is escaped."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("marpipe.evaluate"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}  # Jinja would sort a table's columns
    return environment.get_template(template).render(image_uri=image_uri, gradient=gradient, **content)


def save_page(path: Path, page: str, layers: str, overwrite: bool) -> Path:
    """The viewer's layers come last, so that the page shows while they load."""
    with atomic_path(path, overwrite=overwrite) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        file.writelines([page, layers])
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
