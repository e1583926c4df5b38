"""YAML files as pydantic models, with every problem reported by file and line."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from marpipe.core.errors import suggest
from marpipe.io.yaml_file import Document, Keys, read_yaml


def read_model[Model: BaseModel](path: Path, model: type[Model], overrides: Mapping[str, Any] | None = None) -> Model:
    """A file as a pydantic model. `overrides` replace its values; a name such as `network.width` reaches inside."""
    document = read_yaml(path)
    for name, value in (overrides or {}).items():
        *parents, last = name.split(".")
        document.overridden[*parents, last] = name
        mapping = document.data
        for depth, parent in enumerate(parents, 1):
            if not isinstance(mapping.get(parent), dict):
                mapping[parent] = {}
                document.overridden[tuple(parents[:depth])] = name
            mapping = mapping[parent]
        mapping[last] = deepcopy(value)
    return validate(document, model)


def validate[Model: BaseModel](document: Document, model: type[Model]) -> Model:
    """The document as a model, or one error that lists every problem. Unknown keys are problems."""
    try:
        result = model.model_validate(document.data, extra="forbid")
    except ValidationError as error:
        # A union gives a reason for each of its members, of which the first is kept.
        reasons = dict(_explain(problem, document.data, model) for problem in reversed(error.errors()))
        for keys, reason in reasons.items():
            document.report(keys, reason)
    document.raise_problems()
    return result


def _explain(problem: ErrorDetails, data: Any, model: type[BaseModel]) -> tuple[Keys, str]:
    """Where in the data a validation error is, and a sentence on it."""
    keys: Keys = ()
    for key in problem["loc"]:  # pydantic also lists the members of unions here
        if key in (data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()):
            keys, data = (*keys, key), data[key]
    name = ".".join(map(str, keys))
    if problem["type"] == "missing" and isinstance(data, dict):
        keys = (*keys, problem["loc"][-1])
        return keys, f"'{'.'.join(map(str, keys))}' is missing. Add it."
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return keys, f"Unknown key '{name}'. {suggest(str(keys[-1]), _field_names(model, keys[:-1]))}"
    if problem["type"] == "value_error":
        return keys, f"{name}: {problem['ctx']['error']}".removeprefix(": ")
    return keys, f"'{name}' {problem['msg'].removeprefix('Input ')}, not {problem['input']!r:.60}."


def _field_names(annotation: Any, keys: Keys) -> list[str]:
    """The keys that a model takes at some depth."""
    if not hasattr(annotation, "__pydantic_fields__"):
        return [name for member in getattr(annotation, "__args__", ()) for name in _field_names(member, keys)]
    fields = annotation.__pydantic_fields__
    for index, key in enumerate(keys):
        if key in fields:
            return _field_names(fields[key].annotation, keys[index + 1 :])
    return list(fields)
