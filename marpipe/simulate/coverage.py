"""Implants whose trace covers a chosen share of the detector."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from marpipe.core.data import Volume
from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.core.stage import Seed, stage
from marpipe.physics.materials import Material
from marpipe.simulate.implants import Implants
from marpipe.simulate.placement import place_implants
from marpipe.simulate.scan import metal_trace

Share = Annotated[float, Field(ge=0, le=1)]

_DRAWS = 30
_MOST_EXTRA = 14
_PREVIEW_VIEWS = 10


@stage
def place_implants_covering(
    volume: Volume,
    geometry: Geometry,
    *,
    coverage: tuple[Share, Share] = (0.08, 0.12),
    material: Literal["mixed"] | Material = "mixed",
    seed: Seed = 0,
) -> Implants:
    """Place implants whose true trace, averaged over the views, covers a chosen share of the detector.

    It draws the usual sets of `place_implants`, and adds screws and plates if those keep falling short.
    `coverage` is the lowest and the highest share. `material` is as in `place_implants`.
    """
    low, high = coverage
    if low >= high:
        raise MarpipeError(f"coverage is (lowest, highest), such as (0.08, 0.12), not {coverage}.")
    preview = geometry.select(slice(None, None, max(1, geometry.views // _PREVIEW_VIEWS)))
    shares, extra = [], 0
    for draw in np.random.default_rng(seed).integers(2**63, size=_DRAWS):
        screws, plates = (2 + extra, 1 + extra // 5) if extra > 2 else (None, None)
        implants = place_implants(volume, seed=draw, screws=screws, plates=plates, material=material)
        shares.append(_share(implants, preview))
        if low <= shares[-1] <= high and low <= _share(implants, geometry) <= high:
            return implants
        extra = int(np.clip(extra + np.sign((low + high) / 2 - shares[-1]), 0, _MOST_EXTRA))
    raise MarpipeError(
        f"None of {_DRAWS} sets of implants covers {low:.1%} to {high:.1%} of this detector: they cover "
        f"{min(shares):.1%} to {max(shares):.1%}. Change coverage, or choose the counts with place_implants."
    )


def _share(implants: Implants, geometry: Geometry) -> float:
    mask = metal_trace(implants, geometry).mask
    return int(mask.count_nonzero()) / mask.numel()
