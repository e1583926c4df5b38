"""Projection and FDK by the ASTRA Toolbox. It reads and writes torch's tensors in place, on the host or the GPU."""

import importlib
from contextlib import ExitStack
from types import ModuleType
from typing import Any

import numpy as np
import torch

from marpipe.core.device import synchronize
from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.operators.engines.astra_formats import geometry_to_astra, grid_to_astra
from marpipe.operators.engines.circle import even_arc_deg


def library() -> ModuleType:
    """ASTRA, if it can run here."""
    try:
        astra = importlib.import_module("astra")
    except ImportError as error:
        raise MarpipeError(
            f"The engine astra needs the ASTRA Toolbox ({error}). Install it with `pip install astra-toolbox`, "
            "or use the engine marpipe."
        ) from None
    if not astra.use_cuda():
        raise MarpipeError(
            "ASTRA finds no NVIDIA GPU, and has no cone-beam code for the CPU. Use the engine marpipe on this machine."
        )
    return astra


def project(values: torch.Tensor, grid: Grid, geometry: Geometry) -> torch.Tensor:
    sinogram = values.new_zeros((geometry.rows, geometry.views, geometry.columns))
    _run("FP3D_CUDA", "VolumeDataId", values.contiguous(), grid, sinogram, geometry, {})
    return sinogram.transpose(0, 1).contiguous()


def fdk(values: torch.Tensor, geometry: Geometry, grid: Grid, filter: str) -> torch.Tensor:
    arc_deg = even_arc_deg(geometry, "ASTRA")
    width, distance = np.linalg.norm([geometry.column_steps[0], geometry.centers[0] - geometry.sources[0]], axis=1)
    shortest_deg = 180 + 2 * np.rad2deg(np.arctan(width * geometry.columns / 2 / distance))
    if not shortest_deg <= arc_deg <= 360:
        raise MarpipeError(
            f"ASTRA's FDK needs an arc of {shortest_deg:.0f} to 360 degrees, not {arc_deg:g}. Use the engine marpipe."
        )
    if not np.allclose(grid.spacing_mm, grid.spacing_mm[0], rtol=1e-5):
        raise MarpipeError("ASTRA's FDK needs cubic voxels. Give one spacing_mm, or use the engine marpipe.")
    volume = values.new_zeros(grid.shape)
    sinogram = values.transpose(0, 1).clone(memory_format=torch.contiguous_format)  # ASTRA filters it in place
    options = {"FilterType": filter, "ShortScan": arc_deg < 360}
    _run("FDK_CUDA", "ReconstructionDataId", volume, grid, sinogram, geometry, options)
    return volume


def _run(
    name: str,
    volume_key: str,
    volume: torch.Tensor,
    grid: Grid,
    sinogram: torch.Tensor,
    geometry: Geometry,
    options: dict[str, Any],
) -> None:
    astra = library()
    config = {"type": name, "option": options | ({"GPUindex": volume.device.index} if volume.is_cuda else {})}
    synchronize(volume.device)  # ASTRA works on streams of its own
    with ExitStack() as cleanup:
        for key, kind, layout, tensor in (
            (volume_key, "-vol", grid_to_astra(grid), volume),
            ("ProjectionDataId", "-sino", geometry_to_astra(geometry), sinogram),
        ):
            config[key] = astra.data3d.link(kind, layout, tensor)
            cleanup.callback(astra.data3d.delete, config[key])
        algorithm = astra.algorithm.create(config)
        cleanup.callback(astra.algorithm.delete, algorithm)
        astra.algorithm.run(algorithm)
