"""What the networks of `correct` learn from: the very inputs that the chain would give them on a simulated scan."""

import numpy as np
import torch
from torch import Tensor

from marpipe.core.data import Volume
from marpipe.core.grid import Grid
from marpipe.correction.tissue import gather_evidence
from marpipe.filters.morphology import dilate
from marpipe.metal.fit import FittedMetal, fit_metal, with_margin
from marpipe.metal.learned import segment_learned, unveiled
from marpipe.metal.volume import cut_box, shape_features
from marpipe.models.model import Batch
from marpipe.models.shape import CONTACT_VOXELS
from marpipe.simulate.implants import implant_mask
from marpipe.simulate.scan import Simulation
from marpipe.training.windows import cut_windows

_BOXES, _WINDOWS = 12, 120  # of one scan


def traced_and_fitted(simulation: Simulation, rng: np.random.Generator) -> tuple[Tensor, FittedMetal] | None:
    """The segmenter's trace, the true one, or one too wide or too narrow, and its fit. None for an unusual size."""
    mask, choice = simulation.trace.mask, rng.random()
    if not 0.003 < mask.float().mean() < 0.4:
        return None
    if choice < 0.5:
        found = segment_learned(simulation.scan, margin_pixels=0).mask
        mask = found if (found ^ mask).sum() < 0.3 * mask.sum() else mask
    elif choice < 0.6:
        mask = dilate(mask, 1, axes=(1, 2))
    elif choice < 0.7:
        mask = mask & (simulation.scan.values - simulation.clean.values > 0.08)
    if mask.all(dim=(1, 2)).any():
        return None
    metal = fit_metal(simulation.scan, with_margin(mask) if choice < 0.75 else mask)
    return (mask, metal) if len(metal.voxels) else None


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
    labelled = {"measured": unveiled(simulation.scan), "mask": mask}
    healthy = {"measured": unveiled(simulation.twin), "mask": torch.zeros_like(mask)}
    return [
        cut_windows(labelled, mask, side, rng, most=30),
        cut_windows(labelled, body, side, rng, most=8),
        cut_windows(healthy, body, side, rng, most=8),
    ]
