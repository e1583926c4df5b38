"""HDF5 stacks, with the flat and dark fields of NeXus (NXtomo) and Data Exchange files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.io.limits import require_loadable, require_within_limits
from marpipe.io.stacks.datasets import DARK_NAMES, FLAT_NAMES, base_name, choose_dataset, with_named_fields
from marpipe.io.stacks.hdf5_links import require_sources, walk
from marpipe.io.stacks.images import Images, stack_shape

_KEY, _CONTROL = "image_key", "image_key_control"  # NXtomo's; only the second marks alignment frames
_VIEW, _FLAT, _DARK, _ALIGNMENT = 0, 1, 2, -1


def open_hdf5(path: Path, dataset: str | None) -> Images:
    """The named dataset, the stack in the named group, or the only stack."""
    import h5py

    with h5py.File(path) as file:
        items = dict(walk(file))
        asked = file.get(dataset) if dataset else None
        if dataset and isinstance(asked, h5py.Group):
            items, dataset = dict(walk(asked, f"{dataset}/".lstrip("/"))), None
        # Keyed by object, since NeXus links the same data into several groups.
        names = {item: name for name, item in items.items() if isinstance(item, h5py.Dataset)}
        shapes = {name: item.shape for item, name in names.items() if item.shape}
        chosen = choose_dataset(shapes, names.get(asked, dataset), path)
        aliases = [PurePosixPath(name) for name, item in items.items() if item is not None and item == items[chosen]]
        entry = _entry(items, aliases)
        for name, item in entry.items():
            if item is None and base_name(name) in (*FLAT_NAMES, *DARK_NAMES, _KEY, _CONTROL):
                raise MarpipeError(f"{path} links '{name}' to what is missing. Copy the scan with all its files.")

        def opened(name: str, indices: Sequence[int] | None = None) -> Images:
            require_sources(items[name], path)
            return _dataset(path, name, shapes[name], indices)

        whole = opened(chosen)
        if (keys := _image_keys(entry, aliases, len(whole), path)) is None:
            return with_named_fields(chosen, shapes, opened)
        views, flat, dark = (
            opened(chosen, np.flatnonzero(keys == key).tolist()) if key in keys else None
            for key in (_VIEW, _FLAT, _DARK)
        )
    left_out = (f"{count} alignment frame(s) were left out.",) if (count := np.sum(keys == _ALIGNMENT)) else ()
    return replace(views or whole, flat=flat, dark=dark, values="counts" if flat else None, notes=left_out)


def _entry(items: dict[str, Any], aliases: list[PurePosixPath]) -> dict[str, Any]:
    """What may belong to the stack of these names, the nearest first. NeXus gives each scan a group at the top."""
    holders = {parent for alias in aliases for parent in alias.parents}
    stacks = [PurePosixPath(name) for name, item in items.items() if getattr(item, "ndim", 0) > 2]
    other_entries = {stack.parents[-2] for stack in stacks if len(stack.parents) > 1} - holders
    own = [name for name in items if other_entries.isdisjoint(PurePosixPath(name).parents)]
    own.sort(key=lambda name: -len(holders.intersection(PurePosixPath(name).parents)))
    return {name: items[name] for name in own}


def _image_keys(entry: dict[str, Any], aliases: list[PurePosixPath], count: int, path: Path) -> np.ndarray | None:
    def listed(wanted: str) -> np.ndarray | None:
        for name in (name for name in entry if base_name(name) == wanted):
            if (size := entry[name].size) == count:
                require_sources(entry[name], path)
                return np.ravel(entry[name]).astype(int)
            if PurePosixPath(name).with_name("data") in aliases:
                raise MarpipeError(f"{path} holds {count} images, but its {wanted} lists {size}. Export it again.")
        return None

    keys, control = listed(_KEY), listed(_CONTROL)
    if keys is None or control is None:
        return control if keys is None else keys
    return np.where(control == _ALIGNMENT, _ALIGNMENT, keys)


def _dataset(path: Path, name: str, stored: tuple[int, ...], indices: Sequence[int] | None) -> Images:
    require_within_limits(shape := stack_shape(stored, path), path)
    require_loadable(shape[1:], path)
    indices = range(shape[0]) if indices is None else indices
    return Images(path, (len(indices), *shape[1:]), partial(_frames, path, name, indices))


def _frames(path: Path, name: str, indices: Sequence[int]) -> Iterator[np.ndarray]:
    import h5py

    with h5py.File(path, rdcc_nbytes=2**28) as file:  # a chunk may span many views
        dataset = file[name]
        yield from (dataset[np.unravel_index(index, dataset.shape[:-2])] for index in indices)
