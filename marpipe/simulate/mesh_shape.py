"""A user's mesh as an implant."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool3d

from marpipe.core.errors import MarpipeError
from marpipe.core.grid import Triple
from marpipe.core.stage import stage
from marpipe.io.meshes import Mesh
from marpipe.physics.materials import Material
from marpipe.simulate.implants import Implant, Implants
from marpipe.simulate.shapes import Shape

_VOXELS = 1e6
_FINEST_MM = 0.1
_SAMPLES = 2  # along each side of a voxel
_PAIRS_AT_ONCE = 1_000_000
_OFF_EDGES = np.sqrt([2, 3, 5]) * 1e-5  # a nudge, so that no ray runs exactly through a shared edge


class MeshShape(Shape):
    """The inside of a mesh, centred and turned so that its longest axis is z. `axes` turns it back.

    A point is inside if it is so when seen from at least four of the six sides. A hole misleads only the sides
    that look through it, so the mesh need not be watertight.
    """

    def __init__(self, mesh: Mesh) -> None:
        self.axes = _principal_axes(mesh.triangles_mm)
        triangles_mm = mesh.triangles_mm @ self.axes
        low, high = triangles_mm.min(axis=(0, 1)), triangles_mm.max(axis=(0, 1))
        self._size_mm = high - low
        samples = np.multiply(self.grid.shape, _SAMPLES)
        indices = (triangles_mm - (low + high) / 2)[..., ::-1] * _SAMPLES / self.voxel_mm + (samples - 1) / 2
        votes = sum(_votes(indices + _OFF_EDGES, samples, axis) for axis in range(3))
        self._fraction = avg_pool3d(torch.tensor(votes >= 4, dtype=torch.float32)[None], _SAMPLES)[0]
        if not self._fraction.any():
            raise MarpipeError("The mesh encloses no volume. Give its surface a thickness, or close its largest holes.")

    @property
    def bounds_mm(self) -> np.ndarray:
        return np.outer([-0.5, 0.5], self._size_mm)

    @property
    def voxel_mm(self) -> float:
        return max(_FINEST_MM, float((self._size_mm + 1).prod() / _VOXELS) ** (1 / 3))

    def voxelize(self, device: torch.device) -> Tensor:
        return self._fraction.to(device)


@stage
def place_mesh(
    mesh: Mesh,
    implants: Implants | None = None,
    *,
    center_mm: Triple = (0, 0, 0),
    rotation_deg: Triple = (0, 0, 0),
    material: Material = "titanium",
) -> Implants:
    """Put a mesh at a chosen place, alone or after other `implants`.

    `center_mm` is the z, y, x of its middle. `rotation_deg` turns it from the way that it lies in its file, about the
    scanner's z, then y, then x.
    """
    from scipy.spatial.transform import Rotation

    shape, pose = MeshShape(mesh), np.eye(4)
    pose[:3, :3] = Rotation.from_euler("zyx", rotation_deg, degrees=True).as_matrix() @ shape.axes
    pose[:3, 3] = center_mm[::-1]
    return Implants((*(implants or ()), Implant(shape, pose, material)))


def _principal_axes(triangles_mm: np.ndarray) -> np.ndarray:
    """A rotation whose columns are the surface's axes, from its narrowest to its longest."""
    a, b, c = triangles_mm.swapaxes(0, 1)
    areas = np.linalg.norm(np.cross(b - a, c - a), axis=1) + 1e-12
    # The middles of its edges give a triangle's second moments exactly.
    midpoints = np.concatenate([a + b, b + c, c + a]) / 2
    axes = np.linalg.eigh(np.cov(midpoints.T, aweights=np.tile(areas, 3)))[1]
    return axes * np.linalg.det(axes)


def _votes(triangles: np.ndarray, shape: np.ndarray, axis: int) -> np.ndarray:
    """For each sample, from how many ends of an axis it is inside: the crossings on the way to it do not cancel."""
    order = np.roll([0, 1, 2], -axis)
    crossings = np.zeros(shape[order], np.int8)
    for indices, signs in _crossings(triangles[..., order]):
        np.add.at(crossings, indices, signs)
    winding = crossings.cumsum(axis=0, dtype=np.int8)
    return ((winding != 0).astype(np.int8) + (winding != winding[-1])).transpose(order.argsort())


def _crossings(triangles: np.ndarray) -> Iterator[tuple[tuple[np.ndarray, ...], np.ndarray]]:
    """The first sample behind each place where a ray along the first axis crosses a triangle, and the side it hits."""
    first = np.ceil(triangles[..., 1:].min(axis=1)).astype(int)
    sizes = np.floor(triangles[..., 1:].max(axis=1)).astype(int) - first + 1
    counts = sizes.prod(axis=1)
    ends = counts.cumsum()
    for start in range(0, ends[-1], _PAIRS_AT_ONCE):
        pairs = np.arange(start, min(start + _PAIRS_AT_ONCE, ends[-1]))
        owner = ends.searchsorted(pairs, side="right")
        rays = first[owner].T + np.divmod(pairs - (ends - counts)[owner], sizes[owner, 1])
        depth, u, v = triangles[owner].T
        u, v = u - rays[0], v - rays[1]
        weights = u[[1, 2, 0]] * v[[2, 0, 1]] - u[[2, 0, 1]] * v[[1, 2, 0]]
        hit = (weights > 0).all(axis=0) | (weights < 0).all(axis=0)
        behind = np.ceil(np.average(depth[:, hit], axis=0, weights=weights[:, hit])).astype(int)
        yield (behind, *rays[:, hit]), np.sign(weights[0, hit]).astype(np.int8)
