"""Opening a scanner's images, wherever and however they are stored."""

import glob
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from marpipe.core.errors import MarpipeError
from marpipe.core.files import PathOrText
from marpipe.core.stage import stage
from marpipe.io.images import require_readable
from marpipe.io.limits import require_loadable
from marpipe.io.projections import holds_projections, open_projections
from marpipe.io.stacks.folder import open_series
from marpipe.io.stacks.formats import Layout, open_file
from marpipe.io.stacks.images import Images

RawShape = tuple[PositiveInt, PositiveInt] | tuple[PositiveInt, PositiveInt, PositiveInt]


@stage
def read_images(
    path: PathOrText,
    *,
    flat: PathOrText | None = None,
    dark: PathOrText | None = None,
    dataset: str | None = None,
    raw_shape: RawShape | None = None,
    raw_type: str | None = None,
    raw_header_bytes: NonNegativeInt = 0,
    sinograms: bool = False,
) -> Images:
    """Open projection images: a folder, a pattern such as `scan/view_*.tif`, or one file that holds them all.

    The formats are TIFF, PNG, DICOM, NPY, NPZ, MetaImage, NRRD, NIfTI, HDF5 and raw. Files are taken in the order of
    the numbers in their names, and DICOM by instance number. The pixels are read when they are used.

    flat: images of the open beam, in any of the same forms. They may lie in the views' folder.
    dark: images with the beam off.
    dataset: the array to read, in an HDF5 or NPZ file that holds several.
    raw_shape: (rows, columns) or (views, rows, columns) of raw files.
    raw_type: their NumPy type, such as `uint16`, `float32`, or `>u2` for big-endian.
    raw_header_bytes: what to skip at the start of each raw file.
    sinograms: the stack's axes are row, view, column, as in ASTRA.
    """
    layout = Layout(dataset, raw_shape, raw_type, raw_header_bytes)
    fields = {name: place for name, place in (("flat", flat), ("dark", dark)) if place}
    images = _open(path, layout, [file for place in fields.values() for file in _files(place)])
    if raw_shape and len(raw_shape) == 3 and images.shape != raw_shape:
        raise MarpipeError(
            f"{path} holds {len(images)} images, but the raw shape says {raw_shape[0]}. "
            "It is cut short, or --raw-shape or --raw-type is wrong."
        )
    if sinograms:
        require_loadable(images.shape, images.path)
        rows, views, columns = images.shape
        images = Images(images.path, (views, rows, columns), partial(_swapped, images), notes=images.notes)
    opened = {name: _open(place, replace(layout, dataset=None)) for name, place in fields.items()}
    return replace(images, flat=opened.get("flat", images.flat), dark=opened.get("dark", images.dark))


def _open(path: Path, layout: Layout, skip: Collection[Path] = ()) -> Images:
    if not path.is_file():
        return open_series(path, _files(path), layout, skip)
    return open_projections(path) if holds_projections(path) else open_file(path, layout)


def _files(path: Path) -> list[Path]:
    if not path.exists() and (matches := glob.glob(str(path))):  # noqa: PTH207
        return [Path(match) for match in matches]
    require_readable(path)
    return list(path.iterdir()) if path.is_dir() else [path]


def _swapped(images: Images) -> np.ndarray:
    return images.numpy().swapaxes(0, 1)
