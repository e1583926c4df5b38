"""A checked pipeline as plain data: steps, the references between them, and the branches that use them."""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import NoneType
from typing import Any

from pydantic_core import to_jsonable_python

from marpipe.core.errors import MarpipeError
from marpipe.core.results import Outcome, RunInfo


@dataclass(frozen=True)
class Reference:
    """The result of the step with this key, or a field of it."""

    key: str
    fields: tuple[str, ...] = ()
    annotation: Any = field(default=Any, compare=False)


@dataclass(frozen=True)
class InRunFolder:
    """A path below the run's folder, which is chosen after the pipeline is checked."""

    path: Path
    is_folder: bool = False


DEFAULT_NAME = "default"
RUN = Reference("run", annotation=RunInfo)


@dataclass(frozen=True)
class Step:
    """One call of a stage. Steps with the same key are the same call, and are computed once."""

    stage: str
    arguments: dict[str, Any]
    place: str

    @cached_property
    def key(self) -> str:
        return f"{self.stage}-{hashlib.sha256(json.dumps(self.as_json).encode()).hexdigest()[:16]}"

    @cached_property
    def as_json(self) -> dict[str, Any]:
        return as_json(self.arguments)

    @cached_property
    def leaves(self) -> list[Any]:
        return list(leaves(self.arguments))

    @cached_property
    def references(self) -> list[Reference]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Reference)]

    @cached_property
    def places_in_run_folder(self) -> list[InRunFolder]:
        return [leaf for leaf in self.leaves if isinstance(leaf, InRunFolder)]

    @property
    def uses_run_folder(self) -> bool:
        return bool(self.places_in_run_folder) or any(reference.key == RUN.key for reference in self.references)

    @property
    def writes_only_in_run_folder(self) -> bool:
        return self.uses_run_folder and not any(isinstance(leaf, Path) for leaf in self.leaves)


@dataclass(frozen=True)
class Branch:
    """One case in one variant. `steps` gives each step's key by its name, each after those that it needs."""

    case: str
    variant: str
    parameters: dict[str, Any]
    steps: dict[str, str]


@dataclass(frozen=True)
class Plan:
    """All that a run will do. `steps` are by key, and `summary` gives keys by name.

    `documents` are the YAML files and tables that it was read from. `names` gives the file behind each neutral name.
    """

    name: str
    description: str
    parameters: dict[str, Any]
    steps: dict[str, Step]
    branches: list[Branch]
    summary: dict[str, str]
    documents: tuple[Path, ...] = ()
    names: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Plan({self.name}: {self.counts})"

    @property
    def cases(self) -> list[str]:
        return list(dict.fromkeys(branch.case for branch in self.branches))

    @property
    def counts(self) -> str:
        variants = {branch.variant for branch in self.branches}
        return f"{len(self.cases)} case(s), {len(variants)} variant(s), {len(self.steps)} step(s)"


def leaves(value: Any) -> Iterator[Any]:
    """Whatever lists, dicts and outcomes hold, at any depth."""
    if type(value) is Outcome:
        yield from leaves(value.value)
    elif isinstance(value, dict) or type(value) in (list, tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """The same lists, dicts and outcomes, with the function applied to what they hold."""
    if type(value) is Outcome:
        return replace(value, value=map_leaves(function, value.value))
    if isinstance(value, dict):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_leaves(function, item) for item in value)
    return function(value)


def as_json(value: Any) -> Any:
    """Arguments as JSON data. An object handed in from Python is known by its identity alone."""
    if isinstance(value, Outcome):
        return {"$outcome": as_json(vars(value))}
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, Reference):
        return {"$result": ".".join((value.key, *value.fields))}
    if isinstance(value, InRunFolder):
        return {"$out_folder" if value.is_folder else "$out": value.path.as_posix()}
    if isinstance(value, Path):
        return {"$path": str(value)}
    if type(value) in (NoneType, bool, int, str):
        return value
    return to_jsonable_python(value, inf_nan_mode="strings", fallback=lambda item: {"$object": object.__repr__(item)})


def from_json(data: Any) -> Any:
    """What `as_json` was given, but with lists for tuples."""
    match data:
        case {"$outcome": fields}:
            return Outcome(**from_json(fields))
        case {"$result": text}:
            key, *fields = text.split(".")
            return Reference(key, tuple(fields))
        case {"$out": text} | {"$out_folder": text}:
            if Path(text).is_absolute() or ".." in Path(text).parts:
                raise MarpipeError(f"'{text}' leads out of the run's folder.")
            return InRunFolder(Path(text), is_folder="$out_folder" in data)
        case {"$path": text}:
            return Path(text)
        case {"$object": _}:
            raise MarpipeError("The run was given a Python object, which a record cannot hold. Run your script again.")
        case dict():
            return {key: from_json(item) for key, item in data.items()}
    return [from_json(item) for item in data] if isinstance(data, list) else data
