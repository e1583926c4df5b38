"""A JSON Schema of pipeline files, for editors. It is made from the stages' signatures, and `check` is stricter."""

import inspect
from collections.abc import Callable
from typing import Any

from pydantic import PydanticUserError

from marpipe.core.stage import argument_adapter
from marpipe.pipeline.annotations import signature_of, type_name
from marpipe.pipeline.catalog import all_stages
from marpipe.pipeline.entries import DEVICE_KINDS
from marpipe.pipeline.source import FORMAT

Schema = dict[str, Any]


def pipeline_schema() -> Schema:
    """Draft 7, which editors know best."""
    stages = all_stages()
    step = {
        "properties": {"stage": {"anyOf": [{"enum": list(stages)}, _defined("deferred")]}},
        "allOf": [_if_stage(name, function) for name, function in stages.items()],
    }
    by_device = {"type": "object", "required": list(DEVICE_KINDS), "maxProperties": len(DEVICE_KINDS)}
    reference = {"type": "string", "pattern": r"\$", "description": "A parameter or a step, as $name or $name.field."}
    holder = {"type": "array", "contains": _defined("deferred")}
    edits = {"additionalProperties": _defined("step")}
    steps = {"type": ["object", "null"]} | edits
    table = {"type": ["object", "string", "null"], "additionalProperties": edits}
    sections: dict[str, tuple[str, Schema]] = {
        "format": ("The version of this file's format.", {"const": FORMAT}),
        "extends": ("A shipped pipeline or a file, which this one changes.", {"type": "string"}),
        "description": ("What the pipeline does. The report shows it.", {"type": ["string", "null"]}),
        "parameters": ("Values that steps refer to as $name, and --set replaces.", {"type": ["object", "null"]}),
        "steps": ("Calls of stages, by name, in any order.", steps),
        "cases": (
            "Named edits, a parameter's list or file pattern, or a CSV file. A list of them is crossed.",
            {"anyOf": [table, {"type": "array", "items": table}]},
        ),
        "variants": ("The methods to compare, as named edits.", steps | {"additionalProperties": edits}),
        "sweep": ("A list of values for each parameter.", {"type": ["object", "null"]}),
        "summary": ("Steps that run once, on the outcomes of all cases and variants.", steps),
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "marpipe pipeline",
        "type": "object",
        "properties": {name: {"description": text} | schema for name, (text, schema) in sections.items()},
        "additionalProperties": False,
        "definitions": {"step": step, "deferred": {"anyOf": [reference, by_device, holder]}},
    }


def _if_stage(name: str, function: Callable[..., Any]) -> Schema:
    """No argument is required, since a variant may inherit it."""
    arguments = {key: _argument(function, item) for key, item in signature_of(function).parameters.items()}
    own = {"stage": {"description": inspect.getdoc(function) or ""}}
    return {
        "if": {"type": "object", "required": ["stage"], "properties": {"stage": {"const": name}}},
        "then": {"properties": own | arguments, "additionalProperties": False},
    }


def _argument(function: Callable[..., Any], parameter: inspect.Parameter) -> Schema:
    default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
    described = {"description": type_name(parameter.annotation) + default}
    try:
        held = argument_adapter(function, parameter.name).json_schema()
    except PydanticUserError:  # data, which only a reference can give
        return described
    if "$defs" in held or held["prefixItems"][0].get("anyOf") == []:  # the latter is a choice of data types
        return described
    return described | {"anyOf": [_as_yaml_allows(held["prefixItems"][0]), _defined("deferred")]}


def _as_yaml_allows(schema: Any) -> Any:
    """Draft 7's spelling of tuples. A name that looks like a number is taken where text is wanted."""
    if isinstance(schema, list):
        return [_as_yaml_allows(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    converted = {key.replace("prefixItems", "items"): _as_yaml_allows(item) for key, item in schema.items()}
    return converted | {"type": ["string", "number"]} if schema.get("type") == "string" else converted


def _defined(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}
