"""From a clinical CT to one limb at the isocentre."""

from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from marpipe.core.data import AIR_HU, Volume
from marpipe.core.errors import MarpipeError
from marpipe.core.stage import Seed, stage
from marpipe.io.volumes import read_volume
from marpipe.simulate.limb_joint import find_joint_slice
from marpipe.simulate.limb_masks import SKIN_HU, limb_masks
from marpipe.simulate.pose import covering_grid, resample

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

    Past the CT's cut ends its last slices continue, and `real_z_mm` says which span is real.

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
    if joint_slice is not None:
        joint_mm = volume.grid.axes_mm()[0][joint_slice]
    else:
        found = find_joint_slice(limb)
        joint_mm = limb.grid.center_mm[0] if found is None else z[found]

    kept = limb.numpy()[np.abs(z - joint_mm) <= length_mm / 2 + limb.spacing_mm[0]]
    tissue = (kept > SKIN_HU).sum(axis=0)
    if not tissue.any():
        raise MarpipeError(f"The limb does not reach slice {joint_slice}. Choose another joint_slice, or leave it out.")
    middle_y, middle_x = np.average(y, weights=tissue.sum(axis=1)), np.average(x, weights=tissue.sum(axis=0))
    rows, columns = np.nonzero((kept > AIR_HU).any(axis=0))
    margin_mm = 2 * max(*limb.spacing_mm[1:], spacing_mm)  # the reach of the cubic kernel
    depth_mm, width_mm = (2 * (np.abs(at).max() + margin_mm) for at in (y[rows] - middle_y, x[columns] - middle_x))
    affine = np.eye(4)
    affine[:3, 3] = -middle_x, -middle_y, -joint_mm
    return resample(limb, covering_grid((length_mm, depth_mm, width_mm), spacing_mm), affine)


def split_limbs(volume: Volume) -> list[Volume]:
    """Each substantial limb alone in air, largest first: cropped, but in its own voxels and its own place."""
    from scipy import ndimage

    hu = volume.numpy()
    if hu.min() > SKIN_HU:
        raise MarpipeError(
            f"The volume shows no air: its lowest value is {hu.min():.4g}, and air is -1000 HU. "
            "Give a CT in Hounsfield units that includes the limb's skin."
        )
    limbs = []
    for mask in limb_masks(hu, volume.spacing_mm):
        (box,) = ndimage.find_objects(mask.view(np.uint8))
        center_mm = [axis[span].mean() for axis, span in zip(volume.grid.axes_mm(), box, strict=True)]
        alone = np.where(mask[box], np.maximum(hu[box], AIR_HU), AIR_HU)
        limbs.append(
            Volume(
                alone, volume.spacing_mm, center_mm=center_mm, to_patient=volume.to_patient, real_z_mm=volume.real_z_mm
            )
        )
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
    ct: Path | None = None,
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
        from marpipe.simulate.phantom import knee_phantom

        return knee_phantom(seed=seed, spacing_mm=spacing_mm)
    return prepare_limb(read_volume(ct), spacing_mm=spacing_mm, joint_slice=joint_slice, leg=leg)
