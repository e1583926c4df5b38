"""The commands for what marpipe keeps outside a run's folder: cached results and fetched data."""

from typing import Annotated

import typer

import marpipe

cache = typer.Typer(name="cache", help="Show or clear the cache of results.", rich_markup_mode=None)
data = typer.Typer(name="data", help="Download public CTs.", no_args_is_help=True, rich_markup_mode=None)


@cache.callback(invoke_without_command=True)
def _show_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        show()


@cache.command()
def show() -> None:
    """Print the cache's folder, size and limit. MARPIPE_CACHE and MARPIPE_CACHE_GB set them."""
    from marpipe.pipeline.cache.folder import describe_cache

    typer.echo(describe_cache())


@cache.command()
def clear() -> None:
    """Remove every cached result. Runs and fetched data stay."""
    from marpipe.pipeline.cache.folder import clear_cache

    clear_cache()
    show()


@data.command()
def fetch(
    name: Annotated[str, typer.Argument(help="The data set.")] = "knee_sts047",
    mirror: Annotated[str | None, typer.Option(metavar="URL", help="Another place that has the same files.")] = None,
) -> None:
    """Download a public knee CT (4 MB), which pipelines can then name."""
    folder = marpipe.fetch_data(name, mirror=mirror)
    typer.echo(f"{name} is in {folder}. Use it by name: marpipe run compare --set ct={name}")
