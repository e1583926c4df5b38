"""From a CT of any part of the body to a site at the isocentre."""

from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from marpipe.core.data import Volume
from marpipe.core.errors import MarpipeError
from marpipe.core.files import PathOrText
from marpipe.core.grid import Grid, Triple
from marpipe.core.stage import Seed, stage
from marpipe.io.volumes import read_volume
from marpipe.simulate.limb import prepare_limb
from marpipe.simulate.limb_masks import SKIN_HU
from marpipe.simulate.phantom import knee_phantom
from marpipe.simulate.phantom_sites import site_phantom
from marpipe.simulate.pose import covering_grid, resample
from marpipe.simulate.preparation import alone_in_air, faded_out, require_air, warn_of_metal

Site = Literal["knee", "jaw", "spine", "hip"]

_LANDMARKS = {
    "jaw": "the middle of the lower dental arch, level with the gums",
    "spine": "the middle of the spinal canal",
    "hip": "the middle of the femoral head",
}
_WORKING_MM = 2.0
_THINNEST_MM = 4.0  # half the thickness below which a thing is table, blanket or cable
_SOFT_EDGE_MM = 6.0  # for the skin's blur, and for lips that are too thin to count
_SLIVER = 0.1  # a piece with less than this part of the largest one's volume is not the patient


@stage
def prepare_anatomy(
    volume: Volume,
    *,
    center_mm: tuple[float, float, float] | None = None,
    spacing_mm: PositiveFloat = 0.5,
    length_mm: PositiveFloat = 200,
) -> Volume:
    """Drop the table from a CT of any part of the body, put a point at the isocentre, and resample.

    The whole cross-section stays, so the result's box is off centre. Past the CT's cut ends its last slices continue
    with their detail fading, and `real_z_mm` says which span is real.

    center_mm: the point, as z, y, x in the volume's frame, whose origin `read_volume` puts at the CT's middle. By
        default it is the middle of the box round the body.
    spacing_mm: the new voxel size.
    length_mm: the length of the result.
    """
    grid = volume.grid
    if center_mm is not None and (np.abs(np.subtract(center_mm, grid.center_mm)) > grid.size_mm / 2).any():
        spans = ", ".join(f"{name} {at[0]:.0f} to {at[-1]:.0f}" for name, at in zip("zyx", grid.axes_mm(), strict=True))
        raise MarpipeError(f"center_mm is {center_mm}, outside the CT, which spans {spans} mm. Give it as z, y, x.")
    require_air(volume.numpy())
    body = alone_in_air(volume, _body_mask(volume.numpy(), volume.spacing_mm))
    center = np.array(center_mm or body.grid.center_mm)
    in_reach = np.abs(body.grid.axes_mm()[0] - center[0]) <= length_mm / 2 + body.spacing_mm[0]
    warn_of_metal(body.numpy()[in_reach], body.spacing_mm, "CT")

    _, depth_mm, width_mm = body.grid.size_mm + 4 * max(*body.spacing_mm[1:], spacing_mm)  # the cubic kernel's reach
    _, y_mm, x_mm = body.grid.center_mm - center
    shape = covering_grid((length_mm, depth_mm, width_mm), spacing_mm).shape
    affine = np.eye(4)
    affine[:3, 3] = -center[::-1]
    return resample(faded_out(body), Grid(shape, spacing_mm, (0, y_mm, x_mm)), affine)


@stage
def load_anatomy(
    *,
    ct: PathOrText | None = None,
    site: Site = "knee",
    center_mm: tuple[float, float, float] | None = None,
    seed: Seed = 0,
    spacing_mm: PositiveFloat = 0.5,
    length_mm: PositiveFloat = 200,
) -> Volume:
    """A site at the isocentre: a prepared CT, or a phantom where no CT is given.

    ct: a NIfTI, NRRD or MetaImage file, or a DICOM folder.
    site: which part of the body.
    center_mm: the site's place in the CT, as z, y, x from its middle: the middle of the lower dental arch at the gums,
        of the spinal canal, or of the femoral head. A knee is found without it, and a phantom ignores it.
    seed: which phantom.
    spacing_mm: the voxel size.
    length_mm: the length of the result. The knee phantom is always 220 mm long.
    """
    if ct is None:
        if site == "knee":
            return knee_phantom(seed=seed, spacing_mm=spacing_mm)
        return site_phantom(site, seed, spacing_mm, length_mm)
    if center_mm is not None:
        return prepare_anatomy(read_volume(ct), center_mm=center_mm, spacing_mm=spacing_mm, length_mm=length_mm)
    if site != "knee":
        raise MarpipeError(f"A CT of a {site} needs center_mm: {_LANDMARKS[site]}, as z, y, x from the CT's middle.")
    return prepare_limb(read_volume(ct), spacing_mm=spacing_mm, length_mm=length_mm)


def _body_mask(hu: np.ndarray, spacing_mm: Triple) -> np.ndarray:
    """In each slice, the convex hull of the thick tissue. So lungs, lips and teeth stay, and the table goes."""
    from scipy import ndimage
    from skimage.morphology import convex_hull_image

    strides = [max(1, round(_WORKING_MM / step)) for step in spacing_mm]
    voxel_mm = np.multiply(spacing_mm, strides)
    solid = hu[:: strides[0], :: strides[1], :: strides[2]] > SKIN_HU
    box = 1 + 2 * np.rint(_THINNEST_MM / voxel_mm).astype(int)
    pieces, count = ndimage.label(ndimage.minimum_filter(solid, box))
    if not count:
        raise MarpipeError(
            "The volume shows no body: nothing in it is as dense and as thick as one. "
            "Check that its values are Hounsfield units and its spacing is in mm."
        )
    sizes = np.bincount(pieces.ravel())[1:]
    core = np.append(False, sizes >= _SLIVER * sizes.max())[pieces]
    hull = np.stack([convex_hull_image(plane) if plane.any() else plane for plane in core])
    mask = ndimage.maximum_filter(hull, box + 2 * np.rint(_SOFT_EDGE_MM / voxel_mm).astype(int))
    for axis, stride in enumerate(strides):
        nearest = np.rint(np.arange(hu.shape[axis]) / stride).astype(int)
        mask = mask.take(nearest, axis, mode="clip")
    return mask
