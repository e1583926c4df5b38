"""The commands for pipelines."""

from pathlib import Path
from typing import Annotated, Any

import typer

import marpipe
from marpipe.cli.options import Assignments, Device, KeepNames, Out, Overwrite, Plugins, parsed, shipped

_SHIPPED = ", ".join(shipped("pipelines"))

Cases = Annotated[
    list[str] | None,
    typer.Option(
        "--cases",
        metavar="CSV|NAME=PATTERN|NAME=[A,B]",
        help="Replace the cases: a table, or a parameter's files or values. Several are crossed.",
    ),
]


def run(
    pipeline: Annotated[str, typer.Argument(help=f"A YAML file, an earlier run's run.json, or one of: {_SHIPPED}.")],
    assignments: Assignments = None,
    out: Out = None,
    variants: Annotated[
        list[str] | None, typer.Option("--variants", metavar="A,B", help="Run only these variants.")
    ] = None,
    cases: Cases = None,
    plugins: Plugins = None,
    device: Device = "auto",
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the cases on this Dask cluster.")
    ] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Run the cases in N local processes.")] = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Compute everything, and store nothing.")] = False,
    keep_names: KeepNames = False,
    overwrite: Overwrite = False,
) -> None:
    """Check a pipeline, then run what the cache does not hold."""
    result = marpipe.run(
        pipeline,
        out,
        parameters=parsed(assignments),
        variants=[name.strip() for names in variants or () for name in names.split(",")],
        cases=_tables(cases),
        plugins=plugins or (),
        device=device,
        overwrite=overwrite,
        cache=not no_cache,
        scheduler=scheduler,
        workers=workers,
        keep_names=keep_names,
    )
    typer.echo(f"Done. The results are in {result.out}")


def check(
    pipeline: Annotated[str, typer.Argument(help=f"A YAML file, or one of: {_SHIPPED}.")],
    assignments: Assignments = None,
    cases: Cases = None,
    plugins: Plugins = None,
) -> None:
    """Report every problem in a pipeline or a training recipe. Needs no data."""
    if _is_recipe(pipeline):
        marpipe.read_recipe(pipeline, parsed(assignments))
        typer.echo(f"{pipeline} is a valid recipe.")
        return
    plan = marpipe.check(pipeline, parsed(assignments), cases=_tables(cases), plugins=plugins or ())
    typer.echo(f"{pipeline} is valid: {plan.counts}.")


def init(
    path: Annotated[Path, typer.Argument(help="The file to write.")] = Path("study.yaml"),
    source: Annotated[str, typer.Option("--from", metavar="PIPELINE", help=f"One of: {_SHIPPED}.")] = "compare",
    overwrite: Overwrite = False,
) -> None:
    """Start a pipeline of your own from a shipped one."""
    from marpipe.pipeline.starter import start_pipeline

    written = start_pipeline(path, source, overwrite=overwrite)
    typer.echo(f"Wrote {written}, and a schema for editors beside it. Edit it, then: marpipe run {written}")


def stages(
    name: Annotated[str | None, typer.Argument(help="The stage to describe.")] = None,
    plugins: Plugins = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the reference page of marpipe's stages.")] = False,
) -> None:
    """List the stages, or describe one."""
    from marpipe.pipeline import reference
    from marpipe.pipeline.plugins import load_plugins

    load_plugins(plugins or ())
    if markdown:
        typer.echo(reference.reference_page())
    else:
        typer.echo(reference.list_stages() if name is None else reference.describe_stage(name))


def schema(plugins: Plugins = None) -> None:
    """Print a JSON Schema of pipeline files, for editors."""
    from marpipe.pipeline.plugins import load_plugins
    from marpipe.pipeline.starter import schema_text

    load_plugins(plugins or ())
    typer.echo(schema_text(), nl=False)


def _tables(cases: list[str] | None) -> list[Any]:
    return [parsed([text]) if text.partition("=")[0].isidentifier() and "=" in text else text for text in cases or ()]


def _is_recipe(source: str) -> bool:
    from marpipe.io.yaml_file import read_yaml

    if Path(source).is_file():
        return "model" in read_yaml(Path(source)).data
    return source in shipped("pipelines/train") and source not in shipped("pipelines")
