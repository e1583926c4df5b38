"""The stages that a pipeline may name."""

from collections.abc import Callable
from typing import Any

import marpipe
from marpipe.core.errors import MarpipeError, suggest
from marpipe.core.stage import STAGES
from marpipe.pipeline.plugins import load_installed


def find_stage(name: str) -> Callable[..., Any]:
    """The stage of this name. Only its own module is imported."""
    if name not in STAGES and name in dir(marpipe):
        getattr(marpipe, name)
    if name not in STAGES:
        load_installed()
    if name not in STAGES and name not in all_stages():
        raise MarpipeError(f"Unknown stage '{name}'. {suggest(name, STAGES)} A stage of your own needs --plugin FILE.")
    return STAGES[name]


def all_stages() -> dict[str, Callable[..., Any]]:
    """Every stage of marpipe, of installed plugins and of the running program, by name."""
    for name in dir(marpipe):
        getattr(marpipe, name)
    load_installed()
    return dict(sorted(STAGES.items()))
