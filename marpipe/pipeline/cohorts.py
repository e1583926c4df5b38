"""Cases that are not written into the pipeline: the files that match a pattern, and the rows of a CSV file."""

import csv
import glob
import io
import re
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path, PurePath

from marpipe.core.errors import MarpipeError
from marpipe.core.files import user_path
from marpipe.core.progress import announce
from marpipe.io.yaml_file import MAX_BYTES, Document, parse_assignments
from marpipe.pipeline.edits import Definitions
from marpipe.pipeline.entries import Entry

NAME_COLUMN = "case"
_DELIMITERS = ",;\t|"
_TOTALS = ("total", "totals", "grand_total", "sum", "mean", "average")
_SUFFIX = re.compile(r"\.[A-Za-z]\w{0,4}(\.gz)?$", re.IGNORECASE)
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")

Row = tuple[int, list[str]]


def matching_cases(parameter: str, entry: Entry, *, required: bool) -> Definitions:
    """A case for each file or folder that matches, under the parts of its path that the pattern leaves open."""
    folder, pattern = entry.document.path.parent, user_path(entry.value)
    found = [Path(match) for match in glob.glob(str(pattern), root_dir=folder, recursive=True)]  # noqa: PTH207
    if not found and required:
        entry.report(f"Nothing matches '{folder / pattern}'. Check the pattern.")
    open_parts = [index for index, part in enumerate(pattern.parts) if glob.has_magic(part)] or [len(pattern.parts) - 1]
    cases: Definitions = {}
    for path in sorted(found, key=_natural_order) or [pattern]:
        parts = path.parts[open_parts[0] : len(path.parts) - len(pattern.parts) + open_parts[-1] + 1]
        name = "_".join(parts) if (folder / path).is_dir() else _SUFFIX.sub("", "_".join(parts))
        if name in cases:
            entry.report(f"Two matches would both be the case '{name}'. Narrow the pattern, or list them in a CSV.")
        cases[name if found else parameter] = entry.holding({parameter: entry.holding(path)})
    return cases


def read_cases(entry: Entry, parameters: Collection[str], documents: list[Document]) -> Definitions:
    """A case for each row. The columns are parameters and `case`, and a blank cell leaves its parameter as it is."""
    document = Document(entry.document.path.parent / user_path(entry.value))
    documents.append(document)
    delimiter, ((heading_line, headings), *rows) = _rows(document.path, parameters)
    document.lines = {(line,): line for line, _ in [(heading_line, headings), *rows]}
    columns = _columns(headings, parameters, Entry(None, document, (heading_line,)))
    decimal_commas = delimiter == ";" or any(re.fullmatch(r"[-+]?\d+,\d+", cell) for _, cells in rows for cell in cells)
    cases: Definitions = {}
    for line, cells in rows:
        row = Entry(None, document, (line,))
        if any(cells[len(headings) :]):
            row.report("This row has more cells than the heading. Put text that holds the separator in quotes.")
        if _plain(cells[0]).rstrip(":") in _TOTALS or len(cells) == 1 < len(columns):
            row.report(f"'{cells[0]:.30}' looks like a total or a note, not a case. Remove the row, or rename it.")
        texts = {name: cells[index] for index, name in columns.items() if index < len(cells) and cells[index]}
        name = texts.pop(NAME_COLUMN, "") if NAME_COLUMN in columns.values() else f"row{len(cases) + 1}"
        if not name:
            row.report(f"This row has nothing in the column '{NAME_COLUMN}'. Name it.")
        elif name in cases:
            row.report(f"The case '{name}' is on {cases[name].place} too. Rename one.")
        else:
            cases[name] = row.holding({key: _value(key, text, row, decimal_commas) for key, text in texts.items()})
    if not rows:
        document.report((heading_line,), "There are no rows below the heading. Add one for each case.")
    return cases


def _rows(path: Path, parameters: Collection[str]) -> tuple[str, list[Row]]:
    """The separator that finds most of a heading's names, and the rows that hold something from there on."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise MarpipeError(f"{path} is over {MAX_BYTES // 2**20} MB, too large for cases. Is it the right file?")
        text = path.read_text(encoding="utf-8-sig")
        tables = {delimiter: _split(text, delimiter) for delimiter in _DELIMITERS}
    except OSError as error:
        raise MarpipeError(f"Cannot read the cases in {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise MarpipeError(f"{path} is not UTF-8 text. In the spreadsheet, save it as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise MarpipeError(f"{path} is not a CSV file: {error}. Save it from the spreadsheet again.") from None
    known = {_plain(name) for name in (*parameters, NAME_COLUMN)}
    counts = {
        (delimiter, index): len(known.intersection(map(_plain, cells)))
        for delimiter, table in tables.items()
        for index, (_, cells) in enumerate(table)
    }
    if not any(counts.values()):
        raise MarpipeError(
            f"{path} has no heading row. Name its columns from: {', '.join([NAME_COLUMN, *parameters])}."
        )
    delimiter, index = max(counts, key=counts.__getitem__)
    return delimiter, tables[delimiter][index:]


def _split(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [(line, cells) for line, cells in rows if any(cells) and not cells[0].startswith("# ")]


def _columns(headings: list[str], parameters: Collection[str], row: Entry) -> dict[int, str]:
    known = {_plain(name): name for name in (*parameters, NAME_COLUMN)}
    columns, others = dict[int, str](), []
    for index, heading in enumerate(headings):
        if name := known.get(_plain(heading)):
            if name in columns.values():
                row.report(f"There are two columns '{name}'. Keep one.")
            columns[index] = name
        elif not heading.startswith("#") and (near := get_close_matches(_plain(heading), known, n=1, cutoff=0.8)):
            row.report(f"'{heading}' is no parameter. Did you mean '{known[near[0]]}'? If not, write '#{heading}'.")
        elif heading:
            others.append(heading)
    if not set(columns.values()) - {NAME_COLUMN} and others:
        row.report(f"No column is a parameter, so all cases would be the same. Choose from: {', '.join(parameters)}.")
    elif others and not row.document.problems:
        announce(f"{row.place}: These columns are no parameters, and are not used: {', '.join(others)}.")
    return columns


def _value(name: str, text: str, row: Entry, decimal_commas: bool) -> Entry:
    if decimal_commas and _THOUSANDS_OR_DECIMALS.fullmatch(text):
        row.report(f"'{text}' may have a thousands separator. Write {name} without one, or with a fourth decimal.")
    elif re.fullmatch(r"[-+]?\d+,\d+(e[-+]?\d+)?", text, re.IGNORECASE):
        text = text.replace(",", ".")
    return Entry.of(parse_assignments([f"{name}={text}"])[name], row.document, "cpu", row.keys)


def _plain(heading: str) -> str:
    return "_".join(heading.casefold().replace("-", " ").split())


def _natural_order(path: PurePath) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]
