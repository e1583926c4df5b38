import re

import numpy as np
import pytest

import marpipe as mp

CIRCLE = {"source_to_isocenter_mm": 600, "source_to_detector_mm": 1000, "rows": 30, "columns": 40, "pixel_mm": (2, 3)}
DETECTOR = {"rows": 30, "columns": 40, "pixel_mm": (2, 3)}


def random_scanner(rng):
    offsets = {
        "detector_offset_mm": rng.normal(0, 9, 2),
        "axis_offset_mm": rng.normal(),
        "detector_roll_deg": rng.uniform(0, 360),
    }
    return mp.Geometry.circular(angles_deg=np.arange(9) * 25 + rng.normal(size=9), **offsets, **CIRCLE)


def yaml_of(tmp_path, **keys):
    text = "".join(f"{key}: {list(value) if isinstance(value, tuple) else value}\n" for key, value in keys.items())
    (tmp_path / "g.yaml").write_text(text)
    return tmp_path / "g.yaml"


def pixel(geometry, view, point):
    """Where a point of the file's own frame is seen."""
    frame = np.eye(4) if geometry.to_patient is None else geometry.to_patient
    column, row, depth = geometry.matrices[view] @ np.linalg.solve(frame, [*point, 1])
    assert depth > 0
    return column / depth, row / depth


@pytest.mark.parametrize("seed", range(25))
def test_any_scale_sign_and_spelling_gives_the_same_scanner(tmp_path, seed):
    rng = np.random.default_rng(seed)
    scanner = random_scanner(rng)
    scaled = scanner.matrices * (rng.choice([-1, 1], 9) * 10 ** rng.uniform(-6, 6, 9))[:, None, None]
    table = [scanner.vectors, scaled.reshape(-1, 12), scaled.reshape(-1, 4)][seed % 3]
    gap, style = rng.choice([" ", "\t", ",", ", ", ";", "  "]), rng.choice(["{:.15e}", "{:+.15E}", "{!r}"])
    lines = [
        gap.join(map(style.format, row)) + rng.choice(["", gap, " # µ", "\n", "\n% view"]) for row in table.tolist()
    ]
    text = rng.choice(["", "# 9 views\n", "Calibration of 2024\n"]) + "\n".join(lines)
    path = tmp_path / "poses.txt"
    path.write_text(
        text, encoding=rng.choice(["utf-8", "utf-8-sig", "cp1252"]), newline=rng.choice(["\n", "\r\n", "\r"])
    )
    assert mp.read_geometry(path, **DETECTOR) == scanner


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)])
def test_npy_matrices_without_a_pixel_size_give_the_same_rays(tmp_path, capsys, order):
    scanner = random_scanner(np.random.default_rng(0))
    np.save(tmp_path / "p.npy", -scanner.matrices.transpose(order))
    read = mp.read_geometry(tmp_path / "p.npy", rows=30, columns=40)
    np.testing.assert_allclose(pixel(read, 4, (9, -20, 7)), pixel(scanner, 4, (9, -20, 7)))
    assert "does not hold the pixel size" in capsys.readouterr().err


def test_a_projection_table_and_one_that_was_cut(tmp_path):
    scanner = random_scanner(np.random.default_rng(0))
    views = [
        f"@ {n}\n0.0 0.0\n" + "".join(" ".join(map(str, row)) + " \n" for row in m)
        for n, m in enumerate(scanner.matrices, 1)
    ]
    head = "projtable version 3\nMon Jan 05 10:00:00 CET 2015\n\n# format: angle / entries\n9\n\n"
    (tmp_path / "table.txt").write_text(head + "\n".join(views))
    assert mp.read_geometry(yaml_of(tmp_path, file="table.txt", **DETECTOR)) == scanner
    (tmp_path / "table.txt").write_text(head + "\n".join(views[:-1]))
    with pytest.raises(mp.MarpipeError, match="announces 9 views but holds 8"):
        mp.read_geometry(tmp_path / "g.yaml")


@pytest.mark.parametrize("suffix", [".yaml", ".txt", ".npy"])
def test_another_axis_and_origin_are_undone_and_written_back(tmp_path, suffix):
    frame = np.array([[0, 0.6, 0.8, 50], [1, 0, 0, -90], [0, 0.8, -0.6, 20], [0, 0, 0, 1]])
    placed = mp.Geometry.circular(views=12, **CIRCLE).transformed(frame)
    read = mp.read_geometry(mp.write_geometry(placed, tmp_path / f"a{suffix}"), rows=30, columns=40)
    np.testing.assert_allclose([read.sources[:, 2], np.linalg.norm(read.sources, axis=1) - 600], 0, atol=1e-6)
    np.testing.assert_allclose(pixel(read, 5, (60, -80, 9)), pixel(placed, 5, (60, -80, 9)))
    again = mp.read_geometry(mp.write_geometry(read, tmp_path / f"b{suffix}"), rows=30, columns=40)
    scan = mp.read_projections(mp.write_projections(mp.Projections(np.zeros(read.shape), again), tmp_path / "scan.npz"))
    np.testing.assert_allclose(mp.fdk(scan, shape=(2, 2, 2)).to_patient, read.to_patient, atol=1e-6)


def test_offsets_and_listed_angles(tmp_path):
    (tmp_path / "angles.csv").write_text("angle\n0\n90\n200\n")
    read = mp.read_geometry(
        yaml_of(tmp_path, angles_deg="angles.csv", detector_offset_mm=[4, 6], axis_offset_mm=1, **CIRCLE)
    )
    np.testing.assert_allclose(read.vectors[1], [-1, 600, 0, -7, -400, 4, -3, 0, 0, 0, 0, 2], atol=1e-9)


def test_conrads_sample_is_the_circle_that_it_states(shared):
    read = mp.read_geometry(shared / "data/geometry/conrad_620x480.xml")
    assert read.shape == (120, 480, 620)
    np.testing.assert_allclose(read.vectors[0], [700, 0, 0, -500, 0.3, -0.3, 0, -0.6, 0, 0, 0, 0.6], atol=1e-9)


def test_the_c_arm_sample_needs_its_detector(shared):
    path = shared / "data/geometry/kct_carm.matrices"
    with pytest.raises(mp.MarpipeError, match="detector's shape"):
        mp.read_geometry(path)
    read = mp.read_geometry(path, rows=480, columns=616, pixel_mm=0.616)
    column, row, depth = np.fromfile(path, offset=6).reshape(-1, 3, 4)[200] @ [30, -40, 50, 1]
    np.testing.assert_allclose(pixel(read, 200, (30, -40, 50)), (column / depth, row / depth))
    assert mp.describe_geometry(read)["Arc"].startswith("197.6 degrees")


def test_rtks_sample_agrees_with_its_own_angles_and_offsets(shared):
    path = shared / "data/geometry/rtk_elekta.xml"
    with pytest.raises(mp.MarpipeError, match="detector's shape or the pixel size"):
        mp.read_geometry(path)
    read = mp.read_geometry(path, rows=512, columns=512, pixel_mm=0.8)
    angle, u, v = (
        float(re.findall(f"<{tag}>(.*)<", path.read_text())[99])
        for tag in ("GantryAngle", "ProjectionOffsetX", "ProjectionOffsetY")
    )
    sin, cos = np.sin(np.deg2rad(angle)), np.cos(np.deg2rad(angle))
    scale = 1536 / (1000 - 30 * sin - 50 * cos)
    expected = np.array([(30 * cos - 50 * sin) * scale - u, -40 * scale - v]) / 0.8 + 255.5
    np.testing.assert_allclose(pixel(read, 99, (30, -40, 50)), expected, atol=1e-4)
    assert np.abs(read.sources[:, 2]).max() < 1e-6


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"arc_deg": 6.2832}, "radians"),
        ({"views": None, "angles_deg": [0, 2.1, 4.2]}, "radians"),
        ({"angles_deg": [0, 120, 240]}, "views is 60, but"),
        ({"source_to_isocenter_mm": 0.6, "source_to_detector_mm": 1, "pixel_mm": 0.002}, "metres"),
        ({"source_to_isocenter_mm": 0.6}, "metres"),
        ({"pixel_mm": 0.002}, "metres"),
        ({"pixel_mm": 200}, "microns"),
        ({"views": 10**12}, "100000"),
        ({"rows": 10**6}, "limits"),
    ],
)
def test_wrong_units_and_sizes_are_named(tmp_path, keys, message):
    keys = {key: value for key, value in (CIRCLE | {"views": 60} | keys).items() if value}
    with pytest.raises(mp.MarpipeError, match=rf"g\.yaml.*{message}"):
        mp.read_geometry(yaml_of(tmp_path, **keys))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.txt", "1 0 0 0\n2 0 0 0\n0 0 1 9\n", "view 0 is singular"),
        ("p.txt", "1 0 0 0\n0 1 0 0\n0 0 1\n", ":3: This line has 3"),
        ("p.txt", "1 0 0 0\n0 1 0 0\n", "cut short"),
        ("p.txt", "1;0;0;0,5\n", "decimal commas"),
        ("p.txt", "1 0 0 0\n0 nan 0 0\n", ":2: 'nan' is not a number"),
        ("p.txt", "name\nNaN\n1\n", ":2: 'NaN' is not a number"),
        ("p.txt", "#DIV/0!,0,0,0\n", ":1: '#DIV/0!' is not a number"),
        ("p.txt", "", "no lines of numbers"),
        ("p.xml", "<RTKThreeDCircularGeometry><Projection>", "cut short"),
        ("p.xml", "<RTKThreeDCircularGeometry><Projection/></RTKThreeDCircularGeometry>", "view 0 is not 12"),
        ("p.xml", "<html/>", "neither"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(mp.MarpipeError, match=f"{name}.*{message}"):
        mp.read_geometry(tmp_path / name, **DETECTOR)


def test_random_damage_never_gives_another_error(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "p.txt"
    np.savetxt(path, random_scanner(rng).matrices.reshape(-1, 4), "%.6g")
    whole, refused = np.fromfile(path, np.uint8), 0
    for _ in range(200):
        damaged = whole[: rng.choice([len(whole), rng.integers(1, len(whole))])].copy()
        damaged[rng.integers(len(damaged), size=2)] = rng.choice(list(b"\0\xff\n @#,-e.9"), 2)
        damaged.tofile(path)
        try:
            mp.read_geometry(path, **DETECTOR)
        except mp.MarpipeError as error:
            refused += "p.txt" in str(error)
    assert refused > 150
