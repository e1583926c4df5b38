"""Refusing a command's outputs before its work, so that none is left without the others and no input is lost."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import permutations
from pathlib import Path

from marpipe.core.errors import MarpipeError
from marpipe.core.files import locked_file, require_writable, user_path


@contextmanager
def claimed_outputs(
    inputs: Iterable[Path | str | None],
    volumes: Iterable[Path | None],
    others: Iterable[tuple[Path | None, tuple[str, ...]]] = (),
    *,
    overwrite: bool,
) -> Iterator[None]:
    """Check the outputs, and keep other commands from them. `others` are files, each with the suffixes it may have."""
    from marpipe.io.footprint import files_read, files_written, require_inputs_kept
    from marpipe.io.images import require_suffix
    from marpipe.io.projections import SCAN_SUFFIXES
    from marpipe.io.volumes import require_volume_path

    volume_paths = [user_path(path) for path in volumes if path]
    named = [(user_path(path), suffixes) for path, suffixes in others if path]
    files = [file for path, suffixes in named for file in files_written(path, is_scan=suffixes == SCAN_SUFFIXES)]
    files += [file for path in volume_paths if not path.is_dir() for file in files_written(path, is_scan=False)[1:]]
    outputs = volume_paths + files

    require_inputs_kept(files_read([user_path(path) for path in inputs if path]), outputs)
    for path, other in permutations(outputs, 2):
        if path.resolve() == other.resolve():
            raise MarpipeError(f"Two outputs would both write {path}. Give each its own name.")
        if path.resolve().is_relative_to(other.resolve()):
            raise MarpipeError(f"{path} would lie inside {other}, which is an output too. Put it beside that.")
    for path in volume_paths:
        require_volume_path(path, overwrite=overwrite)
    for path, suffixes in named:
        require_suffix(path, suffixes)
    for path in files:
        if path.is_dir():
            raise MarpipeError(f"Cannot write {path}: it is a folder. Name a file.")
        require_writable(path, overwrite)
    with ExitStack() as locks:
        for path in outputs:
            locks.enter_context(locked_file(path))
        yield
