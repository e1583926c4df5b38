"""Between a user's arrays and marpipe's tensors, without a copy where none is needed."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from marpipe.core.errors import MarpipeError
from marpipe.core.transfer import move


def as_numpy(tensor: torch.Tensor) -> np.ndarray:
    return move(tensor, torch.device("cpu")).numpy(force=True)


def as_tensor(values: ArrayLike | torch.Tensor, what: str) -> torch.Tensor:
    if isinstance(values, torch.Tensor):
        return values
    try:
        if (array := np.asarray(values)).dtype == bool:
            array = array.view(np.uint8) != 0  # Pillow's masks hold 255 for True, and torch relies on 1
        # torch shares memory with native, contiguous, writeable arrays only; anything else is copied.
        return torch.from_numpy(np.require(array, bool if array.dtype == bool else np.float32, ["C", "W"]))
    except (TypeError, ValueError):
        raise MarpipeError(f"{what} must be an array of numbers, not {type(values).__name__}.") from None


def as_finite_tensor(values: ArrayLike | torch.Tensor, what: str) -> torch.Tensor:
    tensor = as_tensor(values, what).float()
    if not tensor.detach().sum().isfinite():  # one pass, and no mask as large as the data
        count = int((~tensor.isfinite()).sum())
        raise MarpipeError(f"{what} holds {count} NaN or infinite value(s). Replace them with finite ones first.")
    return tensor
