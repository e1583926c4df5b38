import sys

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile

import marpipe as mp
from marpipe.cli.app import main
from marpipe.pipeline.plugins import unload_plugins

SCAN = "DOE_JANE --geometry orbit.txt --values counts --flat DOE_JANE/flat.tif"
GRID = "--shape 6,48,48 --spacing-mm 2.5"
LIMB_WITH_PIN = [((4, -3, 0), (45, 34, 1e5), 0.02), ((22, 8, 0), (9, 9, 1e5), 0.02), ((-15, 5, 0), (4, 4, 12), 0.4)]
PLUGIN = """
import marpipe as mp

@mp.stage
def inpaint_own(scan: mp.Projections, trace: mp.Trace) -> mp.Projections:
    print("My own fill ran.")
    return mp.inpaint_linear(scan, trace)
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["marpipe", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def save(tmp_path):
    def as_a_scanner_would(scan):
        (folder := tmp_path / "DOE_JANE").mkdir()
        flat = np.random.default_rng(0).uniform(5e4, 6e4, scan.shape[1:])
        for name, view in [("flat", 0), *enumerate(scan.numpy())]:
            tifffile.imwrite(folder / f"{name}.tif", np.rint(flat * np.exp(-view)).astype("u2"))
        np.savetxt(tmp_path / "orbit.txt", -7 * scan.geometry.matrices.reshape(-1, 4))

    return as_a_scanner_would


@pytest.mark.parametrize("axis", ["z", "y"])
def test_reconstruct_puts_true_values_in_the_files_frame(command, save, scanner, exact_scan, axis):
    frame = np.eye(4)[[0, 1, 2, 3] if axis == "z" else [1, 2, 0, 3]]
    scan = exact_scan(scanner(views=90, arc_deg=-215))
    save(mp.Projections(scan.values, scan.geometry.transformed(frame)))
    status, said = command(f"reconstruct {SCAN} {GRID} --out knee.nii.gz")
    assert (status, "Warning" in said) == (0, False)
    image = sitk.ReadImage("knee.nii.gz")
    for point, hu in ((22, 8, 0), 1000), ((-22, 8, 0), 0), ((22, -14, 0), 0):
        assert image.EvaluateAtPhysicalPoint((frame[:3, :3] @ point).tolist()) == pytest.approx(hu, abs=25)


def test_left_and_right_survive_from_a_ct_to_dicom(command, scanner):
    hu = np.full((6, 20, 20), -1000.0)
    hu[:, 8:12, 2:6] = 1000
    image = sitk.GetImageFromArray(hu)
    image.SetSpacing([4, 4, 4])
    image.SetDirection([-1, 0, 0, 0, -1, 0, 0, 0, 1])  # so the rod is on the patient's left
    sitk.WriteImage(image, "ct.nii")
    mp.write_projections(mp.project(mp.read_volume("ct.nii"), scanner()), "scan.mha")
    assert command(f"reconstruct scan.mha {GRID} --out series")[0] == 0
    result = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames("series"))
    assert [result.EvaluateAtPhysicalPoint((x, 0, 0)) > 0 for x in (24, -24)] == [True, False]


def test_correct_writes_a_volume_projections_and_a_report_that_names_nobody(
    command, save, scanner, exact_scan, tmp_path
):
    geometry = scanner(views=40, rows=16, columns=48, pixel_mm=5)
    save(scan := exact_scan(geometry, LIMB_WITH_PIN))
    assert command(f"correct {SCAN} --pixel-mm 5 {GRID} --out knee.nii.gz --save-projections filled.mha")[0] == 0
    filled = mp.read_projections("filled.mha").numpy()
    assert filled.max() < exact_scan(geometry).numpy().max() + 0.5 < scan.numpy().max() - 1
    assert np.median(np.abs(filled - scan.numpy())) < 1e-3
    assert mp.read_volume("knee.nii.gz").numpy().max() > 10_000
    page = (tmp_path / "knee.report.html").read_text(encoding="utf-8")
    assert all(words in page for words in (">before<", ">after<", ">trace<", "1 flat field"))
    assert "DOE_JANE" not in page


@pytest.fixture
def pinned(command, scanner, exact_scan):
    """The scan of a limb with a pin, as scan.mha. Its geometry's file had y for the axis."""
    scan = exact_scan(scanner(views=40, rows=16, columns=48, pixel_mm=5), LIMB_WITH_PIN)
    geometry = mp.Geometry(scan.geometry.vectors, rows=16, columns=48, to_patient=np.eye(4)[[1, 2, 0, 3]])
    return mp.read_projections(mp.write_projections(mp.Projections(scan.values, geometry), "scan.mha"))


def read(name):
    return mp.read_volume(name).numpy()


def test_what_correct_saves_is_accepted_back(command, pinned):
    line = f"correct scan.mha {GRID} --method linear"
    assert command(f"{line} --out a.nii --save-metal m.nii --save-trace t.nrrd --save-uncorrected u.nii")[0] == 0
    assert np.array_equal(
        read("u.nii"), read(mp.write_volume(mp.fdk(pinned, shape=(6, 48, 48), spacing_mm=2.5), "f.nii"))
    )
    shares = read("m.nii")
    assert shares.min() == 0 and 0.5 < shares.max() <= 1
    for name, option in ("b.nii", "--trace t.nrrd"), ("c.nii", "--metal-mask m.nii"):
        assert command(f"{line} --out {name} {option}")[0] == 0
        assert np.median(read(name)[shares > 0.5]) > 5000
        assert command(f"{line} --out no_{name} {option} --no-metal")[0] == 0
        assert np.abs(read(f"no_{name}")[shares > 0.5]).mean() < 500


def test_an_empty_trace_or_mask_gives_plain_fdk(command, pinned):
    np.save("t.npy", np.zeros(pinned.shape, "u1"))
    mp.write_volume(mp.Volume(np.zeros((3, 4, 5)), 2), "m.nii")
    for option in "--trace t.npy", "--metal-mask m.nii":
        assert command(f"correct scan.mha {GRID} {option} --out a.nii --save-uncorrected u.nii --overwrite")[0] == 0
        assert np.array_equal(read("a.nii"), read("u.nii"))


def test_a_plugins_method_fills_the_trace(command, pinned, tmp_path):
    (tmp_path / "own_method.py").write_text(PLUGIN)
    mp.write_trace(mp.Trace(pinned.values > 3, pinned.geometry), "t.mha")
    try:
        status, said = command(f"correct scan.mha {GRID} --trace t.mha --plugin own_method.py --method own --out a.nii")
    finally:
        unload_plugins()
    assert (status, "My own fill ran." in said) == (0, True)


def test_a_ct_gives_its_metal_and_a_volume_without_it(command):
    _, y, x = np.mgrid[:4, -16:16, -16:16]
    pin = (abs(y - 3) <= 1) & (abs(x + 4) <= 1)
    mp.write_volume(mp.Volume(np.where(pin, 9000, np.where(np.hypot(y, x) < 13, 0, -1000)), 1), "ct.nii")
    assert command("correct --volume ct.nii --no-metal --out a.nii --save-metal m.nii --save-uncorrected u.nii")[0] == 0
    assert read("a.nii").max() < 2500
    assert np.array_equal(read("m.nii") > 0.5, pin)
    assert np.array_equal(read("u.nii"), read("ct.nii"))


def test_a_ct_without_metal_comes_back_unchanged(command):
    ct = mp.Volume(np.random.default_rng(0).uniform(-1000, 2000, (4, 9, 9)), 1)
    assert command(f"correct --volume {mp.write_volume(ct, 'ct.nii')} --out same.nii")[0] == 0
    assert np.array_equal(mp.read_volume("same.nii").numpy(), ct.numpy())


@pytest.mark.parametrize(
    "line",
    [
        "reconstruct scan.raw --geometry paper --out scan.mhd",
        "reconstruct scan.mhd --out scan.nhdr",
        "correct --volume scan.mhd --out ./scan.mhd",
        "correct scan.mhd --out a.nii --save-projections scan.mhd",
        "correct scan.mhd --out a.nii --save-uncorrected scan.mhd",
        "correct --volume scan.mhd --out a.nii --save-metal scan.nhdr",
        "correct other.mha --out a.nii --trace scan.mhd --save-trace scan.mhd",
        "correct other.mha --out a.nii --metal-mask scan.mhd --save-metal scan.mhd",
        "correct *.mhd --out a.nii --save-trace scan.mhd",
    ],
)
def test_overwrite_never_replaces_an_input(command, scanner, exact_scan, tmp_path, line):
    mp.write_projections(exact_scan(scanner(views=2)), "scan.mhd")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, said = command(f"{line} --overwrite")
    assert (status, "would replace an input" in said) == (2, True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_contradiction_is_the_last_line_and_reaches_python_too(command, save, scanner, exact_scan):
    save(mp.Projections(exact_scan(scanner(detector_offset_mm=(0, 10))).values, scanner()))
    assert command(f"reconstruct {SCAN} {GRID} --out a.nii")[1].splitlines()[-1].startswith("Warning: The data")
    scan = mp.load_scan("DOE_JANE", scanner(), values="counts", flat="DOE_JANE/flat.tif")
    assert any(note.startswith("Warning: The data contradict") for note in scan.notes)


def test_calibrate_writes_a_geometry_that_fits(command, save, scanner, exact_scan):
    true = scanner(detector_offset_mm=(0, 10))
    save(mp.Projections(exact_scan(true).values, scanner()))
    assert command(f"calibrate {SCAN} --pixel-mm 4 --out fitted.yaml")[0] == 0
    np.testing.assert_allclose(mp.read_geometry("fitted.yaml").vectors, true.vectors, atol=0.4)


def test_geometry_prints_and_draws(command, tmp_path):
    status, said = command("geometry paper --out orbit.svg")
    assert status == 0
    assert all(words in said for words in ("radius 622.0 mm", "354.0 degrees", "159 mm across", "S source"))
    assert "field of view" in (tmp_path / "orbit.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"reconstruct {SCAN} --pixel-mm 4 --out a.nii", "orbit.txt: The scan's arc of 120 degrees is too short"),
        ("reconstruct DOE_JANE --values counts --out a.nii", "Give --geometry"),
        (f"reconstruct {SCAN} --out a.jpg", "Cannot tell the format"),
        (f"reconstruct {SCAN} --shape 5,5 --out a.nii", "--shape takes 3"),
        (f"correct {SCAN} --out a.nii --save-projections orbit.txt/a.mha", "Cannot write"),
        (f"correct {SCAN} --out a.mhd --save-projections a.nhdr", "would both write a.raw"),
        ("correct --volume ct.nii --filter hann --out a.nii", "none of a scan's options"),
        (f"correct {SCAN} --volume ct.nii --out a.nii", "either a SCAN"),
        ("correct --volume ct.nii --method nmar --out a.nii", "none of a scan's options"),
        ("correct --volume ct.nii --save-trace t.mha --out a.nii", "none of a scan's options"),
        (f"correct {SCAN} --trace t.mha --metal-mask m.nii --out a.nii", "either --trace or --metal-mask"),
        (f"correct {SCAN} --method nmarr --out a.nii", "Did you mean 'nmar'"),
        (f"correct {SCAN} --out a.nii --save-metal a.nii", "would both write a.nii"),
        (f"correct {SCAN} --out series --save-uncorrected series/a.nii", "would lie inside series"),
        (f"correct {SCAN} --out a.nii --save-metal m.jpg", "Cannot tell the format"),
        (f"correct {SCAN} --out a.nii --save-trace t.png", "Cannot tell the format"),
        (f"correct {SCAN} --out a.nii --save-trace DOE_JANE/3.tif --overwrite", "would replace an input"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(command, save, scanner, exact_scan, tmp_path, line, message):
    save(exact_scan(scanner(views=12, arc_deg=120)))
    status, said = command(line)
    assert (status, said.count("\n"), message in said) == (2, 1, True)
    assert {path.name for path in tmp_path.iterdir()} == {"DOE_JANE", "orbit.txt"}


@pytest.fixture
def helical(command, scanner, exact_scan):
    """The arguments for a helical scan of a limb with a pin, whose trace is t.mha."""
    vectors = scanner(views=30, rows=10, columns=32, pixel_mm=8).vectors.copy()
    vectors[:, [2, 5]] += np.linspace(-8, 8, 30)[:, None]
    geometry = mp.Geometry(vectors, rows=10, columns=32)
    scan = exact_scan(geometry, LIMB_WITH_PIN)
    mp.write_projections(scan, "scan.mha")
    mp.write_trace(mp.Trace(scan.values > exact_scan(geometry).values + 0.01, geometry), "t.mha")
    return "scan.mha --shape 3,30,30 --spacing-mm 4 --out a.nii"


def test_mbir_reconstructs_a_helix_that_fdk_refuses(command, helical):
    for options, remedy in (
        ("", "--method mbir"),
        ("--trace t.mha", "Add --method mbir"),
        ("--method mbir --filter hann", "mbir has none"),
    ):
        status, said = command(f"reconstruct {helical} {options}")
        assert (status, remedy in " ".join(said.split())) == (2, True)
    assert command(f"reconstruct {helical} --method mbir --trace t.mha")[0] == 0
    image = sitk.ReadImage("a.nii")
    assert image.EvaluateAtPhysicalPoint((10, -18, 0)) == pytest.approx(0, abs=30)
    assert image.EvaluateAtPhysicalPoint((-15, 5, 0)) == pytest.approx(0, abs=100)


def test_mbir_corrects_a_helix_whose_trace_is_given(command, helical):
    status, said = command(f"correct {helical} --method mbir")
    assert (status, "Give its trace" in " ".join(said.split())) == (2, True)
    assert command(f"correct {helical} --method mbir --trace t.mha")[0] == 0
    image = sitk.ReadImage("a.nii")
    assert image.EvaluateAtPhysicalPoint((10, -18, 0)) == pytest.approx(0, abs=30)
    assert image.EvaluateAtPhysicalPoint((-15, 5, 0)) > 5000
