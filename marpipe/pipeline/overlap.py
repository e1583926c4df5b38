"""All that a run reads and all that it writes, which must have no file in common."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from marpipe.core.catalog import is_shipped
from marpipe.io.footprint import files_behind, files_read, require_inputs_kept
from marpipe.pipeline.annotations import files_if_none, names_in_run_folder, writes_files
from marpipe.pipeline.cache.inputs import named_paths
from marpipe.pipeline.catalog import find_stage
from marpipe.pipeline.graph import Plan
from marpipe.pipeline.record import RECORD


def require_no_overlap(plan: Plan, folder: Path, plugins: Sequence[Path]) -> None:
    require_inputs_kept(_inputs(plan, folder, plugins), _outputs(plan, folder))


def _inputs(plan: Plan, folder: Path, plugins: Sequence[Path]) -> Iterator[Path]:
    yield from (*plan.documents, *plugins)
    for step in plan.steps.values():
        if writes_files(function := find_stage(step.stage)):
            continue
        paths = named_paths(step) + [folder / place.path for place in step.places_in_run_folder if not place.is_folder]
        paths += [file for name, file in files_if_none(function).items() if step.arguments.get(name) is None]
        yield from files_read(paths) if is_shipped(function) else (file for it in paths for file in files_behind(it))


def _outputs(plan: Plan, folder: Path) -> Iterator[Path]:
    yield folder / RECORD
    for step in plan.steps.values():
        if writes_files(function := find_stage(step.stage)):
            yield from (leaf for leaf in step.leaves if isinstance(leaf, Path))
            yield from (folder / place.path for place in step.places_in_run_folder)
            yield from (folder / name for name in names_in_run_folder(function))
