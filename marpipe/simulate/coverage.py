"""Implants whose trace covers a chosen share of the detector."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from marpipe.core.data import Volume
from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.core.stage import Seed, stage
from marpipe.simulate.implants import Implants
from marpipe.simulate.materials import Metal
from marpipe.simulate.placement import place_implants
from marpipe.simulate.scan import metal_trace

Share = Annotated[float, Field(ge=0, le=1)]

_DRAWS = 60
_PREVIEW_VIEWS = 10


@stage
def place_implants_covering(
    volume: Volume,
    geometry: Geometry,
    *,
    coverage: tuple[Share, Share] = (0.08, 0.12),
    material: Literal["mixed", Metal] = "mixed",
    seed: Seed = 0,
) -> Implants:
    """Draw `place_implants`' usual sets until the true trace, averaged over the views, covers enough of the detector.

    `coverage` is the lowest and the highest share. `material` is as in `place_implants`.
    """
    low, high = coverage
    if low >= high:
        raise MarpipeError(f"coverage is (lowest, highest), such as (0.08, 0.12), not {coverage}.")
    preview = geometry.select(slice(None, None, max(1, geometry.views // _PREVIEW_VIEWS)))
    shares = []
    for draw in np.random.default_rng(seed).integers(2**63, size=_DRAWS):
        implants = place_implants(volume, seed=draw, material=material)
        shares.append(_share(implants, preview))
        if low <= shares[-1] <= high and low <= _share(implants, geometry) <= high:
            return implants
    raise MarpipeError(
        f"None of {_DRAWS} sets of implants covers {low:.1%} to {high:.1%} of this detector: they cover "
        f"{min(shares):.1%} to {max(shares):.1%}. Change coverage, or choose the counts with place_implants."
    )


def _share(implants: Implants, geometry: Geometry) -> float:
    mask = metal_trace(implants, geometry).mask
    return int(mask.count_nonzero()) / mask.numel()
