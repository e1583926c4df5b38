"""Finding the knee joint along a leg.

Slice by slice, bone swells from the shafts towards the knee, and then drops sharply in the joint space.
"""

import numpy as np

from marpipe.core.data import Volume

_BONE_HU = 150
_BLUR_MM = 1.5
_KNEE_MM2 = 1500  # the least cross-section of bone at the condyles or the plateau
_DIP = 0.8  # the joint space holds at most this part of the bone on either side of it


def find_joint_slice(limb: Volume) -> int | None:
    """The slice between femur and tibia in an isolated leg, or None where it shows no knee."""
    from scipy import ndimage

    step_mm, *pixel_mm = limb.spacing_mm
    hu = ndimage.gaussian_filter(limb.numpy(), (0, *np.divide(_BLUR_MM, pixel_mm)))
    area_mm2 = (hu > _BONE_HU).sum(axis=(1, 2)) * np.prod(pixel_mm)
    # Dense bone lines the joint. The upper limit keeps the shafts' cortex from outweighing it.
    mineral = (hu.clip(100, 500) - 100).sum(axis=(1, 2))
    z_mm = step_mm * np.arange(len(hu))

    def near(index: int, low_mm: float, high_mm: float) -> np.ndarray:
        return (z_mm >= z_mm[index] + low_mm) & (z_mm <= z_mm[index] + high_mm)

    def is_knee(index: int) -> bool:
        widest_mm2 = area_mm2[near(index, -25, 25)].max()
        shafts = near(index, -160, -90), near(index, 90, 160)
        return widest_mm2 > _KNEE_MM2 and all(np.median(area_mm2[s]) < 0.6 * widest_mm2 for s in shafts if s.any())

    # The plateau lies just under the joint space, and the thickest part of the condyles further above it.
    rims = np.array([min(mineral[near(k, -15, 0)].max(), mineral[near(k, 0, 25)].max()) for k in range(len(hu))])
    dips = [int(k) for k in np.argsort(mineral - rims) if mineral[k] < _DIP * rims[k]]
    # A CT that stops in the joint space shows one rim only, so that drop must be steeper.
    ends = [k for k in (0, len(hu) - 1) if mineral[k] < _DIP**2 * mineral[near(k, -10, 10)].max()]
    return next(filter(is_knee, dips + ends), None)
