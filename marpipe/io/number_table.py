"""Tables of numbers in text files, as people and spreadsheets save them."""

import re
import unicodedata
from pathlib import Path

import numpy as np

from marpipe.core.errors import MarpipeError

Lines = list[tuple[int, str]]

_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)|%|//")  # and not a spreadsheet's #DIV/0!
_NO_HEADING = re.compile(r"#.*|n/?an?|[-+]?inf(inity)?|[-+]?\d*\.\d+", re.IGNORECASE)
_CELL = re.compile(r"""[^\s,;\[\]"']+""")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
_SPELLINGS = str.maketrans("\N{MINUS SIGN}EDd", "-eee")  # D is Fortran's exponent


def read_lines(path: Path) -> Lines:
    """The lines that hold more than a comment, with their numbers."""
    text = unicodedata.normalize("NFKC", path.read_text(encoding="utf-8-sig", errors="replace"))
    if "\0" in text:
        raise MarpipeError(f"{path} is not UTF-8 text. Check that it is the right file, and save it as UTF-8.")
    lines = (_COMMENT.split(line)[0].strip() for line in text.splitlines())
    return [(number, line) for number, line in enumerate(lines, 1) if _CELL.search(line)]


def parse_table(lines: Lines, path: Path) -> np.ndarray:
    """One row a line, parted by spaces, tabs, commas or semicolons. Lines of words above the first are headings."""
    rows: list[list[float]] = []
    for number, line in lines:
        cells = _CELL.findall(line)
        words = [cell for cell in cells if not _NUMBER.fullmatch(cell.translate(_SPELLINGS))]
        if not rows and cells[0] in words and 2 * len(words) >= len(cells) and not _NO_HEADING.fullmatch(cells[-1]):
            continue
        if words:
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
