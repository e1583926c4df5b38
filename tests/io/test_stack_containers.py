"""Stacks against their formats' own rules, and under any name."""

import os
import struct

import h5py
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image
from scipy.io import savemat

import marpipe as mp
from marpipe.io.stacks.axes import views_first

STACK = np.random.default_rng(0).integers(300, 60000, (12, 5, 7)).astype(np.uint16)
CIRCLE = "views: 12\nsource_to_isocenter_mm: 600\nsource_to_detector_mm: 1000\npixel_mm: 2\n"


def save_hdf5(path, datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)


def save_matlab_73(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.update({name: np.atleast_2d(array).T for name, array in arrays.items()})
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def his_bytes(frames, number_type=4):
    count, rows, columns = frames.shape
    header = struct.pack("<3HI7HdH", 0x7000, 68, 100, 0, 32, 1, 1, columns, rows, count, 0, 0, number_type)
    return header.ljust(100, b"\0") + frames.tobytes()


SAVERS = {
    ".tif": lambda path: tifffile.imwrite(path, STACK),
    ".npy": lambda path: np.save(path, STACK),
    ".npz": lambda path: np.savez(path, STACK),
    ".h5": lambda path: save_hdf5(path, {"data": STACK}),
    ".mat": lambda path: savemat(path, {"data": STACK}),
    ".his": lambda path: path.write_bytes(his_bytes(STACK)),
    **dict.fromkeys(
        (".nrrd", ".mha", ".nii", ".nii.gz"), lambda path: sitk.WriteImage(sitk.GetImageFromArray(STACK), path)
    ),
}


@pytest.mark.parametrize("suffix", SAVERS)
@pytest.mark.parametrize("name", ["scan", "scan.dat", "scan.png", "scan.nrrd", os.fsdecode(b"M\xfcller [1] 5%d")])
def test_a_container_is_known_by_its_content(tmp_path, suffix, name):
    SAVERS[suffix](tmp_path / f"saved{suffix}")
    path = (tmp_path / f"saved{suffix}").rename(tmp_path / name)
    assert np.array_equal(mp.read_images(path, raw_shape=(1, 1), raw_type="u8").numpy(), STACK)


def test_a_folder_is_known_by_content_but_backup_copies_are_left_out(tmp_path):
    for index, view in enumerate(STACK):
        Image.fromarray(view).save(tmp_path / f"view.{index:03}", "PNG")
    assert np.array_equal(mp.read_images(tmp_path).numpy(), STACK)
    for index, view in enumerate(STACK):
        tifffile.imwrite(tmp_path / f"20240105123000{index:08}.tif", view // 2)
    assert np.array_equal(mp.read_images(tmp_path).numpy(), STACK // 2)


@pytest.mark.parametrize("suffix", [".prj", ".his", ".tif", ".ima", ""])
def test_raw_options_work_with_any_suffix(tmp_path, suffix):
    for index, view in enumerate(STACK):
        (tmp_path / f"view{index}{suffix}").write_bytes(b"top" + view.tobytes())
        (tmp_path / f"view{index}.txt").write_text("90 kV")
    raw = {"raw_shape": (5, 7), "raw_type": "uint16", "raw_header_bytes": 3}
    assert np.array_equal(mp.read_images(tmp_path, **raw).numpy(), STACK)
    (tmp_path / f"view11{suffix}").write_bytes(b"top")
    with pytest.raises(mp.MarpipeError, match=r"view11.*cut short"):
        mp.read_images(tmp_path, **raw)


@pytest.mark.parametrize(
    ("uid", "stored", "options"),
    [("1.2.3.4", STACK, {}), ("1.2.3.4", ~STACK, {"inverted": True}), ("1.3.46.423632.135428.9", ~STACK, {})],
)
def test_his_frames_need_no_options_and_elektas_are_inverted(tmp_path, uid, stored, options):
    for index, view in enumerate(stored):
        (tmp_path / f"{index + 1:05}.{uid}.his").write_bytes(his_bytes(view[None]))
    assert np.array_equal(mp.read_images(tmp_path, **options).numpy(), STACK)


def test_his_frames_of_other_types_and_cut_short(tmp_path):
    (path := tmp_path / "scan.his").write_bytes(his_bytes(STACK.astype("<u4"), 32))
    assert np.array_equal(mp.read_images(path).numpy(), STACK)
    for stored, message in (his_bytes(STACK)[:-1], "cut short"), (his_bytes(STACK, 16), "not supported"):
        path.write_bytes(stored)
        with pytest.raises(mp.MarpipeError, match=message):
            mp.read_images(path)


@pytest.mark.parametrize("save", [savemat, save_matlab_73])
@pytest.mark.parametrize(("order", "stated"), [((0, 1, 2), ""), ((1, 2, 0), ""), ((2, 1, 0), "rows: 5\ncolumns: 7\n")])
def test_matlabs_axes_follow_the_geometry(tmp_path, save, order, stated):
    flat = STACK[0].T if stated else STACK[0]
    save(tmp_path / "scan.mat", {"proj": STACK.transpose(order), "flat": flat, "angles": np.arange(12.0), "kv": 90})
    (tmp_path / "g.yaml").write_text(CIRCLE + stated)
    images = mp.read_images(tmp_path / "scan.mat")
    images = views_first(images, mp.read_geometry(tmp_path / "g.yaml", images))
    assert np.array_equal(images.numpy(), STACK)
    assert np.array_equal(images.flat.numpy(), STACK[:1])


def test_a_matlab_array_that_fits_both_ways_needs_its_axes(tmp_path):
    stack = np.tile(STACK, 2)[..., :12].swapaxes(1, 2) / 60000
    savemat(path := tmp_path / "scan.mat", {"scan": {"proj": np.moveaxis(stack, 0, 2), "name": "knee"}})
    (tmp_path / "g.yaml").write_text(CIRCLE)
    with pytest.raises(mp.MarpipeError, match="--axes 201"):
        mp.read_geometry(tmp_path / "g.yaml", mp.read_images(path))
    np.testing.assert_allclose(mp.read_images(path, dataset="scan.proj", axes="201").numpy(), stack, rtol=1e-6)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_imagejs_calibration_is_applied(tmp_path, compression):
    metadata = {"axes": "TYX", "cf": 0, "c0": -32768.0, "c1": 0.5}
    tifffile.imwrite(tmp_path / "scan.tif", STACK, imagej=True, metadata=metadata, compression=compression)
    assert np.array_equal(mp.read_images(tmp_path / "scan.tif").numpy(), STACK / 2 - 32768)


@pytest.mark.parametrize("axes", ["TZYX", "ZCYX"])
def test_a_hyperstack_is_refused(tmp_path, axes):
    tifffile.imwrite(tmp_path / "scan.tif", STACK.reshape(6, 2, 5, 7), imagej=True, metadata={"axes": axes})
    with pytest.raises(mp.MarpipeError, match="hyperstack"):
        mp.read_images(tmp_path / "scan.tif")


@pytest.mark.parametrize("dataset", ["entry1/instrument/detector/data", "/entry1/data/data", "entry1"])
def test_each_nxtomo_entry_has_its_own_keys(tmp_path, dataset):
    first = {"data": STACK // 2, "image_key": [1] + [0] * 11, "image_key_control": [1] + [0] * 11}
    second = {"data": STACK, "image_key": [0] * 10 + [2, 1]}
    datasets = {f"entry{n}/instrument/detector/{key}": it[key] for n, it in enumerate([first, second]) for key in it}
    save_hdf5(tmp_path / "scan.nx", datasets | {"entry1/data/data": h5py.SoftLink("/entry1/instrument/detector/data")})
    images = mp.read_images(tmp_path / "scan.nx", dataset=dataset)
    assert np.array_equal(np.vstack([part.numpy() for part in (images, images.dark, images.flat)]), STACK)


def test_alignment_frames_are_no_views(tmp_path):
    keys = {"entry/image_key": [1] + [0] * 9 + [3, 0], "entry/image_key_control": [1] + [0] * 9 + [3, -1]}
    save_hdf5(tmp_path / "scan.nx", {"entry/data": STACK} | keys)
    assert np.array_equal(mp.read_images(tmp_path / "scan.nx").numpy(), STACK[1:10])
    save_hdf5(tmp_path / "scan.nx", {"entry/data": STACK, "entry/image_key": [1] + [0] * 9})
    with pytest.raises(mp.MarpipeError, match="image_key lists 10"):
        mp.read_images(tmp_path / "scan.nx")


@pytest.mark.parametrize("lose", [lambda path: path.unlink(), lambda path: save_hdf5(path, {"other": STACK})])
def test_a_virtual_dataset_needs_all_its_sources(tmp_path, lose):
    layout = h5py.VirtualLayout(STACK.shape, STACK.dtype)
    for start, name in (0, "first.h5"), (6, "/moved/away/second.h5"):
        save_hdf5(tmp_path / name.split("/")[-1], {"data": STACK[start : start + 6]})
        layout[start : start + 6] = h5py.VirtualSource(name, "data", (6, 5, 7))
    with h5py.File(tmp_path / "entry.h5", "w") as file:
        file.create_group("entry").create_virtual_dataset("data", layout)
    save_hdf5(tmp_path / "scan.nx", {"entry": h5py.ExternalLink("entry.h5", "entry")})
    assert np.array_equal(mp.read_images(tmp_path / "scan.nx").numpy(), STACK)
    lose(tmp_path / "second.h5")
    with pytest.raises(mp.MarpipeError, match=r"second\.h5, which is missing"):
        mp.read_images(tmp_path / "scan.nx")


def test_a_lost_dark_field_is_named(tmp_path):
    save_hdf5(tmp_path / "scan.h5", {"data": STACK, "data_dark": h5py.ExternalLink("gone.h5", "data")})
    with pytest.raises(mp.MarpipeError, match="'data_dark' to what is missing"):
        mp.read_images(tmp_path / "scan.h5")


@pytest.mark.parametrize(
    ("whole", "short"), [("s%d.raw 0 2 1", "s%d.raw 0 1 1"), ("LIST\ns0.raw\ns1.raw\ns2.raw", "LIST\ns0.raw")]
)
def test_a_metaimage_must_list_a_file_for_each_view(tmp_path, whole, short):
    for index in range(3):
        STACK[index].tofile(tmp_path / f"s{index}.raw")
    header = "ObjectType = Image\nNDims = 3\nDimSize = 7 5 3\nElementType = MET_USHORT\nElementDataFile = {}\n"
    (tmp_path / "scan.mhd").write_text(header.format(whole))
    assert np.array_equal(mp.read_images(tmp_path / "scan.mhd").numpy(), STACK[:3])
    (tmp_path / "scan.mhd").write_text(header.format(short))
    with pytest.raises(mp.MarpipeError, match=r"scan\.mhd"):
        mp.read_images(tmp_path / "scan.mhd").numpy()
