"""Opening a scanner's images, wherever and however they are stored."""

import glob
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from marpipe.core.errors import MarpipeError
from marpipe.core.files import PathOrText
from marpipe.core.stage import stage
from marpipe.io.images import require_readable
from marpipe.io.projections import holds_projections, open_projections
from marpipe.io.stacks.axes import Axes, reordered
from marpipe.io.stacks.folder import open_series
from marpipe.io.stacks.formats import open_file
from marpipe.io.stacks.images import Images
from marpipe.io.stacks.raw import Layout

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
    axes: Axes | None = None,
    inverted: bool = False,
) -> Images:
    """Open projection images: a folder, a pattern such as `scan/view_*.tif`, or one file that holds them all.

    The formats are TIFF, PNG, DICOM, HIS, NPY, NPZ, MetaImage, NRRD, NIfTI, HDF5, MATLAB and raw. Files are taken in
    the order of the numbers in their names, and DICOM by instance number. The pixels are read when they are used.

    flat: images of the open beam, in any of the same forms. They may lie in the views' folder.
    dark: images with the beam off.
    dataset: the array to read, in an HDF5, NPZ or MATLAB file that holds several.
    raw_shape: (rows, columns) or (views, rows, columns) of raw files.
    raw_type: their NumPy type, such as `uint16`, `float32`, or `>u2` for big-endian.
    raw_header_bytes: what to skip at the start of each raw file.
    sinograms: the stack's axes are row, view, column, as in ASTRA.
    axes: where the stack has its views, rows and columns. MATLAB's usual (row, column, view) is "201". Without it,
        `make_scan` gives a MATLAB array the order that fits the geometry.
    inverted: the stored values are the largest number of their type minus the counts.
    """
    if sinograms and axes:
        raise MarpipeError("--sinograms is the same as --axes 102. Give only one of the two.")
    layout = Layout(dataset, raw_shape, raw_type, raw_header_bytes, inverted)
    fields = {name: place for name, place in (("flat", flat), ("dark", dark)) if place}
    images = _open(path, layout, [file for place in fields.values() for file in _files(place)])
    if raw_shape and len(raw_shape) == 3 and images.shape != raw_shape:
        raise MarpipeError(
            f"{path} holds {len(images)} images, but the raw shape says {raw_shape[0]}. "
            "It is cut short, or --raw-shape or --raw-type is wrong."
        )
    opened = {name: _open(place, replace(layout, dataset=None)) for name, place in fields.items()}
    images = replace(images, flat=opened.get("flat", images.flat), dark=opened.get("dark", images.dark))
    return reordered(images, axes or "102") if axes or sinograms else images


def _open(path: Path, layout: Layout, skip: Collection[Path] = ()) -> Images:
    if not path.is_file():
        return open_series(path, _files(path), layout, skip)
    return open_projections(path) if holds_projections(path) else open_file(path, layout)


def _files(path: Path) -> list[Path]:
    if not path.exists() and (matches := glob.glob(str(path))):  # noqa: PTH207
        return [Path(match) for match in matches]
    require_readable(path)
    return list(path.iterdir()) if path.is_dir() else [path]
