"""What surrounds one call of a stage."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from marpipe.core.data import Projections, Trace, Volume
from marpipe.core.errors import MarpipeError
from marpipe.io.footprint import files_below
from marpipe.pipeline.cache.inputs import Stamp
from marpipe.pipeline.graph import Step, map_leaves
from marpipe.pipeline.running.jobs import Label


@contextmanager
def explained(step: Step, label: Label, device: torch.device) -> Iterator[None]:
    """Put the step's name and line to whatever goes wrong in it."""
    where = f"{step.place}: Step '{label.title}'"
    try:
        yield
    except (MarpipeError, OSError) as error:
        raise MarpipeError(f"{where} failed. {error}") from error
    except Exception as error:
        # torch has an error class for a full GPU, but none for the CPU.
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "CPUAllocator" in str(error):
            raise MarpipeError(f"{where} ran out of memory on {device}. Use fewer views or coarser voxels.") from error
        error.add_note(f"{where} failed.")
        raise


def value_of_field(result: Any, name: str) -> Any:
    if not hasattr(result, name):
        raise MarpipeError(f"Its result, a {type(result).__name__}, has no field '{name}'. Mend the reference to it.")
    return getattr(result, name)


def copied(value: Any) -> Any:
    """A stage from outside marpipe gets its own arrays: writing into shared ones would spoil the other variants."""
    return map_leaves(_with_own_arrays, value)


def _with_own_arrays(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.clone()
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, Projections | Trace | Volume) or is_dataclass(type(value)):
        value = copy.copy(value)
        for name in list(vars(value)) if hasattr(value, "__dict__") else [field.name for field in fields(value)]:
            object.__setattr__(value, name, copied(getattr(value, name)))
    return value


def require_unchanged(stamps: dict[Path, Stamp]) -> None:
    """A result must not be stored or recorded under the hash of what a file held earlier."""
    for file, stamp in stamps.items():
        if not stamp.fits(file):
            raise MarpipeError(f"{file} was changed or removed after the run began. Run it again.")


def files_in_reach(step: Step, out: Path) -> set[tuple[Path, object]]:
    """The files at and beside the step's paths in the run's folder, each with what changes when it is written."""
    files: list[Path] = []
    for place in step.places_in_run_folder:
        files += files_below(out / place.path)
        files += [] if place.is_folder else filter(Path.is_file, (out / place.path).parent.glob("*"))
    return {(file, (file.stat().st_ino, Stamp.of(file))) for file in files}
