"""Where the cache lies, how large it is, and what goes when it is too large."""

import math
import os
import time
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from marpipe.core.errors import MarpipeError
from marpipe.core.files import user_path

FORMAT = 1
DEFAULT_LIMIT_GB = 10.0
SUFFIX, PARTIAL_SUFFIX = ".result", ".result-partial"


def cache_root() -> Path:
    """The folder of the cache and of fetched data."""
    return user_path(os.environ.get("MARPIPE_CACHE") or user_cache_path("marpipe", appauthor=False)).absolute()


def results_folder() -> Path:
    """Each format has its own, so that versions of marpipe never read each other's entries."""
    return cache_root() / f"results-{FORMAT}"


def limit_bytes() -> int:
    text = os.environ.get("MARPIPE_CACHE_GB") or DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 1e9)
    raise MarpipeError(f"MARPIPE_CACHE_GB must be a number of gigabytes, such as 20, not '{text}'.")


def entries(folder: Path) -> dict[str, os.stat_result]:
    """The files that the cache wrote, half-written ones included. Other runs may remove them at any time."""
    found = {}
    with suppress(FileNotFoundError), os.scandir(folder) as files:
        for file in files:
            if file.name.endswith((SUFFIX, PARTIAL_SUFFIX)):
                with suppress(FileNotFoundError):
                    found[file.path] = file.stat()
    return found


def trim(folder: Path, limit: int) -> None:
    """Remove entries down to the limit. Large, long unused ones go first, so scores outlive volumes."""
    found, now = entries(folder), time.time()
    total = sum(stat.st_size for stat in found.values())
    for path, stat in sorted(found.items(), key=lambda item: item[1].st_size * (item[1].st_mtime - now)):
        if total <= limit:
            break
        Path(path).unlink(missing_ok=True)
        total -= stat.st_size


def describe_cache() -> str:
    folder = results_folder()
    sizes = [stat.st_size for stat in entries(folder).values()]
    return f"{folder} holds {len(sizes)} result(s), {sum(sizes) / 1e9:.2f} GB of at most {limit_bytes() / 1e9:g} GB."


def clear_cache() -> None:
    """Remove every stored result, of any format. Fetched data stay."""
    for folder in cache_root().glob("results-*/"):
        trim(folder, -1)
