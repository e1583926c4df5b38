"""Results that another program made, read so that they can be scored as a variant."""

from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from marpipe.core.data import Projections, Volume
from marpipe.core.errors import MarpipeError
from marpipe.core.files import PathOrText
from marpipe.core.stage import stage
from marpipe.io.images import IMAGE_SUFFIXES, require_readable
from marpipe.io.stacks.images import reading
from marpipe.io.stacks.read import read_images
from marpipe.io.volumes import read_volume

Axes = Literal["012", "021", "102", "120", "201", "210"]

_SAMPLES = 48  # along each axis, in comparing a result with what it should resemble
_CLEARLY_CLOSER = 0.5


@stage
def import_projections(
    scan: Projections, path: PathOrText, *, variable: str | None = None, axes: Axes = "012"
) -> Projections:
    """Line integrals that another program filled, on the rays of `scan`.

    The file is MATLAB's .mat, or anything that `read_images` opens, such as NPY or a folder of TIFFs. One that is
    plainly mirrored or in other units than `scan` is refused.

    variable: the array to read, where the file holds several.
    axes: where the file has its views, rows and columns. MATLAB's usual (row, column, view) is "201".
    """
    values = _array(path, variable).transpose(*map(int, axes))
    _require_alike(values, scan.values, path, ("views", "rows", "columns"), "line integrals")
    return scan.with_values(values, "Filled by another program.")


@stage
def import_volume(like: Volume, path: PathOrText, *, variable: str | None = None, axes: Axes = "012") -> Volume:
    """Hounsfield units that another program reconstructed, on the grid of `like`.

    The file is a volume that `read_volume` reads, MATLAB's .mat, or an array that `read_images` opens. One that is
    plainly mirrored or in other units than `like` is refused.

    variable: the array to read, where the file holds several.
    axes: where the file has its z, y and x. MATLAB's usual (y, x, z) is "201".
    """
    has_frame = path.name.lower().endswith(IMAGE_SUFFIXES) or any(path.glob("*.dcm"))
    values = (read_volume(path).numpy() if has_frame else _array(path, variable)).transpose(*map(int, axes))
    _require_alike(values, like.hu, path, ("z", "y", "x"), "Hounsfield units")
    return like.with_hu(values)


def _array(path: Path, variable: str | None) -> np.ndarray:
    if path.suffix.lower() != ".mat":
        return read_images(path, dataset=variable).numpy()
    import h5py
    from scipy.io import loadmat

    require_readable(path)
    with reading(path):
        if not h5py.is_hdf5(path):
            arrays = {name: array for name, array in loadmat(path).items() if np.ndim(array) == 3}
            return arrays[_chosen(list(arrays), variable, path)]
        with h5py.File(path) as file:  # version 7.3, whose axes are stored in reverse
            names = [name for name, item in file.items() if getattr(item, "ndim", 0) == 3]
            return file[_chosen(names, variable, path)][()].T


def _chosen(names: list[str], variable: str | None, path: Path) -> str:
    if variable in names or (variable is None and len(names) == 1):
        return variable or names[0]
    raise MarpipeError(f"The 3D arrays in {path} are: {', '.join(names) or 'none'}. Set `variable` to the result's.")


def _require_alike(values: np.ndarray, like: torch.Tensor, path: Path, names: tuple[str, ...], unit: str) -> None:
    """A mirrored or rescaled result would be scored without complaint, and its method would be blamed."""
    if values.shape != like.shape or values.dtype.kind not in "iuf":
        raise MarpipeError(
            f"{path} gives {values.dtype.name} values of the shape {values.shape}, but numbers of the shape "
            f"{tuple(like.shape)} ({', '.join(names)}) are needed. Check `axes`, and that the file is this case's."
        )
    lattice = np.ix_(*(_mirrorable_samples(count) for count in values.shape))
    given, expected = values[lattice].astype(np.float32), like.numpy(force=True)[lattice]
    errors = {"": np.abs(given - expected).mean()}
    swaps = [(a, b) for a, b in ((0, 0), (0, 1), (0, 2), (1, 2)) if given.shape[a] == given.shape[b]]
    for (a, b), flips in product(swaps, product((False, True), repeat=3)):
        changes = [f"{names[a]} and {names[b]} swapped"] * (a != b)
        changes += [f"{name} reversed" for name, flip in zip(names, flips, strict=True) if flip]
        turned = np.flip(given.swapaxes(a, b), tuple(np.flatnonzero(flips)))
        errors[", ".join(changes)] = np.abs(turned - expected).mean()
    best = min(errors, key=lambda changes: errors[changes])
    if errors[best] < _CLEARLY_CLOSER * errors[""]:
        raise MarpipeError(f"{path} fits this case far better with {best}. Save it that way, or change `axes`.")
    if errors[""] > expected.std() > 0:
        raise MarpipeError(
            f"{path} does not resemble this case: its mean is {given.mean():.3g}, against {expected.mean():.3g}. "
            f"Check that it holds {unit}, and that it is this case's."
        )


def _mirrorable_samples(count: int) -> np.ndarray:
    half = np.linspace(0, (count - 1) // 2, _SAMPLES // 2).astype(int)
    return np.union1d(half, count - 1 - half)
