"""Reading and writing the cache's entries. No failure of the cache fails a run."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter
from typing import Any

from marpipe.core.progress import announce
from marpipe.pipeline.cache.codec import Packed, unpack
from marpipe.pipeline.cache.folder import PARTIAL_SUFFIX, SUFFIX, trim

WRITING_SHARE = 0.02  # of the time spent computing
BYTES_PER_SECOND = 1e9
SECONDS_PER_FILE = 3e-4
SPEEDUP_WORTH_STORING = 10
FREE_BYTES_LEFT = 10**9
_TRIMS_PER_LIMIT = 20


class Store:
    """One file an entry, put in place whole, so that runs share a folder without locks."""

    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self.folder, self.limit_bytes = folder, limit_bytes
        self.spare_seconds = 0.0
        self.untrimmed_bytes = 0
        self.warned = False
        self.usable = self._open()

    def holds(self, key: str) -> bool:
        return self.usable and self._path(key).exists()

    def read(self, key: str, out: Path) -> Any:
        """The entry's value. A KeyError says that it is missing or damaged."""
        if not self.holds(key):
            raise KeyError(key)
        try:
            value = unpack(self._path(key), out)
        except Exception:  # damage to an archive shows as errors of many kinds
            raise KeyError(key) from None
        with suppress(OSError):
            os.utime(self._path(key))
        return value

    def earn(self, seconds: float) -> None:
        """Count time spent computing, a share of which may be spent on writing."""
        self.spare_seconds += WRITING_SHARE * seconds

    @contextmanager
    def spending(self) -> Iterator[None]:
        """Count the block's time as spent on writing."""
        started = perf_counter()
        yield
        self.spare_seconds -= perf_counter() - started

    def affords(self, nbytes: int, seconds: float) -> bool:
        """Whether a result that took so long is worth the time and the room to store it."""
        cost = SECONDS_PER_FILE + nbytes / BYTES_PER_SECOND
        if not self.usable or cost > min(self.spare_seconds, seconds / SPEEDUP_WORTH_STORING):
            return False
        with suppress(OSError):
            return shutil.disk_usage(self.folder).free - nbytes > FREE_BYTES_LEFT
        return False

    def write(self, key: str, packed: Packed) -> None:
        if not self.usable or packed.nbytes > self.limit_bytes:
            return
        try:
            self._write(self._path(key), packed)
        except OSError as error:
            self._warn(error.strerror or str(error))
        self.untrimmed_bytes += packed.nbytes
        if self.untrimmed_bytes > self.limit_bytes / _TRIMS_PER_LIMIT:
            self.trim()

    def trim(self) -> None:
        if self.untrimmed_bytes:
            self.untrimmed_bytes = 0
            with suppress(OSError):
                trim(self.folder, self.limit_bytes)

    def _open(self) -> bool:
        """Entries hold patients' images and are believed, so only their owner may read or add any."""
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.name == "posix" and self.folder.stat().st_uid != os.getuid():
                self._warn("It belongs to another user")
                return False
            self.folder.chmod(0o700)
        except OSError as error:
            self._warn(error.strerror or str(error))
            return False
        return True

    def _write(self, path: Path, packed: Packed) -> None:
        handle, name = tempfile.mkstemp(PARTIAL_SUFFIX, dir=self.folder)
        try:
            with os.fdopen(handle, "wb") as file:
                packed.write(file)
            with suppress(FileNotFoundError):  # the cache was cleared meanwhile
                Path(name).replace(path)
        finally:
            Path(name).unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self.folder / (key + SUFFIX)

    def _warn(self, cause: str) -> None:
        if not self.warned:
            self.warned = True
            announce(f"Results are not being cached in {self.folder}: {cause}. Set MARPIPE_CACHE to another folder.")
