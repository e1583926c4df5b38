"""YAML files as plain data that remembers its lines. Scalars follow YAML 1.2: `1e5` is a number and `no` is text."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from marpipe.core.errors import MarpipeError, suggest
from marpipe.core.files import shipped_folder, user_path

Keys = tuple[str | int, ...]

MAX_BYTES = 2**21
MAX_VALUES = 200_000


class WrittenFloat(float):
    """A number that prints as it was written, since `1.10` may turn out to be the name of a folder."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


# Digits after a leading zero stay text: `047` is more often a name than a number, and still converts to 47.
_SCALARS: dict[str, Callable[[str], Any]] = {
    "|~|null|Null|NULL": lambda _: None,
    "true|True|TRUE|false|False|FALSE": lambda text: text.lower() == "true",
    "[-+]?(0|[1-9][0-9]{0,99})": int,
    r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)": WrittenFloat,
}
_PLAIN = "?"  # YAML's tag for a scalar that is neither quoted nor tagged


class _Loader(yaml.BaseLoader):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        return _PLAIN if kind is yaml.ScalarNode and implicit[0] else super().resolve(kind, value, implicit)


@dataclass
class Document:
    """A file's data, the line of each key, the problems found so far, and the names that `--set` put into it."""

    path: Path
    data: Any = None
    lines: dict[Keys, int] = field(default_factory=dict)
    problems: set[tuple[int, str]] = field(default_factory=set)
    overridden: dict[Keys, str] = field(default_factory=dict)

    def report(self, keys: Keys, message: str) -> None:
        """Note a problem with the value under these keys, or with the nearest one above it that was written."""
        prefixes = [keys[:length] for length in range(len(keys), -1, -1)]
        if override := next((self.overridden[prefix] for prefix in prefixes if prefix in self.overridden), None):
            self.problems.add((0, f"--set {override}: {message}"))
        else:
            self._report_line(next((self.lines[prefix] for prefix in prefixes if prefix in self.lines), 1), message)

    def raise_problems(self) -> None:
        """Raise all the problems as one error, in the order of their lines."""
        if self.problems:
            raise MarpipeError("\n".join(message for _, message in sorted(self.problems)))

    def _report_line(self, line: int, message: str) -> None:
        self.problems.add((line, f"{self.path}:{line}: {message}"))

    def _convert(self, node: yaml.Node, keys: Keys, budget: list[int]) -> Any:
        budget[0] -= 1
        if budget[0] < 0:
            raise MarpipeError(f"{self.path} expands to over {MAX_VALUES} values. Use fewer aliases (*name).")
        line = self.lines.setdefault(keys, node.start_mark.line + 1)
        if node.tag == _PLAIN:
            return _scalar(node.value)
        if node.tag not in (_Loader.DEFAULT_SCALAR_TAG, _Loader.DEFAULT_SEQUENCE_TAG, _Loader.DEFAULT_MAPPING_TAG):
            self._report_line(line, f"The tag '{node.tag}' is not read. Write a plain value.")
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*keys, index), budget) for index, item in enumerate(node.value)]
        return self._mapping(node, keys, budget) if isinstance(node, yaml.MappingNode) else node.value

    def _mapping(self, node: yaml.Node, keys: Keys, budget: list[int]) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            name, line = key.value, key.start_mark.line + 1
            if not isinstance(name, str):
                self._report_line(line, "A key must be a name. Put text that holds braces or brackets in quotes.")
            elif name in own:
                self._report_line(line, f"Duplicate key '{name}', first on line {self.lines[*keys, name]}. Keep one.")
            elif name == "<<":
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if isinstance(shared := self._convert(source, keys, budget), dict):
                        merged = shared | merged
                    else:
                        self._report_line(line, "'<<' merges mappings only, as in `<<: *name`.")
            else:
                self.lines[*keys, name] = line
                own[name] = self._convert(value, (*keys, name), budget)
        return merged | own


def find_yaml(source: str | Path, folder: str, what: str) -> Path:
    """The file `source`, or the one of that name in a folder that ships with marpipe."""
    if (path := user_path(source)).is_file():
        return path
    shipped = {file.stem: file for file in shipped_folder(folder).glob("*.yaml")}
    if found := shipped.get(str(source)):
        return found
    raise MarpipeError(
        f"'{source}' is neither a file nor a {what} that ships with marpipe. {suggest(str(source), shipped)}"
    )


def read_yaml(path: Path) -> Document:
    """A file that holds one mapping. Duplicate keys are left in `problems`, to be raised with any others."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise MarpipeError(f"{path} is over {MAX_BYTES // 2**20} MB, too large for settings. Is it the right file?")
        document = _parse(path.read_bytes(), path)
    except OSError as error:
        raise MarpipeError(f"Cannot read {path}: {error.strerror}.") from None
    if not isinstance(document.data, dict):
        raise MarpipeError(f"{path}:1: Expected lines of `name: value`, with a space after each colon.")
    return document


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """The command line's `NAME=VALUE` pairs. A value is a scalar, a [list] or a {mapping}."""
    values = {}
    for assignment in assignments:
        name, _, text = (part.strip() for part in assignment.partition("="))
        if not name or not text:
            raise MarpipeError(f"--set takes NAME=VALUE, not '{assignment}'. For no value, write NAME=null.")
        if text[0] + text[-1] in ("[]", "{}", "''", '""'):
            document = _parse(text, Path(f"--set {name}"))
            document.raise_problems()
            values[name] = document.data
        else:
            values[name] = _scalar(text)
    return values


def _scalar(text: str) -> Any:
    return next((convert(text) for pattern, convert in _SCALARS.items() if re.fullmatch(pattern, text)), text)


def _parse(text: str | bytes, path: Path) -> Document:
    document = Document(path)
    try:
        if node := yaml.compose(text, _Loader):
            document.data = document._convert(node, (), [MAX_VALUES])
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        context = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise MarpipeError(
            f"{path}:{line}: Not valid YAML: {error.problem}{context}. "
            "Use plain spaces (no tabs or no-break spaces), close every bracket, and quote text with ': ' or braces."
        ) from None
    except yaml.YAMLError:
        raise MarpipeError(f"{path} is not UTF-8 text. Check that it is a YAML file, and save it as UTF-8.") from None
    except RecursionError:
        raise MarpipeError(f"{path} is nested too deeply, or an alias (*name) holds itself. Flatten it.") from None
    return document
