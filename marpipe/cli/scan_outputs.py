"""Refusing a command's outputs before its work, so that none is left without the others and no input is lost."""

from collections.abc import Iterable
from pathlib import Path

from marpipe.core.errors import MarpipeError
from marpipe.core.files import require_writable, user_path


def require_outputs(
    inputs: Iterable[Path | str | None],
    volume: Path | None,
    others: Iterable[tuple[Path | None, tuple[str, ...]]] = (),
    *,
    overwrite: bool,
) -> None:
    """`others` are the optional files, each with the suffixes that it may have. `overwrite` never covers an input."""
    from marpipe.io.images import require_suffix
    from marpipe.io.text_headers import DETACHED_SUFFIXES, data_file
    from marpipe.io.volumes import require_volume_path

    read = [user_path(path) for path in inputs if path]
    headers = [path for path in read if path.suffix.lower() in DETACHED_SUFFIXES and path.is_file()]
    read += filter(None, map(data_file, headers))
    named = [(user_path(path), suffixes) for path, suffixes in others if path]
    outputs = ([user_path(volume)] if volume else []) + [path for path, _ in named]
    beside = [path.with_suffix(".raw") for path in outputs if path.suffix in DETACHED_SUFFIXES]
    written: set[Path] = set()
    for path in outputs + beside:
        if path.exists() and any(source.exists() and path.samefile(source) for source in read):
            raise MarpipeError(f"Writing {path} would replace an input of this command. Choose another name.")
        if path.resolve() in written:
            raise MarpipeError(f"Two outputs would both write {path}. Give each its own name.")
        written.add(path.resolve())
    if volume:
        require_volume_path(outputs[0], overwrite=overwrite)
    for path, suffixes in named:
        require_suffix(path, suffixes)
    for path in [path for path, _ in named] + beside:
        require_writable(path, overwrite)
