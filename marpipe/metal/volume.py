"""From the fitted attenuation to the metal that is shown: its share of each voxel, and its brightness."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from marpipe.core.grid import Grid
from marpipe.core.progress import track
from marpipe.filters.blur import widely_smoothed_volume
from marpipe.filters.morphology import bounding_box
from marpipe.metal.fit import FittedMetal
from marpipe.models.shape import ShapeNetwork
from marpipe.models.weights import trained

SURE_OF_CONTACT = 0.98  # less shows more of metal that stops every ray, and more false metal beside it
_TILE, _HALO = 96, 16  # voxels
_CELL, _BULK_CELLS = 8, 2.5  # the voxels in a cell of `bulk`, and its blur
_SEEN = 0.1  # the visibility from which a voxel's attenuation counts in full
_TITANIUM_PER_MM, _LEAST_SHARE, _SHOWN_SHARE, _PLAINLY_SEEN = 0.27, 0.3, 0.9, 0.35
_LOCAL_VOXELS, _WIDE_VOXELS, _WIDE_WEIGHT = 4, 32, 0.1


def metal_shares(metal: FittedMetal, weights: Path | None = None) -> Tensor:
    """The share of metal in each fitted voxel."""
    model, shares = trained(ShapeNetwork, weights, metal.per_mm.device), torch.zeros_like(metal.per_mm)
    features, indices = shape_features(metal), metal.voxels.indices
    for corner in track(list(_tile_corners(indices)), "Shaping the metal"):
        inner = ((indices >= corner) & (indices < corner + _TILE)).all(dim=0)
        low = indices[:, inner].amin(1, keepdim=True) // 2 * 2 - _HALO
        sides = (indices[:, inner].amax(1, keepdim=True) + _HALO - low) // model.unet.stride + 1
        boxes = cut_box(features, indices, low, (sides[:, 0] * model.unet.stride).tolist())
        z, y, x = indices[:, inner] - low
        share, contact = model.log_odds(*boxes[:, None])[:, 0, z, y, x].sigmoid()
        # A share of 0.05 is thousands of HU, so the network's faint doubts must not show.
        shares[inner] = (1.4 * share - 0.2).clamp_(0, 1) * (contact > SURE_OF_CONTACT)
    return shares.maximum(_overlooked(metal, shares))


def _overlooked(metal: FittedMetal, shares: Tensor) -> Tensor:
    """The parts that the rays show plainly and the network hardly at all, such as a small bead, taken for titanium.

    Their trace has been inpainted, so they would vanish otherwise.
    """
    as_titanium = (metal.per_mm / _TITANIUM_PER_MM).clamp(max=1)
    parts = as_titanium > _LEAST_SHARE
    settled = (shares > _SHOWN_SHARE) | (metal.visibility < _PLAINLY_SEEN)
    cores = as_titanium == 1
    return as_titanium * (metal.voxels.connected(parts, cores) & ~metal.voxels.connected(parts, parts & settled))


def shape_features(metal: FittedMetal) -> Tensor:
    """The network's inputs for each fitted voxel, along a first axis."""
    cells = metal.voxels.indices // _CELL
    cells = cells - cells.amin(1, keepdim=True) + 1
    counts = metal.per_mm.new_zeros((cells.amax(1) + 2).tolist())
    counts.index_put_(tuple(cells), counts.new_ones(()), accumulate=True)
    bulk = widely_smoothed_volume(counts / _CELL**3, _BULK_CELLS, (1, 1, 1))[tuple(cells)]
    return torch.stack([metal.per_mm, 0.25 - (metal.visibility + 0.01).clamp(max=1).log() / 2, bulk])


def cut_box(values: Tensor, indices: Tensor, low: Tensor, shape: list[int]) -> Tensor:
    """Values (channels, voxels) in a dense box that starts at the indices `low` (3, 1), and zero beside the voxels."""
    places = indices - low
    inside = ((places >= 0) & (places < places.new_tensor(shape)[:, None])).all(dim=0)
    box = values.new_zeros(len(values), *shape)
    box[(slice(None), *places[:, inside])] = values[:, inside]
    return box


def metal_attenuation(metal: FittedMetal, share: Tensor, grid: Grid) -> Tensor:
    """What the metal adds per mm to each voxel of a grid, of which it fills `share`.

    The material's attenuation is the fit's over the share, as local means. So each part is even, and a titanium screw
    stays darker than the steel plate that it touches. Where no ray got through, it comes from the surface nearby.
    """
    added = torch.zeros_like(share)
    if not (len(metal.voxels) and share.any()):
        return added
    box = bounding_box(share > 0, padding=1)
    grid, share = grid.cropped(box), share[box]
    seen = (metal.visibility / _SEEN).clamp(max=1).square() + 1e-3
    fitted, covered, seen = (
        metal.voxels.resampled(values, grid) for values in (metal.per_mm, torch.ones_like(seen), seen)
    )
    weights = share * seen / covered.clamp(min=1e-6)
    unit_mm = max(metal.voxels.voxel_mm, min(grid.spacing_mm) / 3)
    attenuation, amount = (
        widely_smoothed_volume(values, _LOCAL_VOXELS * unit_mm, grid.spacing_mm)
        + _WIDE_WEIGHT * widely_smoothed_volume(values, _WIDE_VOXELS * unit_mm, grid.spacing_mm)
        for values in (weights * fitted, weights * share)
    )
    added[box] = share * attenuation / amount.clamp(min=1e-9)
    return added


def _tile_corners(indices: Tensor) -> Iterator[Tensor]:
    first = indices.amin(1, keepdim=True)
    tiles = (indices - first) // _TILE
    held = tiles.new_zeros((tiles.amax(1) + 1).tolist(), dtype=torch.bool)
    held[tuple(tiles)] = True
    for tile in held.nonzero():
        yield first + _TILE * tile[:, None]
