"""The files behind a step's arguments, and their hashes."""

import glob
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from marpipe.core.errors import MarpipeError
from marpipe.pipeline.graph import Step

_HEADERS = (".mhd", ".mha", ".nhdr", ".yaml", ".yml", ".json")
_HEADER_BYTES = 2**21
_SIDECARS = ("{name}.json", "{stem}.json", "{stem}.img", "{stem}.hdr", "{stem}.mtl")
_WORD_AND_PHRASE = (re.compile(r"""[^\s:=,{}\[\]"']+"""), re.compile(r"""[^\r\n:=,{}\[\]"'#]+"""))


class Stamp(NamedTuple):
    """What tells cheaply that a file was changed."""

    size: int
    modified_ns: int

    @classmethod
    def of(cls, file: Path) -> "Stamp":
        stat = file.stat()
        return cls(stat.st_size, stat.st_mtime_ns)

    def fits(self, file: Path) -> bool:
        return file.is_file() and self == Stamp.of(file)


def named_paths(step: Step) -> list[Path]:
    """The paths among a step's arguments. Text counts where a file has that name, since a stage may open it."""
    named = [leaf for leaf in step.leaves if isinstance(leaf, Path) or _names_a_file(leaf)]
    return [Path(leaf).absolute() for leaf in named]


def matches(path: Path) -> list[Path]:
    """The path if it exists, else what it matches as a pattern."""
    return [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207


def files_behind(path: Path) -> list[Path]:
    """What reading a path may read: a folder's files, a pattern's, a file's sidecars, and the data of a header."""
    found: set[Path] = set()
    waiting = matches(path)
    while waiting:
        if (item := waiting.pop()).is_dir():
            found.update(files_below(item))
        elif item.is_file() and item not in found:
            found.add(item)
            waiting += _companions(item)
    return sorted(found)


def files_below(folder: Path) -> Iterator[Path]:
    """The files at any depth, without what Python and version control leave there."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if name not in ("__pycache__", ".git")]
        yield from (file for name in names if (file := Path(parent, name)).is_file())


def hash_files(files: Iterable[Path]) -> dict[Path, str]:
    """Each file's SHA-256."""
    unique = list(dict.fromkeys(files))
    with ThreadPoolExecutor() as threads:
        return dict(zip(unique, threads.map(hash_file, unique), strict=True))


def hash_file(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise MarpipeError(f"Cannot read {file}: {error.strerror}.") from None


def _names_a_file(leaf: object) -> bool:
    return isinstance(leaf, str) and os.path.isfile(leaf)  # noqa: PTH113 (Path's raises on text too long for a name)


def _companions(file: Path) -> Iterator[Path]:
    yield from (file.with_name(name.format(name=file.name, stem=file.stem)) for name in _SIDECARS)
    if file.suffix.lower() in _HEADERS and file.stat().st_size < _HEADER_BYTES:
        text = file.read_text(encoding="utf-8", errors="replace").partition("\0")[0]
        for word in {word.strip() for pattern in _WORD_AND_PHRASE for word in pattern.findall(text)}:
            if re.search(r"\.[A-Za-z]", word):
                # A header may number its files, as in slice%03d.raw.
                pattern = re.sub(r"%\d*d", "*", glob.escape(str(file.parent / word)))
                yield from (Path(match).resolve() for match in glob.glob(pattern) if _names_a_file(match))  # noqa: PTH207
