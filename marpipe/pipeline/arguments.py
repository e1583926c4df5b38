"""A step's arguments, checked against its stage's signature and converted to the types that it declares."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from marpipe.core.errors import MarpipeError, suggest
from marpipe.core.files import user_path
from marpipe.core.results import Outcome
from marpipe.core.stage import check_argument
from marpipe.io.footprint import matches
from marpipe.pipeline.annotations import (
    accepts,
    field_types,
    files_if_none,
    mentioned,
    signature_of,
    type_name,
    types_of,
    writes_files,
)
from marpipe.pipeline.datasets import DATASETS, dataset_folder
from marpipe.pipeline.entries import Entry
from marpipe.pipeline.graph import InRunFolder, Reference, Step, leaves


def bind(function: Callable[..., Any], step: Entry, given: dict[str, Entry], *, find_inputs: bool) -> Step:
    """The call that a step stands for, defaults included. With `find_inputs`, files that it reads must exist."""
    stage, signature = function.__name__, signature_of(function)
    declared = signature.parameters
    for name in given.keys() - declared.keys():
        step.value[name].report(f"{stage} has no setting '{name}'. {suggest(name, declared)}")
    arguments = {}
    for name, parameter in declared.items():
        try:
            if name in given:
                arguments[name] = _converted(function, name, parameter.annotation, given[name])
            elif parameter.default is not parameter.empty:
                arguments[name] = check_argument(function, name, parameter.default)
            else:
                raise MarpipeError(f"{stage} needs '{name}' ({type_name(parameter.annotation)}). Add it to the step.")
            if find_inputs and not writes_files(function):
                _require_files(function, name, arguments[name])
        except MarpipeError as error:
            # A wrong value is mended where it was written, and a wrong reference where it is used.
            entry = given.get(name, step)
            (step.value[name] if name in given and is_deferred(entry.plain()) else entry).report(str(error))
    bound = Step(stage, arguments, step.place)
    # The run's folder was claimed as a whole, so a step may replace what it wrote there before.
    if "overwrite" in declared and "overwrite" not in given and bound.writes_only_in_run_folder:
        return replace(bound, arguments=arguments | {"overwrite": True})
    return bound


def _converted(function: Callable[..., Any], name: str, annotation: Any, entry: Entry) -> Any:
    value = _as_declared(entry, mentioned(annotation))
    if not is_deferred(value):
        return check_argument(function, name, value)
    for given in types_of(value):
        if not accepts(annotation, given):
            fitting = [field for field, hint in field_types(given).items() if accepts(annotation, hint)]
            remedy = f"Add .{' or .'.join(fitting)} to the reference." if fitting else "Refer to another step."
            raise MarpipeError(
                f"{function.__name__}: '{name}' takes {type_name(annotation)}, but gets {type_name(given)}. {remedy}"
            )
    return value


def _as_declared(entry: Entry, types: set[Any]) -> Any:
    """Plain data, with numbers as text where only text will do, and paths relative to where they were written."""
    value = entry.value
    if isinstance(value, list):
        return [_as_declared(item, types) for item in value]
    if isinstance(value, dict):
        return {key: _as_declared(item, types) for key, item in value.items()}
    if isinstance(value, bool) and types & {int, float} and bool not in types:
        return str(value).lower()  # pydantic would take true for 1
    if isinstance(value, int | float) and types & {str, Path} and not types & {int, float, bool}:
        value = str(value)
    if isinstance(value, str | Path) and Path in types:
        written = entry.document.path.parent / user_path(value)
        if value in DATASETS and not written.exists():
            return dataset_folder(str(value))
        path = written.parent.resolve() / written.name  # a link keeps its own name, which tells its format
        # Where text is allowed too, it may be a name and not a file.
        return path if str not in types or path.is_file() else value
    return value


def is_deferred(value: Any) -> bool:
    """Whether a value is known only while the pipeline runs."""
    outcomes = isinstance(value, list) and any(isinstance(item, Outcome) for item in value)
    return outcomes or any(isinstance(leaf, Reference | InRunFolder) for leaf in leaves(value))


def _require_files(function: Callable[..., Any], name: str, value: Any) -> None:
    if value is None and (file := files_if_none(function).get(name)) and not file.exists():
        raise MarpipeError(f"{function.__name__} needs {file}, which is missing. Install it again, or set '{name}'.")
    for leaf in leaves(value):
        if isinstance(leaf, Path) and not matches(leaf):
            unfetched = leaf.name in DATASETS and leaf == dataset_folder(leaf.name)
            remedy = f"Download it with `marpipe data fetch {leaf.name}`." if unfetched else "Check the path."
            raise MarpipeError(f"{leaf} does not exist. {remedy}")
