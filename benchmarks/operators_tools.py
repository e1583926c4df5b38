"""How each tool is timed. Peers get their own layout, units and set-up free; marpipe's public calls include them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from operators_cases import WATER_PER_MM, Case

import marpipe as mp
from marpipe.operators.engines import astra as astra_engine
from marpipe.operators.engines import tigre_formats
from marpipe.operators.engines.astra_formats import grid_to_astra
from marpipe.operators.engines.circle import as_circle


@dataclass(frozen=True)
class Run:
    operation: str  # project or fdk
    data: str  # resident on the GPU, or from and to NumPy on the host
    call: Callable[[], Any]
    plain: Callable[[Any], torch.Tensor] = torch.as_tensor  # the result in marpipe's layout, as attenuation


def placements(case: Case) -> dict[str, Callable[[torch.Tensor], Any]]:
    host = {"host": lambda tensor: tensor.numpy(force=True).copy()}
    return {"resident": torch.clone, **host} if case.device.type == "cuda" else host


def marpipe(case: Case) -> Iterator[Run]:
    size = {"shape": case.grid.shape, "spacing_mm": case.grid.spacing_mm}

    def per_mm(hu: Any) -> torch.Tensor:
        return (torch.as_tensor(hu) / 1000 + 1) * WATER_PER_MM

    for data, place in placements(case).items():
        hu, values = place(case.hu), place(case.projections)

        def project(hu: Any = hu, data: str = data) -> Any:
            scan = mp.project(mp.Volume(hu, case.grid.spacing_mm), case.geometry)
            return scan.numpy() if data == "host" else scan.values

        def fdk(values: Any = values, data: str = data) -> Any:
            volume = mp.fdk(mp.Projections(values, case.geometry), **size)
            return volume.numpy() if data == "host" else volume.hu

        yield Run("project", data, project)
        yield Run("fdk", data, fdk, per_mm)


def astra(case: Case) -> Iterator[Run]:
    library = astra_engine.library()
    vol_geom, proj_geom = grid_to_astra(case.grid), mp.geometry_to_astra(case.geometry)
    projector = library.create_projector("cuda3d", proj_geom, vol_geom)

    def empty_like(array: Any) -> Any:
        return torch.empty_like(array) if isinstance(array, torch.Tensor) else np.empty_like(array)

    for data, place in placements(case).items():
        volume, sinogram = place(case.attenuation), place(case.projections.transpose(0, 1).contiguous())

        def project(volume: Any = volume, sinogram: Any = sinogram) -> Any:
            return library.projector3d.direct_FP(projector, volume, out=empty_like(sinogram))

        def fdk(volume: Any = volume, sinogram: Any = sinogram) -> Any:
            out = empty_like(volume)
            scratch = sinogram.clone() if isinstance(sinogram, torch.Tensor) else sinogram  # filtered in place
            ids = [library.data3d.link("-vol", vol_geom, out), library.data3d.link("-sino", proj_geom, scratch)]
            config = {"type": "FDK_CUDA", "ReconstructionDataId": ids[0], "ProjectionDataId": ids[1]}
            algorithm = library.algorithm.create(config)
            torch.cuda.synchronize()
            library.algorithm.run(algorithm)
            library.algorithm.delete(algorithm)
            library.data3d.delete(ids)
            return out

        yield Run("project", data, project, lambda result: torch.as_tensor(result).transpose(0, 1))
        if len(set(case.grid.spacing_mm)) == 1:
            yield Run("fdk", data, fdk)
    library.projector3d.delete(projector)


def tigre(case: Case) -> Iterator[Run]:
    library = tigre_formats.library()
    geo, angles = mp.geometry_to_tigre(case.geometry, case.grid)
    geo.accuracy = 0.5  # its default
    volume, values = case.attenuation.numpy(force=True), case.projections.numpy(force=True)
    yield Run("project", "host", lambda: library.Ax(volume, geo, angles, "interpolated"))
    yield Run("fdk", "host", lambda: library.algorithms.fdk(values, geo, angles, dowang=False))


def leap(case: Case) -> Iterator[Run]:
    from leapctype import tomographicModels

    (views, rows, columns), (z_mm, y_mm, x_mm) = case.geometry.shape, case.grid.spacing_mm
    if (circle := as_circle(case.geometry)) is None or y_mm != x_mm:
        return
    model = tomographicModels()
    model.set_gpu(case.device.index if case.device.type == "cuda" else -1)
    detector = rows, columns, circle.row_mm, circle.column_mm, (rows - 1) / 2, (columns - 1) / 2
    angles_deg = (np.rad2deg(circle.angles) + 90).astype(np.float32)  # its source starts on -y
    model.set_conebeam(views, *detector, angles_deg, circle.source_to_isocenter_mm, circle.source_to_detector_mm)
    model.set_volume(*case.grid.shape[::-1], x_mm, z_mm)
    model.set_rampFilter(12)  # Ram-Lak
    for data, place in placements(case).items():
        volume, values = place(case.attenuation), place(case.projections)
        scan_out, volume_out = place(case.projections * 0), place(case.attenuation * 0)
        yield Run("project", data, lambda out=scan_out, volume=volume: model.project(out, volume))
        yield Run("fdk", data, lambda out=volume_out, values=values: model.FBP(values, out))


def rtk(case: Case) -> Iterator[Run]:
    """RTK's CPU code. It turns about y, so its x, y, z are marpipe's y, z, x."""
    import itk
    from itk import RTK

    if (circle := as_circle(case.geometry)) is None or case.device.type == "cuda":
        return
    geometry = RTK.ThreeDCircularProjectionGeometry.New()
    for angle_deg in np.rad2deg(circle.angles):
        geometry.AddProjection(circle.source_to_isocenter_mm, circle.source_to_detector_mm, float(angle_deg))
    kind = itk.Image[itk.F, 3]

    def image(values: torch.Tensor, spacing_mm: tuple[float, ...]) -> Any:
        result = itk.image_from_array(values.contiguous().numpy())
        result.SetSpacing(spacing_mm[::-1])
        result.SetOrigin(((1 - np.array(values.shape)) / 2 * spacing_mm)[::-1].tolist())
        return result

    voxel_mm, pixel_mm = tuple(np.roll(case.grid.spacing_mm, 1)), (1.0, circle.row_mm, circle.column_mm)
    volume, scan = case.attenuation.permute(2, 0, 1), case.projections
    inputs = image(volume, voxel_mm), image(scan, pixel_mm)

    def run(operator: Any, empty: Any, source: Any) -> np.ndarray:
        operator.SetInput(0, empty)
        operator.SetInput(1, source)
        operator.SetGeometry(geometry)
        operator.Update()
        return itk.array_from_image(operator.GetOutput())

    def project() -> np.ndarray:
        empty = image(torch.zeros(scan.shape), pixel_mm)
        return run(RTK.JosephForwardProjectionImageFilter[kind, kind].New(), empty, inputs[0])

    def fdk() -> np.ndarray:
        empty = image(torch.zeros(volume.shape), voxel_mm)
        return run(RTK.FDKConeBeamReconstructionFilter[kind].New(), empty, inputs[1])

    yield Run("project", "host", project)
    yield Run("fdk", "host", fdk, lambda result: torch.as_tensor(result).permute(1, 2, 0))


TOOLS = {tool.__name__: tool for tool in (marpipe, astra, leap, tigre, rtk)}
