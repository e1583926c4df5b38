"""Nikon's, phoenix's and SkyScan's files, against the shadows of a ball that turns on a table."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from scipy.spatial.transform import Rotation

import marpipe as mp
from marpipe.cli.app import app
from marpipe.io.footprint import files_read, require_inputs_kept

VIEWS, ROWS, COLUMNS, AIR = 60, 24, 48, 50000
BALL = np.array([4.0, -2, 1.5])
FILES = {
    "part.xtekct": (
        "part_{:04}.tif",
        "[XTekCT]\nName=part\nInputFolderName=\nSrcToObject=50\nSrcToDetector=200\nDetectorPixelsX=48\n"
        "DetectorPixelSizeX=2\nDetectorOffsetX=0\nDetectorPixelsY=24\nDetectorPixelSizeY=2\nDetectorOffsetY=0\n"
        "Units=mm\nProjections=60\nInitialAngle=180\nAngularStep=6\nCentreOfRotationTop=0\nCentreOfRotationBottom=0\n"
        "WhiteLevel=50000\n[Xrays]\nXraykV=106\n",
    ),
    "part.pca": (
        "part{:05}.tif",
        "[Geometry]\nFDD=200.0\nFOD=50.0\nVoxelSizeX=0.5\nVoxelSizeY=0.5\nCalibValue=0\ncx=23.5\ncy=11.5\nTilt=0\n"
        "[CT]\nNumberImages=60\nRotationSector=360.0\n[Trajectory]\nActive=0\n[CalibValue]\nNumberImages=18\n"
        "[Image]\nDimX=48\nDimY=24\nFreeRay=50000\n[Detector]\nPixelsizeX=1.0\nPixelsizeY=1.0\nBinning=1\n",
    ),
    "part.log": (
        "part{:08}.tif",
        "[System]\nCamera Pixel Size (um)=1000\n[Acquisition]\nData Directory=D:\\Results\nFilename Prefix=part\n"
        "Number Of Files=   61\nNumber Of Rows=   24\nNumber Of Columns=   48\nCamera binning=2x2\n"
        "Optical Axis (line)=   12\nObject to Source (mm)=50\nCamera to Source (mm)=200\nImage Pixel Size (um)=500\n"
        "Reference Intensity=50000\nRotation Step (deg)=6.000\nRotation Direction=CC\nScanning Trajectory=ROUND\n",
    ),
}
TABLE_TURNS = {"part.xtekct": -1, "part.pca": 1, "part.log": 1}  # anticlockwise from above is 1


def settings_file(folder, name, changes=None):
    text = FILES[name][1]
    for old, new in (changes or {}).items():
        assert old in text
        text = text.replace(old, new)
    (folder / name).write_text(text, newline="\r\n")
    return folder / name


def turned(point, angle_deg):
    return Rotation.from_euler("z", angle_deg, degrees=True).apply(point)


def save_views(folder, name, count=VIEWS + 1, axis_mm=0.0):
    """The beam runs along y, and the images are as seen from behind the detector."""
    x, z = np.meshgrid(-2 * (np.arange(COLUMNS) - 23.5), -2 * (np.arange(ROWS) - 11.5))
    rays = np.stack([x, 200 + 0 * x, z], axis=2)
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    for view in range(count):
        center = turned(BALL, TABLE_TURNS[name] * 6 * view) + np.array([axis_mm, 50, 0])
        chords = 2 * np.sqrt(np.maximum(3**2 - (np.cross(rays, center) ** 2).sum(axis=2), 0))
        counts = (AIR * np.exp(-0.1 * chords)).round().astype(np.uint16)
        tifffile.imwrite(folder / FILES[name][0].format(view + 1), counts)


def pixel(geometry, view, point):
    frame = np.eye(4) if geometry.to_patient is None else geometry.to_patient
    column, row, depth = geometry.matrices[view] @ np.linalg.solve(frame, [*point, 1])
    return np.array([row, column]) / depth


def assert_ball(volume):
    """0.1 per mm is 4000 HU."""
    points = np.stack(np.meshgrid(*volume.grid.axes_mm(), indexing="ij")[::-1], axis=3)
    np.testing.assert_allclose(points[volume.numpy() > 1500].mean(axis=0), BALL, atol=0.15)
    np.testing.assert_allclose(volume.numpy()[np.linalg.norm(points - BALL, axis=3) < 2], 4000, atol=200)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("count", [VIEWS, VIEWS + 1])
def test_the_ball_comes_back_where_it_lay(tmp_path, name, count):
    save_views(tmp_path, name, count)
    images = mp.read_images(tmp_path)
    geometry = mp.read_geometry(settings_file(tmp_path, name), images)
    assert geometry.views == count
    assert_ball(mp.fdk(mp.make_scan(images, geometry, values="counts", air=AIR)))


@pytest.mark.parametrize("name", FILES)
def test_a_folder_alone_is_enough_among_strays_and_with_an_unstated_axis(tmp_path, name):
    (folder := tmp_path / "scan").mkdir()
    save_views(folder, name, axis_mm=0.8)
    settings_file(folder, name)
    (folder / "service.log").write_text("tube warmed up\n")
    (folder / name.replace(".", "_rec.")).write_text(FILES[name][1])
    for stray in "part_rec0001.tif", "part_rec0002.tif", "part_arc.tif":
        tifffile.imwrite(folder / stray, np.zeros((3, 5), np.uint16))
    app(["reconstruct", str(folder), "--out", str(tmp_path / "v.nii")], standalone_mode=False)
    assert_ball(mp.read_volume(tmp_path / "v.nii"))
    assert_ball(mp.fdk(mp.load_scan(folder)))


@pytest.mark.parametrize(
    ("name", "changes", "point", "moved"),
    [
        ("part.xtekct", {"DetectorOffsetX=0": "DetectorOffsetX=4"}, (0, 0, 0), (0, -2)),
        ("part.xtekct", {"DetectorOffsetY=0": "DetectorOffsetY=4"}, (0, 0, 0), (2, 0)),
        ("part.xtekct", {"Top=0": "Top=3", "Bottom=0": "Bottom=3"}, (0, 0, 0), (0, 1.5)),
        ("part.xtekct", {"Top=0": "Top=3\nObjectOffsetX=-1\nObjectRoll=0"}, (0, 0, 0), (0, -2)),
        ("part.xtekct", {"Top=0": "Top=1", "Bottom=0": "Bottom=-1"}, (0, 0, 6.0052), (-12, 0.5)),
        ("part.xtekct", {"Top=0": "Top=0\nObjectRoll=30"}, (0, 0, 2), (-2 * 3**0.5, -2)),
        ("part.xtekct", {"Top=0": "Top=0\nObjectTilt=30"}, (0, 0, 2), (-100 * 3**0.5 / 51, 0)),
        ("part.pca", {"cx=23.5": "cx=25.5", "cy=11.5": "cy=10.5", "Value=0": "Value=-0.4"}, (0, 0, 0), (-1, 1.6)),
        ("part.log", {"(line)=   12": "(line)=15"}, (0, 0, 0), (-3, 0)),
        ("part.log", {"Image Pixel Size (um)=500\n": ""}, (0, 0, 1), (-2, 0)),
    ],
)
def test_offsets_move_the_axis_on_the_detector(tmp_path, name, changes, point, moved):
    geometry = mp.read_geometry(settings_file(tmp_path, name, changes))
    for view in 0, 17:
        np.testing.assert_allclose(pixel(geometry, view, point) - (11.5, 23.5), moved, atol=1e-3)


def test_skyscan_turns_the_other_way_under_cw(tmp_path):
    geometry = mp.read_geometry(settings_file(tmp_path, "part.log", {"=CC": "=CW"}))
    np.testing.assert_allclose(geometry.sources[15], [50, 0, 0], atol=1e-9)


@pytest.mark.parametrize(
    ("name", "head", "line", "sign"),
    [
        ("part.ang", "Proj\tAngle(deg)\n", "{}:\t{:08.3f}\n", -1),
        ("_ctdata.txt", "Projections\tFrames\n60\t1\nProjection\tAngle(deg)\tTime(s)\n", "{0}\t{1:.3f}\t{0}.5\n", 1),
    ],
)
def test_nikons_tables_give_the_steps_and_are_inputs(tmp_path, name, head, line, sign):
    angles = 6 * np.arange(VIEWS) + np.arange(VIEWS) % 3
    lines = [line.format(view, (77 + sign * angle) % 360) for view, angle in enumerate(angles, 1)]
    (tmp_path / name).write_text(head + "".join(lines))
    path = settings_file(tmp_path, "part.xtekct")
    np.testing.assert_allclose(mp.read_geometry(path).sources, [turned([0, -50, 0], a) for a in angles], atol=1e-9)
    save_views(tmp_path, path.name, 2)
    for given in path, tmp_path:
        with pytest.raises(mp.MarpipeError, match="would replace an input"):
            require_inputs_kept(files_read([given]), [tmp_path / name])
    (tmp_path / name).write_text(head + "".join(lines[:-1]))
    with pytest.raises(mp.MarpipeError, match="lists 59 angles"):
        mp.read_geometry(path)


def test_nikons_views_may_lie_in_a_folder_of_their_own(tmp_path):
    (tmp_path / "views").mkdir()
    save_views(tmp_path / "views", "part.xtekct", 5)
    settings_file(tmp_path, "part.xtekct", {"FolderName=": "FolderName=views"})
    assert len(mp.read_images(tmp_path)) == 5


def test_the_repeated_view_hides_no_lost_file(tmp_path):
    save_views(tmp_path, "part.xtekct")
    (tmp_path / "part_0030.tif").unlink()
    with pytest.raises(mp.MarpipeError, match=r"skip from part_0029\.tif to part_0031\.tif"):
        mp.read_geometry(settings_file(tmp_path, "part.xtekct"), mp.read_images(tmp_path))


def test_two_scanner_files_must_be_chosen_from(tmp_path):
    save_views(tmp_path, "part.pca")
    settings_file(tmp_path, "part.pca")
    (tmp_path / "other.pca").write_text(FILES["part.pca"][1])
    with pytest.raises(mp.MarpipeError, match=r"other\.pca, part\.pca.*--geometry"):
        mp.load_scan(tmp_path)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("part.xtekct", "SrcToObject=50", "SrcToObject=50,5", r":4: SrcToObject is '50,5'"),
        ("part.xtekct", "SrcToObject=50", "SrcToObject=500", "swapped"),
        ("part.xtekct", "Units=mm", "Units=in", "in mm"),
        ("part.xtekct", "AngularStep=6\n", "", "no AngularStep"),
        ("part.xtekct", "AngularStep=6", "AngularStep=6\nAngularStep=3", "another value"),
        ("part.xtekct", "Projections=60", "Projections=1e12", "whole number up to"),
        ("part.pca", "Active=0", "Active=1", "no circle"),
        ("part.pca", "Tilt=0", "Tilt=30", "not supported"),
        ("part.log", "=ROUND", "=SPIRAL", "no circle"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(tmp_path, name, old, new, message):
    with pytest.raises(mp.MarpipeError, match=f"{name}.*{message}"):
        mp.read_geometry(settings_file(tmp_path, name, {old: new}))


@pytest.mark.parametrize("name", FILES)
def test_the_file_is_known_under_any_name_and_letter_case(tmp_path, name):
    (tmp_path / "copy.txt").write_text(FILES[name][1].lower().replace("=", " = "), encoding="utf-8-sig")
    assert mp.read_geometry(tmp_path / "copy.txt") == mp.read_geometry(settings_file(tmp_path, name))


def test_any_full_turn_takes_a_repeated_view_but_no_other_image(tmp_path):
    save_views(tmp_path, "part.pca")
    Path(path := tmp_path / "g.yaml").write_text(
        "views: 60\nsource_to_isocenter_mm: 50\nsource_to_detector_mm: 200\npixel_mm: 2\n"
    )
    geometry = mp.read_geometry(path, mp.read_images(tmp_path))
    assert geometry.views == 61 and np.array_equal(geometry.vectors[60], geometry.vectors[0])
    tifffile.imwrite(tmp_path / "part00061.tif", np.full((ROWS, COLUMNS), AIR, np.uint16))
    assert mp.read_geometry(path, mp.read_images(tmp_path)).views == 60


@pytest.mark.parametrize("turn_deg", [0, 270])
def test_a_walnut_as_published(tmp_path, turn_deg):
    """The collection's own script transposes each flipped image, and takes the files in reverse."""
    scanner = mp.Geometry.circular(
        views=9, source_to_isocenter_mm=66, source_to_detector_mm=199, rows=7, columns=5, pixel_mm=2
    )
    np.savetxt(path := tmp_path / "scan_geom_corrected.geom", scanner.vectors)
    upright = np.arange(9 * 7 * 5, dtype=np.uint16).reshape(scanner.shape)
    for name, view in zip([*map("scan_{:06}".format, range(9)), "io000000", "io000001"], [*upright[::-1]] * 2):  # noqa: B905
        tifffile.imwrite(tmp_path / f"{name}.tif", np.flipud(view.T))
    images = mp.orient_images(mp.read_images(tmp_path), turn_deg=turn_deg)
    geometry = mp.read_geometry(path, images)
    place = scanner.first_pixels[2] + 6 * scanner.row_steps[2] + 1 * scanner.column_steps[2]
    row, column = pixel(geometry, 6, place).round().astype(int)
    np.testing.assert_allclose(geometry.sources[6], scanner.sources[2])
    assert images.numpy()[6, row, column] == upright[2, 6, 1]


def test_a_comment_with_a_makers_key_makes_no_scanner_file(tmp_path):
    scanner = mp.read_geometry("paper")
    np.savetxt(tmp_path / "poses.txt", scanner.vectors, header="FDD = 1164\nObject to Source = 622", comments="% ")
    assert mp.read_geometry(tmp_path / "poses.txt", rows=256, columns=256) == scanner
