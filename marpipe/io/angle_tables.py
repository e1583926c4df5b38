"""Each view's angle from a list, or from a table that numbers its lines or names its columns."""

import csv
import math
import re
from itertools import dropwhile, takewhile
from pathlib import Path

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.io.number_table import Lines, is_heading, number_in, parse_table, read_array, read_lines

_NAMES_ANGLE = re.compile(r"(?!.*(index|number)).*(angle|theta|rotpos|\bdeg)", re.IGNORECASE)
_NAMES_INDEX = re.compile(r"\W*(view|index|frame|image|proj(ection)?)\W*", re.IGNORECASE)


def read_angles(path: Path) -> np.ndarray:
    """From text, NPY or MATLAB. Of several columns, it is the one headed as the angle, or the one after the numbers."""
    if (table := read_array(path, lambda shape: max(shape) == math.prod(shape) > 2)) is not None:
        return _unnamed_column(table, path)
    lines = _without_summary([(number, re.sub(r"^(\d+)\s*:", r"\1 ", line)) for number, line in read_lines(path)])
    headings = list(takewhile(is_heading, (line for _, line in lines)))
    for index in reversed(range(len(headings))):
        rows = list(dropwhile(lambda row: is_heading(row[1]) and not re.search(r"\d", row[1]), lines[index + 1 :]))
        if rows and (angles := _named_column(headings[index], rows, path)) is not None:
            return angles
    rows = lines[len(headings) :]
    table = parse_table(lines, path)
    if table.shape[1] == 1 and any(_NAMES_INDEX.fullmatch(_cells(heading, heading)[0]) for heading in headings):
        raise MarpipeError(f"{path} holds only the views' numbers. Add their angles, in a column 'angle'.")
    if table.shape[1] == 2 and _may_be_fractions([line for _, line in rows], table[:, 1]):
        raise MarpipeError(
            f"{path} has lines such as '{rows[-1][1]}'. If those are decimal commas, write 1.5 for 1,5. "
            "If they are a number and an angle, add the heading 'view,angle'."
        )
    return _unnamed_column(table, path)


def _without_summary(lines: Lines) -> Lines:
    """Nikon's _ctdata.txt starts with a table of one row, and the angles follow under a heading of their own."""
    rows = [index for index, (_, line) in enumerate(lines) if not is_heading(line)]
    if len(rows) > 1 and rows[0] > 0 and rows[1] > rows[0] + 1:
        heading, first_row = lines[rows[1] - 1][1], lines[rows[1]][1]
        if _NAMES_ANGLE.match(heading) and re.match(r"0*[01][\s,;]", first_row):
            return lines[rows[0] + 1 :]
    return lines


def _cells(line: str, heading: str) -> list[str]:
    """Parted as the heading is. Between spaces, a unit in brackets belongs to the name before it."""
    if delimiter := re.search(r"[\t;]", heading) or re.search(",", heading):
        cells = next(csv.reader([line.rstrip(delimiter[0])], delimiter=delimiter[0], skipinitialspace=True))
    else:
        cells = re.split(r"\s+(?![\s(\[])", line)
    return [cell.strip() for cell in cells]


def _named_column(heading: str, rows: Lines, path: Path) -> np.ndarray | None:
    """The other columns may hold anything. None where this line is no heading of these rows' columns."""
    names = _cells(heading, heading)
    named = [column for column, name in enumerate(names) if _NAMES_ANGLE.match(name)]
    table = [_cells(line, heading) for _, line in rows]
    if len(named) != 1 or len(names) < 2 or any(number_in(name) is not None for name in names):
        return None
    # Only tabs keep a column in its place whatever follows it: a comma may be decimal, and a space part of a name.
    if any(len(cells) <= named[0] if "\t" in heading else len(cells) != len(names) for cells in table):
        return None
    for (number, _), cells in zip(rows, table, strict=True):
        if number_in(cell := cells[named[0]]) is None:
            raise MarpipeError(f"{path}:{number}: '{cell:.30}' is not a number. Write the angle as 1.5 or -1.5.")
    indices = [int(cells[0]) for cells in table if re.fullmatch(r"\d{1,9}", cells[0])]
    is_spaced = not re.search(r"[\t;,]", heading)  # so it may be a title
    if named == [0] and indices in (list(range(len(rows))), list(range(1, len(rows) + 1))) and is_spaced:
        raise MarpipeError(
            f"{path} has '{names[0]:.30}' above what may be the views' numbers. Start a title with #, or give only "
            "the angles."
        )
    if named != [0] and len(indices) == len(table) and indices != sorted(indices):
        raise MarpipeError(f"{path} has the numbers in its first column out of order. Sort its lines as the views are.")
    return np.array([number_in(cells[named[0]]) for cells in table])


def _may_be_fractions(rows: list[str], seconds: np.ndarray) -> bool:
    """Whole angles after a comma are told from fractions by going round in one direction."""
    if not all(re.fullmatch(r'"?[-+]?\d+,\d+"?[\s,;]*', row) for row in rows):
        return False
    steps = np.diff(np.unwrap(seconds, period=360))
    goes_round = abs(np.sign(steps).sum()) == len(steps) and abs(steps.sum()) > 100
    return not goes_round or any(re.search(r',0\d|"', row) for row in rows)


def _unnamed_column(table: np.ndarray, path: Path) -> np.ndarray:
    if table.size == max(table.shape, default=0):
        return table.ravel()
    if table.shape[1:] == (2,) and table[0, 0] in (0, 1) and (np.diff(table[:, 0]) == 1).all():
        return table[:, 1]
    raise MarpipeError(
        f"{path} holds {table.shape[-1]} numbers a line. Give one angle a line, as 1.5, not 1,5; or number the lines "
        "in order, from 0 or 1; or head each column with its name, one of them 'angle'."
    )
