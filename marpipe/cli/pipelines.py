"""The commands for pipelines."""

from pathlib import Path
from typing import Annotated

import typer

import marpipe
from marpipe.cli.options import Assignments, Device, Out, Overwrite, parsed, shipped

Pipeline = Annotated[str, typer.Argument(help=f"A YAML file, or one of: {', '.join(shipped('pipelines'))}.")]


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
    parameters = parsed(assignments)
    result = marpipe.run(pipeline, out, parameters=parameters, variants=chosen, device=device, overwrite=overwrite)
    typer.echo(f"Done. The results are in {result.out}")


def check(pipeline: Pipeline, assignments: Assignments = None) -> None:
    """Report every problem in a pipeline or a training recipe. Needs no data."""
    if _is_recipe(pipeline):
        marpipe.read_recipe(pipeline, parsed(assignments))
        typer.echo(f"{pipeline} is a valid recipe.")
        return
    plan = marpipe.check(pipeline, parsed(assignments))
    cases, variants = {branch.case for branch in plan.branches}, {branch.variant for branch in plan.branches}
    typer.echo(f"{pipeline} is valid: {len(cases)} case(s), {len(variants)} variant(s), {len(plan.steps)} step(s).")


def stages(name: Annotated[str | None, typer.Argument(help="The stage to describe.")] = None) -> None:
    """List the stages, or describe one."""
    from marpipe.pipeline.reference import describe_stage, list_stages

    typer.echo(list_stages() if name is None else describe_stage(name))


def _is_recipe(source: str) -> bool:
    from marpipe.io.yaml_file import read_yaml

    if Path(source).is_file():
        return "model" in read_yaml(Path(source)).data
    return source in shipped("pipelines/train") and source not in shipped("pipelines")
