import subprocess
import sys

import numpy as np
import pytest
import torch

import marpipe as mp
from marpipe.operators import memory
from marpipe.operators.backprojection import backproject_values
from marpipe.operators.projection import line_integrals, line_integrals_adjoint

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("pose", ["upright", "wobbling", "about-x", "tilted"])
def test_pieces_give_the_same_result(compiled, circle, posed, error, monkeypatch, pose):
    geometry = posed(circle(9, 20, 24), pose)
    volume = mp.Volume(np.random.default_rng(0).uniform(-1000, 1000, (13, 12, 11)), 8)

    def results():
        scan = mp.project(volume, geometry)
        spread = line_integrals_adjoint(scan.values, geometry, volume.grid)
        return scan.values, spread, mp.fdk(scan, shape=volume.shape, spacing_mm=12).hu + 1000

    whole = results()
    for name in ("SMALL_BYTES", "SLAB_BYTES", "GROUP_BYTES"):
        monkeypatch.setattr(memory, name, 1)
    for pieces, expected in zip(results(), whole, strict=True):
        assert error(pieces, expected) < (1e-5 if compiled.type == "cpu" else 1e-3)


def test_a_result_too_large_for_the_gpu_goes_to_the_host(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda device: 10**9 if device.type == "cuda" else 10**11)
    slices, views = memory.Cost(1000, 4 * 10**6), memory.Cost(400, 3 * 10**7)
    plan = memory.plan_job(torch.device("cuda"), (1000, 1000, 1000), slices, views)
    slab, group = (max(part.stop - part.start for part in parts) for parts in (plan.slabs, plan.groups))
    assert plan.home.type == "cpu"
    assert slices.of(slab) + views.of(group) < 10**9
    assert [index for part in plan.slabs for index in range(1000)[part]] == list(range(1000))


def test_a_job_beyond_the_host_is_refused_with_its_size(circle):
    geometry = circle(8)
    with pytest.raises(mp.MarpipeError, match=r"needs about 4000\d\d\.\d GB.*smaller shape"):
        mp.fdk(mp.Projections(np.zeros(geometry.shape), geometry), shape=(10**4, 10**5, 10**5))


def test_strides_beyond_32_bits(backend, circle, error, tmp_path):
    """The far slices and views lie more than 2^31 elements from the first. Only the touched pages take memory."""
    size, stride = 2**32 + 100, 2**31 - 8
    if backend.type == "cuda":
        storage = torch.empty(size, device=backend)
    else:
        storage = torch.from_numpy(np.memmap(tmp_path / "sparse", np.float32, "w+", shape=size))
    geometry, grid = circle(3, 4, 4, 20), mp.Grid((3, 4, 4), 10)
    near = torch.rand((3, 4, 4), generator=torch.Generator().manual_seed(0)).to(backend)
    far = storage.as_strided((3, 4, 4), (stride, 4, 1)).copy_(near)
    assert error(line_integrals(far, grid, geometry), line_integrals(near, grid, geometry)) < 1e-6
    assert error(backproject_values(far, geometry, grid), backproject_values(near, geometry, grid)) < 1e-6


@needs_gpu
def test_arrays_of_more_than_2_to_the_31_elements(circle, error):
    geometry, grid = circle(2200, 1000, 1000), mp.Grid((1300, 1300, 1300), 0.1)
    if memory.free_bytes(torch.device("cuda", 0)) < 4e10:
        pytest.skip("needs 40 GB on the GPU")
    box, last = mp.Grid((16, 16, 16), 10), geometry.select([-1])
    ones = torch.ones(box.shape, device="cuda")
    view = line_integrals(ones, box, geometry)[-1:].clone()
    assert error(view, line_integrals(ones, box, last)) < 1e-3
    volume, top = backproject_values(view, last, grid), mp.Grid((20, 1300, 1300), 0.1, (64, 0, 0))
    assert error(volume[-20:, ::9], backproject_values(view, last, top)[:, ::9]) < 1e-3
    volume[:-20] = 0
    assert error(line_integrals(volume, grid, last), line_integrals(volume[-20:], top, last)) < 1e-3


@needs_gpu
def test_the_clinical_size_runs_under_a_cap_of_1_gb(circle, error):
    geometry, size = circle(400, 976, 976, 0.305), {"shape": (512, 512, 512), "spacing_mm": 0.313}
    volume = mp.Volume((torch.rand(size["shape"], device="cuda") * 1000).cpu(), 0.313)
    scan = mp.Projections(mp.project(volume, geometry).numpy(), geometry)
    expected = mp.fdk(scan, **size).hu[::9].cpu()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e9 / torch.cuda.mem_get_info()[1])
    try:
        assert error(mp.project(volume, geometry).values[::19], scan.values[::19]) < 1e-4
        assert error(mp.fdk(scan, **size).hu[::9], expected) < 1e-3
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_second_process_compiles_nothing(circle):
    with mp.use_device("cpu"):
        mp.project(mp.Volume(np.zeros((2, 3, 4)), 1), circle(1))
    script = (
        "import numpy, marpipe as mp; from marpipe.operators.cpu.projection import _project_upright as kernel\n"
        "g = mp.Geometry.circular(views=2, source_to_isocenter_mm=9, source_to_detector_mm=20, rows=4, columns=5, "
        "pixel_mm=1)\n"
        "with mp.use_device('cpu'): mp.project(mp.Volume(numpy.zeros((5, 6, 7)), 1), g)\n"
        "print(len(kernel.stats.cache_hits), len(kernel.stats.cache_misses))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split() == ["1", "0"]
