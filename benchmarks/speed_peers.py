"""The usual library for a stage's job, called as its users would. Each takes the arguments of the stage's case.

operators.py times projection and FDK beside ASTRA, RTK and TIGRE.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import marpipe as mp

Peer = Callable[..., object]


def read_array(path: Path, **_: Any) -> np.ndarray:
    match path.suffix:
        case ".npy":
            return np.load(path)
        case ".npz":
            return np.load(path)["values"]
        case ".tif":
            import tifffile

            return tifffile.imread(path)
        case ".png":
            from PIL import Image

            return np.asarray(Image.open(path))
        case ".h5":
            import h5py

            with h5py.File(path) as file:
                return file["values"][()]
    import SimpleITK as sitk

    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path
    return sitk.GetArrayFromImage(sitk.ReadImage(files))


def write_array(values: np.ndarray, path: Path) -> None:
    match path.suffix:
        case ".npy":
            np.save(path, values)
        case ".npz":
            np.savez(path, values=values)
        case ".tif":
            import tifffile

            tifffile.imwrite(path, values, photometric="minisblack")
        case ".h5":
            import h5py

            with h5py.File(path, "w") as file:
                file["values"] = values
        case "":
            write_images(values.astype(np.int16), ".dcm", path)
        case _:
            import SimpleITK as sitk

            sitk.WriteImage(sitk.GetImageFromArray(values), path)


def write_images(stack: np.ndarray, suffix: str, folder: Path) -> None:
    folder.mkdir()
    for index, image in enumerate(stack):
        write_array(image, folder / f"view_{index:04}{suffix}")


def load_scan(path: Path, air: float, **_: Any) -> np.ndarray:
    return _line_integrals(np.stack([read_array(file) for file in sorted(path.iterdir())]), air)


def _line_integrals(counts: np.ndarray, air: float) -> np.ndarray:
    return -np.log(np.maximum(counts, 0.5, dtype=np.float32) / air)


def read_geometry(source: Path, **_: Any) -> object:
    import yaml

    readers = {".yaml": lambda path: yaml.safe_load(path.read_bytes()), ".txt": np.loadtxt, ".npy": np.load}
    return readers[source.suffix](source)


def read_mesh(path: Path) -> object:
    import trimesh

    return trimesh.load_mesh(path, validate=True)


def pose_volume(volume: mp.Volume, turn_deg: float, **_: Any) -> np.ndarray:
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(volume.numpy())
    turn = sitk.Euler3DTransform((np.array(image.GetSize()) - 1) / 2, 0, 0, np.radians(turn_deg))
    return sitk.GetArrayFromImage(sitk.Resample(image, turn, defaultPixelValue=-1000))


def add_noise(scan: mp.Projections, electronic_noise: float) -> np.ndarray:
    random = np.random.default_rng(0)
    counts = random.poisson(1e5 * np.exp(-scan.numpy())) + random.normal(0, electronic_noise, scan.shape)
    return _line_integrals(counts, 1e5)


def widen_trace(trace: mp.Trace, margin_pixels: int) -> np.ndarray:
    from scipy.ndimage import binary_dilation

    return binary_dilation(trace.numpy(), np.ones((1, 3, 3)), margin_pixels)


def inpaint_linear(scan: mp.Projections, trace: mp.Trace) -> np.ndarray:
    filled, masks, columns = scan.numpy().copy(), trace.numpy(), np.arange(scan.geometry.columns)
    for row in zip(*masks.any(axis=2).nonzero(), strict=True):
        mask = masks[row]
        filled[row][mask] = np.interp(columns[mask], columns[~mask], filled[row][~mask])
    return filled


def inpaint_biharmonic(scan: mp.Projections, trace: mp.Trace) -> np.ndarray:
    from skimage.restoration import inpaint_biharmonic

    return np.stack(list(map(inpaint_biharmonic, scan.numpy(), trace.numpy())))


def scoring_regions(reference: mp.Volume, metal: mp.Volume) -> np.ndarray:
    """Only the voxels near metal, which are one of the stage's regions."""
    from scipy.ndimage import distance_transform_edt

    return (reference.numpy() > -500) & (distance_transform_edt(metal.numpy() == 0, metal.spacing_mm) <= 10)


def score_projections(filled: mp.Projections, reference: mp.Projections, trace: mp.Trace) -> object:
    from skimage.metrics import peak_signal_noise_ratio

    return [
        (np.abs(view - truth)[mask].mean(), peak_signal_noise_ratio(truth, view, data_range=np.ptp(truth)))
        for view, truth, mask in zip(filled.numpy(), reference.numpy(), trace.numpy(), strict=True)
    ]


def score_volume(volume: mp.Volume, reference: mp.Volume, **_: Any) -> object:
    from skimage.metrics import mean_squared_error, structural_similarity

    pair = volume.numpy(), reference.numpy()
    return mean_squared_error(*pair), structural_similarity(*pair, data_range=2000)


PEERS: dict[str, Peer] = {
    **dict.fromkeys(("read_volume", "read_projections", "import_projections", "import_volume"), read_array),
    "write_volume": lambda volume, path: write_array(volume.numpy(), path),
    "write_projections": lambda scan, path: write_array(scan.numpy(), path),
    "make_scan": lambda images, air, **_: _line_integrals(images.load(), air),
    **{peer.__name__: peer for peer in (load_scan, read_geometry, read_mesh, pose_volume, add_noise, widen_trace)},
    **{peer.__name__: peer for peer in (inpaint_linear, inpaint_biharmonic)},
    **{peer.__name__: peer for peer in (scoring_regions, score_projections, score_volume)},
}
