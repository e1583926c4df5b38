"""Cases, variants and sweeps, each spelled out as a list of named edits."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import PurePath

from marpipe.core.errors import MarpipeError, suggest
from marpipe.pipeline.cohorts import matching_cases, read_cases
from marpipe.pipeline.edits import Definitions
from marpipe.pipeline.entries import Entry
from marpipe.pipeline.names import Names
from marpipe.pipeline.source import Source

MAX_SWEEP_POINTS = 10_000
MAX_COMBINATIONS = 100_000  # of cases, variants and sweep points, all of which a plan holds in memory
_UNSAFE_IN_A_FOLDER_NAME = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^\.+$|^$')


@dataclass(frozen=True)
class Choice:
    """One point on an axis: a case, a variant, or one value of a parameter.

    Where `name` is neutral, `file_name` is the one that it would have after its file.
    """

    name: str
    edit: Definitions
    file_name: str | None = None


def case_choices(source: Source, names: Names, *, find_inputs: bool) -> list[tuple[Choice, ...]]:
    """Every combination of one choice from each table of `cases`."""
    axes = []
    for table in source.cases:
        if isinstance(table.value, str | PurePath):
            axes.append(_named(read_cases(table, source.parameters, source.documents)))
            continue
        entries = table.mapping("name: {parameter: value}")
        listed = {name: entry for name, entry in entries.items() if isinstance(entry.value, list)}
        patterns = {
            name: entry
            for name, entry in entries.items()
            if name in source.parameters and isinstance(entry.value, str | PurePath)
        }
        axes.append(_named({name: entry for name, entry in entries.items() if name not in listed | patterns}))
        for name, entry in entries.items():
            if name in listed:
                axes.append(_values(name, entry, source.parameters, names))
            elif name in patterns:
                found = matching_cases(name, entry, required=find_inputs)
                axes.append([_neutral(choice, name, names) for choice in _named(found)])
    return _crossed(axes, MAX_COMBINATIONS, "cases")


def variant_choices(source: Source, only: Sequence[str] | None) -> list[tuple[Choice, ...]]:
    """Each variant, or each of those asked for, in the file's order."""
    for name in only or ():
        if name not in source.variants:
            raise MarpipeError(f"The pipeline has no variant '{name}'. {suggest(name, source.variants)}")
    return [(choice,) for choice in _named(source.variants) if not only or choice.name in only] or [()]


def sweep_choices(source: Source, names: Names) -> list[tuple[Choice, ...]]:
    """Every combination of one value of each swept parameter."""
    axes = (_values(name, entry, source.parameters, names) for name, entry in source.sweep.items())
    return _crossed(axes, MAX_SWEEP_POINTS, "points in its sweep")


def require_few(counts: Sequence[int], limit: int, what: str) -> None:
    """Refuse a grid by the lengths of its axes, before it is spelled out."""
    if (total := math.prod(counts)) > limit:
        raise MarpipeError(
            f"The pipeline has {total:,} {what} ({' x '.join(map(str, counts))}), and the limit is {limit:,}. "
            "List fewer values, or split it into several runs."
        )


def _crossed(axes: Iterable[list[Choice]], limit: int, what: str) -> list[tuple[Choice, ...]]:
    filled = [axis for axis in axes if axis]
    require_few([len(axis) for axis in filled], limit, what)
    return list(product(*filled))


def _neutral(choice: Choice, parameter: str, names: Names) -> Choice:
    return replace(choice, name=names.of(parameter, choice.edit[parameter], choice.name), file_name=choice.name)


def _named(table: Definitions) -> list[Choice]:
    folders: dict[str, str] = {}
    for name, entry in table.items():
        if _UNSAFE_IN_A_FOLDER_NAME.search(name):
            entry.report(f'{name!r} also names a folder, so it cannot hold any of / \\ : * ? " < > |. Rename it.')
        elif (other := folders.setdefault(name.casefold(), name)) != name:
            entry.report(f"'{name}' and '{other}' would share a folder on macOS and Windows. Rename one.")
    return [Choice(name, entry.mapping("parameter: value")) for name, entry in table.items()]


def _values(name: str, entry: Entry, parameters: Collection[str], names: Names) -> list[Choice]:
    if name not in parameters:
        entry.report(f"A list of values needs a parameter, and '{name}' is not one. {suggest(name, parameters)}")
        return []
    choices = [Choice(f"{name}={_label(value)}", {name: value}) for value in entry.listed()]
    if not choices:
        entry.report(f"The list for '{name}' is empty. Give at least one value.")
    if len({choice.name.casefold() for choice in choices}) < len(choices):
        entry.report(f"Two values of '{name}' would get the same name. Drop one, or write them as named cases.")
    return [_neutral(it, name, names) if names.is_file(name, it.edit[name]) else it for it in choices]


def _label(entry: Entry) -> str:
    if isinstance(entry.value, list):
        return "x".join(map(_label, entry.value))
    return _UNSAFE_IN_A_FOLDER_NAME.sub("_", PurePath("null" if entry.value is None else str(entry.plain())).name)
