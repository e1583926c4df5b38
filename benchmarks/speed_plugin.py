"""How speed.py hands a case's data to a pipeline: in memory, or to another process in the files that it just wrote."""

import pickle
from pathlib import Path
from typing import Any

import marpipe as mp

IN_MEMORY: dict[str, Any] = {}


@mp.stage
def handed(*, name: str) -> Any:
    """One argument of the stage that is timed."""
    return IN_MEMORY[name] if IN_MEMORY else pickle.loads(Path(f"{name}.pickle").read_bytes())
