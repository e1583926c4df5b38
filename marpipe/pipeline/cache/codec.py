"""Results as a ZIP archive of one JSON document and raw arrays. ZIP's checksums reveal damage.

Nothing is pickled. Reading calls no constructor and imports nothing but marpipe: it fills in the attributes of
marpipe's own classes and of dataclasses that are already loaded.
"""

import dataclasses
import json
import sys
import zipfile
from collections.abc import Callable
from functools import cache, cached_property, reduce
from importlib import import_module
from pathlib import Path
from types import NoneType
from typing import IO, Any

import numpy as np
import torch

from marpipe.core.device import compute_device
from marpipe.core.transfer import move

_DOCUMENT = "result.json"
_SCALARS = frozenset((NoneType, bool, int, float, str))
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


class NotStorableError(Exception):
    """The value holds something else than plain data, arrays and dataclasses."""


class Packed:
    """A value split into JSON data and arrays, which stay where they are until they are written.

    Paths below the run's folder `out` are kept relative to it, so that they hold in another run.
    """

    def __init__(self, value: Any, out: Path | None = None) -> None:
        self.out = out
        self.arrays: list[np.ndarray | torch.Tensor] = []
        try:
            self.document = json.dumps(self._packed(value))
        except RecursionError:
            raise NotStorableError from None
        self.nbytes = len(self.document) + sum(array.nbytes for array in self.arrays)

    def write(self, file: IO[bytes]) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(zipfile.ZipInfo(_DOCUMENT), self.document)
            for index, array in enumerate(self.arrays):
                archive.writestr(zipfile.ZipInfo(str(index)), _raw(array))

    def _packed(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if kind is np.ndarray and value.dtype.kind in "biufc":
            return ["array", self._added(value), value.dtype.str, value.shape, value.flags.writeable]
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            return ["scalar", value.item(), value.dtype.str]
        if isinstance(value, float):
            return value
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            return ["tensor", self._added(value), str(value.dtype).removeprefix("torch."), value.shape, value.is_cuda]
        if kind in _COLLECTIONS.values():
            return [kind.__name__, [self._packed(item) for item in value]]
        if kind is dict:
            return ["dict", [[self._packed(key), self._packed(item)] for key, item in value.items()]]
        if isinstance(value, Path):
            if self.out and value.is_relative_to(self.out):
                return ["out", str(value.relative_to(self.out))]
            return ["path", str(value)]
        return self._object(value)

    def _object(self, value: Any) -> Any:
        kind: Any = type(value)
        if not _is_record(kind) or "<locals>" in kind.__qualname__:
            raise NotStorableError
        if isinstance(value, tuple):
            state = value._asdict()  # type: ignore[attr-defined]
        else:
            names = vars(value) if hasattr(value, "__dict__") else [field.name for field in dataclasses.fields(value)]
            state = {name: getattr(value, name) for name in names if name not in _derived(kind)}
        return ["object", kind.__module__, kind.__qualname__, self._packed(state)]

    def _added(self, array: np.ndarray | torch.Tensor) -> int:
        self.arrays.append(array)
        return len(self.arrays) - 1


def unpack(file: IO[bytes] | Path, out: Path | None = None) -> Any:
    """What `Packed.write` wrote."""
    with zipfile.ZipFile(file) as archive:

        def raw(index: int) -> np.ndarray:
            return np.frombuffer(bytearray(archive.read(str(index))), np.uint8)

        return _unpacked(json.loads(archive.read(_DOCUMENT)), raw, out or Path())


def _unpacked(data: Any, raw: Callable[[int], np.ndarray], out: Path) -> Any:
    match data:
        case ["array", index, dtype, shape, writeable]:
            array = raw(index).view(dtype).reshape(shape)
            array.flags.writeable = writeable
            return array
        case ["scalar", value, dtype]:
            return np.dtype(dtype).type(value)
        case ["tensor", index, dtype, shape, on_gpu]:
            tensor = torch.empty(shape, dtype=getattr(torch, dtype))
            tensor.view(-1).view(torch.uint8).numpy()[:] = raw(index)
            return move(tensor, compute_device()) if on_gpu else tensor
        case ["dict", pairs]:
            return {_unpacked(key, raw, out): _unpacked(item, raw, out) for key, item in pairs}
        case ["path", text]:
            return Path(text)
        case ["out", text]:
            return out / text
        case ["object", module, name, state]:
            return _rebuilt(module, name, _unpacked(state, raw, out))
        case [collection, items]:
            return _COLLECTIONS[collection](_unpacked(item, raw, out) for item in items)
    return data


def _rebuilt(module: str, name: str, state: dict[str, Any]) -> Any:
    found = import_module(module) if _is_ours(module) else sys.modules[module]
    kind: Any = reduce(getattr, name.split("."), found)
    if not _is_record(kind):
        raise NotStorableError
    if issubclass(kind, tuple):
        return tuple.__new__(kind, state.values())
    value = object.__new__(kind)
    for attribute, item in state.items():
        object.__setattr__(value, attribute, item)
    return value


def _is_record(kind: Any) -> bool:
    """Whether the class's instances are no more than their attributes."""
    if not isinstance(kind, type):
        return False
    if issubclass(kind, tuple):
        return hasattr(kind, "_asdict")
    return kind.__new__ is object.__new__ and (dataclasses.is_dataclass(kind) or _is_ours(kind.__module__))


@cache
def _derived(kind: type) -> set[str]:
    """The attributes that are computed again when they are asked for."""
    return {name for name in dir(kind) if isinstance(getattr(kind, name, None), cached_property)}


def _is_ours(module: str) -> bool:
    return module.startswith("marpipe.") and not module.endswith("__main__")


def _raw(array: np.ndarray | torch.Tensor) -> memoryview:
    if isinstance(array, torch.Tensor):
        flat = move(array.detach(), torch.device("cpu")).resolve_conj().contiguous()
        # A contiguous tensor of one element may still have any stride.
        return flat.as_strided([flat.numel()], [1]).view(torch.uint8).numpy().data
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
