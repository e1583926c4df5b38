"""The list of commands, and what a mistake in any of them leads to."""

import atexit
import gc
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from marpipe.cli import correction, export, pipelines, scans, stores, training
from marpipe.core.errors import MarpipeError

COMMANDS: list[Callable[..., None]] = [
    correction.correct,
    scans.reconstruct,
    scans.calibrate,
    scans.geometry,
    pipelines.run,
    export.export,
    pipelines.check,
    pipelines.init,
    pipelines.stages,
    pipelines.schema,
    training.pack,
    training.train,
]
# PyTorch, ITK, the loader and threads each report a failed allocation in their own words, and not as a MemoryError.
OUT_OF_MEMORY = re.compile(r"allocate memory|out of memory|bad_alloc|failed to map segment|can't start new thread")

app = typer.Typer(
    help="Metal artifact reduction for cone-beam CT. Start with `marpipe run demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in COMMANDS:
    app.command()(command)
app.add_typer(stores.cache)
app.add_typer(stores.data)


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


def main() -> None:
    """Run the command line. A user's mistake gets its message and status 2, and failed cases status 3."""
    _tune_process()
    try:
        app(prog_name="marpipe")
    except (MarpipeError, OSError) as error:
        typer.echo(error, err=True)
        sys.exit(getattr(error, "exit_status", 2))
    except (MemoryError, RuntimeError, ImportError) as error:
        if not isinstance(error, MemoryError) and not OUT_OF_MEMORY.search(str(error)):
            raise
        typer.echo(
            "The memory ran out. Ask for fewer voxels (--shape, --spacing-mm) or pixels (--bin-pixels), or raise the "
            "limit that `ulimit`, the container or the job sets.",
            err=True,
        )
        sys.exit(2)


def _tune_process() -> None:
    """What is right for a process of marpipe's own, and which `import marpipe` must not do to another's."""
    # On Linux, huge pages make PyTorch fill a new large tensor four times as fast. NumPy asks for them by itself.
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Searching all of PyTorch's objects for garbage, while it loads and again at exit, takes half a second.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)
