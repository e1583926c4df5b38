"""The stages that score the volume that the user gets, with the metal in it."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from marpipe.core.data import Volume
from marpipe.core.device import compute_device
from marpipe.core.grid import Grid, Triple, require_same_grid
from marpipe.core.stage import stage
from marpipe.evaluate import metrics
from marpipe.evaluate.regions import Regions, within_reach
from marpipe.evaluate.scores import Score
from marpipe.filters.blur import smoothed_mm
from marpipe.filters.morphology import bounding_box, erode
from marpipe.simulate.implants import Implants, move, sample
from marpipe.simulate.tissue import BONE_HU

CLIP_HU = 4000.0
METAL_ABOVE_TWIN_HU = 1500.0
DETAIL_REACH_MM = 3.0
DETAIL_BAND_MM = (0.4, 1.2)  # the sigmas of a difference of Gaussians

CLIPPED = f"clipped at {CLIP_HU:g} HU"
ABOVE_TWIN = f"{METAL_ABOVE_TWIN_HU:g} HU above the twin"


@stage
def score_delivered(volume: Volume, reference: Volume, regions: Regions, implants: Implants) -> list[Score]:
    """Error, metal Dice, the least share shown of an implant, false metal and bone detail, with the metal in `volume`.

    `reference` is FDK of the metal-free twin, and `regions` come from `scoring_regions`. A voxel is found as metal
    where it stands above the twin by 1500 HU, and by half of the nearest implant's median. Only the field of view
    counts, and a figure with no voxels to count is left out.
    """
    require_same_grid(volume.grid, reference.grid, regions.grid)
    device = compute_device(volume.hu)
    values, truth = volume.hu.to(device), reference.hu.to(device)
    scores = list(_errors(values, truth, regions))
    if not regions.solid_metal.any():
        return scores

    reach_mm = DETAIL_REACH_MM + 3 * DETAIL_BAND_MM[1]
    box = bounding_box(regions.metal, math.ceil(reach_mm / min(volume.spacing_mm)))
    left_out = regions.metal[box].to(device)
    any_metal = erode(left_out, 1, axes=(0, 1, 2))
    beside_metal = regions.limb[box].to(device) & within_reach(any_metal, DETAIL_REACH_MM, volume.grid)
    scores += _metal(values - truth, regions, implants)
    scores += _detail(values[box], truth[box], beside_metal, left_out, volume.spacing_mm)
    return scores


@stage
def score_over_baseline(scores: list[Score], baselines: list[list[Score]]) -> list[Score]:
    """The error near metal over the least such error among `baselines`. All come from `score_delivered` in one case.

    In the shipped pipelines the baselines are NMAR with the true trace, at margins of 0 and 1, with no metal put back.
    """

    def errors(among: list[Score]) -> list[float]:
        return [score.value for score in among if (score.region, score.metric) == ("near_metal", "delivered_rmse")]

    least_hu = min((error_hu for baseline in baselines for error_hu in errors(baseline)), default=0)
    return [Score("near_metal", "error_ratio", hu / least_hu, "1", CLIPPED) for hu in errors(scores) if least_hu > 0]


def clipped_error_hu(values: Tensor, truth: Tensor, mask: Tensor) -> float:
    """The RMSE inside a mask that is not empty. Unclipped, one voxel of misplaced steel would outweigh all tissue."""
    box = bounding_box(mask)
    return metrics.rmse(values[box].clamp(max=CLIP_HU), truth[box].clamp(max=CLIP_HU), mask[box].to(values.device))


def _errors(values: Tensor, truth: Tensor, regions: Regions) -> Iterator[Score]:
    for region, mask in (("near_metal", regions.near_metal), ("limb", regions.limb)):
        if mask.any():
            yield Score(region, "delivered_rmse", clipped_error_hu(values, truth, mask), "HU", CLIPPED)


def _owners(solid: Tensor, grid: Grid, implants: Implants) -> Tensor:
    """For each voxel of the mask, in array order, the implant that fills most of it. In a tie it is the earlier."""
    centers_mm = (grid.first_voxel_mm + solid.nonzero().numpy(force=True) * grid.spacing_mm)[:, ::-1]
    eighths_mm = Grid((1, 1, 1), grid.spacing_mm).corner_points_mm() / 2
    largest = torch.zeros(len(centers_mm), device=solid.device)
    owners = torch.zeros_like(largest, dtype=torch.long)
    for number, implant in enumerate(implants):
        (fraction,) = Implants((implant,)).fractions(solid.device)
        own_centers = largest.new_tensor(move(centers_mm, implant.to_own_frame))
        own_eighths = largest.new_tensor(eighths_mm @ implant.pose[:3, :3])
        share = sample(fraction, implant.shape.grid, own_centers[:, None] + own_eighths).mean(1)
        owners[share > largest] = number
        largest = largest.maximum(share)
    return owners


def _metal(excess: Tensor, regions: Regions, implants: Implants) -> Iterator[Score]:
    """`excess` is the volume less the twin."""
    solid, seen, body = (mask.to(excess.device) for mask in (regions.solid_metal, regions.field_of_view, regions.limb))
    owners = _owners(solid, regions.grid, implants)
    in_metal, numbers = excess[solid], owners.unique().tolist()
    thresholds = torch.empty_like(in_metal)
    for number in numbers:
        thresholds[owners == number] = in_metal[owners == number].median() / 2

    bright = seen & (excess >= METAL_ABOVE_TWIN_HU)
    found = bright.clone()
    found[bright] = excess[bright] >= thresholds[_nearest(bright, solid, regions.grid.spacing_mm)]
    found_in_metal = found[solid].float()
    least_shown = min(float(found_in_metal[owners == number].mean()) for number in numbers)
    false_share = int((bright & body).count_nonzero()) / len(in_metal)
    yield Score("field_of_view", "delivered_dice", metrics.dice(found, solid), "1", ABOVE_TWIN)
    yield Score("field_of_view", "shown", 100 * least_shown, "%", ABOVE_TWIN)
    yield Score("limb", "false_metal", 100 * false_share, "%", ABOVE_TWIN)


def _nearest(mask: Tensor, targets: Tensor, spacing_mm: Triple) -> Tensor:
    """For each voxel of the mask, which of the targets' voxels is the nearest. Both count in array order."""
    from scipy.spatial import KDTree

    points_mm, targets_mm = (voxels.nonzero().numpy(force=True) * np.array(spacing_mm) for voxels in (mask, targets))
    return torch.as_tensor(KDTree(targets_mm).query(points_mm)[1], dtype=torch.long, device=mask.device)


def _detail(values: Tensor, truth: Tensor, near: Tensor, left_out: Tensor, spacing_mm: Triple) -> Iterator[Score]:
    bone = near & (metrics.local_mean(truth, 3) > BONE_HU)
    # The means skip the metal, whose own edge would swamp the bone's detail.
    weights = (~left_out).float()
    totals = [smoothed_mm(weights, sigma_mm, spacing_mm)[bone] for sigma_mm in DETAIL_BAND_MM]

    def band(hu: Tensor) -> Tensor:
        weighted = hu.clamp(max=CLIP_HU) * weights
        fine, coarse = (smoothed_mm(weighted, sigma_mm, spacing_mm)[bone] for sigma_mm in DETAIL_BAND_MM)
        difference = (fine / totals[0] - coarse / totals[1]).double()
        return difference - difference.mean()

    own, true = band(values), band(truth)
    if true.square().mean() > 1:  # under 1 HU there is no detail to keep, only rounding
        yield Score("bone_near_metal", "detail", float(own @ true / (true @ true)), "1", CLIPPED)
