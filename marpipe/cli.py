"""The command line. Commands import what they need, so that `--help` answers at once."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import marpipe
from marpipe.core.errors import MarpipeError
from marpipe.core.files import shipped_folder

app = typer.Typer(
    help="Metal artifact reduction for cone-beam CT. Start with `marpipe run demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _shipped(folder: str) -> list[str]:
    return sorted(file.stem for file in shipped_folder(folder).glob("*.yaml"))


Pipeline = Annotated[str, typer.Argument(help=f"A YAML file, or one of: {', '.join(_shipped('pipelines'))}.")]
Recipe = Annotated[str, typer.Argument(help=f"A YAML file, or one of: {', '.join(_shipped('pipelines/train'))}.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Replace a value of the file. May be repeated.")
]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write. The default is a folder in runs/.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace output that is already there.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"marpipe {version('marpipe')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Options that come before the command."""


@app.command()
def run(
    pipeline: Pipeline,
    assignments: Assignments = None,
    out: Out = None,
    variants: Annotated[
        list[str] | None, typer.Option("--variants", metavar="A,B", help="Run only these variants.")
    ] = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Check a pipeline, then run it."""
    chosen = [name.strip() for names in variants or () for name in names.split(",")]
    parameters = _parsed(assignments)
    result = marpipe.run(pipeline, out, parameters=parameters, variants=chosen, device=device, overwrite=overwrite)
    typer.echo(f"Done. The results are in {result.out}")


@app.command()
def check(pipeline: Pipeline, assignments: Assignments = None) -> None:
    """Report every problem in a pipeline or a training recipe. Needs no data."""
    if _is_recipe(pipeline):
        marpipe.read_recipe(pipeline, _parsed(assignments))
        typer.echo(f"{pipeline} is a valid recipe.")
        return
    plan = marpipe.check(pipeline, _parsed(assignments))
    cases, variants = {branch.case for branch in plan.branches}, {branch.variant for branch in plan.branches}
    typer.echo(f"{pipeline} is valid: {len(cases)} case(s), {len(variants)} variant(s), {len(plan.steps)} step(s).")


@app.command()
def stages(name: Annotated[str | None, typer.Argument(help="The stage to describe.")] = None) -> None:
    """List the stages, or describe one."""
    from marpipe.pipeline.reference import describe_stage, list_stages

    typer.echo(list_stages() if name is None else describe_stage(name))


@app.command()
def pack(
    sources: Annotated[list[Path], typer.Argument(help="CT files, or folders of them.")],
    out: Annotated[Path, typer.Option(metavar="PACK", help="The pack to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Prepare CTs for training."""
    marpipe.make_pack(sources, out, overwrite=overwrite)


@app.command()
def train(
    recipe: Recipe,
    assignments: Assignments = None,
    out: Out = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Train a network from a recipe."""
    marpipe.train(recipe, out=out, settings=_parsed(assignments), device=device, overwrite=overwrite)


def main() -> None:
    """Run the command line. A user's mistake gets its message and status 2."""
    try:
        app(prog_name="marpipe")
    except (MarpipeError, OSError) as error:
        typer.echo(error, err=True)
        sys.exit(2)


def _parsed(assignments: list[str] | None) -> dict[str, Any]:
    from marpipe.io.yaml_file import parse_assignments

    return parse_assignments(assignments or ())


def _is_recipe(source: str) -> bool:
    from marpipe.io.yaml_file import read_yaml

    if Path(source).is_file():
        return "model" in read_yaml(Path(source)).data
    return source in _shipped("pipelines/train") and source not in _shipped("pipelines")
