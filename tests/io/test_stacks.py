import struct

import h5py
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

import marpipe as mp

STACK = np.random.default_rng(0).integers(300, 60000, (12, 5, 7)).astype(np.uint16)
RAW = {"raw_shape": (5, 7), "raw_type": ">u2", "raw_header_bytes": 3}


@pytest.fixture(autouse=True)
def no_library_noise(capfd):
    yield
    assert capfd.readouterr() == ("", "")


def save_dicom(path, pixels, photometric="MONOCHROME2", **tags):
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.update({"SOPClassUID": pydicom.uid.XRayAngiographicImageStorage, "PatientName": "DOE^JANE"} | tags)
    dataset.set_pixel_data(pixels, photometric, 16)
    dataset.save_as(path, enforce_file_format=True)


def save_hdf5(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)


def save_itk(path, pixels):
    sitk.WriteImage(sitk.GetImageFromArray(pixels), path)


SAVERS = {
    ".tif": lambda path, pixels: tifffile.imwrite(path, pixels, compression="lzw"),
    ".png": lambda path, pixels: Image.fromarray(pixels).save(path),
    ".dcm": save_dicom,
    ".npy": np.save,
    ".npz": np.savez_compressed,
    ".h5": lambda path, pixels: save_hdf5(path, data=pixels, angles=np.arange(12)),
    ".raw": lambda path, pixels: path.write_bytes(b"top" + pixels.astype(">u2").tobytes()),
    **dict.fromkeys((".mha", ".nrrd", ".nii.gz"), save_itk),
}
STACKED = [suffix for suffix in SAVERS if suffix != ".png"]


def save_folder(folder, suffix, names=None):
    paths = [folder / f"{name}{suffix}" for name in names or [f"view{index}" for index in range(12)]]
    for path, view in zip(paths, STACK, strict=False):
        SAVERS[suffix](path, view)
    return paths


@pytest.mark.parametrize("suffix", STACKED)
def test_one_file_holds_the_stack_in_any_letter_case(tmp_path, suffix):
    SAVERS[suffix](tmp_path / f"scan{suffix}", STACK)
    path = (tmp_path / f"scan{suffix}").rename(tmp_path / f"SCAN{suffix.upper()}")
    assert np.array_equal(mp.read_images(path, **RAW).numpy(), STACK)


@pytest.mark.parametrize("suffix", [".tif", ".png", ".dcm", ".npy", ".raw"])
def test_a_folder_is_read_in_natural_order_among_strays(tmp_path, suffix):
    paths = save_folder(tmp_path, suffix)
    paths[3].rename(paths[3].with_name(paths[3].name.upper()))
    for name in "notes.txt", "Thumbs.db", f"._view1{suffix}", "scan.log":
        (tmp_path / name).write_text("no image")
    save_folder(tmp_path, ".png", ["preview"])
    save_folder(tmp_path, ".tif", ["flat_1", "flat_2"])
    images = mp.read_images(tmp_path, flat=tmp_path / "flat_*.tif", **RAW)
    assert np.array_equal(images.numpy(), STACK)
    assert np.array_equal(images.flat.numpy(), STACK[:2])


@pytest.mark.parametrize(
    "names",
    [
        ["a_-10", "a_-2.5", "a_0", "a_1.25", "a_1.5", "a_10"],
        ["a-1", "a-2", "a-10"],
        ["a_-1", "a_-2", "a_-10"],
        ["run1.2", "run1.10", "run1.11"],
        ["2024-01-05_0009_357.0", "2024-01-05_0010_0.0"],
        ["a", "b", "c"],
    ],
)
def test_numbers_in_names_set_the_order(tmp_path, names):
    save_folder(tmp_path, ".png", names)
    assert np.array_equal(mp.read_images(tmp_path).numpy(), STACK[: len(names)])


@pytest.mark.parametrize(
    ("count", "options"),
    [(3, {"photometric": "rgb", "planarconfig": "separate"}), (12, {"imagej": True, "truncate": True})],
)
def test_tiff_stacks_with_one_page(tmp_path, count, options):
    tifffile.imwrite(tmp_path / "scan.tif", STACK[:count], **options)
    assert np.array_equal(mp.read_images(tmp_path / "scan.tif").numpy(), STACK[:count])


def test_grey_that_was_saved_as_colour_is_grey(tmp_path):
    tifffile.imwrite(tmp_path / "grey.tif", np.stack([STACK[0]] * 3, axis=2), photometric="rgb")
    assert np.array_equal(mp.read_images(tmp_path / "grey.tif").numpy(), STACK[:1])
    tifffile.imwrite(tmp_path / "colour.tif", STACK[:3].transpose(1, 2, 0), photometric="rgb")
    with pytest.raises(mp.MarpipeError, match="colours"):
        mp.read_images(tmp_path / "colour.tif").numpy()


@pytest.mark.parametrize("dtype", ["u2", "i2"])
def test_dicom_follows_its_tags_and_not_its_names(tmp_path, dtype):
    tags = {
        "ImagerPixelSpacing": [0.3, 0.4],
        "PixelIntensityRelationship": "LIN",
        "RescaleSlope": 2,
        "RescaleIntercept": 5,
    }
    for index, view in enumerate(STACK // 2):
        save_dicom(tmp_path / f"IM{index * 5 % 12}", view.astype(dtype), "MONOCHROME1", InstanceNumber=index, **tags)
    images = mp.read_images(tmp_path)
    assert np.array_equal(images.numpy(), STACK // 2 * 2 + 5)
    assert (images.values, images.pixel_mm) == ("counts", (0.3, 0.4))


def test_hdf5_layouts_bring_their_fields(tmp_path):
    save_hdf5(
        tmp_path / "a.h5",
        **{"exchange/data": STACK[3:], "exchange/data_white": STACK[1:3], "exchange/data_dark": STACK[0]},
    )
    link = h5py.SoftLink("/entry/detector/data")
    save_hdf5(
        tmp_path / "b.nxs", **{"entry/detector/data": STACK, "entry/data": link, "entry/image_key": [2, 1, 1] + [0] * 9}
    )
    for images in map(mp.read_images, tmp_path.iterdir()):
        assert np.array_equal(np.vstack([part.numpy() for part in (images.dark, images.flat, images)]), STACK)
        assert (images.values, len(images)) == ("counts", 9)


def test_one_of_several_datasets_must_be_named(tmp_path):
    save_hdf5(tmp_path / "scan.h5", first=STACK + 1, second=STACK.swapaxes(0, 1))
    with pytest.raises(mp.MarpipeError, match=r"first, second.*--dataset"):
        mp.read_images(tmp_path / "scan.h5")
    assert np.array_equal(mp.read_images(tmp_path / "scan.h5", dataset="/second", sinograms=True).numpy(), STACK)


def test_mixed_sizes_and_two_series_are_named(tmp_path):
    paths = save_folder(tmp_path, ".tif")
    tifffile.imwrite(paths[0], STACK[0, :4])
    with pytest.raises(mp.MarpipeError, match=r"view0\.tif has 4 x 7"):
        mp.read_images(tmp_path)
    save_folder(tmp_path, ".tif", ["other1", "other2"])
    with pytest.raises(mp.MarpipeError, match=r"2 series.*other1\.tif.*view0\.tif"):
        mp.read_images(tmp_path)
    assert len(mp.read_images(tmp_path / "other*")) == 2


def test_two_dicom_series_name_no_patient(tmp_path):
    for index, view in enumerate(STACK):
        save_dicom(tmp_path / f"{index}.dcm", view, SeriesInstanceUID=f"1.2.{index % 2}")
    with pytest.raises(mp.MarpipeError, match=r"^(?!.*DOE).*2 series"):
        mp.read_images(tmp_path)


@pytest.mark.parametrize("suffix", SAVERS)
def test_a_file_cut_anywhere_is_refused_or_still_whole(tmp_path, suffix):
    path, pixels = tmp_path / f"scan{suffix}", STACK[0] if suffix == ".png" else STACK
    SAVERS[suffix](path, pixels)
    whole = path.read_bytes()
    for length in [0, len(whole) - 1, *np.random.default_rng(1).integers(1, len(whole), 12)]:
        path.write_bytes(whole[:length])
        try:
            read = mp.read_images(path, **RAW | {"raw_shape": STACK.shape} if suffix == ".raw" else {}).numpy()
        except mp.MarpipeError as error:
            assert path.name in str(error)
        else:
            assert np.array_equal(read.squeeze(), pixels)


def test_headers_beyond_the_limits_are_refused(tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">2I", 10**6, 10**6))
    for name, size in ("b", "99999 99999 9"), ("c", "30000 30000 90000"):
        header = f"ObjectType = Image\nNDims = 3\nDimSize = {size}\nElementType = MET_FLOAT\nElementDataFile = LOCAL\n"
        (tmp_path / f"{name}.mha").write_text(header)
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.create_dataset("data", (10**7, 9, 9), "f4", chunks=True)
    for path in tmp_path.iterdir():
        with pytest.raises(mp.MarpipeError, match="claims a size"):
            next(iter(mp.read_images(path)))


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "scan.npy", STACK.astype(object))
    with pytest.raises(mp.MarpipeError, match="not in the format"):
        mp.read_images(tmp_path / "scan.npy")


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"byteorder": ">"}])
def test_an_uncompressed_tiff_is_read_in_one_block_unless_it_is_cut_short(tmp_path, options):
    stack, path = np.arange(6 * 20 * 30, dtype=np.uint16).reshape(6, 20, 30), tmp_path / "stack.tif"
    tifffile.imwrite(path, stack, photometric="minisblack", **options)
    np.testing.assert_array_equal(mp.read_images(path).numpy(), stack)
    path.write_bytes(path.read_bytes()[: stack.nbytes - 100])
    with pytest.raises(mp.MarpipeError, match="cut short"):
        mp.read_images(path).numpy()
