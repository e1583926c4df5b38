"""Stages that score projections and volumes against the truth."""

from dataclasses import dataclass

import torch
from pydantic import PositiveFloat

from marpipe.core.data import Projections, Trace, Volume, require_same_geometry
from marpipe.core.device import compute_device
from marpipe.core.stage import stage
from marpipe.evaluate import metrics
from marpipe.evaluate.regions import Regions, require_same_grid
from marpipe.segment.morphology import bounding_box


@dataclass(frozen=True)
class Score:
    """One figure. `data_range` is the range that it assumes, if any; `weight` is its share in a mean over cases."""

    region: str
    metric: str
    value: float
    unit: str
    data_range: str = ""
    weight: float = 1.0


@stage
def score_projections(
    filled: Projections,
    reference: Projections,
    trace: Trace,
    baseline: Projections | None = None,
    within: Trace | None = None,
    *,
    region: str = "trace",
) -> list[Score]:
    """MAE inside the trace and PSNR of the whole view, each a mean over the views that hold some trace.

    With `baseline`, usually the linear fill, `mae_ratio` is the mean MAE over the baseline's on the same views. With
    `within`, only those pixels count. An empty trace gives no scores.

    region: the name under which the scores are recorded.
    """
    for other in (reference, trace, baseline, within):
        if other is not None:
            require_same_geometry(filled, other)
    device = compute_device(filled.values)
    counted = torch.ones(filled.shape, dtype=torch.bool, device=device) if within is None else within.mask.to(device)
    mask = trace.mask.to(device) & counted
    views = mask.any((1, 2))
    if not (count := int(views.sum())):
        return []
    values, truth = filled.values.to(device), reference.values.to(device)
    mae = float(metrics.mae_per_view(values, truth, mask)[views].mean())
    psnr = float(metrics.psnr_per_view(values, truth, counted)[views].mean())
    scores = [
        Score(region, "mae", mae, "line integral", weight=count),
        Score(region, "psnr", psnr, "dB", "maximum - minimum of each true view", weight=count),
        Score(region, "views", count, "views"),
        Score(region, "coverage", 100 * int(trace.mask.count_nonzero()) / mask.numel(), "%", weight=len(views)),
    ]
    if baseline is not None:
        baseline_mae = float(metrics.mae_per_view(baseline.values.to(device), truth, mask)[views].mean())
        if baseline_mae > 0:
            # With this weight, the mean of the cases' ratios is the ratio of their mean errors.
            scores.append(Score(region, "mae_ratio", mae / baseline_mae, "1", weight=count * baseline_mae))
    return scores


@stage
def score_volume(
    volume: Volume, reference: Volume, regions: Regions | None = None, *, ssim_range_hu: PositiveFloat = 2000.0
) -> list[Score]:
    """RMSE and SSIM in the regions `limb` and `near_metal` of `scoring_regions`, or else in the whole volume.

    ssim_range_hu: the data range in SSIM's constants.
    """
    require_same_grid(volume.grid, reference.grid)
    device = compute_device(volume.hu)
    values, truth = volume.hu.to(device), reference.hu.to(device)
    if regions is None:
        masks = {"volume": torch.ones_like(values, dtype=torch.bool)}
    else:
        require_same_grid(volume.grid, regions.grid)
        box = bounding_box(regions.limb, metrics.SSIM_WINDOW // 2)
        masks = {"limb": regions.limb[box].to(device), "near_metal": regions.near_metal[box].to(device)}
        # SSIM's window would otherwise reach into the metal that is left out.
        values, truth = torch.where(regions.metal.to(device), truth, values)[box], truth[box]
    similarity = metrics.ssim_map(values, truth, ssim_range_hu)
    return [
        score
        for region, mask in masks.items()
        if mask.any()
        for score in (
            Score(region, "rmse", metrics.rmse(values, truth, mask), "HU"),
            Score(region, "ssim", float(similarity[mask].mean()), "1", f"{ssim_range_hu:g} HU"),
        )
    ]


@stage
def score_trace(trace: Trace, reference: Trace) -> list[Score]:
    """The share of the true trace that `trace` holds (`recall`), and their Dice overlap. No metal gives no scores."""
    require_same_geometry(trace, reference)
    device = compute_device(trace.mask)
    found, true = trace.mask.to(device), reference.mask.to(device)
    found_pixels, true_pixels, both = (int(mask.count_nonzero()) for mask in (found, true, found & true))
    if not true_pixels:
        return []
    return [
        Score("trace", "recall", 100 * both / true_pixels, "%"),
        Score("trace", "dice", 2 * both / (found_pixels + true_pixels), "1"),
    ]
