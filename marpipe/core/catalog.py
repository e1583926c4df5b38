"""Stages by name: marpipe's own, and those of installed plugins and of the running program."""

import functools
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from typing import Any

from marpipe.core.errors import MarpipeError, suggest
from marpipe.core.progress import announce
from marpipe.core.stage import STAGES

GROUP = "marpipe.stages"


def is_shipped(function: Callable[..., Any]) -> bool:
    return function.__module__.startswith("marpipe.")


def stage_named(name: str) -> Callable[..., Any] | None:
    """Only the stage's own module is imported."""
    if name not in STAGES and name in dir(package := sys.modules["marpipe"]):
        getattr(package, name)
    if name not in STAGES:
        load_installed()
    return STAGES.get(name)


def method_named(method: str) -> Callable[..., Any] | None:
    """The stage that a `method` setting stands for."""
    return stage_named(f"inpaint_{method}") or stage_named(method)


def find_inpainter(method: str) -> Callable[..., Any]:
    """`method_named`, which must take a scan and a trace."""
    if not (function := method_named(method)):
        names = {*STAGES, *dir(sys.modules["marpipe"])}
        known = [name.removeprefix("inpaint_") for name in names if name.startswith("inpaint_")]
        raise MarpipeError(
            f"Unknown method '{method}'. {suggest(method, known)} One of your own needs --plugin FILE, or an import."
        )
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        raise MarpipeError(f"The stage {function.__name__} is no inpainter: it must take a scan and a trace.") from None
    return function


@functools.cache
def load_installed() -> None:
    """Import the packages that have a `marpipe.stages` entry point. A broken one does not stop the others."""
    for entry in entry_points(group=GROUP):
        try:
            with adding_stages(f"The plugin '{entry.name}'"):
                entry.load()
        except MarpipeError as error:
            announce(f"{error} Its stages are left out.")


@contextmanager
def adding_stages(plugin: str) -> Iterator[None]:
    """Keep a plugin's stages only if it loads and replaces no other."""
    before = dict(STAGES)

    def added() -> set[str]:
        return {name for name, item in STAGES.items() if item is not before.get(name) and not is_shipped(item)}

    try:
        yield
        if taken := added() & before.keys():
            raise MarpipeError(f"The name of its stage '{min(taken)}' is taken. Rename the function.")
    except Exception as error:
        for name in added():
            del STAGES[name]
        STAGES.update(before)
        raise MarpipeError(f"{plugin} cannot be loaded. {_cause(error, plugin)}") from error


def _cause(error: Exception, file: str) -> str:
    if isinstance(error, MarpipeError):
        return str(error)
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f"{f'Line {lines[-1]}: ' if lines else ''}{type(error).__name__}: {error}."
