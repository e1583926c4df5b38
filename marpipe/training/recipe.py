"""A recipe: the YAML file that says how a weight file is made."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, PositiveFloat, PositiveInt, model_validator

from marpipe.core.errors import MarpipeError
from marpipe.core.files import user_path
from marpipe.core.stage import Seed
from marpipe.io.yaml_file import find_yaml
from marpipe.io.yaml_model import read_model
from marpipe.models.unet import NetworkSize
from marpipe.training.loop import Schedule
from marpipe.training.pack import Entry

UserPath = Annotated[Path, AfterValidator(user_path)]


class ExampleSettings(BaseModel):
    count: PositiveInt
    uses: PositiveFloat | None = None
    validation_count: PositiveInt = 256
    side_pixels: Annotated[int, Field(ge=32)] = 256
    crop_pixels: Annotated[int, Field(ge=16)] | None = None
    voxel_mm: PositiveFloat = 0.6
    finest_pixel_mm: PositiveFloat = 0.29
    most_views: PositiveInt = 360
    phantom_share: Annotated[float, Field(ge=0, le=1)] = 0.15
    repeats: dict[str, PositiveInt] = {}

    def repeats_of(self, entry: Entry) -> int:
        return max((count for glob, count in self.repeats.items() if fnmatchcase(entry.name, glob)), default=1)


class Recipe(BaseModel):
    model: Literal["score", "score_pc", "mpn", "segmenter", "shape", "refiner", "ct_prior", "ct_refiner"]
    data: UserPath | None = None
    patient_pattern: re.Pattern[str] = re.compile(".+")
    validation: list[str] = []
    credits: dict[str, str] = {}
    start_from: UserPath | None = None
    network: NetworkSize | None = None
    examples: ExampleSettings
    schedule: Schedule
    seed: Seed = 0
    on_cpu: dict[str, Any] = Field(default={}, exclude=True)

    @model_validator(mode="after")
    def _has_a_network(self) -> "Recipe":
        if not (self.network or self.start_from):
            raise ValueError("Give a `network` to train from scratch, or weights to `start_from`.")
        return self

    def patient_of(self, entry: Entry) -> str:
        match = self.patient_pattern.search(entry.name)
        return match.group() if match else entry.name

    def split(self, entries: Sequence[Entry]) -> tuple[list[Entry], list[Entry]]:
        """Training and validation entries, with no patient in both.

        Where the data holds none of the patients named in `validation`, every seventh is held out.
        """
        patients = sorted({self.patient_of(entry) for entry in entries})
        held_out = set(patients) & set(self.validation) or set(patients[::7])
        if patients and held_out == set(patients):
            raise MarpipeError(
                f"Validation would take every patient ({', '.join(patients)}), leaving none to train on. "
                "Give data of at least two patients, and check `validation` and `patient_pattern`."
            )
        training = [entry for entry in entries if self.patient_of(entry) not in held_out]
        return training, [entry for entry in entries if self.patient_of(entry) in held_out]

    def shown_names(self, entries: Sequence[Entry], first_number: int) -> dict[str, str]:
        """What a weight file calls each patient. File names may identify people, so only credited data keeps them."""
        public = {self.patient_of(entry) for entry in entries if self.credits_for([entry])}
        private = sorted({*map(self.patient_of, entries)} - public)
        numbered = {patient: f"patient-{number}" for number, patient in enumerate(private, first_number)}
        return numbered | {patient: patient for patient in public}

    def credits_for(self, entries: Sequence[Entry]) -> list[str]:
        return [text for glob, text in self.credits.items() if any(fnmatchcase(e.name, glob) for e in entries)]


def read_recipe(source: str | Path, settings: Mapping[str, Any] | None = None, *, cpu: bool = False) -> Recipe:
    """A recipe's file, or a shipped recipe by name. `settings` such as `schedule.minutes` replace its values."""
    path = find_yaml(source, "pipelines/train", "recipe")
    recipe = read_model(path, Recipe, settings)
    smaller = read_model(path, Recipe, recipe.on_cpu | dict(settings or {}))  # read either way, to check it
    return smaller if cpu else recipe
