"""The stages, described from their own signatures and docstrings."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable
from typing import Any

from marpipe.core.catalog import is_shipped
from marpipe.pipeline.annotations import field_types, signature_of, type_name
from marpipe.pipeline.catalog import all_stages, find_stage

_PAGE_HEAD = """\
# Stages

`make docs` writes this page from the functions, and `marpipe stages NAME` prints one entry. Each stage is a step of a
pipeline, and the Python function `marpipe.NAME`. Data come before `*`, and settings after it.
"""


def list_stages() -> str:
    """Each stage with the first line of its docstring, grouped by the folder that defines it."""
    stages = all_stages()
    width = max(map(len, stages))
    lines = []
    for folder, functions in _by_folder(stages.values()).items():
        lines.append(folder)
        lines += [f"  {item.__name__:{width}}  {_docstring(item).splitlines()[0]}" for item in functions]
    return "\n".join(lines)


def describe_stage(name: str) -> str:
    """A stage's docstring, data, settings and result."""
    function = find_stage(name)
    data, settings = _arguments(function)
    result = signature_of(function).return_annotation
    fields = (f"  .{field}: {type_name(hint)}" for field, hint in field_types(result).items())
    sections = {name: [_docstring(function)], "Data": data, "Settings": settings}
    sections["Result"] = [type_name(result), *fields]
    texts = {title: textwrap.indent("\n".join(lines), "  ") for title, lines in sections.items() if lines}
    return "\n\n".join(f"{title}\n{text}" for title, text in texts.items())


def reference_page() -> str:
    """marpipe's own stages as a page of Markdown."""
    folders = _by_folder(filter(is_shipped, all_stages().values()))
    parts = [_PAGE_HEAD, "| Folder | Stages |\n|---|---|"]
    for folder, stages in folders.items():
        parts.append(f"| {folder} | {', '.join(f'[{item.__name__}](#{item.__name__})' for item in stages)} |")
    for folder, stages in folders.items():
        parts += [f"\n## Folder {folder}", *map(_entry, stages)]
    return "\n".join(parts)


def _entry(function: Callable[..., Any]) -> str:
    name, signature = function.__name__, signature_of(function)
    data, settings = _arguments(function)
    arguments, result = data + ["*"] * bool(settings) + settings, type_name(signature.return_annotation)
    call = f"{name}({', '.join(arguments)}) -> {result}"
    if len(call) > 100:
        call = "\n".join([f"{name}(", *(f"    {argument}," for argument in arguments), f") -> {result}"])
    names = f"(?:{'|'.join(signature.parameters)})"
    text = re.sub(rf"^({names}(?:, {names})*): ", r"- `\1`: ", _docstring(function), flags=re.MULTILINE)
    return f"\n### {name}\n\n```text\n{call}\n```\n\n{text}"


def _arguments(function: Callable[..., Any]) -> tuple[list[str], list[str]]:
    """The data and the settings, each as written in a signature."""
    data, settings = list[str](), list[str]()
    for parameter in signature_of(function).parameters.values():
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        kind = settings if parameter.kind is parameter.KEYWORD_ONLY else data
        kind.append(f"{parameter.name}: {type_name(parameter.annotation)}{default}")
    return data, settings


def _by_folder(functions: Iterable[Callable[..., Any]]) -> dict[str, list[Callable[..., Any]]]:
    folders: dict[str, list[Callable[..., Any]]] = {}
    for function in functions:
        folders.setdefault(function.__module__.removeprefix("marpipe.").partition(".")[0], []).append(function)
    return dict(sorted(folders.items()))


def _docstring(function: object) -> str:
    return inspect.getdoc(function) or "(no description)"
