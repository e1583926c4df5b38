"""Neutral names for the cases and variants that stand for files, since a file's name may be a patient's."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from marpipe.core.errors import MarpipeError
from marpipe.core.files import looks_like_file
from marpipe.pipeline.annotations import mentioned, signature_of
from marpipe.pipeline.catalog import find_stage
from marpipe.pipeline.entries import Entry
from marpipe.pipeline.source import Source


class Names:
    """Numbers each parameter's files. `files` is the key, which only the run's record holds."""

    def __init__(self, source: Source, *, keep: bool) -> None:
        self.keep = keep
        self.files: dict[str, str] = {}
        self._counts: dict[str, int] = {}
        self._paths = set(_path_arguments(source))

    def is_file(self, parameter: str, value: Entry) -> bool:
        """A DICOM folder may be called `Smith` or `4471123`, so its use tells as well as its looks."""
        return value.value is not None and (f"${parameter}" in self._paths or looks_like_file(value.plain()))

    def of(self, parameter: str, file: Entry, own_name: str) -> str:
        if self.keep:
            return own_name
        self._counts[parameter] = self._counts.get(parameter, 0) + 1
        name = f"{parameter}-{self._counts[parameter]}"
        self.files[name] = str(file.plain())
        return name


def _path_arguments(source: Source) -> Iterator[str]:
    """What is written for the arguments that take nothing but a path, in the steps and in the variants' edits."""
    edits = [variant.value for variant in source.variants.values() if isinstance(variant.value, dict)]
    for name, step in (item for steps in (source.steps, source.summary, *edits) for item in steps.items()):
        called = step if step.is_step else source.steps.get(name, step)
        if not called.is_step or not isinstance(step.value, dict):
            continue
        with suppress(MarpipeError):  # an unknown stage is reported where the step is resolved
            for argument, declared in signature_of(find_stage(str(called.value["stage"].value))).parameters.items():
                types = mentioned(declared.annotation)
                if argument in step.value and Path in types and str not in types:
                    yield str(step.value[argument].value)
