"""The cache as one case sees it: its steps' results, their first times, and the files that they wrote."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from marpipe.core.files import atomic_path
from marpipe.pipeline.cache.codec import NotStorableError, Packed
from marpipe.pipeline.cache.inputs import Stamp
from marpipe.pipeline.cache.keys import digest
from marpipe.pipeline.cache.store import Store
from marpipe.pipeline.graph import Reference, Step

# Two entries that a step has beside its result's fields: that it ran and wrote these files, and their contents.
_RECEIPT, _CONTENTS = ("<receipt>",), ("<contents>",)


class Results:
    """Each field of a result is its own entry. It holds the seconds of the steps behind it, which a hit skips too."""

    def __init__(
        self, store: Store, steps: dict[str, Step], keys: dict[str, str], out: Path, seconds: dict[str, float]
    ) -> None:
        self.store, self.steps, self.keys, self.out, self.seconds = store, steps, keys, out, seconds
        self.by_cache_key = {cache_key: key for key, cache_key in keys.items()}
        self.lost: set[Reference] = set()

    def holds(self, reference: Reference) -> bool:
        return reference.key in self.keys and reference not in self.lost and self.store.holds(self._key(reference))

    def load(self, reference: Reference) -> Any:
        """The stored value. After a KeyError, the cache no longer claims to hold it."""
        try:
            value, seconds = self.store.read(self._key(reference), self.out)
        except KeyError:
            self.lost.add(reference)
            raise
        for cache_key, spent in seconds.items():
            self.seconds.setdefault(self.by_cache_key[cache_key], spent)
        return value

    def has_run(self, key: str) -> bool:
        return self.holds(Reference(key, _RECEIPT))

    def restore(self, key: str) -> bool:
        """Whether the files that the step wrote are in place, or could be put there."""
        try:
            stamps: dict[Path, Stamp] = self.load(Reference(key, _RECEIPT))
            if missing := [file for file, stamp in stamps.items() if not stamp.fits(file)]:
                contents = self.load(Reference(key, _CONTENTS))
                for file in missing:
                    with atomic_path(file, overwrite=True) as scratch:
                        scratch.write_bytes(contents[file])
                        os.utime(scratch, ns=(stamps[file].modified_ns,) * 2)
        except KeyError:
            return False
        return True

    def save(self, key: str, values: dict[Reference, Any], final: Collection[Reference]) -> None:
        """Store what the summary needs, and the rest where that takes a small part of the time that it saves."""
        self.store.earn(self.seconds[key])
        if key not in self.keys:
            return
        if not self.store.affords(0, self.seconds[key]):
            values = {reference: value for reference, value in values.items() if reference in final}
        if values:
            with self.store.spending():
                self._write_what_pays(key, self._packed(key, values), final)

    def save_receipt(self, key: str, files: list[Path]) -> None:
        """Note that the step ran. Copies of its files, where they are worth it, spare a run into another folder."""
        if key not in self.keys:
            return
        stamps = {file: Stamp.of(file) for file in files}
        entries: dict[Reference, Any] = {}
        if files and self.store.affords(sum(stamp.size for stamp in stamps.values()), self.seconds[key]):
            entries[Reference(key, _CONTENTS)] = {file: np.fromfile(file, np.uint8) for file in files}
        with self.store.spending():
            for reference, packed in self._packed(key, entries | {Reference(key, _RECEIPT): stamps}).items():
                self.store.write(self._key(reference), packed)

    def _write_what_pays(self, key: str, entries: dict[Reference, Packed], final: Collection[Reference]) -> None:
        optional_bytes = sum(packed.nbytes for reference, packed in entries.items() if reference not in final)
        store_all = optional_bytes and self.store.affords(optional_bytes, self.seconds[key])
        for reference, packed in entries.items():
            if store_all or reference in final:
                self.store.write(self._key(reference), packed)

    def _packed(self, key: str, values: dict[Reference, Any]) -> dict[Reference, Packed]:
        seconds = {self.keys[before]: self.seconds[before] for before in self._lineage(key) if before in self.seconds}
        packed = {}
        for reference, value in values.items():
            with suppress(NotStorableError):
                packed[reference] = Packed((value, seconds), self.out)
        return packed

    def _lineage(self, key: str) -> set[str]:
        found, waiting = set(), [key]
        while waiting:
            if (current := waiting.pop()) not in found:
                found.add(current)
                waiting += [reference.key for reference in self.steps[current].references]
        return found

    def _key(self, reference: Reference) -> str:
        return digest(self.keys[reference.key], reference.fields)
