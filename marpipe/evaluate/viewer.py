"""Packing as many of a run's sections as fit into the report."""

import base64
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from marpipe.core.results import Outcome
from marpipe.evaluate.images import colors
from marpipe.evaluate.sections import SCALES, SOFTNESS, Sections, halved

FEW_SLICES = 3  # where the cases cannot have as many at full resolution, those that are not featured are halved
VIEWS = 3  # the stack after the three planes


@dataclass(eq=False)
class Scene:
    """The variants of a case that share a reference. Packet k holds position k of every stack."""

    name: str
    variants: dict[str, Sections]
    halved: bool = False
    packets: list[str] = field(default_factory=list)

    @property
    def first(self) -> Sections:
        return next(iter(self.variants.values()))

    @property
    def depth(self) -> int:
        return max(len(self.positions(axis)) for axis in range(len(self.first.stacks)))

    def fits(self, sections: Sections) -> bool:
        ours = self.first
        return (ours.grid, ours.detector) == (sections.grid, sections.detector) and all(
            one.positions == other.positions and all(map(np.array_equal, one.shared.values(), other.shared.values()))
            for one, other in zip(ours.stacks, sections.stacks, strict=True)
        )

    def layers(self, axis: int) -> list[tuple[int | None, str, np.ndarray]]:
        """Each layer of a stack with its name, after the number of its variant if it is not shared."""
        owners = [(None, self.first.stacks[axis].shared)]
        owned = [(number, sections.stacks[axis].own) for number, sections in enumerate(self.variants.values())]
        return [(owner, name, layer) for owner, layers in (*owners, *owned) for name, layer in layers.items()]

    def positions(self, axis: int) -> list[int]:
        return self.first.stacks[axis].positions[: 1 if self.halved and axis == VIEWS else None]

    def packet(self, level: int) -> str:
        pictures = [
            halved(name, layer[level]) if self.halved and axis != VIEWS else layer[level]
            for axis in range(len(self.first.stacks))
            if level < len(self.positions(axis))
            for _, name, layer in self.layers(axis)
        ]
        # On steps from pixel to pixel, run-length coding is both faster and smaller than zlib's default.
        steps = np.diff(np.concatenate(pictures, axis=None), prepend=np.uint8(0))
        packer = zlib.compressobj(strategy=zlib.Z_RLE)
        return base64.b64encode(packer.compress(steps.tobytes()) + packer.flush()).decode()

    def layout(self) -> dict[str, Any]:
        grid = self.first.grid
        stacks = [
            {
                "positions": self.positions(axis),
                "shape": stack.shared["twin"].shape[1:],
                "binning": 2 if self.halved and axis != VIEWS else 1,
                "layers": [(owner, name) for owner, name, _ in self.layers(axis)],
            }
            for axis, stack in enumerate(self.first.stacks)
        ]
        return {
            "name": self.name,
            "variants": [{"name": name, "rmse_hu": sections.rmse_hu} for name, sections in self.variants.items()],
            "first_voxel_mm": grid.first_voxel_mm.tolist(),
            "spacing_mm": grid.spacing_mm,
            "detector": self.first.detector,
            "stacks": stacks,
        }


def pack_viewer(
    sections: list[Outcome[Sections]], featured: list[str] | None, headline: list[str], room_bytes: float
) -> dict[str, Any]:
    """What viewer.js reads. Without `featured` cases, the hardest and the median one get the most slices."""
    scenes = _scenes(sections)
    by_error = sorted(scenes, key=lambda scene: -min(found.rmse_hu for found in scene.variants.values()))
    first = [scene for scene in scenes if scene.name in (featured or [])] or [by_error[len(scenes) // 2], by_error[0]]
    viewer = {
        "headline": headline,
        "softness": SOFTNESS,
        "scales": SCALES,
        "colors": {name: colors(name, 256).tolist() for name in ("RdBu_r", "magma")},
        "median": by_error[len(scenes) // 2].name,
        "hardest": by_error[0].name,
        "opening": first[0].name,
    }
    room_bytes -= _size(viewer)
    crowded = len(first[0].packet(0)) * FEW_SLICES * len(scenes) > room_bytes
    for scene in scenes:
        scene.halved = crowded and scene not in first
    for scene, level in _priorities(first, by_error):
        if level == len(scene.packets) < scene.depth:
            packet = scene.packet(level)
            room_bytes -= len(packet) + 4 + (0 if level else _size(scene.layout()) + 20)
            if room_bytes < 0:
                break
            scene.packets.append(packet)
    kept = [scene.layout() | {"packets": scene.packets} for scene in scenes if scene.packets]
    return viewer | {"scenes": kept, "left_out": len(scenes) - len(kept)}


def _scenes(sections: list[Outcome[Sections]]) -> list[Scene]:
    cases: dict[str, list[Scene]] = {}
    for outcome in sections:
        scenes = cases.setdefault(outcome.case, [])
        if not (scene := next((scene for scene in scenes if scene.fits(outcome.value)), None)):
            scenes.append(scene := Scene(f"{outcome.case}: {outcome.variant}" if scenes else outcome.case, {}))
        scene.variants[outcome.variant] = outcome.value
    return [scene for scenes in cases.values() for scene in scenes]


def _priorities(featured: list[Scene], scenes: list[Scene]) -> Iterator[tuple[Scene, int]]:
    deepest = max(scene.depth for scene in scenes)
    rounds = [
        (featured, FEW_SLICES),
        (scenes, 1),
        (featured, 2 * FEW_SLICES),
        (scenes, FEW_SLICES),
        (featured, 4 * FEW_SLICES),
        (scenes, deepest),
    ]
    for group, levels in rounds:
        yield from ((scene, level) for level, scene in product(range(levels), group))


def _size(data: object) -> int:
    """As Jinja writes it into a page, where four characters take six bytes each."""
    text = json.dumps(data)
    return len(text) + 5 * sum(map(text.count, "<>&'"))
