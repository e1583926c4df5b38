"""Hashes of the code that a result came from: marpipe's own, and that of other people's stages."""

import ast
import functools
import hashlib
import inspect
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import marpipe
from marpipe.core.files import shipped_folder
from marpipe.core.stage import DEFINED_NS
from marpipe.io.footprint import files_below
from marpipe.pipeline.cache.inputs import hash_file

PACKAGE = Path(marpipe.__file__).parent
_SETTLED_NS = 3 * 10**9  # longer than a tick of any file system's clock


def marpipe_hash() -> str:
    """Of the source, the shipped weights and the shipped geometries."""
    loaded_ns = min(DEFINED_NS.values(), default=time.time_ns())
    folders = PACKAGE, shipped_folder("geometry")
    hashes = [_hash_of(files_below(folder), folder, loaded_ns) for folder in folders]
    return hashlib.sha256("".join(hashes).encode()).hexdigest()


def weight_hashes() -> dict[str, str]:
    """Of each shipped weight file."""
    return {file.name: _hash_once(file) for file in sorted(PACKAGE.glob("weights/*.safetensors"))}


def stage_hash(function: Callable[..., Any]) -> str | None:
    """Of the package that defines a stage, or of its file and those beside it that it imports.

    None for a stage that no file fixes: one typed into a notebook, or made by another function.
    """
    plain = inspect.unwrap(function)
    file = Path(plain.__code__.co_filename)
    if "<locals>" in plain.__qualname__ or not file.is_file():
        return None
    top = sys.modules.get(plain.__module__.partition(".")[0])
    loaded_ns = DEFINED_NS.get(function.__name__, time.time_ns())
    if folders := [Path(folder) for folder in getattr(top, "__path__", ())]:
        return _hash_of(files_below(folders[0]), folders[0], loaded_ns)
    return _hash_of(local_files(file), file.parent, loaded_ns)


def local_files(file: Path) -> set[Path]:
    """A Python file, and the modules and packages in its folder that it imports, directly or not."""
    found: set[Path] = set()
    waiting = [file]
    while waiting:
        if (item := waiting.pop()) in found or not item.is_file():
            continue
        found.add(item)
        for name in _imported(item) - {"marpipe"}:
            waiting += [file.parent / f"{name}.py", *(file.parent / name).rglob("*.py")]
    return found


def _imported(file: Path) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except SyntaxError:
        return set()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    return {name.partition(".")[0] for name in names}


def _hash_of(files: Iterable[Path], root: Path, loaded_ns: int) -> str:
    digest = hashlib.sha256()
    for file in sorted(files, key=str):
        digest.update(f"{file.as_posix().removeprefix(root.as_posix())} {_hash_once(file)}".encode())
        # This process runs what the file held before, so its results must not pass for the file's.
        if file.suffix == ".py" and loaded_ns < file.stat().st_mtime_ns <= time.time_ns():
            digest.update(str(loaded_ns).encode())
    return digest.hexdigest()


def _hash_once(file: Path) -> str:
    """Every write moves a file's ctime, so one that has lain still for a while is not read again until it does."""
    stat = file.stat()
    if time.time_ns() - max(stat.st_ctime_ns, stat.st_mtime_ns) < _SETTLED_NS:
        return hash_file(file)
    return _hash_as_of(file, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@functools.cache
def _hash_as_of(file: Path, _state: tuple[int, ...]) -> str:
    return hash_file(file)
