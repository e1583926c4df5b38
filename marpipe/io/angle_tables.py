"""Each view's angle from a list, or from a table that numbers its lines."""

import re
from pathlib import Path

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.io.number_table import Lines, is_heading, parse_table, read_array, read_lines

_NAMES_ANGLE = re.compile(r"(?!.*(index|number)).*(angle|theta|rotpos|\bdeg)", re.IGNORECASE)


def read_angles(path: Path) -> np.ndarray:
    """From text, NPY or MATLAB. Of several columns, it is the one headed as the angle, or the one after the numbers."""
    if (table := read_array(path, lambda shape: max(shape) == np.prod(shape) > 2)) is not None:
        return _angle_column(table, [], path)
    lines = [(number, re.sub(r"^(\d+)\s*:", r"\1 ", line)) for number, line in read_lines(path)]
    lines = _without_summary(lines)
    table = parse_table(lines, path)
    headings, rows = lines[: -len(table)], [line for _, line in lines[-len(table) :]]
    names = next((names for _, line in reversed(headings) if any(map(_NAMES_ANGLE.match, names := _names(line)))), [])
    if table.shape[1] == 2 != len(names) and _may_be_fractions(rows, table[:, 1]):
        raise MarpipeError(
            f"{path} has lines such as '{rows[-1]}'. If those are decimal commas, write 1.5 for 1,5. "
            "If they are a number and an angle, add the heading 'view,angle'."
        )
    return _angle_column(table, names, path)


def _names(heading: str) -> list[str]:
    """A unit in brackets belongs to the name before it."""
    return re.split(r"[\t,;]" if re.search(r"[\t,;]", heading) else r"\s+(?![\s(\[])", heading)


def _without_summary(lines: Lines) -> Lines:
    """Nikon's _ctdata.txt starts with a table of one row, and the angles follow under a heading of their own."""
    rows = [index for index, (_, line) in enumerate(lines) if not is_heading(line)]
    if len(rows) > 1 and rows[0] > 0 and rows[1] > rows[0] + 1:
        names, first_row = _names(lines[rows[1] - 1][1]), lines[rows[1]][1]
        if any(map(_NAMES_ANGLE.match, names[1:])) and re.match(r"0*[01][\s,;]", first_row):
            return lines[rows[0] + 1 :]
    return lines


def _may_be_fractions(rows: list[str], seconds: np.ndarray) -> bool:
    """Whole angles after a comma are told from fractions by going round in one direction."""
    if not all(re.fullmatch(r'"?[-+]?\d+,\d+"?[\s,;]*', row) for row in rows):
        return False
    steps = np.diff(np.unwrap(seconds, period=360))
    goes_round = abs(np.sign(steps).sum()) == len(steps) and abs(steps.sum()) > 100
    return not goes_round or any(re.search(r',0\d|"', row) for row in rows)


def _angle_column(table: np.ndarray, names: list[str], path: Path) -> np.ndarray:
    if table.size == max(table.shape, default=0):
        return table.ravel()
    if table.ndim == 2:
        numbered = table[0, 0] in (0, 1) and (np.diff(table[:, 0]) == 1).all()
        headed = [column for column, name in enumerate(names) if _NAMES_ANGLE.match(name)]
        if len(headed) == 1 and len(names) == table.shape[1]:
            if headed == [0] or (np.diff(table[:, 0]) > 0).all():
                return table[:, headed[0]]
        elif numbered and (table.shape[1] == 2 or headed == [1]):
            return table[:, 1]
    raise MarpipeError(
        f"{path} holds {table.shape[-1]} numbers a line. Give one angle a line, as 1.5, not 1,5; or number the lines "
        "in order, from 0 or 1, and head a table of more columns with their names, one of them 'angle'."
    )
