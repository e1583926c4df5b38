import os

import numpy as np
import pytest
import trimesh

import marpipe as mp


@pytest.mark.parametrize("suffix", [".stl", ".obj", ".ply"])
def test_a_mesh_is_read_under_a_name_that_is_not_utf8(tmp_path, suffix):
    trimesh.creation.box((2, 3, 10)).export(tmp_path / f"box{suffix}")
    path = (tmp_path / f"box{suffix}").rename(tmp_path / (os.fsdecode(b"M\xfcller") + suffix.upper()))
    np.testing.assert_allclose(np.ptp(mp.read_mesh(path).triangles_mm, axis=(0, 1)), (2, 3, 10))
