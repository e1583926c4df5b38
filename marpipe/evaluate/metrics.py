"""The error measures, on tensors of any device."""

import torch

from marpipe.core.grid import Triple

SSIM_WINDOW = 7
STREAK_TAIL = 0.05


def mae_per_view(values: torch.Tensor, reference: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The mean absolute error inside the mask."""
    return ((values - reference).abs() * mask).sum((1, 2)) / mask.sum((1, 2))


def psnr_per_view(values: torch.Tensor, reference: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """10 log10(range^2 / mean squared error inside the mask) in dB, with the range of that view of the reference."""
    squared_error = ((values - reference).square() * mask).sum((1, 2)) / mask.sum((1, 2))
    data_range = reference.amax((1, 2)) - reference.amin((1, 2))
    return 10 * torch.log10(data_range.square() / squared_error)


def rmse(values: torch.Tensor, reference: torch.Tensor, mask: torch.Tensor) -> float:
    """The root of the mean squared error inside the mask."""
    return float((values - reference)[mask].square().mean().sqrt())


def ssim_map(values: torch.Tensor, reference: torch.Tensor, data_range: float) -> torch.Tensor:
    """The structural similarity round each element, with scikit-image's default window, constants and border."""
    samples = SSIM_WINDOW**values.ndim
    unbiased = samples / (samples - 1)
    mean, reference_mean = local_mean(values), local_mean(reference)
    product, squares = mean * reference_mean, mean.square() + reference_mean.square()
    covariance = unbiased * (local_mean(values * reference) - product)
    variances = unbiased * (local_mean(values.square() + reference.square()) - squares)
    c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    return (2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))


def streak_amplitude(errors: torch.Tensor) -> float:
    """The mean of the highest 5% of the errors minus the mean of the lowest 5%."""
    count = max(1, round(STREAK_TAIL * len(errors)))
    highest, lowest = (errors.topk(count, largest=largest, sorted=False).values for largest in (True, False))
    return float(highest.mean() - lowest.mean())


def noise(values: torch.Tensor, mask: torch.Tensor) -> float:
    """The spread of the voxels round their 3 x 3 x 3 means, scaled so that white noise gives its standard deviation."""
    return rmse(values, local_mean(values, 3), mask) * (27 / 26) ** 0.5


def edge_slope(values: torch.Tensor, voxels: torch.Tensor, normals: torch.Tensor, spacing_mm: Triple) -> float:
    """The mean slope per mm along the normals. Unlike the gradient's length, it does not grow with streaks or noise."""
    return float((gradient_at(values, voxels, spacing_mm) * normals).sum(1).mean())


def dice(first: torch.Tensor, second: torch.Tensor) -> float:
    """Twice the overlap of two masks over the sum of their sizes."""
    return float(2 * (first & second).count_nonzero() / (first.count_nonzero() + second.count_nonzero()))


def gradient_at(values: torch.Tensor, voxels: torch.Tensor, spacing_mm: Triple) -> torch.Tensor:
    """Central differences per mm, one row for each row (z, y, x) of `voxels`, which lie inside the border."""
    steps = torch.eye(3, dtype=voxels.dtype, device=voxels.device)
    ahead, behind = (values[(voxels[:, None] + sign * steps).unbind(-1)] for sign in (1, -1))
    return (ahead - behind) / (2 * values.new_tensor(spacing_mm))


def local_mean(values: torch.Tensor, window: int = SSIM_WINDOW) -> torch.Tensor:
    """The mean over a box of that odd width round each element. The border is mirrored."""
    reach = window // 2
    for axis, length in enumerate(values.shape):
        index = torch.arange(-reach, length + reach, device=values.device) % (2 * length)
        mirrored = values.index_select(axis, torch.minimum(index, 2 * length - 1 - index))
        values = mirrored.narrow(axis, 0, length).clone()
        for shift in range(1, window):
            values += mirrored.narrow(axis, shift, length)
    return values / window**values.ndim
