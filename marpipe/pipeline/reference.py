"""The stages, described from their own signatures and docstrings."""

import inspect
import textwrap
from itertools import groupby

from marpipe.pipeline.annotations import field_types, signature_of, type_name
from marpipe.pipeline.catalog import all_stages, find_stage


def list_stages() -> str:
    """Each stage with the first line of its docstring, grouped by the folder that defines it."""
    stages = all_stages()
    folders = {
        name: function.__module__.removeprefix("marpipe.").partition(".")[0] for name, function in stages.items()
    }
    width = max(map(len, stages))
    lines = []
    for folder, names in groupby(sorted(stages, key=folders.__getitem__), folders.__getitem__):
        lines.append(folder)
        lines += [f"  {name:{width}}  {_docstring(stages[name]).splitlines()[0]}" for name in names]
    return "\n".join(lines)


def describe_stage(name: str) -> str:
    """A stage's docstring, data, settings and result."""
    function = find_stage(name)
    signature = signature_of(function)
    sections: dict[str, list[str]] = {name: [_docstring(function)], "Data": [], "Settings": []}
    for parameter in signature.parameters.values():
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        section = "Settings" if parameter.kind is parameter.KEYWORD_ONLY else "Data"
        sections[section].append(f"{parameter.name}: {type_name(parameter.annotation)}{default}")
    result = signature.return_annotation
    fields = (f"  .{field}: {type_name(hint)}" for field, hint in field_types(result).items())
    sections["Result"] = [type_name(result), *fields]
    texts = {title: textwrap.indent("\n".join(lines), "  ") for title, lines in sections.items() if lines}
    return "\n\n".join(f"{title}\n{text}" for title, text in texts.items())


def _docstring(function: object) -> str:
    return inspect.getdoc(function) or "(no description)"
