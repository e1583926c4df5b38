"""The scans that `marpipe train` learns from, as a torch Dataset for a network of one's own."""

import re
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from torch.utils.data import Dataset, get_worker_info

from marpipe.core.device import use_device
from marpipe.core.errors import MarpipeError
from marpipe.core.files import PathOrText, user_path
from marpipe.core.geometry import Geometry
from marpipe.core.stage import Seed, check_argument
from marpipe.models.model import Batch
from marpipe.operators.backprojection import Shape, Spacing
from marpipe.reconstruction.fdk import fdk
from marpipe.simulate.implants import implant_mask
from marpipe.training.pack import Entry, prepare, read_pack
from marpipe.training.recipe import ExampleSettings, Recipe
from marpipe.training.source import Source
from marpipe.training.supply import endless_examples


class SimulatedPairs(Dataset[Batch]):
    """`count` scans of random implants in random poses, each with its metal-free twin.

    An item holds the tensors `scan`, `twin` and `trace` (view, row, column), and `uncorrected`, `truth` and `metal`
    (z, y, x): FDK of the scan and of the twin, and each voxel's share of metal. It follows from `seed`, `split` and
    its index alone.

    data: a folder of metal-free CTs, or a pack. Without it, the anatomy is phantoms.
    split: no patient is in both. `validation` names those held out, or else every seventh is.
    patient_pattern: the part of a file's name that tells its patient.
    shape, spacing_mm: the volumes' voxels. They default to the field of view.
    anatomy_mm: the voxels that are projected.
    physics: settings of `simulate_scan`. The others are drawn for each item, from the ideal to the harsh.
    """

    def __init__(
        self,
        geometry: Geometry,
        data: PathOrText | None = None,
        *,
        count: PositiveInt = 1000,
        split: Literal["training", "validation"] = "training",
        validation: list[str] | None = None,
        patient_pattern: re.Pattern[str] | str = ".+",
        shape: Shape | None = None,
        spacing_mm: Spacing | None = None,
        anatomy_mm: PositiveFloat = 0.6,
        physics: dict[str, Any] | None = None,
        seed: Seed = 0,
    ) -> None:
        for name, value in dict(locals()).items():
            check_argument(SimulatedPairs.__init__, name, value)
        held_out = split == "validation"
        self.geometry, self.grid = geometry, geometry.grid(shape, spacing_mm)
        self._entries = [] if data is None else _split(user_path(data), patient_pattern, validation or [])[held_out]
        self._settings = ExampleSettings(count=count, voxel_mm=anatomy_mm, phantom_share=0)
        self._physics, self._seed = physics or {}, (seed, int(held_out))
        if "seed" in self._physics:
            raise MarpipeError("Each item has its own noise. Give `seed` to SimulatedPairs, not in `physics`.")

    @property
    def names(self) -> list[str]:
        """Of the files in this split."""
        return sorted({entry.name for entry in self._entries})

    def __len__(self) -> int:
        return self._settings.count

    def __getitem__(self, index: int) -> Batch:
        rng = np.random.default_rng((*self._seed, range(len(self))[index]))
        with use_device("cpu") if get_worker_info() else nullcontext():  # a forked worker cannot start CUDA
            return next(endless_examples(self._simulate, self._entries, self._settings, rng))

    def _simulate(self, draw: Source, *_: object) -> Iterator[Batch]:
        simulated = draw.theatre_scan(self.geometry, **self._physics)
        uncorrected, truth = (
            fdk(scan, shape=self.grid.shape, spacing_mm=self.grid.spacing_mm)
            for scan in (simulated.scan, simulated.twin)
        )
        item = {"scan": simulated.scan.values, "twin": simulated.twin.values, "trace": simulated.trace.mask}
        item |= {"uncorrected": uncorrected.hu, "truth": truth.hu, "metal": implant_mask(simulated.implants, truth).hu}
        yield {name: tensor.cpu() for name, tensor in item.items()}


def _split(data: Path, pattern: re.Pattern[str] | str, validation: list[str]) -> tuple[list[Entry], list[Entry]]:
    """The training and the validation entries, as a recipe would have them."""
    try:
        recipe = Recipe.model_construct(patient_pattern=re.compile(pattern), validation=validation)
    except re.error as error:
        raise MarpipeError(f"patient_pattern is no regular expression: {error}.") from None
    entries = prepare([data]) if data.is_dir() else read_pack(data)
    if unknown := set(validation) - set(map(recipe.patient_of, entries)):
        raise MarpipeError(f"{data} has no patient '{min(unknown)}'. Check `validation` and `patient_pattern`.")
    return recipe.split(entries)
