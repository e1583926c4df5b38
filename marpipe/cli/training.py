"""The commands for training."""

from pathlib import Path
from typing import Annotated

import typer

import marpipe
from marpipe.cli.options import Assignments, Device, KeepNames, Out, Overwrite, parsed, shipped

Recipe = Annotated[str, typer.Argument(help=f"A YAML file, or one of: {', '.join(shipped('pipelines/train'))}.")]


def pack(
    sources: Annotated[list[Path], typer.Argument(help="CT files, or folders of them.")],
    out: Annotated[Path, typer.Option(metavar="PACK", help="The pack to write.")],
    keep_names: KeepNames = False,
    overwrite: Overwrite = False,
) -> None:
    """Prepare CTs for training."""
    marpipe.make_pack(sources, out, keep_names=keep_names, overwrite=overwrite)


def train(
    recipe: Recipe,
    assignments: Assignments = None,
    out: Out = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Train a network from a recipe."""
    marpipe.train(recipe, out=out, settings=parsed(assignments), device=device, overwrite=overwrite)
