"""The data inside a report: what its scripts read, and what an export reads back."""

import json
import re
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.core.files import user_path
from marpipe.core.results import RunInfo
from marpipe.evaluate.charts import Chart
from marpipe.evaluate.layers import unpacked
from marpipe.evaluate.tables import Cell, Pairs, Table

REPORT = "report.html"
FORMAT = 1
DATA = re.compile(r'<script id="report-data" type="application/json">(.*?)</script>')
LAYER = re.compile(r'^(?:<script type="application/json" id="layer-|addLayer\(")(\w+)"[>,] ?(\{.*\})', re.MULTILINE)


def report_data(parts: Sequence[Table | Chart | Pairs], viewer: dict[str, Any] | None) -> dict[str, Any]:
    """For JSON."""
    tables, pairs = ([_plain(part) for part in parts if isinstance(part, kind)] for kind in (Table, Pairs))
    return {"format": FORMAT, "tables": tables, "pairs": pairs, "viewer": viewer}


class SavedReport:
    """The tables and scenes of a finished run, which is given by itself, its folder or a file in that."""

    def __init__(self, run: RunInfo | str | Path) -> None:
        path = run.out if isinstance(run, RunInfo) else user_path(run)
        self.folder = path.parent if path.is_file() and path.name in (REPORT, "run.json") else path
        if not (self.folder / REPORT).is_file():
            raise MarpipeError(
                f"There is no {REPORT} in {self.folder}. Name the folder of a finished run whose summary has the stage "
                "write_report, such as runs/demo."
            )
        page = (self.folder / REPORT).read_text(encoding="utf-8", errors="replace")
        self.remedy = f"Make a new run to export with: marpipe run {self.folder / 'run.json'}"
        if not (found := DATA.search(page)):
            raise MarpipeError(f"{self.folder / REPORT} is damaged, or of an older marpipe. {self.remedy}")
        data = json.loads(found[1])
        if data["format"] > FORMAT:
            raise MarpipeError(f"{self.folder / REPORT} is of a newer marpipe. Upgrade marpipe.")
        self.tables = [_table(**table) for table in data["tables"]]
        self.viewer: dict[str, Any] | None = data["viewer"]
        self._records = dict(LAYER.findall(page))

    def volume(self, scene: dict[str, Any], key: str) -> np.ndarray:
        """A layer on the scene's grid."""

        def record_of(key: str) -> dict[str, Any]:
            if key not in self._records and (file := self.folder / scene["file"]).is_file():
                self._records.update(LAYER.findall(file.read_text(encoding="ascii", errors="replace")))
            if key not in self._records:
                raise MarpipeError(f"{self.folder / scene['file']} is missing, or not this report's. {self.remedy}")
            return json.loads(self._records[key])

        return unpacked(key, record_of).reshape(scene["grid"]["shape"])


def _plain(value: Any) -> Any:
    """Without the fields that have their defaults."""
    if isinstance(value, Cell | Table | Pairs):
        found = {field: getattr(value, field.name) for field in fields(value)}
        return {field.name: _plain(item) for field, item in found.items() if item != field.default}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value


def _table(columns: dict[str, list[dict[str, Any]]], **rest: Any) -> Table:
    return Table(columns={heading: [Cell(**cell) for cell in column] for heading, column in columns.items()}, **rest)
