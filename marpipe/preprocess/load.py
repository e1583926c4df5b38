"""A scanner's images and its geometry, as a scan."""

from itertools import chain, islice
from pathlib import Path

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from marpipe.core.data import Projections
from marpipe.core.errors import MarpipeError
from marpipe.core.files import PathOrText
from marpipe.core.geometry import Geometry
from marpipe.core.progress import announce, track
from marpipe.core.stage import stage
from marpipe.io.geometries import Pixel, read_geometry
from marpipe.io.limits import sized
from marpipe.io.stacks.images import Images, Values
from marpipe.io.stacks.read import read_images
from marpipe.operators.memory import HOST, free_bytes
from marpipe.preprocess.calibration import check_geometry
from marpipe.preprocess.contradictions import require_line_integrals, stated_values
from marpipe.preprocess.counts import Air, Transmission
from marpipe.preprocess.thinning import binned_window

SAMPLE_VIEWS = 12
PIXEL_TOLERANCE = 0.02


@stage
def make_scan(
    images: Images,
    geometry: Geometry | None = None,
    *,
    values: Values | None = None,
    air: Air | None = None,
    bin_pixels: PositiveInt = 1,
    crop_pixels: NonNegativeInt = 0,
    every_view: PositiveInt = 1,
    water_per_mm: PositiveFloat | None = None,
) -> Projections:
    """Turn images into line integrals, one view at a time, and join them with their geometry.

    Counts become -log((view - dark) / (flat - dark)), with dead pixels filled from their neighbours. The scan's notes
    say what was assumed. Images that marpipe wrote need neither `geometry` nor `values`.

    values: `counts` or `line-integrals`. It is needed unless the file says which; data that contradict it are refused.
    air: the open beam's counts, where there is no flat field. `auto` takes each view's brightest tenth for air.
    bin_pixels: join this many pixels along each side. Counts are joined before the logarithm.
    crop_pixels: leave out a border, such as a collimator's shadow.
    every_view: keep one view in so many.
    water_per_mm: water's attenuation, which is 0 HU. The default is the file's, or else 0.02.
    """
    if (geometry := geometry or images.geometry) is None:
        raise MarpipeError(f"{images.path} carries no geometry, since marpipe did not write it. Give --geometry.")
    values = stated_values(images, values)
    _require_fit(images, geometry)
    rows, columns = binned_window(geometry, bin_pixels, crop_pixels)
    notes = [*images.notes, *_doubts_on_the_pixel(images, geometry)]
    if (bin_pixels, crop_pixels, every_view) != (1, 0, 1):
        geometry = geometry.select(slice(None, None, every_view)).window(rows, columns)
        notes.append(f"Of {sized(images.shape)} values, cropping, binning and thinning left {sized(geometry.shape)}.")
    result = _allocated(geometry, images.path)

    frames = islice(images, 0, None, every_view)
    sample = np.array(list(islice(frames, SAMPLE_VIEWS)), np.float32)
    transmission = Transmission(images, sample, air) if values == "counts" else None
    if not transmission:
        _check_line_integrals(images, sample, air)
    for view, frame in enumerate(track(chain(sample, frames), "Reading views", geometry.views)):
        frame = _binned(transmission(frame) if transmission else frame, rows, columns)
        result[view] = transmission.line_integrals(frame) if transmission else frame
    if transmission or not images.geometry:
        notes += transmission.notes() if transmission else ["The values were taken as line integrals."]
    return Projections(result, geometry, water_per_mm=water_per_mm or images.water_per_mm, notes=notes)


@stage
def load_scan(
    path: PathOrText,
    geometry: Geometry | str | Path | None = None,
    *,
    values: Values | None = None,
    flat: PathOrText | None = None,
    dark: PathOrText | None = None,
    air: Air | None = None,
    pixel_mm: Pixel | None = None,
    bin_pixels: PositiveInt = 1,
    water_per_mm: PositiveFloat | None = None,
    calibrate: bool = False,
) -> Projections:
    """Read a scanner's images as a scan: `read_images`, `read_geometry`, `make_scan` and `check_geometry`.

    The settings are theirs. Call them yourself for raw files, or to put `orient_images` between them.

    calibrate: fit the axis and the direction of rotation to the data, in place of warning that they contradict it.
    """
    images = read_images(path, flat=flat, dark=dark)
    if isinstance(geometry, str | Path):
        geometry = read_geometry(geometry, images, pixel_mm=pixel_mm)
    scan = make_scan(images, geometry, values=values, air=air, bin_pixels=bin_pixels, water_per_mm=water_per_mm)
    return check_geometry(scan, fix=calibrate) if geometry or calibrate else scan


def _doubts_on_the_pixel(images: Images, geometry: Geometry) -> list[str]:
    """A wrong pixel size only scales the volume, so the data cannot show it."""
    if not images.pixel_mm or np.allclose(images.pixel_mm, geometry.pixel_mm, rtol=PIXEL_TOLERANCE):
        return []
    said, given = ("{:.4g} x {:.4g}".format(*pair) for pair in (images.pixel_mm, geometry.pixel_mm))
    warning = (
        f"Warning: The images say that a pixel is {said} mm, but the geometry's {given} mm is used. If the images "
        "are right, as after binning, every length in the volume is wrong."
    )
    announce(warning)
    return [warning]


def _require_fit(images: Images, geometry: Geometry) -> None:
    if images.shape == geometry.shape:
        return
    views, rows, columns = images.shape
    if (rows, views, columns) == geometry.shape:
        remedy = "If its axes are row, view, column, as in ASTRA, add --sinograms."
    elif (views, columns, rows) == geometry.shape:
        remedy = "If the detector is turned, add --turn-deg 90 or 270; else swap the geometry's rows and columns."
    elif views < geometry.views:
        remedy = f"{images.gap} Find the missing files, or list the angles of those that are there."
    elif views > geometry.views:
        remedy = "Take out images that are no views of this scan, such as flat fields, or correct the geometry."
    else:
        remedy = "Check that the geometry is this scan's, with the same binning."
    raise MarpipeError(
        f"{images.path} holds {views} images of {sized((rows, columns))} pixels, but the geometry has {geometry.views} "
        f"views of {sized(geometry.shape[1:])}. {remedy.strip()}"
    )


def _check_line_integrals(images: Images, sample: np.ndarray, air: Air | None) -> None:
    if not images.geometry:
        require_line_integrals(sample, images.path)
    if images.flat or images.dark or air:
        raise MarpipeError(f"{images.path} holds line integrals, and --flat, --dark and --air are for counts only.")


def _allocated(geometry: Geometry, path: Path) -> np.ndarray:
    if (needed := 4 * np.prod(geometry.shape)) > (free := free_bytes(HOST)):
        factor = int(np.sqrt(4 * needed / free)) + 1  # leaves room to work on it
        raise MarpipeError(
            f"{path} needs {needed / 1e9:.1f} GB of memory, but {free / 1e9:.1f} GB is free. "
            f"Bin it {factor} times more with --bin-pixels, or use --every-view."
        )
    return np.empty(geometry.shape, np.float32)


def _binned(frame: np.ndarray, rows: range, columns: range) -> np.ndarray:
    step = rows.step
    frame = frame[rows.start : rows[-1] + step, columns.start : columns[-1] + step]
    return frame if step == 1 else frame.reshape(len(rows), step, len(columns), step).mean(axis=(1, 3))
