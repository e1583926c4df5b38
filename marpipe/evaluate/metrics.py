"""The error measures, on tensors of any device."""

from functools import partial

import torch

from marpipe.core.grid import Triple
from marpipe.operators.slabs import by_slabs

SSIM_WINDOW = 7
STREAK_TAIL = 0.05


def mae_per_view(values: torch.Tensor, reference: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The mean absolute error inside the mask."""
    return by_slabs(lambda a, b, inside: _mean_per_view((a - b).abs_(), inside), values, reference, mask)


def psnr_per_view(values: torch.Tensor, reference: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
    """10 log10(range^2 / mean squared error inside the mask) in dB, with the range of that view of the reference."""

    def ratio(values: torch.Tensor, reference: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        data_range = reference.amax((1, 2)) - reference.amin((1, 2))
        return data_range.square() / _mean_per_view((values - reference).square_(), mask)

    return 10 * by_slabs(ratio, values, reference, *([] if mask is None else [mask])).log10()


def _mean_per_view(errors: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    if mask is None:
        return errors.mean((1, 2))
    weights = _as_weights(mask)
    return errors.mul_(weights).sum((1, 2)) / weights.sum((1, 2))


def _as_weights(mask: torch.Tensor) -> torch.Tensor:
    """`mask.float()`, in a sixth of the time on a CPU."""
    return mask.view(torch.uint8).float()


def rmse(values: torch.Tensor, reference: torch.Tensor, mask: torch.Tensor) -> float:
    """The root of the mean squared error inside the mask."""
    return mean_inside(by_slabs(lambda a, b: (a - b).square_(), values, reference), mask) ** 0.5


def mean_inside(values: torch.Tensor, mask: torch.Tensor) -> float:
    """`values[mask].mean()`, without the copy."""
    sums = by_slabs(lambda part, inside: (part * _as_weights(inside)).flatten(1).sum(1), values, mask)
    return float(sums.double().sum() / mask.count_nonzero())


def ssim_map(values: torch.Tensor, reference: torch.Tensor, data_range: float) -> torch.Tensor:
    """The structural similarity round each element, with scikit-image's default window, constants and border."""
    return by_slabs(partial(_ssim, data_range=data_range), values, reference, halo=SSIM_WINDOW // 2)


def _ssim(values: torch.Tensor, reference: torch.Tensor, data_range: float) -> torch.Tensor:
    samples = SSIM_WINDOW**values.ndim
    unbiased = samples / (samples - 1)
    mean, reference_mean = _local_mean(values), _local_mean(reference)
    product, squares = mean * reference_mean, mean.square_().add_(reference_mean.square_())
    covariance = _local_mean(values * reference).sub_(product).mul_(unbiased)
    variances = _local_mean(values.square().add_(reference.square())).sub_(squares).mul_(unbiased)
    c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    return (2 * product + c1).mul_(2 * covariance + c2).div_(squares.add_(c1).mul_(variances.add_(c2)))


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
    return by_slabs(partial(_local_mean, window=window), values, halo=window // 2)


def _local_mean(values: torch.Tensor, window: int = SSIM_WINDOW) -> torch.Tensor:
    reach = window // 2
    for axis, length in enumerate(values.shape):
        index = torch.arange(-reach, length + reach, device=values.device) % (2 * length)
        index = torch.minimum(index, 2 * length - 1 - index)
        before, after = (values.index_select(axis, border) for border in (index[:reach], index[-reach:]))
        mirrored = torch.cat([before, values, after], axis)
        pairs = mirrored.narrow(axis, 1, length + window - 2) + mirrored.narrow(axis, 0, length + window - 2)
        values = mirrored.narrow(axis, window - 1, length) + pairs.narrow(axis, 0, length)
        for shift in range(2, window - 1, 2):
            values += pairs.narrow(axis, shift, length)
    return values.div_(window**values.ndim)
