"""A DICOM file's stored values, and which of them are padding."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from marpipe.core.data import AIR_HU
from marpipe.core.errors import MarpipeError
from marpipe.io.dicom.files import Frame
from marpipe.io.limits import require_loadable

if TYPE_CHECKING:
    from pydicom import Dataset

_FLOOR_HU, _CEILING_HU = -1024, 3071  # of a 12-bit scale


def stored_frames(path: Path) -> Iterator[np.ndarray]:
    """Each frame before any rescale, inside a `reading` block. MONOCHROME1 concerns only the display."""
    import pydicom
    from pydicom import uid

    dataset = pydicom.dcmread(path, force=True)
    count = int(dataset.get("NumberOfFrames") or 1)
    require_loadable((count, dataset.Rows, dataset.Columns), path)
    if "TransferSyntaxUID" not in dataset.file_meta:  # an old file without a preamble
        little_endian = dataset.original_encoding[1]
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
    if dataset.file_meta.TransferSyntaxUID in (*uid.UncompressedTransferSyntaxes, uid.RLELossless):
        return pydicom.pixels.iter_pixels(dataset)
    return _decompressed(dataset, count, path)


def declared_padding(frame: Frame, stored: np.ndarray, hu: np.ndarray) -> np.ndarray:
    """The pixels in the padding's inclusive range of stored values (PS3.3 C.7.5.1.1.2), unless they are air already."""
    from scipy import ndimage

    if (value := frame.get("PixelPaddingValue")) is None:
        return np.zeros(stored.shape, bool)
    limits = np.array([value, frame.get("PixelPaddingRangeLimit", value)])
    if stored.itemsize == 2 and (stored.dtype.kind == "i" or limits.min() < 0):  # 63536 and -2000 are the same bits
        stored, limits = stored.astype(np.int16), limits.astype(np.int16)
    padding = (stored >= limits.min()) & (stored <= limits.max()) & ((hu < _FLOOR_HU) | (hu > AIR_HU))
    # Some scanners declare a value that tissue has too. It is padding only where it spreads from a corner.
    if (doubtful := padding & (hu > AIR_HU) & (hu <= _CEILING_HU)).any():
        parts, _ = ndimage.label(padding)
        padding &= ~doubtful | np.isin(parts, parts[[0, 0, -1, -1], [0, -1, 0, -1]])
    return padding


def _decompressed(dataset: "Dataset", count: int, path: Path) -> Iterator[np.ndarray]:
    """By imagecodecs, since pydicom needs a further package for each kind of JPEG."""
    import imagecodecs
    from pydicom import uid
    from pydicom.encaps import generate_frames

    decoders: dict[str, Callable[..., np.ndarray]] = {
        **dict.fromkeys(uid.JPEGTransferSyntaxes, imagecodecs.jpeg_decode),
        **dict.fromkeys(uid.JPEGLSTransferSyntaxes, imagecodecs.jpegls_decode),
        **dict.fromkeys(uid.JPEG2000TransferSyntaxes, imagecodecs.jpeg2k_decode),
    }
    if (syntax := dataset.file_meta.TransferSyntaxUID) not in decoders:
        raise MarpipeError(f"{path} is encoded as {syntax.name}, which is not supported. Export it uncompressed.")
    dtype = np.dtype(f"{'i' if dataset.PixelRepresentation else 'u'}{dataset.BitsAllocated // 8}")
    unused_bits = dataset.BitsAllocated - dataset.BitsStored
    for encoded in generate_frames(dataset.PixelData, number_of_frames=count):
        if b"\xff\xd9" not in encoded:  # the end marker; libjpeg makes up what a stream lacks
            raise EOFError
        # JPEG knows no sign, so the highest stored bit is extended.
        yield decoders[syntax](encoded).astype(dtype) << unused_bits >> unused_bits
