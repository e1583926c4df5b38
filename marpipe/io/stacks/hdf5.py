"""HDF5 stacks, with the flat and dark fields of NeXus (NXtomo) and Data Exchange files."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from marpipe.core.errors import MarpipeError, suggest
from marpipe.io.limits import require_loadable, require_within_limits
from marpipe.io.stacks.images import Images, reading, stack_shape

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".nxs", ".nx")
_FLAT_NAMES, _DARK_NAMES = ("data_white", "flat", "flats"), ("data_dark", "dark", "darks")
_VIEW_KEY, _FLAT_KEY, _DARK_KEY = 0, 1, 2  # in NXtomo's image_key


def open_hdf5(path: Path, dataset: str | None) -> Images:
    """The named dataset, or the only stack. A file with flat fields thereby says that it holds counts."""
    import h5py

    with h5py.File(path) as file:
        names: list[str] = []
        file.visit_links(names.append)
        # Keyed by object, since NeXus links the same data into several groups.
        found = {item: name for name in names if isinstance(item := file.get(name), h5py.Dataset)}
        shapes = {name: item.shape for item, name in found.items() if item.shape}
        if dataset and (item := file.get(dataset)) in found:
            dataset = found[item]
        others = {name: shape for name, shape in shapes.items() if _base(name) not in _FLAT_NAMES + _DARK_NAMES}
        chosen = choose_dataset(shapes if dataset or not others else others, dataset, path)
        whole = _dataset(path, chosen, shapes[chosen])
        if key_names := [name for name in shapes if _base(name) == "image_key" and shapes[name] == (len(whole),)]:
            keys = file[key_names[0]][()]
            views, flat, dark = (
                _dataset(path, chosen, whole.shape, np.flatnonzero(keys == key).tolist()) if key in keys else None
                for key in (_VIEW_KEY, _FLAT_KEY, _DARK_KEY)
            )
            return replace(views or whole, flat=flat, dark=dark, values="counts" if flat else None)
    beside = [name for name in shapes if name != chosen and PurePosixPath(name).parent == PurePosixPath(chosen).parent]
    flat, dark = (
        next((_dataset(path, name, shapes[name]) for name in beside if _base(name) in wanted), None)
        for wanted in (_FLAT_NAMES, _DARK_NAMES)
    )
    return replace(whole, flat=flat, dark=dark, values="counts" if flat else None)


def linked_files(path: Path) -> list[Path]:
    """The other files that hold this one's data. Damage is left for the reader to name."""
    import h5py

    names: list[str] = []

    def visit(name: str, link: object) -> None:
        if isinstance(link, h5py.ExternalLink):
            names.append(link.filename)
        elif isinstance(link, h5py.HardLink) and isinstance(item := file[name], h5py.Dataset) and item.is_virtual:
            names.extend(source.file_name for source in item.virtual_sources())

    with suppress(MarpipeError), reading(path), h5py.File(path) as file:
        file.visititems_links(visit)
    return [path.parent / name for name in names]


def choose_dataset(shapes: dict[str, tuple[int, ...]], asked: str | None, path: Path) -> str:
    """The array that was asked for, else the only stack, else the only image."""
    if asked is not None:
        if asked not in shapes:
            raise MarpipeError(f"{path} holds no dataset '{asked}'. {suggest(asked, shapes)}")
        return asked
    stacks = [name for name in shapes if len(shapes[name]) > 2] or [name for name in shapes if len(shapes[name]) == 2]
    if not stacks:
        raise MarpipeError(f"{path} holds no images. If it links to other files, keep those beside it.")
    if len(stacks) > 1:
        raise MarpipeError(f"{path} holds several stacks ({', '.join(stacks)}). Name one with --dataset (dataset).")
    return stacks[0]


def _base(name: str) -> str:
    return PurePosixPath(name).name.lower()


def _dataset(path: Path, name: str, stored: tuple[int, ...], indices: Sequence[int] | None = None) -> Images:
    require_within_limits(shape := stack_shape(stored, path), path)
    require_loadable(shape[1:], path)
    indices = range(shape[0]) if indices is None else indices
    return Images(path, (len(indices), *shape[1:]), partial(_frames, path, name, indices))


def _frames(path: Path, name: str, indices: Sequence[int]) -> Iterator[np.ndarray]:
    import h5py

    with h5py.File(path, rdcc_nbytes=2**28) as file:  # a chunk may span many views
        dataset = file[name]
        yield from (dataset[np.unravel_index(index, dataset.shape[:-2])] for index in indices)
