"""A file's format by its first bytes, whatever its name says."""

import gzip
import re
import zlib
from contextlib import suppress
from pathlib import Path

_START_BYTES = 2**12
_SIGNATURES = {  # the first that matches counts: DICOM may start as TIFF does, and MATLAB 7.3 is HDF5
    ".dcm": rb".{128}DICM",
    ".mat": rb"MATLAB \d\.\d MAT-file",
    ".h5": rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n\x1a\n",
    ".tif": rb"II[*+]\0|MM\0[*+]",
    ".png": rb"\x89PNG\r\n",
    ".npy": rb"\x93NUMPY",
    ".npz": rb"PK\x03\x04.{26}[^\0]{1,255}\.npy",
    ".his": rb"\0\x70\x44\0",
    ".nrrd": rb"NRRD000",
    ".mha": rb"(\w+ *=[^\n]*\n)*NDims *=",
    ".nii": rb".{344}n\+1\0|.{4}n\+2\0",
}
_DETACHED = {".nhdr": ".nrrd", ".mhd": ".mha"}


def suffix_by_content(path: Path) -> str | None:
    """The suffix that the file should have. None where its start says nothing, or cannot be read."""
    with suppress(OSError, EOFError, zlib.error):
        with path.open("rb") as file:
            start = file.read(_START_BYTES)
        if start.startswith(b"\x1f\x8b"):
            with gzip.open(path) as unpacked:
                return ".nii.gz" if _suffix_of(unpacked.read(_START_BYTES)) == ".nii" else None
        found, own = _suffix_of(start), path.suffix.lower()
        return own if found and _DETACHED.get(own) == found else found
    return None


def _suffix_of(start: bytes) -> str | None:
    return next((suffix for suffix, signature in _SIGNATURES.items() if re.match(signature, start, re.DOTALL)), None)
