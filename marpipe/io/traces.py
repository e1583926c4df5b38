"""Writing a metal trace, and reading one that marpipe or its user made."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from marpipe.core.data import Projections, Trace
from marpipe.core.errors import MarpipeError, naming
from marpipe.core.files import PathOrText
from marpipe.core.stage import stage
from marpipe.io.limits import sized
from marpipe.io.projections import write_projections
from marpipe.io.stacks.axes import views_first
from marpipe.io.stacks.images import Images
from marpipe.io.stacks.read import read_images

_AS_SAVED = "A trace lies like the scan after turning, flipping, cropping, binning and thinning, as --save-trace does."


@stage
def write_trace(trace: Trace, path: PathOrText, *, overwrite: bool = False) -> Path:
    """Write a trace as images of 0 and 1 with its geometry, in a format of `write_projections`, and return the path.

    overwrite: replace an existing file.
    """
    images = Projections(trace.mask.cpu().float(), trace.geometry, notes=["A trace: 1 where a ray meets metal."])
    return write_projections(images, path, overwrite=overwrite)


@stage
def read_trace(path: PathOrText, scan: Projections | None = None) -> Trace:
    """Read a trace from anything that `read_images` opens: 0 outside the metal's shadow, and one other value inside.

    A file that `write_trace` wrote carries its geometry. Any other takes that of `scan`, pixel for pixel.
    """
    images = read_images(path)
    if (geometry := scan.geometry if scan else images.geometry) is None:
        raise MarpipeError(f"{path} carries no geometry, since marpipe did not write it. Give read_trace its scan.")
    images = views_first(images, geometry)
    if images.shape != geometry.shape:
        raise MarpipeError(
            f"{path} holds {sized(images.shape)} values, but the scan has {sized(geometry.shape)} (views, rows, "
            f"columns). {_AS_SAVED} For a mask in a volume, use --metal-mask (read_metal_mask)."
        )
    if images.geometry and images.geometry != geometry:
        raise MarpipeError(
            f"{path} was saved with other poses than this scan's. Read the scan with the geometry and the options "
            "that it had then, --calibrate included."
        )
    values = replace(images, load=partial(_as_numbers, images)).numpy()
    with naming(path):
        trace = Trace(values, geometry)
    if scan and _is_inverted(trace, scan):
        raise MarpipeError(
            f"{path} marks most of the detector, and the rays that it leaves out are the darker ones. "
            "A trace is 0 outside the metal's shadow: invert it."
        )
    return trace


def _as_numbers(images: Images) -> Iterator[np.ndarray]:
    """A scan's reader refuses booleans, which are natural for a trace."""
    for frame in map(np.asarray, images.load()):
        yield frame.astype(np.uint8) if frame.dtype == bool else frame


def _is_inverted(trace: Trace, scan: Projections) -> bool:
    mask = trace.mask.to(scan.values.device)
    if 2 * int(mask.count_nonzero()) <= mask.numel():
        return False
    return bool(scan.values[~mask].mean() > scan.values.mean())
