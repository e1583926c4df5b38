"""The error measures, on tensors of any device."""

import torch

SSIM_WINDOW = 7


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
    mean, reference_mean = _local_mean(values), _local_mean(reference)
    product, squares = mean * reference_mean, mean.square() + reference_mean.square()
    covariance = unbiased * (_local_mean(values * reference) - product)
    variances = unbiased * (_local_mean(values.square() + reference.square()) - squares)
    c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    return (2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))


def _local_mean(values: torch.Tensor) -> torch.Tensor:
    reach = SSIM_WINDOW // 2
    for axis, length in enumerate(values.shape):
        index = torch.arange(-reach, length + reach, device=values.device) % (2 * length)
        mirrored = values.index_select(axis, torch.minimum(index, 2 * length - 1 - index))
        values = mirrored.narrow(axis, 0, length).clone()
        for shift in range(1, SSIM_WINDOW):
            values += mirrored.narrow(axis, shift, length)
    return values / SSIM_WINDOW**values.ndim
