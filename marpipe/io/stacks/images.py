"""A stack of images whose pixels stay on disk until they are needed."""

import logging
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from marpipe.core.data import WATER_PER_MM
from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.io.limits import require_within_limits, sized

Values = Literal["counts", "line-integrals"]


@dataclass(frozen=True, repr=False)
class Images:
    """Images along view, row, column, as stored, with whatever their file says about them. Iterate to read them."""

    path: Path
    shape: tuple[int, int, int]
    load: Callable[[], Iterable[np.ndarray]]
    values: Values | Literal["logarithms", "processed", "inverted"] | None = None
    pixel_mm: tuple[float, float] | None = None  # row, column
    placement: np.ndarray | None = None  # the 3 x 3 map from (column, row, 1) to mm on the detector, as in RTK
    flat: "Images | None" = None
    dark: "Images | None" = None
    geometry: Geometry | None = None
    water_per_mm: float = WATER_PER_MM
    notes: tuple[str, ...] = ()  # they reach reports, so they name no file
    gap: str = ""  # where the files' numbers skip, for when the count of views is wrong
    any_order: bool = False  # of the axes, as in MATLAB's files
    oriented: bool = False  # turned or flipped since they were read

    def __post_init__(self) -> None:
        require_within_limits(self.shape, self.path)

    def __repr__(self) -> str:
        known = [name for name in ("flat", "dark", "geometry") if getattr(self, name)]
        facts = [f"{len(self)} of {sized(self.shape[1:])} pixels", self.values, known and f"with {' and '.join(known)}"]
        return f"Images({', '.join(str(fact) for fact in facts if fact)})"

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        with reading(self.path):
            stack = self.load()
        yield from self._checked(iter(stack))

    def numpy(self) -> np.ndarray:
        """All the images, as 32-bit floats."""
        with reading(self.path):
            stack = self.load()
        frames = self._checked(iter(stack))
        if type(stack) is np.ndarray and stack.shape == self.shape:  # read whole, so it needs no second copy
            deque(frames, maxlen=0)
            return stack.astype(np.float32, copy=False)
        return np.fromiter(frames, (np.float32, self.shape[1:]), len(self))

    def _checked(self, frames: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        for index in range(len(self)):
            with reading(self.path):
                frame = self._grey(np.asarray(next(frames)))
            if frame.dtype.kind == "f" and not np.isfinite(frame).all():
                raise MarpipeError(
                    f"{self.path} holds NaN or infinite values, first in its image {index}. Replace them with finite "
                    "ones, or give the counts from before the logarithm."
                )
            yield frame

    def _grey(self, frame: np.ndarray) -> np.ndarray:
        if frame.ndim == 3 and (frame.shape[2] < 3 or (frame[..., :3] == frame[..., :1]).all()):
            frame = frame[..., 0]
        if frame.ndim != 2 or frame.dtype.kind not in "uif":
            raise MarpipeError(f"{self.path} holds colours or other values than plain numbers. Give grey images.")
        if frame.shape != self.shape[1:]:
            raise MarpipeError(
                f"{self.path} holds images of mixed sizes, {sized(self.shape[1:])} and {sized(frame.shape)}. "
                "Keep only the views of one scan in it."
            )
        return frame


def stack_shape(shape: tuple[int, ...], path: Path) -> tuple[int, int, int]:
    """An array's shape as images, rows, columns."""
    *leading, rows, columns = shape if len(shape) > 1 else (0, 0)
    if not rows or sum(count != 1 for count in leading) > 1:
        raise MarpipeError(f"{path} holds an array of the shape {shape}. Give one of (views, rows, columns).")
    return int(np.prod(leading)), rows, columns


class _Raise(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        raise ValueError


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """One message for whatever a decoder makes of a bad file. Its own words may quote the file, so they are dropped."""
    tiff_log, handler = logging.getLogger("tifffile"), _Raise(logging.ERROR)  # it only logs a broken chain of pages
    tiff_log.addHandler(handler)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (MarpipeError, ImportError, MemoryError):
        raise
    except Exception:  # on damaged bytes, decoders fail in every way
        raise MarpipeError(
            f"Cannot read {path}: it is damaged, cut short, or not in the format that its name says. "
            "Copy or export it again."
        ) from None
    finally:
        tiff_log.removeHandler(handler)
