"""A run's folder, whose record says which pipeline it belongs to. Nothing in it is ever deleted."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from marpipe.core.errors import MarpipeError
from marpipe.core.files import LOCK_SUFFIX, TakenError, locked_folder, user_path
from marpipe.pipeline.graph import Plan
from marpipe.pipeline.record import FORMAT, RECORD, resolved


def take_folder(stack: ExitStack, plan: Plan, out: str | Path | None, *, overwrite: bool) -> Path:
    """Lock `out`, if the run may write there. Without it, the first of runs/NAME, runs/NAME-2, ... where it may."""
    if out is not None:
        return stack.enter_context(_taken(user_path(out), plan, overwrite))
    folders = (Path("runs", plan.name if number == 1 else f"{plan.name}-{number}") for number in count(1))
    while True:
        with suppress(TakenError):
            if not _objection(folder := next(folders), plan) or overwrite:
                return stack.enter_context(_taken(folder, plan, overwrite))


@contextmanager
def _taken(folder: Path, plan: Plan, overwrite: bool) -> Iterator[Path]:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.R_OK | os.W_OK):
        raise MarpipeError(f"{existing} is not a folder that can be written to. Choose another --out.")
    with locked_folder(folder):
        if not overwrite and (objection := _objection(folder, plan)):
            raise TakenError(
                f"{folder} {objection}. Choose another --out, or write over it with --overwrite (overwrite=True)."
            )
        yield folder


def _objection(folder: Path, plan: Plan) -> str | None:
    # A run that was killed in its first write leaves a scratch folder, and its lock.
    leftovers = (".partial-", LOCK_SUFFIX)
    if not folder.exists() or (folder.is_dir() and all(file.name.startswith(leftovers) for file in folder.iterdir())):
        return None
    try:
        record = json.loads((folder / RECORD).read_bytes())
        if record["format"] > FORMAT:
            return "holds a run by a newer marpipe"
        same = _calls(record["pipeline"]) == _calls(resolved(plan))
        return None if same else "holds a run of another pipeline, or other settings"
    except (OSError, ValueError, LookupError, TypeError):
        return "is not empty, and holds no run by marpipe"


def _calls(pipeline: dict[str, Any]) -> object:
    """Without the branches' parameters, which matter only as far as steps use them."""
    return pipeline | {"branches": [branch | {"parameters": None} for branch in pipeline["branches"]]}
