"""What an HDF5 file keeps in other files, whose absence the library passes over in silence."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marpipe.core.errors import MarpipeError
from marpipe.io.stacks.images import reading

if TYPE_CHECKING:
    import h5py


def walk(group: "h5py.Group", prefix: str = "", seen: set[Any] | None = None) -> Iterator[tuple[str, Any]]:
    """Each name with what it leads to, also in other files. A broken link leads to None."""
    import h5py

    seen = {group} if seen is None else seen
    for key in group:
        yield f"{prefix}{key}", (item := group.get(key))
        if isinstance(item, h5py.Group) and item not in seen:
            seen.add(item)
            yield from walk(item, f"{prefix}{key}/", seen)


def require_sources(dataset: "h5py.Dataset", path: Path) -> None:
    """Refuse a virtual dataset that would read as zeros where a source is missing."""
    import h5py

    for source, name in _sources(dataset):
        if source.is_file():
            with h5py.File(source) as file:
                if isinstance(item := file.get(name), h5py.Dataset):
                    require_sources(item, path)
                    continue
        raise MarpipeError(
            f"{path} takes images from '{name}' in {source}, which is missing. Copy the scan with all its files."
        )


def linked_files(path: Path) -> list[Path]:
    """The other files that hold this one's data. Damage is left for the reader to name."""
    import h5py

    files: list[Path] = []
    with suppress(MarpipeError), reading(path), h5py.File(path) as file:
        for item in (item for _, item in walk(file) if item is not None):
            files.append(Path(item.file.filename))
            if isinstance(item, h5py.Dataset):
                files += [source for source, _ in _sources(item)]
                files += [_located(name, item) for name, _, _ in item.external or ()]
    return list(set(files))


def _sources(dataset: "h5py.Dataset") -> set[tuple[Path, str]]:
    sources = dataset.virtual_sources() if dataset.is_virtual else ()
    # A percent sign is stored doubled, since %b numbers the files of a dataset that grows.
    names = ([name.replace("%b", "0").replace("%%", "%") for name in (it.file_name, it.dset_name)] for it in sources)
    return {(_located(file, dataset), name) for file, name in names}


def _located(name: str, dataset: "h5py.Dataset") -> Path:
    """HDF5 looks beside the file that links, also for an absolute name that is gone, and then in the current folder."""
    holder, named = Path(dataset.file.filename), Path(name)
    if name == ".":
        return holder
    places = [holder.parent / named, holder.parent / named.name if named.is_absolute() else named]
    return next((place for place in places if place.is_file()), places[0])
