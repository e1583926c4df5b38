"""A run's folder, and the record that says which pipeline it belongs to. Nothing in it is ever deleted."""

import json
import os
from itertools import count
from pathlib import Path
from typing import Any

from marpipe.core.errors import MarpipeError
from marpipe.core.files import atomic_path, user_path
from marpipe.pipeline.graph import Plan, as_json

RECORD = "run.json"
FORMAT = 1


def choose_folder(plan: Plan, out: str | Path | None, *, overwrite: bool) -> Path:
    """`out` if the run may write there. Without it, the first of runs/NAME, runs/NAME-2, ... where it may."""
    if out is None:
        folders = (Path("runs", plan.name if number == 1 else f"{plan.name}-{number}") for number in count(1))
        out = next(folder for folder in folders if overwrite or not _objection(folder, plan))
    folder = user_path(out)
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.R_OK | os.W_OK):
        raise MarpipeError(f"{existing} is not a folder that can be written to. Choose another --out.")
    if not overwrite and (objection := _objection(folder, plan)):
        raise MarpipeError(
            f"{folder} {objection}. Choose another --out, or write over it with --overwrite (overwrite=True)."
        )
    return folder


def write_record(folder: Path, plan: Plan, device: str, *, finished: bool) -> None:
    """Store the resolved pipeline."""
    record = {
        "format": FORMAT,
        "name": plan.name,
        "device": device,
        "finished": finished,
        "parameters": as_json(plan.parameters),
        "pipeline": _resolved(plan),
    }
    with atomic_path(folder / RECORD, overwrite=True) as scratch:
        scratch.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")


def _resolved(plan: Plan) -> dict[str, Any]:
    return {
        "branches": [{"case": item.case, "variant": item.variant, "steps": item.steps} for item in plan.branches],
        "summary": plan.summary,
        "steps": {key: {"stage": step.stage} | as_json(step.arguments) for key, step in plan.steps.items()},
    }


def _objection(folder: Path, plan: Plan) -> str | None:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return None
    try:
        record = json.loads((folder / RECORD).read_bytes())
        if record["format"] > FORMAT:
            return "holds a run by a newer marpipe"
        return None if record["pipeline"] == _resolved(plan) else "holds a run of another pipeline, or other settings"
    except (OSError, ValueError, LookupError, TypeError):
        return "is not empty, and holds no run by marpipe"
