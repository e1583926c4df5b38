"""Stages that score projections and volumes against the truth."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from pydantic import PositiveFloat
from torch import Tensor

from marpipe.core.data import Projections, Trace, Volume, require_same_geometry
from marpipe.core.device import compute_device
from marpipe.core.grid import require_same_grid
from marpipe.core.stage import stage
from marpipe.evaluate import metrics
from marpipe.evaluate.regions import Regions
from marpipe.filters.morphology import bounding_box
from marpipe.simulate.tissue import BONE_HU

UNCLIPPED = "unclipped"


@dataclass(frozen=True)
class Score:
    """One figure. `data_range` is the range that it assumes, if any; `weight` is its share in a mean over cases."""

    region: str
    metric: str
    value: float
    unit: str
    data_range: str = ""
    weight: float = 1.0

    def __repr__(self) -> str:
        return f"Score({self.metric} in {self.region}: {self.value:.4g}{'' if self.unit == '1' else ' ' + self.unit})"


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
    counted = None if within is None else within.mask.to(device)
    mask = trace.mask.to(device) if counted is None else trace.mask.to(device) & counted
    views = mask.view(torch.uint8).amax((1, 2)).bool()  # far faster than `any` on a CPU
    if not (count := int(views.sum())):
        return []
    values, truth = filled.values.to(device), reference.values.to(device)
    mae = float(metrics.mae_per_view(values, truth, mask)[views].mean())
    psnr = float(metrics.psnr_per_view(values, truth, counted)[views].mean())
    scores = [
        Score(region, "mae", mae, "line integral", UNCLIPPED, weight=count),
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
    volume: Volume,
    reference: Volume,
    regions: Regions | None = None,
    restored: Volume | None = None,
    *,
    ssim_range_hu: PositiveFloat = 2000.0,
    psnr_range_hu: PositiveFloat = 2000.0,
    metal_above_hu: PositiveFloat = 3000.0,
) -> list[Score]:
    """RMSE, SSIM, PSNR, MAE, streaks, noise, edge sharpness and bone Dice, in the regions of `scoring_regions`.

    With `restored`, the volume with its metal put back, metal Dice too. Without `regions`, only the first four, of the
    whole volume. An empty region has no scores.

    ssim_range_hu: the data range in SSIM's constants.
    psnr_range_hu: the peak in PSNR.
    metal_above_hu: what counts as metal in `restored`.
    """
    require_same_grid(volume.grid, *(other.grid for other in (reference, regions, restored) if other is not None))
    device = compute_device(volume.hu)
    values, truth = volume.hu.to(device), reference.hu.to(device)
    if regions is None:
        masks = {"volume": torch.ones_like(values, dtype=torch.bool)}
        return list(_errors(values, truth, masks, ssim_range_hu, psnr_range_hu))
    box = bounding_box(regions.limb, metrics.SSIM_WINDOW // 2)
    masks = {"limb": regions.limb[box].to(device), "near_metal": regions.near_metal[box].to(device)}
    # SSIM's window would otherwise reach into the metal that is left out.
    inside = torch.where(regions.metal[box].to(device), truth[box], values[box])
    return [
        *_errors(inside, truth[box], masks, ssim_range_hu, psnr_range_hu),
        *_texture(inside, truth[box], regions.soft_tissue[box].to(device)),
        *_sharpness(values, truth, regions),
        *_bone_dice(inside, truth[box], masks),
        *_metal_dice(restored, regions, metal_above_hu),
    ]


@stage
def score_trace(trace: Trace, reference: Trace) -> list[Score]:
    """The share of the true trace that `trace` holds (`recall`), and their Dice overlap. No metal gives no scores."""
    require_same_geometry(trace, reference)
    device = compute_device(trace.mask)
    found, true = trace.mask.to(device), reference.mask.to(device)
    if not true.any():
        return []
    return [
        Score("trace", "recall", 100 * int((found & true).count_nonzero()) / int(true.count_nonzero()), "%"),
        Score("trace", "dice", metrics.dice(found, true), "1"),
    ]


def _errors(
    values: Tensor, truth: Tensor, masks: dict[str, Tensor], ssim_range_hu: float, psnr_range_hu: float
) -> Iterator[Score]:
    similarity, distance = metrics.ssim_map(values, truth, ssim_range_hu), (values - truth).abs_()
    for region, mask in masks.items():
        if mask.any():
            rmse = metrics.rmse(values, truth, mask)
            psnr = 20 * math.log10(psnr_range_hu / rmse) if rmse else math.inf
            yield Score(region, "rmse", rmse, "HU", UNCLIPPED)
            yield Score(region, "ssim", metrics.mean_inside(similarity, mask), "1", f"{ssim_range_hu:g} HU")
            yield Score(region, "volume_psnr", psnr, "dB", f"{psnr_range_hu:g} HU")
            yield Score(region, "volume_mae", metrics.mean_inside(distance, mask), "HU", UNCLIPPED)


def _texture(values: Tensor, truth: Tensor, mask: Tensor) -> Iterator[Score]:
    if mask.any():
        yield Score("soft_tissue", "streak", metrics.streak_amplitude((values - truth)[mask]), "HU", UNCLIPPED)
        noise, true_noise = metrics.noise(values, mask), metrics.noise(truth, mask)
        yield Score("soft_tissue", "noise", noise, "HU", UNCLIPPED)
        if true_noise > 0:
            yield Score("soft_tissue", "noise_ratio", noise / true_noise, "1", UNCLIPPED)


def _sharpness(values: Tensor, truth: Tensor, regions: Regions) -> Iterator[Score]:
    edges = regions.bone_edges.to(values.device), regions.edge_normals.to(values.device), regions.grid.spacing_mm
    if len(regions.bone_edges):
        ratio = metrics.edge_slope(values, *edges) / metrics.edge_slope(truth, *edges)
        yield Score("bone_edges", "sharpness", ratio, "1", UNCLIPPED)


def _bone_dice(values: Tensor, truth: Tensor, masks: dict[str, Tensor]) -> Iterator[Score]:
    found, true = values > BONE_HU, truth > BONE_HU
    for region, mask in masks.items():
        if (true & mask).any():
            yield Score(region, "bone_dice", metrics.dice(found & mask, true & mask), "1", f"above {BONE_HU:g} HU")


def _metal_dice(restored: Volume | None, regions: Regions, above_hu: float) -> Iterator[Score]:
    if restored is not None and regions.solid_metal.any():
        found = (restored.hu > above_hu).to(regions.solid_metal.device) & regions.field_of_view
        yield Score(
            "field_of_view", "metal_dice", metrics.dice(found, regions.solid_metal), "1", f"above {above_hu:g} HU"
        )
