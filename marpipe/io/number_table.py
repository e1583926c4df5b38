"""Tables of numbers in text, NPY and MATLAB files, as people and spreadsheets save them."""

import re
import unicodedata
from collections.abc import Callable
from pathlib import Path

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.io.containers import suffix_by_content
from marpipe.io.images import require_readable
from marpipe.io.matlab import read_matlab
from marpipe.io.stacks.images import reading

MAX_BYTES = 2**26

Lines = list[tuple[int, str]]

_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)|%|//")  # and not a spreadsheet's #DIV/0!
_NO_VALUE = r"#.*|n/?an?|null|none|[-+]?inf(inity)?"
_MISTYPED = r"[\dOol]*(\d[\dOol]*|\.\d+)"  # with the letter O for a zero, or l for a one
_WORD = re.compile(rf"(?!(?i:{_NO_VALUE})$|{_MISTYPED}$|.?-?\d*\.\d)[^\w.]*[^\W\d].*")
_OTHER_TITLE = re.compile(r"[-=*_+|]{3,}|[23]D|\d{1,4}([-/.])\d\d?\1\d{1,4}")  # a rule, "3D" or a date
_ENDS_NO_HEADING = re.compile(rf"{_NO_VALUE}|[-+]?\d*\.\d+", re.IGNORECASE)
_CELL = re.compile(r"""[^\s,;\[\]"']+""")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
_SPELLINGS = str.maketrans("\N{MINUS SIGN}EDd", "-eee")  # D is Fortran's exponent


def read_array(path: Path, wanted: Callable[[tuple[int, ...]], bool]) -> np.ndarray | None:
    """The array in an NPY or MATLAB file, or None for any other file. Of several, it has a `wanted` shape."""
    require_readable(path)
    with reading(path):
        if (suffix := suffix_by_content(path) or path.suffix.lower()) == ".npy":
            require_small(path)
            return np.array(np.lib.format.open_memmap(path, mode="r"), dtype=np.float64)
        if ".mat" not in (suffix, path.suffix.lower()) or suffix_by_content(path) is None:  # some .mat are text
            return None
        arrays = read_matlab(path)
    names = [name for name, array in arrays.items() if wanted(array.shape)] or list(arrays)
    if len(names) != 1:
        raise MarpipeError(f"{path} holds the arrays: {', '.join(names) or 'none'}. Save the right one alone.")
    return arrays[names[0]].astype(np.float64)


def require_small(path: Path) -> None:
    """Refuse what is too large to be a table or a file of settings."""
    require_readable(path)
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise MarpipeError(f"{path} is no file of under {MAX_BYTES // 2**20} MB. Is it really the geometry?")


def read_text(path: Path) -> str:
    """With no-break spaces and full-width digits as plain ones."""
    require_small(path)
    text = unicodedata.normalize("NFKC", path.read_text(encoding="utf-8-sig", errors="replace"))
    if "\0" in text:
        raise MarpipeError(f"{path} is not UTF-8 text. Check that it is the right file, and save it as UTF-8.")
    return text


def read_lines(path: Path) -> Lines:
    """The lines that hold more than a comment, with their numbers."""
    lines = (_COMMENT.split(line)[0].strip() for line in read_text(path).splitlines())
    return [(number, line) for number, line in enumerate(lines, 1) if _CELL.search(line)]


def number_in(cell: str) -> float | None:
    """The number that is the whole of this text."""
    return float(plain) if _NUMBER.fullmatch(plain := cell.translate(_SPELLINGS)) else None


def is_heading(line: str) -> bool:
    """Whether a line starts with a word and holds few numbers. A malformed number, as `(1.5)`, is no word."""
    cells = _CELL.findall(line)
    first = next((cell for cell in cells if cell != "-"), "")  # as in a row of units
    starts_right = _WORD.fullmatch(first) or _OTHER_TITLE.fullmatch(first)
    numbers = sum(number_in(cell) is not None for cell in cells)
    return bool(starts_right) and 2 * numbers <= len(cells) and not _ENDS_NO_HEADING.fullmatch(cells[-1])


def parse_table(lines: Lines, path: Path) -> np.ndarray:
    """One row a line, parted by spaces, tabs, commas or semicolons. Lines of words above the first are headings."""
    rows: list[list[float]] = []
    for number, line in lines:
        if not rows and is_heading(line):
            continue
        cells = _CELL.findall(line)
        if words := [cell for cell in cells if number_in(cell) is None]:
            raise MarpipeError(f"{path}:{number}: '{words[0]:.30}' is not a number. Repair it, or start it with #.")
        if re.search(r"\d,\d", line) and "." not in line and re.search(r"\d[;\s]+[-\d]", line):
            raise MarpipeError(f"{path}:{number}: This line has decimal commas. Write 1.5 for 1,5.")
        if rows and len(cells) != len(rows[0]):
            raise MarpipeError(
                f"{path}:{number}: This line has {len(cells)} numbers, but those above have {len(rows[0])}. "
                "The file is cut short, a number is missing, or it has decimal commas (write 1.5 for 1,5)."
            )
        rows.append([float(cell.translate(_SPELLINGS)) for cell in cells])
    if not rows:
        raise MarpipeError(f"{path} holds no lines of numbers. Check that it is the right file.")
    return np.array(rows)
