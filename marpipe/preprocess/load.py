"""A scanner's images and its geometry, as a scan."""

from itertools import islice
from pathlib import Path

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from marpipe.core.data import Projections
from marpipe.core.errors import MarpipeError
from marpipe.core.files import PathOrText
from marpipe.core.geometry import Geometry
from marpipe.core.progress import announce, track
from marpipe.core.stage import stage
from marpipe.io.geometries import Pixel, find_geometry
from marpipe.io.limits import sized
from marpipe.io.scanners.find import scanner_defaults, uses_scanner_file
from marpipe.io.stacks.axes import views_first
from marpipe.io.stacks.images import Images, Values
from marpipe.io.stacks.read import read_images
from marpipe.operators.memory import HOST, free_bytes
from marpipe.preprocess import rings
from marpipe.preprocess.blank_views import describe_blank
from marpipe.preprocess.calibration import check_geometry
from marpipe.preprocess.contradictions import stated_values
from marpipe.preprocess.counts import Air, Counts
from marpipe.preprocess.detector import axis_image
from marpipe.preprocess.integrals import LineIntegrals
from marpipe.preprocess.survey import Survey
from marpipe.preprocess.thinning import binned_frame, binned_window

PIXEL_TOLERANCE = 0.02


@stage
def make_scan(
    images: Images,
    geometry: Geometry | None = None,
    *,
    values: Values | None = None,
    air: Air | None = None,
    steady_dose: bool = False,
    bin_pixels: PositiveInt = 1,
    crop_pixels: NonNegativeInt = 0,
    every_view: PositiveInt = 1,
    water_per_mm: PositiveFloat | None = None,
) -> Projections:
    """Turn images into line integrals, one view at a time, and join them with their geometry.

    Counts become -log((view - dark) / (flat - dark)), with dead pixels filled from their neighbours. A collimator's
    shadow and frames with the beam off are left out, and a dose that varies is taken from each view's air. The scan's
    notes say what was done. Images that marpipe wrote, or that lie beside their scanner's own file, need neither
    `geometry` nor `values`.

    values: `counts` or `line-integrals`. It is needed unless the file says which; data that contradict it are refused.
    air: the open beam's counts, where there is no flat field. `auto` takes it from the air in each view.
    steady_dose: all views had one dose, that of the open beam if it is given, whatever their air seems to say.
    bin_pixels: join this many pixels along each side. Counts are joined before the logarithm.
    crop_pixels: leave out a border of this width.
    every_view: keep one view in so many.
    water_per_mm: water's attenuation, which is 0 HU. The default is the file's, or else 0.02.
    """
    if (geometry := geometry or find_geometry(images)) is None:
        raise MarpipeError(
            f"{images.path} carries no geometry, since marpipe did not write it and no scanner's file lies in its "
            "folder. Give --geometry."
        )
    images = views_first(images, geometry)
    values, air = scanner_defaults(images, values, air)
    values = stated_values(images, values)
    _require_fit(images, geometry)
    if values != "counts" and (images.flat or images.dark or air):
        raise MarpipeError(f"{images.path} holds line integrals, and --flat, --dark and --air are for counts only.")
    notes, water_per_mm = [*images.notes, *_doubts_on_the_pixel(images, geometry)], water_per_mm or images.water_per_mm
    thinned = geometry.select(slice(None, None, every_view)) if every_view > 1 else geometry
    rows, columns = binned_window(thinned, bin_pixels, crop_pixels)
    result = _allocated((thinned.views, len(rows), len(columns)), images.path)

    if images.geometry and values != "counts":  # marpipe wrote it, so it has been through the checks
        for view, frame in enumerate(track(islice(images, 0, None, every_view), "Reading views", thinned.views)):
            result[view] = binned_frame(frame[rows.start :, columns.start :], rows, columns)
    else:
        survey, axis, crop = Survey(images, every_view, result), axis_image(thinned), (bin_pixels, crop_pixels)
        reader: Counts | LineIntegrals
        if values == "counts":
            reader = Counts(images, survey, axis, air, crop, water_per_mm * thinned.pixel_at_isocenter_mm)
        else:
            reader = LineIntegrals(images, survey, axis, crop)
        result, found = _converted(survey, reader, result, steady_dose)
        rows, columns = reader.part.rows, reader.part.columns
        notes += [*found, *reader.part.shadow.notes()]
        if len(blank := np.flatnonzero(~reader.part.views)):
            thinned = thinned.select(reader.part.views)
            notes.append(describe_blank(blank * every_view))
    geometry = thinned if result.shape == thinned.shape else thinned.window(rows, columns)
    if (bin_pixels, crop_pixels, every_view) != (1, 0, 1):
        notes.append(f"Of {sized(images.shape)} values, cropping, binning and thinning left {sized(geometry.shape)}.")
    return Projections(result, geometry, water_per_mm=water_per_mm, notes=notes)


@stage
def load_scan(
    path: PathOrText,
    geometry: Geometry | str | Path | None = None,
    *,
    values: Values | None = None,
    flat: PathOrText | None = None,
    dark: PathOrText | None = None,
    air: Air | None = None,
    steady_dose: bool = False,
    pixel_mm: Pixel | None = None,
    bin_pixels: PositiveInt = 1,
    water_per_mm: PositiveFloat | None = None,
    remove_rings: bool = False,
    calibrate: bool = False,
) -> Projections:
    """Read a scanner's images as a scan: `read_images`, `read_geometry`, `make_scan` and `check_geometry`.

    The settings are theirs. Call them yourself for raw files, or to put `orient_images` between them.

    remove_rings: apply the stage of that name, for a detector whose pixels' gains are uneven.
    calibrate: fit the axis and the direction of rotation to the data, in place of warning that they contradict it.
        With a scanner's own file, which often lacks the axis's place, that is done wherever it can be.
    """
    images = read_images(path, flat=flat, dark=dark)
    scanners_own = uses_scanner_file(Path(path), geometry)
    if isinstance(geometry, str | Path) or scanners_own:
        geometry = find_geometry(images, geometry, pixel_mm=pixel_mm)  # type: ignore[arg-type]
    scan = make_scan(
        images,
        geometry,
        values=values,
        air=air,
        steady_dose=steady_dose,
        bin_pixels=bin_pixels,
        water_per_mm=water_per_mm,
    )
    scan = rings.remove_rings(scan) if remove_rings else scan
    return check_geometry(scan, fix=calibrate or (scanners_own and "if-possible")) if geometry or calibrate else scan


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
    elif (columns, views, rows) == geometry.shape:
        remedy = "If its axes are row, column, view, as in MATLAB, add --axes 201."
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


def _converted(
    survey: Survey, reader: Counts | LineIntegrals, room: np.ndarray, steady_dose: bool
) -> tuple[np.ndarray, list[str]]:
    """The line integrals and their notes. `room` may hold the raw views, each of which is read before it is covered."""
    part = reader.part
    shape = int(part.views.sum()), len(part.rows), len(part.columns)
    result = room.reshape(-1)[: np.prod(shape)].reshape(shape)
    for view, frame in enumerate(track(survey.frames(part.views), "Converting views", len(result))):
        result[view] = reader(frame[part.window])
    log_doses, notes = reader.finish(steady_dose)
    if log_doses.any():
        result += log_doses.astype(np.float32)[:, None, None]
    return result, notes


def _allocated(shape: tuple[int, int, int], path: Path) -> np.ndarray:
    if (needed := 4 * np.prod(shape)) > (free := free_bytes(HOST)):
        factor = int(np.sqrt(4 * needed / free)) + 1  # leaves room to work on it
        raise MarpipeError(
            f"{path} needs {needed / 1e9:.1f} GB of memory, but {free / 1e9:.1f} GB is free. "
            f"Bin it {factor} times more with --bin-pixels, or use --every-view."
        )
    return np.empty(shape, np.float32)
