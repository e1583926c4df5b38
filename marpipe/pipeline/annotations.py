"""What the stages' annotations say about a pipeline before it runs. Where they say nothing, everything fits."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from marpipe.core.errors import MarpipeError, suggest
from marpipe.core.files import IfNone, Writes
from marpipe.core.results import Outcome
from marpipe.pipeline.graph import InRunFolder, Reference

_CONVERSIONS = {(int, float), (str, Path), (list, tuple), (tuple, list)}


@cache
def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """A stage's signature, with its annotations evaluated and `Any` where it has none."""
    signature, hints = inspect.signature(function), get_type_hints(function)
    parameters = [item.replace(annotation=hints.get(name, Any)) for name, item in signature.parameters.items()]
    return signature.replace(parameters=parameters, return_annotation=hints.get("return", Any))


@cache
def writes_files(function: Callable[..., Any]) -> bool:
    """Whether the paths that a stage takes are where it writes, and not what it reads."""
    signature = signature_of(function)
    return "overwrite" in signature.parameters or mentioned(signature.return_annotation) <= {Path, NoneType}


@cache
def files_if_none(function: Callable[..., Any]) -> dict[str, Path]:
    """By argument, the file that a stage says it reads when that argument is None."""
    hints = get_type_hints(function, include_extras=True)
    return {name: mark.path for name, hint in hints.items() for mark in get_args(hint) if isinstance(mark, IfNone)}


@cache
def names_in_run_folder(function: Callable[..., Any]) -> list[str]:
    """The files that a stage says it writes into the folder of `$run`."""
    hints = get_type_hints(function, include_extras=True)
    return [mark.name for hint in hints.values() for mark in get_args(hint) if isinstance(mark, Writes)]


def members(annotation: Any) -> list[Any]:
    """The alternatives that an annotation allows."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return members(arguments[0])
    if origin in (Union, UnionType):
        return [member for argument in arguments for member in members(argument)]
    if origin is Literal:
        return [type(value) for value in arguments]
    return [NoneType if annotation is None else annotation]


@cache
def mentioned(annotation: Any) -> set[Any]:
    """The plain types in an annotation, also those inside containers."""
    found = set()
    for member in members(annotation):
        found |= set().union(*map(mentioned, get_args(member))) or {member}
    return found


@cache
def accepts(wanted: Any, given: Any) -> bool:
    """Whether a value of the given type could be passed where the other is wanted."""
    return any(_accepts_member(want, give) for want in members(wanted) for give in members(given))


def types_of(value: Any) -> list[Any]:
    """The types that must all be accepted for an argument to be: one for each item of a list."""
    if isinstance(value, Reference):
        return [value.annotation]
    if isinstance(value, Outcome):
        return [GenericAlias(Outcome, item) for item in types_of(value.value)]
    if isinstance(value, list):
        return [GenericAlias(list, item) for element in value for item in types_of(element)]
    if isinstance(value, dict):
        return [GenericAlias(dict, (str, item)) for element in value.values() for item in types_of(element)]
    return [Path if isinstance(value, InRunFolder) else type(value)]


@cache
def field_types(annotation: Any) -> dict[str, Any]:
    """The annotated attributes and properties of a class, or nothing if it annotates no attribute."""
    owner = get_origin(annotation) or annotation
    if not isinstance(owner, type) or not (fields := get_type_hints(owner)):
        return {}
    for name, attribute in inspect.getmembers(owner, lambda found: hasattr(found, "__get__") and not callable(found)):
        if getter := getattr(attribute, "fget", None) or getattr(attribute, "func", None):
            fields[name] = get_type_hints(getter).get("return", Any)
    return {name: hint for name, hint in fields.items() if not name.startswith("_")}


def field_of(reference: Reference, name: str) -> Reference:
    """A reference to one field of a result."""
    fields = field_types(reference.annotation)
    if fields and name not in fields:
        raise MarpipeError(f"{type_name(reference.annotation)} has no field '{name}'. {suggest(name, fields)}")
    return Reference(reference.key, (*reference.fields, name), fields.get(name, Any))


def type_name(annotation: Any) -> str:
    """An annotation as it is written in source, without its modules."""
    if get_origin(annotation) is Union:
        return " | ".join(map(type_name, get_args(annotation)))
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    return re.sub(r"\b(?:[a-z_]\w*\.)+(?=[A-Za-z])", "", text).replace("NoneType", "None")


def _accepts_member(wanted: Any, given: Any) -> bool:
    want, give = get_origin(wanted) or wanted, get_origin(given) or given
    if Any in (want, give) or not isinstance(want, type) or not isinstance(give, type):
        return True
    if getattr(want, "_is_protocol", False):
        return True
    if not issubclass(give, want) and not any(issubclass(give, old) and want is new for old, new in _CONVERSIONS):
        return False
    wanted_items, given_items = _item_types(wanted), _item_types(given)
    return not (wanted_items and given_items) or any(accepts(a, b) for a in wanted_items for b in given_items)


def _item_types(annotation: Any) -> Iterable[Any]:
    arguments = [argument for argument in get_args(annotation) if argument is not ...]
    return arguments[1:] if arguments and issubclass(get_origin(annotation), Mapping) else arguments
