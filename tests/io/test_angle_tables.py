import numpy as np
import pytest
from scipy.io import savemat

import marpipe as mp
from marpipe.io.angle_tables import read_angles

ANGLES = [350.5, 80.25, 170.0, 260.75]


def angles_in(tmp_path, text):
    (tmp_path / "angles.txt").write_text(text, encoding="utf-8")
    return read_angles(tmp_path / "angles.txt").tolist()


@pytest.mark.parametrize(
    ("head", "line"),
    [
        ("", "{0} {2}"),
        ("", "{1},{2}"),
        ("Proj\tAngle(deg)\n", "{1}:\t{2:08.3f}"),
        ("2024-01-05 scan\n-----\nθ (°)\n", "{2}"),
        ("view  time (s)  angle (deg)\n", "{1} {0}.5 {2}"),
        ("file,angle,note\n-,deg,-\n", 'p{0}.tif,{2},"kept, checked"'),
        ("Projection\tAngle(deg)\n", "{1}\t{2}\t12:00:0{0}"),
        ("Scan angles, 2024\n", "{1},{2}"),
        ("angle;time\n", "{2};{0}"),
        ("angle_index,value\n", "{0},{2}"),
        ("Projections\tFrames\tExposure\n4\t1\t1000\nProjection\tAngle(deg)\tTime(s)\n", "{1}\t{2}\t{0}.5"),
    ],
)
def test_the_angles_column_is_found(tmp_path, head, line):
    lines = [line.format(view, view + 1, angle) for view, angle in enumerate(ANGLES)]
    assert angles_in(tmp_path, head + "\n".join(lines)) == ANGLES


def test_whole_angles_after_a_comma(tmp_path):
    assert angles_in(tmp_path, "1,0\n2,90\n3,180\n4,270") == [0, 90, 180, 270]


@pytest.mark.parametrize("first", ["(100.25)", "100.25-", "1O0.25", "l00.25", "O.5", "100°", "~100", "-", "?", "NULL"])
@pytest.mark.parametrize("head", ["", "angle\n"])
def test_a_malformed_number_is_no_heading(tmp_path, head, first):
    with pytest.raises(mp.MarpipeError, match="is not a number"):
        angles_in(tmp_path, f"{head}{first}\n50.25\n0.25\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,0\n1,2\n2,4\n3,6\n", "decimal commas"),
        ("0,000\n1,001\n2,002\n", "decimal commas"),
        ("1\t0,5\n2\t90,5\n", "decimal commas"),
        ("1 0.5\n3 180.5\n2 90.5\n", "number the lines"),
        ("view angle\n1 0.5\n3 180.5\n2 90.5\n", "out of order"),
        ("view,angle\n1,\n2,\n", "only the views' numbers"),
        ("view,angle\n1,0,5\n2,90,5\n", "not 1,5"),
        ("Angle table\n1 0.5\n2 90.5\n", "Start a title with #"),
        ("1 0.5 7\n2 90.5 8\n", "one of them 'angle'"),
        ("view angle\n1 (0.5)\n2 90.5\n3 180.5\n", "is not a number"),
        ("angle\n0\nangle\n90\n180\n", "is not a number"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, text, message):
    with pytest.raises(mp.MarpipeError, match=message):
        angles_in(tmp_path, text)


def test_angles_and_poses_in_a_matlab_file_with_other_arrays(tmp_path):
    circle = {"source_to_isocenter_mm": 600, "source_to_detector_mm": 1000, "rows": 30, "columns": 40, "pixel_mm": 2}
    scanner = mp.Geometry.circular(angles_deg=ANGLES, **circle)
    arrays = {"theta": ANGLES, "P": np.moveaxis(scanner.matrices, 0, 2), "views": np.ones((30, 40, 4)), "kv": 90}
    savemat(tmp_path / "scan.mat", arrays)
    (tmp_path / "g.yaml").write_text(str(circle | {"angles_deg": "scan.mat"}))
    assert mp.read_geometry(tmp_path / "g.yaml") == scanner
    assert mp.read_geometry(tmp_path / "scan.mat", rows=30, columns=40, pixel_mm=2) == scanner
