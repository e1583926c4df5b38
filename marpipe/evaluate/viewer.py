"""A study's scenes, and where their layers go: into the page while there is room, then into a file for each case."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from marpipe.core.files import atomic_path
from marpipe.core.results import Outcome
from marpipe.evaluate.images import colors
from marpipe.evaluate.layers import CHUNK_VALUES, Layer
from marpipe.evaluate.scene import Row, Scene
from marpipe.evaluate.sections import Sections

CASE_FILES = "report-cases"
TWIN = "metal-free twin"
EXTENT = "It holds every slice with metal, at full resolution, in a box round the body."


class StudyViewer:
    """It keeps only one case's layers in memory, so it reads the outcomes anew for each job."""

    def __init__(self, sections: list[Outcome[Sections]], featured: list[str], headline: list[str]) -> None:
        self.headline = headline
        self.by_case: dict[str, list[Outcome[Sections]]] = defaultdict(list)
        for outcome in sections:
            self.by_case[outcome.case].append(outcome)
        # A script's address would need escapes for a case's name, so the files are numbered.
        self.files = {case: f"{CASE_FILES}/{number}.js" for number, case in enumerate(self.by_case, 1)}
        least_hu = {case: min(it.value.rmse_hu for it in outcomes) for case, outcomes in self.by_case.items()}
        by_error = sorted(least_hu, key=lambda case: -least_hu[case])
        self.roles = {by_error[len(by_error) // 2]: "median", by_error[0]: "hardest"}
        first = [case for case in featured if case in self.by_case] or list(self.roles)
        self.order = list(dict.fromkeys([*first, *by_error]))

    def layout(self) -> dict[str, Any]:
        scenes = [
            scene.layout() | {"file": self.files[case], "role": self.roles.get(case)}
            for case in self.by_case
            for scene in self._scenes(case)
        ]
        return viewer_layout(scenes, self.order[0])

    def store(self, folder: Path, room_bytes: float, overwrite: bool) -> str:
        """Write the cases' files, and return the elements of the layers that stay in the page."""
        elements: dict[str, str] = {}
        for case in self.order:
            beside: dict[str, Layer] = {}
            for layer in (layer for scene in self._scenes(case) for layer in scene.layers()):
                if layer.key in elements:
                    continue
                if room_bytes > 0 and (room_bytes := room_bytes - len(element := layer_elements([layer]))) >= 0:
                    elements[layer.key] = element
                else:
                    beside[layer.key] = layer
            if beside:
                _write_case_file(folder / self.files[case], beside.values(), overwrite)
        return "".join(elements.values())

    def _scenes(self, case: str) -> list[Scene]:
        """The variants of a case that share a reference are one scene."""
        groups: dict[object, list[Outcome[Sections]]] = defaultdict(list)
        for outcome in self.by_case[case]:
            found = outcome.value
            reference = found.grid, json.dumps(found.detector), *(layer.key for layer in found.reference.values())
            groups[reference].append(Outcome(case, outcome.variant, found))
        return [
            self._scene(f"{case}: {outcomes[0].variant}" if number else case, outcomes)
            for number, outcomes in enumerate(groups.values())
        ]

    def _scene(self, name: str, outcomes: list[Outcome[Sections]]) -> Scene:
        first = outcomes[0].value
        where = "near metal" if first.has_metal else "in the body"
        rows = [
            Row(it.variant, it.value.own, f"Error {where} {it.value.rmse_hu:.1f} HU", against=len(outcomes))
            for it in outcomes
        ]
        # The headline's variants and the best one; if that is one alone, the worst too.
        ranked = [it.variant for it in sorted(outcomes, key=lambda it: it.value.rmse_hu)]
        opening = {ranked[0], *(variant for variant in self.headline if variant in ranked)}
        opening |= {ranked[-1]} if len(opening) == 1 else set()
        rows.append(Row(TWIN, first.reference))
        case, shown = outcomes[0].case, [*sorted(opening), TWIN]
        return Scene(name, case, first.grid, first.start, first.detector, rows, shown, EXTENT, first.corner)


def viewer_layout(scenes: list[dict[str, Any]], opening_case: str) -> dict[str, Any]:
    """What viewer.js reads, but for the layers."""
    palettes = {name: colors(name, 256).tolist() for name in ("RdBu_r", "magma")}
    return {"scenes": scenes, "opening": opening_case, "chunk_values": CHUNK_VALUES, "colors": palettes}


def layer_elements(layers: Iterable[Layer]) -> str:
    """HTML, a layer a line. Base64 and numbers need no escapes."""
    return "".join(
        f'<script type="application/json" id="layer-{key}">{json.dumps(layer.record())}</script>\n'
        for key, layer in {layer.key: layer for layer in layers}.items()
    )


def _write_case_file(path: Path, layers: Iterable[Layer], overwrite: bool) -> None:
    """A script, since a page that is opened from a file may fetch nothing else."""
    with atomic_path(path, overwrite=overwrite) as scratch, scratch.open("w", encoding="ascii") as file:
        file.writelines(f'addLayer("{layer.key}", {json.dumps(layer.record())});\n' for layer in layers)
