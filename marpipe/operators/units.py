"""Between Hounsfield units and attenuation."""

import numpy as np
import torch


def attenuation(hu: torch.Tensor, water_per_mm: float) -> torch.Tensor:
    """Per mm, and never negative."""
    return (hu + 1000).clamp(min=0) * (water_per_mm / 1000)


def hounsfield(values: np.ndarray | torch.Tensor, water: float) -> np.ndarray | torch.Tensor:
    """From attenuation in the same unit as water's."""
    return values * (1000 / water) - 1000
