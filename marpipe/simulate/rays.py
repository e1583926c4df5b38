"""How much of the beam gets through tissue and metal."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from marpipe.core.geometry import Geometry
from marpipe.operators.projection import line_integrals
from marpipe.physics.spectrum import Beam
from marpipe.simulate.implants import Implant, Implants
from marpipe.simulate.tissue import Tissue, tissue_attenuation_per_mm

_SUBRAY_MM = 0.33  # three rays across the thinnest wire


def tissue_transmission(paths_mm: Tensor, beam: Beam) -> Tensor:
    """I / I0 behind the paths that `Tissue.paths_mm` gives."""
    density_mm, bone_mm = paths_mm
    total, term = torch.zeros_like(density_mm), torch.empty_like(density_mm)
    for weight, (water, bone) in zip(beam.weights.tolist(), tissue_attenuation_per_mm(beam).T.tolist(), strict=True):
        total.add_(torch.mul(density_mm, -water, out=term).add_(bone_mm, alpha=-bone).exp_(), alpha=weight)
    return total


class MetalShadow:
    """The implants, ready to be projected. Each is traced in its own frame, over the pixels that it can touch."""

    def __init__(self, implants: Implants, beam: Beam, device: torch.device, tissue: Tissue | None = None) -> None:
        self.implants, self.fractions = implants, implants.fractions(device)
        spectra = [
            beam.weights,
            *tissue_attenuation_per_mm(beam),
            *(beam.attenuation_per_mm(i.material) for i in implants),
        ]
        table = torch.tensor(np.stack(spectra), dtype=torch.float32, device=device)
        self.weights, self.tissue_per_mm, self.metal_per_mm = table[0], table[1:3], table[3:]
        if implants:
            if tissue is None:
                self.metal_per_mm -= self.tissue_per_mm[0]
            else:
                displaced = torch.stack(list(map(tissue.displaced_by, implants, self.fractions)))
                self.metal_per_mm -= displaced @ self.tissue_per_mm

    def transmission(self, geometry: Geometry, tissue_paths_mm: Tensor, subrays: int | None) -> Tensor:
        """For each pixel, I with the metal over I without it. Sub-pixel rays are averaged in intensity."""
        ratio = self.weights.new_ones(geometry.shape)
        if not self.implants:
            return ratio
        subrays = subrays or math.ceil(geometry.pixel_at_isocenter_mm / _SUBRAY_MM)
        hits = [_hits(*pair, geometry, subrays) for pair in zip(self.implants, self.fractions, strict=True)]
        pixels, slots = torch.cat([own_pixels for own_pixels, _ in hits]).unique(return_inverse=True)
        metal_mm = ratio.new_zeros(len(pixels), subrays**2, len(hits))
        for index, own_slots in enumerate(slots.split([len(own_pixels) for own_pixels, _ in hits])):
            metal_mm[own_slots, :, index] = hits[index][1]
        tissue_depth = tissue_paths_mm.flatten(1)[:, pixels].T @ self.tissue_per_mm
        hardened = (self.weights.log() - tissue_depth).softmax(dim=1)
        ratio.view(-1)[pixels] = ((metal_mm @ -self.metal_per_mm).exp_().mean(1) * hardened).sum(1)
        return ratio


def _hits(implant: Implant, fraction: Tensor, geometry: Geometry, subrays: int) -> tuple[Tensor, Tensor]:
    """The flat indices of the pixels that an implant shades, and its thickness along each of their sub-pixel rays."""
    starts, (columns, rows) = _windows(implant, geometry)
    middles = starts + (np.array([columns, rows]) - 1) / 2
    centers = geometry.first_pixels + middles[:, :1] * geometry.column_steps + middles[:, 1:] * geometry.row_steps
    vectors = np.hstack([geometry.sources, centers, geometry.vectors[:, 6:] / subrays])
    window = Geometry(vectors, rows=rows * subrays, columns=columns * subrays).transformed(implant.to_own_frame)
    thickness_mm = line_integrals(fraction, implant.shape.grid, window)
    view, row, column = avg_pool2d(thickness_mm, subrays).nonzero(as_tuple=True)
    first_pixels = (np.arange(geometry.views) * geometry.rows + starts[:, 1]) * geometry.columns + starts[:, 0]
    pixels = view.new_tensor(first_pixels)[view] + row * geometry.columns + column
    return pixels, thickness_mm.view(-1, rows, subrays, columns, subrays)[view, row, :, column].flatten(1)


def _windows(implant: Implant, geometry: Geometry) -> tuple[np.ndarray, list[int]]:
    """For each view the first (column, row) of a window that holds the shadow, and the size that they all share."""
    detector = np.array([geometry.columns, geometry.rows])
    projected = geometry.matrices @ np.vstack([implant.corners_mm.T, np.ones(8)])
    if (projected[:, 2] <= 0).any():  # it reaches past the source, so its shadow has no bounds
        return np.zeros((geometry.views, 2), int), detector.tolist()
    pixels = np.rint(projected[:, :2] / projected[:, 2:]).clip(0, detector[:, None] - 1).astype(int)
    size = np.ptp(pixels, axis=2).max(axis=0) + 1
    return np.minimum(pixels.min(axis=2), detector - size), size.tolist()
