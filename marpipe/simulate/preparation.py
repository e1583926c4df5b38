"""The steps that ready any CT for a simulated scan."""

import numpy as np

from marpipe.core.data import AIR_HU, Volume
from marpipe.core.errors import MarpipeError
from marpipe.core.grid import Triple
from marpipe.core.progress import announce
from marpipe.simulate.limb_masks import SKIN_HU

_FADE_MM = 12
_FADE_BLUR_MM = 3
_METAL_HU = 3000  # above any bone, and below the 3071 at which many CTs are clipped


def require_air(hu: np.ndarray) -> None:
    if hu.min() > SKIN_HU:
        raise MarpipeError(
            f"The volume shows no air: its lowest value is {hu.min():.4g}, and air is -1000 HU. "
            "Give a CT in Hounsfield units that includes the skin."
        )


def warn_of_metal(hu: np.ndarray, spacing_mm: Triple, name: str) -> None:
    if metal_mm3 := np.count_nonzero(hu > _METAL_HU) * np.prod(spacing_mm):
        announce(
            f"Warning: {metal_mm3:.0f} mm³ of this {name} exceed {_METAL_HU} HU, so it seems to hold metal. A "
            "simulated scan takes that and its streaks for anatomy. To correct such a CT, use "
            "`marpipe correct --volume`."
        )


def alone_in_air(volume: Volume, mask: np.ndarray) -> Volume:
    """What the mask holds: cropped in the plane, in its own voxels and place."""
    from scipy import ndimage

    (outline,) = ndimage.find_objects(mask.any(axis=0).view(np.uint8))
    box = (slice(None), *outline)  # every slice stays, so that only the CT's own ends are ever extended
    return Volume(
        np.where(mask[box], np.maximum(volume.numpy()[box], AIR_HU), AIR_HU),
        volume.spacing_mm,
        center_mm=volume.grid.cropped(box).center_mm,
        to_patient=volume.to_patient,
        real_z_mm=volume.real_z_mm,
    )


def faded_out(body: Volume) -> Volume:
    """The body with slices added at both ends, over which its detail fades: continued, it would draw stripes."""
    from scipy import ndimage

    step_mm, *pixel_mm = body.spacing_mm
    count = int(np.ceil(_FADE_MM / step_mm))
    fade = np.sin(np.linspace(0, np.pi / 2, count + 1, dtype=np.float32)[1:, None, None]) ** 2
    hu, sigma = body.numpy(), np.divide(_FADE_BLUR_MM, pixel_mm)
    ends = []
    for last in hu[0], hu[-1]:
        under_skin = ndimage.binary_erosion(last > SKIN_HU)  # the outline stays sharp
        weight = ndimage.gaussian_filter(under_skin.astype(np.float32), sigma).clip(min=1e-6)
        ends.append(last + fade * under_skin * (ndimage.gaussian_filter(last * under_skin, sigma) / weight - last))
    return Volume(
        np.concatenate([ends[0][::-1], hu, ends[1]]),
        body.spacing_mm,
        center_mm=body.grid.center_mm,
        to_patient=body.to_patient,
        real_z_mm=body.real_z_mm or body.grid.z_span_mm,
    )
