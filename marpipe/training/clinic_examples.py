"""What the networks of `correct_volume` learn from."""

from pathlib import Path

import numpy as np
import torch

from marpipe.correction.ct_scanner import VirtualScanner
from marpipe.correction.ct_tissue import first_guess, gather_slice_evidence
from marpipe.filters.morphology import dilate
from marpipe.models.ct import METAL_SHARE
from marpipe.models.model import Batch
from marpipe.simulate.clinical import SimulatedCt
from marpipe.training.windows import cut_windows

_WINDOWS = 8  # of one CT


def prior_windows(simulated: SimulatedCt, side: int, rng: np.random.Generator) -> list[Batch]:
    """Windows round the metal, round the brightest tissue beside it, and round the same in the twin."""
    ct, twin, metal = simulated.ct.hu, simulated.twin.hu, simulated.metal.hu > METAL_SHARE
    brightest = twin >= 0.7 * twin.amax((1, 2), keepdim=True)
    streaked = {"ct": ct.half(), "twin": twin.half(), "metal": metal}
    healthy = streaked | {"ct": twin.half(), "metal": torch.zeros_like(metal)}
    held = metal.flatten(1).any(dim=1)
    return [
        cut_windows({name: stack[held] for name, stack in streaked.items()}, metal[held], side, rng, most=_WINDOWS),
        cut_windows(streaked, brightest, side, rng, most=2),
        cut_windows(healthy, brightest, side, rng, most=2),
    ]


def refiner_windows(simulated: SimulatedCt, side: int, rng: np.random.Generator, prior: Path | None = None) -> Batch:
    """Windows of the refiner's inputs, mostly near the metal. Some masks come from a threshold, as a user's may."""
    ct, metal = simulated.ct.hu, simulated.metal.hu > METAL_SHARE
    log_odds, guess = first_guess(ct, prior)
    mask = log_odds > 0 if rng.random() < 0.9 else (ct > 2500) & dilate(metal, 3, axes=(1, 2))
    if not (held := mask.flatten(1).any(dim=1)).any():
        return {}
    evidence = gather_slice_evidence(ct[held], mask[held], guess[held], VirtualScanner(ct))
    stacks = evidence._asdict() | {"twin": simulated.twin.hu[held], "metal": metal[held]}
    stacks = {name: stack.half() if stack.is_floating_point() else stack for name, stack in stacks.items()}
    near, anywhere = mask[held], stacks["twin"] > -500
    parts = cut_windows(stacks, near, side, rng, most=_WINDOWS), cut_windows(stacks, anywhere, side, rng, most=4)
    return {name: torch.cat([part[name] for part in parts]) for name in stacks}
