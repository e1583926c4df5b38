"""Refusing a command's outputs before its work, so that none is left without the others and no input is lost."""

import glob
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import permutations
from pathlib import Path

from marpipe.core.errors import MarpipeError
from marpipe.core.files import require_writable, user_path


def require_outputs(
    inputs: Iterable[Path | str | None],
    volumes: Iterable[Path | None],
    others: Iterable[tuple[Path | None, tuple[str, ...]]] = (),
    *,
    overwrite: bool,
) -> None:
    """`others` are the optional files, each with the suffixes that it may have. `overwrite` never covers an input."""
    from marpipe.io.images import require_suffix
    from marpipe.io.projections import SCAN_SUFFIXES
    from marpipe.io.text_headers import DETACHED_SUFFIXES
    from marpipe.io.volumes import require_volume_path

    volume_paths = [user_path(path) for path in volumes if path]
    named = [(user_path(path), suffixes) for path, suffixes in others if path]
    files = [path for path, _ in named]
    beside = [path.with_suffix(".raw") for path in volume_paths + files if path.suffix in DETACHED_SUFFIXES]
    stacks = [path for path, suffixes in named if suffixes == SCAN_SUFFIXES]
    beside += [path.with_name(f"{path.name}.json") for path in stacks if path.name.endswith((".nii", ".gz", ".npy"))]
    outputs = volume_paths + files + beside

    read = [file for path in inputs if path for file in _files_read(user_path(path)) if file.exists()]
    for path in outputs:
        if path.exists() and any(map(path.samefile, read)):
            raise MarpipeError(f"Writing {path} would replace an input of this command. Choose another name.")
    for path, other in permutations(outputs, 2):
        if path.resolve() == other.resolve():
            raise MarpipeError(f"Two outputs would both write {path}. Give each its own name.")
        if path.resolve().is_relative_to(other.resolve()):
            raise MarpipeError(f"{path} would lie inside {other}, which is an output too. Put it beside that.")
    for path in volume_paths:
        require_volume_path(path, overwrite=overwrite)
    for path, suffixes in named:
        require_suffix(path, suffixes)
    for path in files + beside:
        if path.is_dir():
            raise MarpipeError(f"Cannot write {path}: it is a folder. Name a file.")
        require_writable(path, overwrite)


def _files_read(path: Path) -> Iterator[Path]:
    """An input with its data file, a pattern's matches, or a folder with its commonest kind of file."""
    from marpipe.io.text_headers import DETACHED_SUFFIXES, data_file

    yield path
    if path.is_dir():
        files = list(path.iterdir())
        for suffix, _ in Counter(file.suffix for file in files).most_common(1):
            yield from (file for file in files if file.suffix == suffix)
    elif not path.exists():
        yield from map(Path, glob.glob(str(path)))  # noqa: PTH207
    elif path.suffix.lower() in DETACHED_SUFFIXES and (data := data_file(path)):
        yield data
