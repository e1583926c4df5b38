"""Finding the knee joint along a leg.

The joint space is a thin, wide sheet of soft tissue with bone just below and just above it. It is sought in each
column of voxels on its own, so a joint that lies askew to the slices is found too.
"""

import numpy as np

from marpipe.core.data import Volume
from marpipe.simulate.tissue import BONE_HU

_BLUR_MM = 1.5
_GAP_MM = 10  # how far from a point in the joint space the bone on either side may be
_SHEET_MM2 = 300  # the least area of joint space
_KNEE_MM2 = 1200  # the least cross-section of bone at the condyles or the plateau


def find_joint_slice(limb: Volume) -> int | None:
    """The slice between femur and tibia in an isolated leg, or None where it shows no knee."""
    from scipy import ndimage

    step_mm, *pixel_mm = limb.spacing_mm
    hu = ndimage.gaussian_filter(limb.numpy(), (0, *np.divide(_BLUR_MM, pixel_mm)))
    area_mm2 = (hu > BONE_HU).sum(axis=(1, 2)) * np.prod(pixel_mm)
    z_mm = step_mm * np.arange(len(hu))

    def near(index: int, low_mm: float, high_mm: float) -> np.ndarray:
        return area_mm2[(z_mm >= z_mm[index] + low_mm) & (z_mm <= z_mm[index] + high_mm)]

    def is_knee(index: int) -> bool:
        """Bone is wide here, and narrows to shafts wherever the CT reaches that far."""
        widest_mm2 = near(index, -25, 25).max()
        shafts = near(index, -160, -90), near(index, 90, 160)
        return widest_mm2 > _KNEE_MM2 and all(np.median(shaft) < 0.6 * widest_mm2 for shaft in shafts if shaft.size)

    # A closing along z fills thin gaps. Fatty marrow is darker than cartilage, and is left out.
    closed = ndimage.grey_closing(hu, (2 * round(_GAP_MM / 2 / step_mm) + 3, 1, 1), mode="nearest")
    gaps = ((closed - hu - 50) / 100).clip(0, 1) * ((closed > BONE_HU + 50) & (hu > 0) & (hu < 250))
    sheet_mm2 = np.prod(pixel_mm) * gaps.sum(axis=(1, 2))
    sheet_mm2 = ndimage.gaussian_filter1d(sheet_mm2, 3 / step_mm, mode="constant")
    peaks = np.flatnonzero((sheet_mm2 == ndimage.maximum_filter1d(sheet_mm2, 3)) & (sheet_mm2 > _SHEET_MM2))
    # A CT that stops in the joint space shows no gap, only bone that ends abruptly.
    ends = [k for k in (0, len(hu) - 1) if area_mm2[k] < 0.6 * near(k, -10, 10).max()]
    return next(filter(is_knee, [*peaks[np.argsort(-sheet_mm2[peaks])].tolist(), *ends]), None)
