"""The numbers in MATLAB's files of either generation, with their axes as MATLAB shows them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from marpipe.io.limits import require_memory


def read_matlab(path: Path) -> dict[str, np.ndarray]:
    """Each numeric array by its name, with a struct's as `struct/field`. Call it inside a `reading` block."""
    import h5py

    arrays = _from_hdf5(path) if h5py.is_hdf5(path) else _from_version_5(path)
    return {name: array for name, array in arrays if array.dtype.kind in "uif"}


def _from_version_5(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    from scipy.io import loadmat, whosmat

    with path.open("rb") as file:
        for _, shape, _ in whosmat(file):
            require_memory(shape, path)
        variables = loadmat(file)
    for name, value in variables.items():
        yield from _fields(name, value)


def _fields(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _fields(f"{name}/{field}", value[field].item())
    else:
        yield name, value


def _from_hdf5(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Version 7.3 stores the axes in reverse, text as numbers, and the contents of cells under `#refs#`."""
    import h5py

    with h5py.File(path) as file:
        names: list[str] = []
        file.visit(names.append)
        for name in names:
            if name.startswith("#") or not isinstance(item := file[name], h5py.Dataset):
                continue
            if item.shape and item.attrs.get("MATLAB_class") != b"char" and "MATLAB_empty" not in item.attrs:
                require_memory(item.shape, path)
                yield name, item[()].T
