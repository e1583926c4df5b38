"""The solids that the phantom is drawn with, as approximate signed distances in mm: negative inside."""

import functools
from collections.abc import Sequence

import numpy as np
import torch

from marpipe.core.grid import Grid, Triple
from marpipe.simulate.interpolation import apply_along, cubic_matrix

# One cross-section of a loft: its height z, its centre x and y, and its half-widths along x and y.
Section = tuple[float, float, float, float, float]


class Sketch:
    """A lattice to draw on. Every solid is varied a little, by draws that do not depend on the device."""

    def __init__(self, grid: Grid, rng: np.random.Generator, device: torch.device) -> None:
        self.grid, self.rng, self.device = grid, rng, device
        z, y, x = (self.tensor(axis) for axis in grid.axes_mm())
        self.z, self.y, self.x = z[:, None, None], y[None, :, None], x[None, None, :]

    def tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    def profile(self, heights_mm: Sequence[float] | np.ndarray, values: Sequence[float] | np.ndarray) -> torch.Tensor:
        """Smooth curves along z through the given values, level past their ends."""
        from scipy.interpolate import PchipInterpolator

        z = self.grid.axes_mm()[0].clip(heights_mm[0], heights_mm[-1])
        return self.tensor(PchipInterpolator(heights_mm, values)(z).T)[..., None, None]

    def blob(self, center: Triple, radii: Triple, *, power: float = 2, vary: float = 0.05) -> torch.Tensor:
        """An ellipsoid, given as x, y, z. A higher power makes it boxier."""
        a, b, c = (float(radius * self.rng.uniform(1 - vary, 1 + vary)) for radius in radii)
        x, y, z = ((at - mid).abs() for at, mid in zip((self.x, self.y, self.z), center, strict=True))
        level = (x / a) ** power + (y / b) ** power + (z / c) ** power
        return level.log_().div_(power).exp_().sub_(1).mul_(min(a, b, c))

    def loft(self, sections: Sequence[Section], *, wedge: float | torch.Tensor = 0, vary: float = 0.05) -> torch.Tensor:
        """A tube through elliptical cross-sections, from the foot end up. `wedge` narrows its front."""
        table = np.array(sections, dtype=float)
        table[:, 1:3] += self.rng.uniform(-10 * vary, 10 * vary, 2)
        table[:, 3:] *= self.rng.uniform(1 - vary, 1 + vary, 2)
        x, y, a, b = self.profile(table[:, 0], table[:, 1:])
        thinner, depth = torch.minimum(a, b), (self.y - y) / b
        across = (self.x - x) / (a * (1 + wedge * depth.clamp(-1.2, 1.2)))
        past_ends = (self.z - self.z.clamp(sections[0][0], sections[-1][0])) / thinner
        return across.square_().add_(depth**2 + past_ends**2).sqrt_().sub_(1).mul_(thinner)

    def noise(self, grain_mm: Triple) -> torch.Tensor:
        """A smooth random field, mostly within -1 to 1, whose grain is given as x, y, z."""
        steps = np.divide(self.grid.spacing_mm, grain_mm[::-1])
        field = self.tensor(self.rng.uniform(-1, 1, tuple(np.multiply(self.grid.shape, steps).astype(int) + 2)))
        for axis, (count, step) in enumerate(zip(self.grid.shape, steps, strict=True)):
            field = apply_along(
                cubic_matrix(self.tensor(step * np.arange(count)), field.shape[axis], step), field, axis
            )
        return field


def union(*solids: torch.Tensor, fillet_mm: float = 1) -> torch.Tensor:
    """The solids joined, with their seams rounded."""

    def join(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        seam = (first - second).abs_().sub_(fillet_mm).clamp_(max=0).square_()
        return torch.minimum(first, second).sub_(seam, alpha=1 / (4 * fillet_mm))

    return functools.reduce(join, solids)


def carve(solid: torch.Tensor, *hollows: torch.Tensor, fillet_mm: float = 1) -> torch.Tensor:
    """The solid without the hollows, with the rims rounded."""
    return union(-solid, *hollows, fillet_mm=fillet_mm).neg_()


def inside(distance_mm: torch.Tensor, edge_mm: float) -> torch.Tensor:
    """One inside a solid and zero outside, with a ramp of this width between."""
    return (distance_mm / -edge_mm).add_(0.5).clamp_(0, 1)
