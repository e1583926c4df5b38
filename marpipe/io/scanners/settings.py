"""Files of `[section]` and `key=value` lines, as all three makers write them."""

import math
import re
from collections import defaultdict
from pathlib import Path

from marpipe.core.errors import MarpipeError
from marpipe.io.limits import MAX_IMAGES
from marpipe.io.number_table import number_in, read_text

_SECTION = re.compile(r"\[(.*?)\]")
_ASSIGNMENT = re.compile(r"([^=:;#]+)[=:](.*)")
_COMMENT = re.compile(r"\s[;#].*|;.*")


class Settings:
    """Sections and keys in any letter case, which differs between a maker's versions."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._values: dict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)
        section = ""
        for number, line in enumerate(map(str.strip, read_text(path).splitlines()), 1):
            if heading := _SECTION.match(line):
                section = _folded(heading[1])
            elif assignment := _ASSIGNMENT.match(line):
                self._values[section, _folded(assignment[1])].append((number, assignment[2]))

    def text(self, section: str, key: str) -> str:
        """The value, or nothing where the key is missing."""
        lines = self._values[_folded(section), _folded(key)]
        values = {_COMMENT.sub("", value).strip().strip("\"'") for _, value in lines}
        if len(values) > 1:
            raise self.error(section, key, f"is also set on line {lines[0][0]}, to another value. Keep one.")
        return values.pop() if values else ""

    def number(self, section: str, key: str, default: float | None = None) -> float:
        """Without a default, the key must be there."""
        if not (text := self.text(section, key)):
            if default is None:
                raise MarpipeError(f"{self.path} has no {key} under [{section}]. Is it the scan's own file, and whole?")
            return default
        if (value := number_in(text)) is None or not math.isfinite(value):
            raise self.error(section, key, f"is '{text:.30}'. Give a number, with a decimal point and no unit.")
        return value

    def positive(self, section: str, key: str, default: float | None = None) -> float:
        if (value := self.number(section, key, default)) <= 0:
            raise self.error(section, key, f"is {value:g}, but must be positive. Repair it.")
        return value

    def count(self, section: str, key: str, default: int | None = None) -> int:
        if (value := self.positive(section, key, default)) % 1 or value > MAX_IMAGES:
            raise self.error(section, key, f"is {value:g}, but must be a whole number up to {MAX_IMAGES:,}. Repair it.")
        return int(value)

    def error(self, section: str, key: str, problem: str) -> MarpipeError:
        """A refusal that names the key's line."""
        lines = self._values[_folded(section), _folded(key)]
        return MarpipeError(f"{self.path}:{lines[-1][0] if lines else 1}: {key} {problem}")


def _folded(name: str) -> str:
    return "".join(name.lower().split())
