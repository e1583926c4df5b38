"""The command that turns a finished run into tables and a figure for a paper."""

from pathlib import Path
from typing import Annotated, Any

import typer

from marpipe.cli.options import Overwrite


def export(
    run: Annotated[Path, typer.Argument(help="A run's folder.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write. The default is RUN/export.")] = None,
    case: Annotated[str | None, typer.Option(metavar="NAME", help="The default is the viewer's first case.")] = None,
    methods: Annotated[
        str | None, typer.Option(metavar="A,B", help="The figure's variants, in order. The default is all.")
    ] = None,
    plane: Annotated[str | None, typer.Option(metavar="NAME", help="axial (the default), coronal or sagittal.")] = None,
    slice: Annotated[int | None, typer.Option(metavar="N", help="From 0. The default has the most metal.")] = None,
    window_hu: Annotated[
        tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="Black and white. The default is -400 800.")
    ] = None,
    difference_hu: Annotated[
        float | None, typer.Option(metavar="HU", help="The half width of the differences' window. The default is 200.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a run's tables as LaTeX and Markdown, and a comparison figure as PDF and PNG."""
    from marpipe.evaluate.export import export_run

    names = [name.strip() for name in methods.split(",")] if methods else None
    settings: dict[str, Any] = {"case": case, "methods": names, "plane": plane, "slice": slice}
    settings |= {"window_hu": window_hu, "difference_hu": difference_hu}
    given = {name: value for name, value in settings.items() if value is not None}
    typer.echo(f"Wrote {', '.join(map(str, export_run(run, out, overwrite=overwrite, **given)))}")
