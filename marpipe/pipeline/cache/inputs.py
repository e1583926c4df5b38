"""The paths among a step's arguments, and the hashes of files."""

import hashlib
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from marpipe.core.errors import MarpipeError
from marpipe.pipeline.graph import Step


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
