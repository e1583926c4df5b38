"""What the cases hand to the summary. Past a fixed size it waits on disk, so that memory stays flat."""

import io
import tempfile
import weakref
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import IO, Any

from marpipe.core.results import Outcome, RunInfo
from marpipe.pipeline.cache.codec import NotStorableError, Packed, unpack
from marpipe.pipeline.graph import RUN, InRunFolder, Reference, Step, map_leaves

MEMORY_BYTES = 2**24
SMALL_BYTES = 2**12


class Gathering:
    """The results that the summary refers to."""

    def __init__(self) -> None:
        self.values: dict[Reference, Any] = {}
        self.nbytes = 0

    def add(self, results: dict[Reference, Any]) -> None:
        for reference in results.keys() - self.values.keys():
            self.values[reference] = results[reference]
            with suppress(NotStorableError, OSError):  # on a full disk, memory will have to do
                packed = Packed(results[reference])
                self.nbytes += packed.nbytes
                if self.nbytes > MEMORY_BYTES and packed.nbytes > SMALL_BYTES:
                    packed.write(stream := io.BytesIO())
                    start = self.file.seek(0, io.SEEK_END)
                    if self.file.write(stream.getbuffer()) == stream.tell():
                        self.values[reference] = _OnDisk(self, start, stream.tell())

    @cached_property
    def file(self) -> IO[bytes]:
        """It has no name, so that not even a killed run leaves images behind."""
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def filled_in(self, step: Step, run: RunInfo) -> Step:
        """A summary step with its outcomes' values, and without those of the cases that failed."""
        return replace(step, arguments=self._filled(step.arguments, run, run.failures))

    def _filled(self, value: Any, run: RunInfo, failed: Collection[str]) -> Any:
        if isinstance(value, dict):
            return {key: self._filled(item, run, failed) for key, item in value.items()}
        if isinstance(value, list):
            remaining = (item for item in value if not isinstance(item, Outcome) or item.case not in failed)
            return [self._filled(item, run, failed) for item in remaining]
        if not isinstance(value, Outcome):
            return value
        if isinstance(value.value, Reference) and value.value in self.values:
            found = self.values[value.value]
        else:
            found = map_leaves(lambda leaf: self._value(leaf, run), value.value)
        return _GatheredOutcome(value.case, value.variant, found, value.parameters)

    def _value(self, leaf: Any, run: RunInfo) -> Any:
        if isinstance(leaf, Reference):
            return reduce(getattr, leaf.fields, run) if leaf.key == RUN.key else _loaded(self.values[leaf])
        return run.out / leaf.path if isinstance(leaf, InRunFolder) else leaf


@dataclass(frozen=True)
class _OnDisk:
    gathering: Gathering
    start: int
    size: int


def _loaded(value: Any) -> Any:
    if not isinstance(value, _OnDisk):
        return value
    value.gathering.file.seek(value.start)
    return unpack(io.BytesIO(value.gathering.file.read(value.size)))


class _GatheredOutcome(Outcome[Any]):
    """Its value is read from disk each time, if that is where it is."""

    @property
    def value(self) -> Any:
        return _loaded(vars(self)["value"])

    @value.setter
    def value(self, value: Any) -> None:
        vars(self)["value"] = value
