"""What the networks of `correct` learn from: the very inputs that the chain would give them on a simulated scan."""

import numpy as np
import torch
from torch import Tensor

from marpipe.core.data import Volume
from marpipe.core.grid import Grid
from marpipe.correction.tissue import gather_evidence
from marpipe.filters.morphology import dilate
from marpipe.metal.fit import FittedMetal
from marpipe.metal.volume import cut_box, shape_features
from marpipe.models.model import Batch
from marpipe.models.shape import CONTACT_VOXELS
from marpipe.simulate.implants import implant_mask
from marpipe.simulate.scan import Simulation
from marpipe.training.windows import cut_windows

_BOXES, _WINDOWS = 28, 200  # of one scan


def found_trace(simulation: Simulation, rng: np.random.Generator) -> Tensor | None:
    """The true trace, or one that is too wide or too narrow, as a user's may be. None if it is of no usual size."""
    mask, choice = simulation.trace.mask, rng.random()
    if choice < 0.15:
        mask = dilate(mask, 1, axes=(1, 2))
    elif choice < 0.35:
        mask = mask & (simulation.scan.values - simulation.clean.values > 0.08)
    return mask if 0.003 < mask.float().mean() < 0.4 and not mask.all(dim=(1, 2)).any() else None


def shape_boxes(simulation: Simulation, metal: FittedMetal, side: int, rng: np.random.Generator) -> Batch:
    """Boxes of the fit with the true metal. Thin parts are drawn more often, to weigh as much as bulky ones."""
    features, voxels = shape_features(metal), metal.voxels
    odds = (1 / (features[2] + 0.03)).double().numpy(force=True)
    boxes = []
    for place in rng.choice(len(voxels), _BOXES, p=odds / odds.sum()):
        low = (voxels.indices[:, place, None] - side // 2) // 2 * 2
        center_mm = voxels.grid.first_voxel_mm + (low[:, 0].numpy(force=True) + (side - 1) / 2) * voxels.voxel_mm
        grid = Grid((side,) * 3, voxels.voxel_mm, center_mm)
        like = Volume(features.new_zeros(grid.shape), grid.spacing_mm, center_mm=grid.center_mm)
        share = implant_mask(simulation.implants, like).hu
        boxes.append(torch.cat([cut_box(features, voxels.indices, low, list(grid.shape)), share[None]]).half())
    batch = dict(zip(("per_mm", "blindness", "bulk", "share"), torch.stack(boxes, dim=1), strict=True))
    return batch | {"contact": dilate(batch["share"] > 0.05, CONTACT_VOXELS, axes=(1, 2, 3))}


def evidence_windows(
    simulation: Simulation, mask: Tensor, metal: FittedMetal, side: int, rng: np.random.Generator
) -> Batch:
    """Windows of the refiner's inputs, with what the inpainting lacks of the twin."""
    evidence = gather_evidence(simulation.scan, mask, metal)
    stacks = evidence._asdict() | {"error": simulation.twin.values - evidence.inpainted}
    return cut_windows(stacks, mask, side, rng, most=_WINDOWS)


def trace_windows(simulation: Simulation, side: int, rng: np.random.Generator) -> list[Batch]:
    """Windows with the true trace: round the metal, anywhere in the body, and in the twin."""
    mask, body = simulation.trace.mask, simulation.twin.values > 0.1
    labelled = {"measured": simulation.scan.values, "mask": mask}
    healthy = {"measured": simulation.twin.values, "mask": torch.zeros_like(mask)}
    return [
        cut_windows(labelled, mask, side, rng, most=30),
        cut_windows(labelled, body, side, rng, most=8),
        cut_windows(healthy, body, side, rng, most=8),
    ]
