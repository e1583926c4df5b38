"""TIFF stacks, with the calibration that ImageJ may have saved in them."""

import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.io.limits import require_loadable
from marpipe.io.stacks.images import Images, stack_shape
from marpipe.io.tiff_volumes import calibrated

if TYPE_CHECKING:
    import tifffile


def open_tiff(path: Path) -> Images:
    """One page or many. Views may be ImageJ's slices, frames or channels, but only one of the three."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        fields = file.imagej_metadata or {}
        axes = [f"{fields[name]} {name}" for name in ("channels", "slices", "frames") if fields.get(name, 1) > 1]
        if len(axes) > 1:
            raise MarpipeError(f"{path} is a hyperstack of {' by '.join(axes)}. Save the views of one scan alone.")
        stored = _stored(file, path)
    return replace(stored, load=partial(_calibrated_frames, stored, fields)) if "cf" in fields else stored


def _stored(file: "tifffile.TiffFile", path: Path) -> Images:
    import tifffile

    if (file.is_shaped or file.is_imagej) and len(file.series) == 1:
        series = file.series[0]
        if series.ndim == 3 and series.axes.endswith("YX") and series.dataoffset:  # one uncompressed block
            return Images(path, stack_shape(series.shape, path), partial(tifffile.memmap, path, mode="r"))
    pages = [page for page in file.pages if not page.aspage().is_reduced]
    first = pages[0].aspage()
    # ImageJ lists only the first page of a very large stack. tifffile saves a stack of 3 or 4 as colour planes.
    whole = len(pages) == 1 and "YXS" not in file.series[0].axes
    shape = stack_shape(file.series[0].shape, path) if whole else (len(pages), first.imagelength, first.imagewidth)
    require_loadable(shape if whole else shape[1:], path)
    return Images(path, shape, partial(_frames, path, shape if whole else None))


def _frames(path: Path, whole: tuple[int, int, int] | None) -> Iterator[np.ndarray]:
    import tifffile

    with tifffile.TiffFile(path) as file:
        pages = list(file.pages)
        if any(max(map(operator.add, page.dataoffsets, page.databytecounts)) > file.filehandle.size for page in pages):
            raise EOFError  # some decompressors make do with what there is
        if whole:
            yield from file.asarray().reshape(whole)
        else:
            yield from (page.asarray() for page in pages if not page.aspage().is_reduced)


def _calibrated_frames(stored: Images, fields: dict[str, Any]) -> Iterator[np.ndarray]:
    return (calibrated(frame[None], fields, stored.path)[0] for frame in stored)
