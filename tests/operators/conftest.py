import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import marpipe as mp
from marpipe.operators import kernels
from marpipe.reconstruction import fdk


@pytest.fixture(params=["numba", "triton"])
def backend(request, use_kernels):
    """Runs a test on each set of kernels, and gives their device."""
    with mp.use_device(use_kernels(request.param)) as device:
        yield device


@pytest.fixture
def compiled():
    """The GPU where there is one, else the CPU: for cases too large to interpret."""
    with mp.use_device("auto") as device:
        yield device


@pytest.fixture
def interpreted():
    """Whether the Triton kernels are in use without a GPU. They then get fewer views or slices of the same case."""
    return lambda: kernels.FOLDERS["cpu"] == "gpu"


@pytest.fixture
def use_kernels(monkeypatch):
    return lambda name: _prepare(name, monkeypatch)


def _prepare(name, monkeypatch):
    if name == "numba":
        return "cpu"
    if torch.cuda.is_available():
        return "cuda"
    pytest.importorskip("triton")
    from marpipe.operators.gpu import backprojection, cells, projection

    monkeypatch.setitem(kernels.FOLDERS, "cpu", "gpu")
    monkeypatch.setitem(fdk.PRODUCT_TYPES, "cpu", torch.float16)
    # The interpreter's time goes by the number of blocks, not by their size.
    monkeypatch.setattr(cells, "TILE", (32, 32, 64))
    monkeypatch.setattr(backprojection, "BLOCK", dict.fromkeys((True, False), (32, 64, 4, 8)))
    blocks = {kind: (128, 64 // block[3], *block[2:]) for kind, block in projection.BLOCKS.items()}
    monkeypatch.setattr(projection, "BLOCKS", blocks)
    return "cpu"


@pytest.fixture
def circle():
    """The paper's distances and detector size, with as many views and pixels as a test can afford."""

    def make(views, rows=48, columns=64, pixel_mm=None, **settings):
        return mp.Geometry.circular(
            views=views,
            source_to_isocenter_mm=622,
            source_to_detector_mm=1164,
            rows=rows,
            columns=columns,
            pixel_mm=pixel_mm or 297 / columns,
            **settings,
        )

    return make


@pytest.fixture
def posed():
    """A circle changed in one of the ways that the kernels and the weights treat differently."""

    def change(geometry, pose):
        vectors = geometry.vectors.reshape(-1, 4, 3).copy()
        across, up = vectors[:, 2].copy(), vectors[:, 3].copy()
        random = np.random.default_rng(0)
        if pose == "wobbling":
            vectors = vectors @ Rotation.from_rotvec(random.normal(0, 0.004, (len(vectors), 3))).as_matrix()
            vectors[:, :2] += random.normal(0, 0.5, (len(vectors), 2, 3))
        elif pose == "turned":
            vectors[:, 2], vectors[:, 3] = up, -across
            return mp.Geometry(vectors.reshape(-1, 12), rows=geometry.columns, columns=geometry.rows)
        elif pose == "rolled":
            vectors[:, 2:] = np.stack([0.96 * across + 0.28 * up, 0.96 * up - 0.28 * across], axis=1)
        elif pose == "mirrored":
            vectors[:, 2:] *= -1
        elif pose == "about-x":
            vectors = np.roll(vectors, 1, axis=2)
        elif pose == "tilted":
            vectors = vectors @ Rotation.from_rotvec([0.5, 0.7, 0.2]).as_matrix()
        else:
            assert pose == "upright"
        return mp.Geometry(vectors.reshape(-1, 12), rows=geometry.rows, columns=geometry.columns)

    return change


@pytest.fixture
def error():
    """Relative L2."""

    def relative(result, expected):
        result, expected = (torch.as_tensor(values).cpu().double() for values in (result, expected))
        return float((result - expected).norm() / expected.norm())

    return relative


@pytest.fixture
def chords():
    """The exact length of each ray inside an ellipsoid with these radii and centre (x, y, z)."""

    def lengths(geometry, radii, center):
        rows, columns = np.indices((geometry.rows, geometry.columns, 1))[:2]
        first, across, up, source = (
            values[:, None, None]
            for values in (geometry.first_pixels, geometry.column_steps, geometry.row_steps, geometry.sources)
        )
        rays = first + columns * across + rows * up - source
        start, step = (source - center) / radii, rays / np.linalg.norm(rays, axis=-1, keepdims=True) / radii
        a, b, c = (step**2).sum(-1), (start * step).sum(-1), (start**2).sum(-1) - 1
        return 2 * np.sqrt(np.maximum(b * b - a * c, 0)) / a

    return lengths


@pytest.fixture
def recorded_calls(shared):
    """What a real library was given and what it returned: the arrays, then its geometries as its users write them."""

    def load(library, case):
        arrays = np.load(shared / "peers" / f"{library}.npz")
        if library == "tigre":
            geo = SimpleNamespace(mode="cone", DSO=622.0, DSD=1164.0, accuracy=0.1, COR=0.0)
            fields = {"nVoxel": [40, 48, 56], "dVoxel": [2.5, 2, 2], "sVoxel": [100, 96, 112], "offOrigin": [0, 0, 0]}
            fields |= {"nDetector": [56, 72], "dDetector": [4, 3.5], "sDetector": [224, 252]}
            fields |= {"offDetector": [0, 0], "rotDetector": [0, 0, 0]}
            fields |= json.loads(str(arrays["parameters"]))["cases"][case]
            vars(geo).update({name: np.array(value) for name, value in fields.items()})
            return arrays["volume"], arrays[f"{case}_projections"], geo, arrays["angles"]
        window = {"MinX": -56, "MaxX": 56, "MinY": -48, "MaxY": 48, "MinZ": -50, "MaxZ": 50}
        vol_geom = {"GridRowCount": 48, "GridColCount": 56, "GridSliceCount": 40}
        vol_geom["option"] = {f"Window{name}": value for name, value in window.items()}
        proj_geom = {"type": case, "DetectorRowCount": 56, "DetectorColCount": 72}
        if case == "cone":
            proj_geom |= {"DetectorSpacingX": 3.5, "DetectorSpacingY": 4.0, "ProjectionAngles": arrays["angles"]}
            proj_geom |= {"DistanceOriginSource": 622, "DistanceOriginDetector": 542}
        else:
            proj_geom["Vectors"] = arrays["cone_vec_vectors"]
        return arrays["volume"], arrays[f"{case}_projections"], vol_geom, proj_geom

    return load


@pytest.fixture
def recorded(recorded_calls):
    """The same as a Volume and its Projections."""

    def convert(library, case):
        volume, projections, first, second = recorded_calls(library, case)
        if library == "tigre":
            return mp.volume_from_tigre(volume, first), mp.scan_from_tigre(projections, first, second)
        return mp.volume_from_astra(volume, first), mp.scan_from_astra(projections, second)

    return convert
