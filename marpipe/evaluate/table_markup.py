"""Tables as LaTeX and as Markdown. Every text is escaped."""

import re
import textwrap
from collections.abc import Iterator
from itertools import batched

from marpipe.evaluate.tables import Cell, Table

LINE_CHARACTERS = 80  # of \footnotesize, in the width of the class `article`
GAP_CHARACTERS, HEADING_CHARACTERS = 2, 12
SMALL_PRINT_WIDTH = 0.85
MOST_ROWS = 14  # of three lines, on a page
LATEX_SPECIALS = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*`"}  # which would otherwise join the command before them
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': r"\texttt{\char34}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)

Columns = list[tuple[str, list[Cell]]]


def as_latex(tables: list[Table]) -> str:
    """Floats for booktabs. A table that would not fit a page continues in the next float."""
    floats = []
    for table in tables:
        for number, columns in enumerate(_page_sized(table)):
            caption = f"{table.title}, continued." if number else f"{table.title}. {_caption(table)}"
            floats.append(_latex_float(caption, columns))
    return "\n".join(["% Needs \\usepackage{booktabs}.\n", *floats])


def as_markdown(tables: list[Table]) -> str:
    """Pipe tables, each under its title."""
    lines = []
    for table in tables:
        rule = ["---", *["---:"] * (len(table.columns) - 1)]
        rows = [map(_markdown, table.columns), rule, *(map(_markdown_cell, row) for row in table.rows)]
        lines += [f"## {_markdown(table.title)}", "", *(f"| {' | '.join(row)} |" for row in rows), ""]
        lines += [_markdown(_caption(table)), ""]
    return "\n".join(lines)


def _caption(table: Table) -> str:
    has_best = any(cell.best for row in table.rows for cell in row)
    return table.caption + " The best value is bold." * has_best


def _small_print(cell: Cell) -> list[str]:
    return [*(f"({text})" for text in (cell.aside, cell.interval) if text), *filter(None, [cell.p])]


def _heading_lines(heading: str) -> list[str]:
    return textwrap.wrap(heading, HEADING_CHARACTERS, break_long_words=False, break_on_hyphens=False)


def _page_sized(table: Table) -> Iterator[Columns]:
    def width(heading: str, cells: list[Cell]) -> float:
        small = (SMALL_PRINT_WIDTH * len(text) for cell in cells for text in _small_print(cell))
        return GAP_CHARACTERS + max([*map(len, _heading_lines(heading)), *(len(cell.text) for cell in cells), *small])

    names, *others = table.columns.items()
    groups: list[Columns] = []
    for column in others:
        if not groups or sum(width(*it) for it in (*groups[-1], column)) > LINE_CHARACTERS:
            groups.append([names])
        groups[-1].append(column)
    for group in groups:
        for rows in batched(range(len(table.rows)), MOST_ROWS):
            yield [(heading, [cells[row] for row in rows]) for heading, cells in group]


def _latex_float(caption: str, columns: Columns) -> str:
    headings = [_stacked(list(map(_latex, _heading_lines(heading))), "b") for heading, _ in columns]
    rows = [
        [_latex(name.text), *map(_latex_cell, figures)]
        for name, *figures in zip(*(cells for _, cells in columns), strict=True)
    ]
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{_latex(caption)}}}\smallskip",
        rf"\begin{{tabular}}{{l{'r' * (len(columns) - 1)}}}",
        r"\toprule",
        " & ".join(headings) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _latex_cell(cell: Cell) -> str:
    figure, *below = (re.sub(r"(?<![\w}])-(?=\d)", "$-$", _latex(text)) for text in (cell.text, *_small_print(cell)))
    figure = rf"\textbf{{{figure}}}" if cell.best or cell.clear else figure
    return _stacked([figure, *(rf"{{\scriptsize {text}}}" for text in below)], "t")


def _stacked(lines: list[str], anchor: str) -> str:
    text = r"\\".join(lines)
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}r@{{}}}}{text}\end{{tabular}}" if len(lines) > 1 else text


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", " ".join(text.split()).translate(LATEX_SPECIALS))


def _markdown_cell(cell: Cell) -> str:
    figure = f"**{_markdown(cell.text)}**" if cell.best or cell.clear else _markdown(cell.text)
    return " ".join([figure, *map(_markdown, _small_print(cell))])


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))
