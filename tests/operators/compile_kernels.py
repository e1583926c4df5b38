"""Compiles each GPU kernel, as the operators launch it, for the compute capabilities given. It needs no GPU."""

import contextlib
import sys
from types import SimpleNamespace

import numpy as np
import torch
import triton
from scipy.spatial.transform import Rotation
from triton.backends.compiler import GPUTarget

import marpipe as mp
from marpipe.operators import kernels
from marpipe.operators.backprojection import sum_views
from marpipe.operators.biharmonic import gpu
from marpipe.operators.biharmonic.pyramid import Pyramid

launch = triton.JITFunction.run


def compile_only(function, *arguments, **options):
    compiled = launch(function, *arguments, **options | {"warmup": True})
    assert compiled.asm["cubin"]
    print(compiled.metadata.target.arch, function.__name__)


def launch_every_kernel():
    circle = mp.circular_geometry(views=12, rows=8, columns=8, pixel_mm=2)
    tilted = (circle.vectors.reshape(-1, 3) @ Rotation.from_euler("x", 70, degrees=True).as_matrix()).reshape(-1, 12)
    for geometry in circle, mp.Geometry(tilted, rows=8, columns=8):
        hu = torch.zeros(8, 8, 8, requires_grad=True)
        mp.project(mp.Volume(hu, 1), geometry).values.sum().backward()
        values, grid = torch.ones(geometry.shape, requires_grad=True), mp.Grid((8, 8, 8), 1)
        for filtering in None, lambda views, _: 2 * views:
            sum_views(values, geometry, grid, values.device, filtering=filtering).sum().backward()
    with contextlib.suppress(mp.MarpipeError):  # nothing has run, so the volume holds whatever its memory held
        mp.fdk(mp.Projections(np.ones(circle.shape), circle))
    gpu.solve(torch.zeros(1, 1, 8, 8, dtype=torch.float64), Pyramid(torch.eye(8, dtype=torch.bool)[None]))


if __name__ == "__main__":
    triton.JITFunction.run, kernels.FOLDERS["cpu"] = compile_only, "gpu"
    for capability in map(int, sys.argv[1:]):
        card = SimpleNamespace(
            get_current_device=lambda number=capability: number,
            get_current_stream=lambda _: 0,
            get_current_target=lambda number=capability: GPUTarget("cuda", number, 32),
        )
        triton.runtime.driver.set_active(card)
        with mp.use_device("cpu"):
            launch_every_kernel()
