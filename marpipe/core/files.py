"""Writing that never leaves half a file, replaces one unasked or races another run, and marpipe's own files."""

import os
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from marpipe.core.errors import MarpipeError

LOCK_SUFFIX = ".marpipe-lock"
_FOLDER_OR_SUFFIX = re.compile(r"[/\\]|\.[A-Za-z]\w*$")
_PACKAGE = Path(__file__).parents[1]

# A stage's path. `@stage` turns a caller's text into a Path, and only Any lets type checkers allow both ends of that.
if TYPE_CHECKING:
    type PathOrText = Path | Any
else:
    PathOrText = Path


@dataclass(frozen=True)
class IfNone:
    """In `Annotated[Path | None, IfNone(file)]`, what a stage reads given None. A run looks for it before any work."""

    path: Path


@dataclass(frozen=True)
class Writes:
    """In `Annotated[RunInfo, Writes(name)]`, a stage's file in the run's folder. A run checks that it is no input."""

    name: str


class TakenError(MarpipeError):
    """The place for an output belongs to another run."""


@contextmanager
def atomic_path(path: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """A scratch path of the same name. When the block succeeds, all that it wrote there moves beside `path`."""
    _refuse_existing(path, overwrite)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
            yield Path(scratch, path.name)
            # A header moves after its data file, so that it never points at nothing.
            written = sorted(Path(scratch).iterdir(), key=lambda file: file.name == path.name)
            for file in written:
                _refuse_existing(path.parent / file.name, overwrite)
            for file in written:
                file.replace(path.parent / file.name)
    except OSError as error:
        raise MarpipeError(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from None


def locked_folder(folder: Path) -> AbstractContextManager[None]:
    """Keep other runs from writing into a folder, or raise `TakenError`."""
    return _locked(folder / LOCK_SUFFIX, folder)


def locked_file(path: Path) -> AbstractContextManager[None]:
    """The same for an output that is written whole. The lock lies beside it, under a name that is never too long."""
    path = path.absolute()
    return _locked(path.with_name(f".{zlib.crc32(os.fsencode(path.name)):08x}{LOCK_SUFFIX}"), path)


def shipped_folder(name: str) -> Path:
    """`geometry` or `pipelines`: inside the package in a wheel, beside it in a checkout."""
    return _PACKAGE / name if (_PACKAGE / name).is_dir() else _PACKAGE.parent / name


def user_path(path: str | Path) -> Path:
    """The path with a leading `~` as the home folder. Unlike `Path.expanduser`, an unknown `~name` is no error."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def looks_like_file(value: object) -> bool:
    """Whether a setting is a path, or text with a folder or a suffix in it, or a list that holds one."""
    if isinstance(value, list):
        return any(map(looks_like_file, value))
    return isinstance(value, PurePath) or (isinstance(value, str) and bool(_FOLDER_OR_SUFFIX.search(value)))


def require_writable(path: Path, overwrite: bool) -> None:
    """Refuse before a long job what `atomic_path` would refuse after it."""
    _refuse_existing(path, overwrite)
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise MarpipeError(f"Cannot write {path}: {folder} is no folder that may be written to. Choose another place.")


@contextmanager
def _locked(file: Path, output: Path) -> Iterator[None]:
    """The system frees the lock of a killed process. Any other leaves no lock file, and no empty folder of its own."""
    from filelock import FileLock, Timeout

    new_folders = [folder for folder in file.parents if not folder.exists()]
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(file).acquire(blocking=False)
    except Timeout:
        raise TakenError(f"Another run is writing {output}. Wait for it to end, or choose another --out.") from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):
                file.unlink()
                for folder in new_folders:
                    folder.rmdir()


def _refuse_existing(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise MarpipeError(f"{path} exists. Choose another name, or replace it with --overwrite (overwrite=True).")
