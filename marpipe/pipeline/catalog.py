"""The stages that a pipeline may name."""

from collections.abc import Callable
from typing import Any

import marpipe
from marpipe.core.catalog import load_installed, stage_named
from marpipe.core.errors import MarpipeError, suggest
from marpipe.core.stage import STAGES


def find_stage(name: str) -> Callable[..., Any]:
    """The stage of this name. Only its own module is imported."""
    if not stage_named(name) and name not in all_stages():
        raise MarpipeError(f"Unknown stage '{name}'. {suggest(name, STAGES)} A stage of your own needs --plugin FILE.")
    return STAGES[name]


def all_stages() -> dict[str, Callable[..., Any]]:
    """Every stage of marpipe, of installed plugins and of the running program, by name."""
    for name in dir(marpipe):
        getattr(marpipe, name)
    load_installed()
    return dict(sorted(STAGES.items()))
