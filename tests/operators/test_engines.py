"""The adapters and conversions, against calls recorded with the real libraries. None of this needs a GPU."""

import sys
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import marpipe as mp


@pytest.fixture
def tigre(monkeypatch):
    """Records the calls to TIGRE."""
    library = Mock(geometry=lambda mode: SimpleNamespace())
    for name in ("tigre", "tigre.utilities.Ax"):
        monkeypatch.setitem(sys.modules, name, library)
    return library


@pytest.fixture
def astra(monkeypatch):
    """Records the calls to ASTRA."""
    monkeypatch.setitem(sys.modules, "astra", library := Mock())
    return library


def assert_same(built, recorded):
    assert built.keys() == recorded.keys()
    for name, value in recorded.items():
        if name == "ProjectionAngles":
            assert np.exp(1j * built[name]) == pytest.approx(np.exp(1j * value), abs=1e-6)
        else:
            assert built[name] == pytest.approx(value, abs=1e-6), name


@pytest.mark.parametrize("case", ["centred", "offset", "rolled", "cor"])
def test_tigre_gets_the_recorded_call(tigre, recorded, recorded_calls, case):
    values, tigre.Ax.return_value, geo, angles = recorded_calls("tigre", case)
    volume, scan = recorded("tigre", case)
    assert torch.equal(mp.project(volume, scan.geometry, engine="tigre").values, scan.values)
    given, built, turns, method = tigre.Ax.call_args.args
    assert (given.dtype, method) == (np.float32, "interpolated")
    np.testing.assert_allclose(given, values, atol=1e-7)
    assert_same(vars(built), vars(geo))
    assert np.exp(1j * turns) == pytest.approx(np.exp(1j * angles), abs=1e-6)


@pytest.mark.parametrize("case", ["cone", "cone_vec"])
def test_astra_gets_the_recorded_call(astra, recorded, recorded_calls, case):
    values, sinogram, vol_geom, proj_geom = recorded_calls("astra", case)
    volume, scan = recorded("astra", case)
    links = astra.data3d.link.call_args_list
    astra.algorithm.run.side_effect = lambda _: links[1].args[2].copy_(torch.tensor(sinogram))
    assert torch.equal(mp.project(volume, scan.geometry, engine="astra").values, scan.values)
    assert astra.algorithm.create.call_args.args[0]["type"] == "FP3D_CUDA"
    assert_same(links[0].args[1], vol_geom)
    assert_same(links[1].args[1], proj_geom)
    np.testing.assert_allclose(links[0].args[2], values, atol=1e-7)
    assert astra.data3d.delete.call_count == 2


def test_fdk_passes_its_filter_and_returns_hounsfield_units(astra, tigre, circle):
    full, short = (mp.Projections(np.ones((8, 48, 64)), circle(8, arc_deg=arc)) for arc in (360, -220))
    tigre.algorithms.fdk.return_value = np.full((2, 2, 2), 0.03, np.float32)
    volume = mp.fdk(full, shape=(2, 2, 2), spacing_mm=1, filter="shepp-logan", engine="tigre")
    assert volume.numpy() == pytest.approx(500, abs=0.01)
    assert tigre.algorithms.fdk.call_args.kwargs["filter"] == "shepp_logan"
    mp.fdk(short, shape=(2, 2, 2), spacing_mm=1, filter="hann", engine="astra")
    assert astra.algorithm.create.call_args.args[0]["option"] == {"FilterType": "hann", "ShortScan": True}


@pytest.mark.parametrize("pose", ["upright", "wobbling", "turned", "rolled", "mirrored", "about-x", "tilted"])
def test_any_pose_converts_both_ways(tigre, circle, posed, pose):
    geometry = posed(circle(6, 4, 5, start_deg=20), pose)
    scan = mp.Projections(np.random.default_rng(0).random(geometry.shape), geometry)
    through_astra = mp.scan_from_astra(*mp.scan_to_astra(scan))
    assert through_astra.geometry == geometry
    assert torch.equal(through_astra.values, scan.values)
    volume = mp.Volume(np.arange(24).reshape(2, 3, 4), (1, 2, 3), center_mm=(4, 5, 6))
    values, geo, angles = mp.volume_to_tigre(volume, geometry)
    back = mp.volume_from_tigre(values, geo)
    shift = np.eye(4)
    shift[:3, 3] = np.subtract(volume.grid.center_mm, back.grid.center_mm)[::-1]
    assert mp.geometry_from_tigre(geo, angles).transformed(shift) == geometry
    assert back.numpy() == pytest.approx(volume.numpy(), abs=1e-3)


def test_conversions_agree_with_the_installed_astra(circle):
    library = pytest.importorskip("astra", exc_type=ImportError)
    cone = library.create_proj_geom("cone", 0.7, 0.9, 5, 6, np.array([0.1, 1, 2.5]), 300, 200)
    assert mp.geometry_from_astra(cone, unit_mm=2).vectors == pytest.approx(2 * library.geom_2vec(cone)["Vectors"])
    geometry = circle(5, pixel_mm=(1, 2), start_deg=33)
    assert library.geom_2vec(mp.geometry_to_astra(geometry))["Vectors"] == pytest.approx(geometry.vectors, abs=1e-9)
    vol_geom = library.create_vol_geom(3, 4, 2, 0, 12, 2, 8, 3, 5)
    volume = mp.volume_from_astra(np.zeros(library.geom_size(vol_geom)), vol_geom)
    assert volume.grid == mp.Grid((2, 3, 4), (1, 2, 3), (4, 5, 6))
    assert mp.volume_to_astra(volume)[1] == vol_geom


def test_what_an_engine_cannot_express_is_refused(astra, tigre, circle, posed):
    def fdk(geometry, engine, spacing_mm=1):
        mp.fdk(mp.Projections(np.ones(geometry.shape), geometry), shape=(2, 2, 2), spacing_mm=spacing_mm, engine=engine)

    volume, sheared = mp.Volume(np.zeros((2, 2, 2)), 1), np.eye(4) + np.eye(4, k=2) * [0, 0, 0.1, 0]
    for call, cause in (
        (lambda: mp.project(volume, circle(8).transformed(sheared), engine="tigre"), "pixels are rectangles"),
        (lambda: mp.project(mp.Volume(volume.hu, 600), circle(8), engine="tigre"), "ends its rays at the detector"),
        (lambda: fdk(posed(circle(8), "wobbling"), "astra"), "even steps on a circle"),
        (lambda: fdk(circle(8).select([0, 1, 3, 6]), "tigre"), "even steps on a circle"),
        (lambda: fdk(circle(8, arc_deg=220), "tigre"), "needs a full circle"),
        (lambda: fdk(circle(8, arc_deg=185), "astra"), "arc of 195 to 360"),
        (lambda: fdk(circle(8), "astra", (1, 1, 2)), "cubic voxels"),
        (lambda: mp.geometry_from_astra({"type": "parallel3d"}), "not parallel3d"),
        (lambda: mp.scan_from_astra(np.ones((8, 48, 64)), mp.geometry_to_astra(circle(8))), "rows, views, columns"),
    ):
        with pytest.raises(mp.MarpipeError, match=cause):
            call()


def test_a_missing_library_or_gpu_names_the_remedy(astra, circle, monkeypatch):
    volume = mp.Volume(np.zeros((2, 2, 2)), 1)
    astra.use_cuda.return_value = False
    with pytest.raises(mp.MarpipeError, match="ASTRA finds no NVIDIA GPU"):
        mp.project(volume, circle(2), engine="astra")
    for name in ("astra", "tigre.utilities.Ax"):
        monkeypatch.setitem(sys.modules, name, None)
    for engine, remedy in (("astra", "pip install astra-toolbox"), ("tigre", "github.com/CERN/TIGRE")):
        with pytest.raises(mp.MarpipeError, match=remedy):
            mp.project(volume, circle(2), engine=engine)


def test_an_astra_volume_in_centimetres_keeps_its_size_and_its_water():
    _, vol_geom = mp.volume_to_astra(mp.Volume(np.zeros((2, 3, 4)), 0.1, center_mm=(1, 0, 0)))
    volume = mp.volume_from_astra(np.full((2, 3, 4), 0.25), vol_geom, unit_mm=10, water_per_mm=0.025)
    assert volume.grid == mp.Grid((2, 3, 4), 1, (10, 0, 0))
    assert volume.numpy() == pytest.approx(0, abs=1e-3)
    assert mp.volume_to_astra(volume)[0] == pytest.approx(0.025)
