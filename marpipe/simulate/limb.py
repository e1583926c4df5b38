"""From a clinical CT to one limb at the isocentre."""

from typing import Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from marpipe.core.data import AIR_HU, Volume
from marpipe.core.errors import MarpipeError
from marpipe.core.files import PathOrText
from marpipe.core.stage import Seed, stage
from marpipe.io.volumes import read_volume
from marpipe.simulate.limb_joint import find_joint_slice
from marpipe.simulate.limb_masks import SKIN_HU, limb_masks
from marpipe.simulate.phantom import knee_phantom
from marpipe.simulate.pose import covering_grid, resample
from marpipe.simulate.preparation import alone_in_air, faded_out, require_air, warn_of_metal

Leg = Literal["largest", "left", "right"]


@stage
def prepare_limb(
    volume: Volume,
    *,
    spacing_mm: PositiveFloat = 0.5,
    joint_slice: NonNegativeInt | None = None,
    length_mm: PositiveFloat = 200,
    leg: Leg = "largest",
) -> Volume:
    """Isolate one leg of a CT, drop the table, put the knee joint at the isocentre, and resample.

    Past the CT's cut ends its last slices continue with their detail fading, and `real_z_mm` says which span is real.

    spacing_mm: the new voxel size.
    joint_slice: the slice to centre, counted from 0 at the foot end. By default the knee joint is found, and a limb
        without one is centred on its middle.
    length_mm: the length of the result. The paper's beam is 185 mm high where it leaves a thick leg.
    leg: the patient's left or right leg, where the CT shows both.
    """
    if joint_slice is not None and joint_slice >= volume.shape[0]:
        raise MarpipeError(f"joint_slice is {joint_slice}, but the CT's slices are 0 to {volume.shape[0] - 1}.")
    limb = _choose(split_limbs(volume), leg)
    z, y, x = limb.grid.axes_mm()
    joint = find_joint_slice(limb) if joint_slice is None else joint_slice
    occupied = limb.numpy().max(axis=(1, 2)) > SKIN_HU
    if joint is not None and not occupied[joint]:
        raise MarpipeError(f"The limb does not reach slice {joint}. Choose another joint_slice, or leave it out.")
    joint_mm = z[occupied][[0, -1]].mean() if joint is None else z[joint]

    kept = limb.numpy()[np.abs(z - joint_mm) <= length_mm / 2 + limb.spacing_mm[0]]
    warn_of_metal(kept, limb.spacing_mm, "limb")
    tissue = (kept > SKIN_HU).sum(axis=0)
    middle_y, middle_x = np.average(y, weights=tissue.sum(axis=1)), np.average(x, weights=tissue.sum(axis=0))
    rows, columns = np.nonzero((kept > AIR_HU).any(axis=0))
    margin_mm = 2 * max(*limb.spacing_mm[1:], spacing_mm)  # the reach of the cubic kernel
    depth_mm, width_mm = (2 * (np.abs(at).max() + margin_mm) for at in (y[rows] - middle_y, x[columns] - middle_x))
    affine = np.eye(4)
    affine[:3, 3] = -middle_x, -middle_y, -joint_mm
    return resample(faded_out(limb), covering_grid((length_mm, depth_mm, width_mm), spacing_mm), affine)


def split_limbs(volume: Volume) -> list[Volume]:
    """Each substantial limb alone in air, largest first: cropped in the plane, in its own voxels and place."""
    hu = volume.numpy()
    require_air(hu)
    limbs = [alone_in_air(volume, mask) for mask in limb_masks(hu, volume.spacing_mm)]
    if not limbs:
        raise MarpipeError(
            f"The volume shows no limb: nothing in {volume.grid} is as dense and as thick as one. "
            "Check that its values are Hounsfield units and its spacing is in mm."
        )
    return limbs


def _choose(limbs: list[Volume], leg: Leg) -> Volume:
    if leg == "largest":
        return limbs[0]
    if len(limbs) == 1:
        raise MarpipeError(f"The {leg} leg was asked for, but the CT shows only one whole limb. Leave `leg` out.")
    right, left = sorted(limbs[:2], key=lambda limb: limb.grid.center_mm[2])
    return left if leg == "left" else right


@stage
def load_knee(
    *,
    ct: PathOrText | None = None,
    seed: Seed = 0,
    spacing_mm: PositiveFloat = 0.5,
    joint_slice: NonNegativeInt | None = None,
    leg: Leg = "largest",
) -> Volume:
    """A knee at the isocentre: a CT after `prepare_limb`, or `knee_phantom` where no CT is given.

    ct: a NIfTI, NRRD or MetaImage file, or a DICOM folder.
    seed: which phantom.
    spacing_mm: the voxel size.
    joint_slice: the CT's slice to centre; by default the joint is found.
    leg: which leg of the CT.
    """
    if ct is None:
        return knee_phantom(seed=seed, spacing_mm=spacing_mm)
    return prepare_limb(read_volume(ct), spacing_mm=spacing_mm, joint_slice=joint_slice, leg=leg)
