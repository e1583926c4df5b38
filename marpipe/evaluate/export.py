"""A finished run's tables and figure, as files for a paper."""

from pathlib import Path
from typing import Any

from marpipe.core.errors import MarpipeError
from marpipe.core.files import atomic_path, require_writable, user_path
from marpipe.core.progress import announce
from marpipe.core.results import RunInfo
from marpipe.evaluate.comparison_figure import comparison_figure
from marpipe.evaluate.saved_report import SavedReport
from marpipe.evaluate.table_markup import as_latex, as_markdown

TABLES = {"tables.tex": as_latex, "tables.md": as_markdown}
FIGURES = ("figure.pdf", "figure.png")


def export_run(
    run: RunInfo | str | Path, out: str | Path | None = None, *, overwrite: bool = False, **figure_settings: Any
) -> list[Path]:
    """Write a run's tables as LaTeX and Markdown, and `comparison_figure` as PDF and PNG. Return the files.

    `out` is a folder, by default `export` in the run's. The other settings are those of `comparison_figure`.
    """
    from matplotlib import rc_context

    report = SavedReport(run)
    folder = report.folder / "export" if out is None else user_path(out)
    # Of the folded tables, a paper needs only those with p-values.
    tables = [it for it in report.tables if not it.folded or any(cell.p for row in it.rows for cell in row)]
    texts = {folder / name: markup(tables) for name, markup in TABLES.items() if tables}
    pictures = [folder / name for name in FIGURES if report.viewer or figure_settings]
    if not (paths := [*texts, *pictures]):
        raise MarpipeError(
            f"The report in {report.folder} has no tables and no volumes, so there is nothing to export."
        )
    for path in paths:
        require_writable(path, overwrite)

    if pictures:
        figure = comparison_figure(run, **figure_settings)
        announce(f"The figure shows {figure.get_label()}.")
        for path in pictures:
            # Journals refuse the Type 3 fonts that Matplotlib would write.
            with atomic_path(path, overwrite=overwrite) as scratch, rc_context({"pdf.fonttype": 42}):
                figure.savefig(scratch, dpi="figure", bbox_inches="tight")
    for path, text in texts.items():
        with atomic_path(path, overwrite=overwrite) as scratch:
            scratch.write_text(text, encoding="utf-8")
    return paths
