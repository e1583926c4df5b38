from pathlib import Path

import h5py
import numpy as np
import pytest

import marpipe as mp
from marpipe.cli.scan_outputs import claimed_outputs
from marpipe.io.footprint import files_read, require_inputs_kept


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    texts = dict.fromkeys(["lone/knee.tif", "lone/a.txt", "lone/b.txt", "lone/f1.tif", "lone/f2.tif"], "")
    texts |= dict.fromkeys(["scan/1.tif", "scan/2.tif", "scan/volume.tif", "raw/1.raw", "raw/2.raw", "raw/a.png"], "")
    texts |= dict.fromkeys(["carm.txt", "arm #2, left.txt", "s1.raw", "a.npy.json", "ct/marpipe_00001.dcm"], "")
    texts |= {"g.yaml": "file: carm.txt", "scan/g.yaml": "angles_deg: ~/carm.txt"}
    texts |= {"odd.yaml": 'file: "arm #2, left.txt"', "list.mhd": "ElementDataFile = LIST\ns1.raw\n"}
    for name, text in texts.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    Path("soft.txt").symlink_to("carm.txt")
    Path("hard.txt").hardlink_to("carm.txt")


def check(inputs, output):
    require_inputs_kept(files_read([*map(Path, inputs.split())]), [Path(output)])


@pytest.mark.parametrize(
    ("inputs", "output"),
    [
        ("lone lone/f*.tif", "lone/knee.tif"),
        ("lone lone/f*.tif", "lone/f2.tif"),
        ("scan", "scan/2.tif"),
        ("scan/*.tif", "scan/../scan/1.tif"),
        ("raw", "raw/1.mhd"),
        ("g.yaml", "carm.txt"),
        ("scan/g.yaml", "carm.txt"),
        ("odd.yaml", "arm #2, left.txt"),
        ("list.mhd", "s1.nhdr"),
        ("a.npy.json", "a.npy"),
        ("soft.txt", "carm.txt"),
        ("carm.txt", "hard.txt"),
        ("ct", "ct"),
    ],
)
def test_no_output_replaces_a_file_behind_an_input(inputs, output):
    with pytest.raises(mp.MarpipeError, match="would replace an input"):
        check(inputs, output)


@pytest.mark.parametrize(("inputs", "output"), [("scan", "scan/volume.tif"), ("scan paper", "carm.txt")])
def test_a_file_that_is_not_read_may_be_replaced(inputs, output):
    check(inputs, output)


@pytest.mark.parametrize("output", ["linked.h5", "source.h5"])
def test_the_files_behind_hdf5_links_are_inputs(output):
    with h5py.File(output, "w") as file:
        file["data"] = np.ones(2)
    layout = h5py.VirtualLayout((2,), float)
    layout[:] = h5py.VirtualSource("source.h5", "data", (2,))
    with h5py.File("scan.nx", "w") as file:
        file["entry/flat"] = h5py.ExternalLink("linked.h5", "data")
        file.create_virtual_dataset("entry/data", layout)
    with pytest.raises(mp.MarpipeError, match="would replace an input"):
        check("scan.nx", output)


@pytest.mark.parametrize("second", ["new/a.mhd", "new/a.nhdr"])
def test_a_second_command_on_the_same_output_is_refused(second):
    def claim(name):
        return claimed_outputs([], [Path(name)], overwrite=True)

    with claim("new/a.mhd"), claim("new/b.mhd"), pytest.raises(mp.MarpipeError, match="Another run"), claim(second):
        pass
    assert not Path("new").exists()
