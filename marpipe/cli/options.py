"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from marpipe.core.files import shipped_folder

Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Replace a value of the file. May be repeated.")
]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write. The default is a folder in runs/.")]
Plugins = Annotated[
    list[Path] | None, typer.Option("--plugin", metavar="FILE", help="Load a Python file's stages. May be repeated.")
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
KeepNames = Annotated[
    bool, typer.Option("--keep-names", help="Use the inputs' file names, which may identify patients, in the output.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace output that is already there.")]


def shipped(folder: str) -> list[str]:
    """The names of the YAML files in a folder that ships with marpipe."""
    return sorted(file.stem for file in shipped_folder(folder).glob("*.yaml"))


def parsed(assignments: list[str] | None) -> dict[str, Any]:
    """The values of `--set`, by name."""
    from marpipe.io.yaml_file import parse_assignments

    return parse_assignments(assignments or ())
