import json

import numpy as np
import pytest

import marpipe as mp
from marpipe.core.files import shipped_folder

PAPER = (shipped_folder("geometry") / "paper.yaml").read_text()


def test_paper_is_table_1():
    geometry = mp.read_geometry("paper")
    assert geometry.shape == (60, 256, 256)
    np.testing.assert_allclose(geometry.vectors[0], [622, 0, 0, -542, 0, 0, 0, 1.16, 0, 0, 0, 1.16])
    np.testing.assert_allclose(geometry.sources[15], [0, 622, 0], atol=1e-9)


def test_paper_is_every_sixth_view_of_the_dense_one():
    assert mp.thin_geometry(mp.read_geometry("paper-dense"), every_view=6) == mp.read_geometry("paper")


def test_a_file_may_give_one_pose_a_view(tmp_path):
    geometry = mp.read_geometry("paper").select([0, 7, 8])
    path = tmp_path / "poses.yaml"
    path.write_text(json.dumps({"rows": 256, "columns": 256, "vectors": geometry.vectors.tolist()}))
    assert mp.read_geometry(path) == geometry


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("arc_deg", "arc", r"mine.yaml:3: Unknown key 'arc'. Did you mean 'arc_deg'"),
        ("1.16", "1,16", r"mine.yaml:8: 'pixel_mm' should be a valid number"),
        ("views: 60", "views: 60.5", r"mine.yaml:2: 'views' should be a valid integer"),
        ("1164", "116", r"mine.yaml: .*swapped"),
    ],
)
def test_a_mistake_names_the_file(tmp_path, old, new, message):
    (tmp_path / "mine.yaml").write_text(PAPER.replace(old, new))
    with pytest.raises(mp.MarpipeError, match=message):
        mp.read_geometry(tmp_path / "mine.yaml")


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(mp.MarpipeError, match="Did you mean 'paper-dense'"):
        mp.read_geometry("paper_dense")


@pytest.mark.parametrize(("bin_pixels", "count"), [(2, 128), (6, 42)])
def test_binning_keeps_the_detector_centred(bin_pixels, count):
    distances = {"source_to_isocenter_mm": 622, "source_to_detector_mm": 1164}
    expected = mp.Geometry.circular(views=60, rows=count, columns=count, pixel_mm=1.16 * bin_pixels, **distances)
    assert mp.thin_geometry(mp.read_geometry("paper"), bin_pixels=bin_pixels) == expected
