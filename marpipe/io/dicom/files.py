"""One DICOM file as a list of frames, whether its attributes stand at the top or in functional groups."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from marpipe.io.limits import require_within_limits

if TYPE_CHECKING:
    from pydicom import Dataset

_PRIVATE_CLASS = re.compile(rb"\x02\0\x02\0UI..(?!1\.2\.840\.10008)([\d.]{13,})", re.DOTALL)
_STORAGE_CLASS = re.compile(rb"1\.2\.840\.10008\.(5\.1\.4\.[\d.]+|1\.3\.10)")
_NOT_IMAGES = (b"1.3.10", b"5.1.4.1.1.88.", b"5.1.4.1.1.11.", b"5.1.4.1.1.104.")  # index, report, state, document
_SUFFIXES = (".dcm", ".ima")


@dataclass(frozen=True, repr=False, eq=False)
class Frame:
    """An attribute is sought in the frame's own groups, then in the shared ones, then at the top (PS3.3 C.7.6.16)."""

    path: Path
    index: int
    header: "Dataset"
    groups: tuple["Dataset", ...]

    @property
    def instance_uid(self) -> str:
        return str(self.header.get("SOPInstanceUID", ""))

    def get(self, keyword: str, default: Any = None) -> Any:
        """An empty attribute counts as absent."""
        from pydicom.tag import Tag

        tag = Tag(keyword)
        found = (group[tag] for group in (*self.groups, self.header) if tag in group)
        return next((element.value for element in found if not element.is_empty), default)

    def numbers(self, keyword: str) -> np.ndarray:
        return np.array(self.get(keyword, ()), float, ndmin=1)

    def rescaled(self, stored: np.ndarray) -> np.ndarray:
        slope, intercept = float(self.get("RescaleSlope", 1)), float(self.get("RescaleIntercept", 0))
        return (stored * slope + intercept).astype(np.float32)


def storage_class(path: Path) -> str | None:
    """The end of the file's SOP class UID, from its first bytes. Empty if it only looks like DICOM, else None."""
    with path.open("rb") as file:
        start = file.read(1024)
    if found := _PRIVATE_CLASS.search(start) or _STORAGE_CLASS.search(start):
        return found[1].decode() if b"\0" in start else None  # a text may quote a UID
    return "" if path.suffix.lower() in _SUFFIXES or start[128:132] == b"DICM" else None


def is_dicom_image(path: Path) -> bool:
    """Whether a file is, or was meant to be, a DICOM image."""
    return (kind := storage_class(path)) is not None and not kind.encode().startswith(_NOT_IMAGES)


def read_frames(path: Path) -> list[Frame]:
    """The frames without their pixels, inside a `reading` block."""
    import pydicom

    header = pydicom.dcmread(path, defer_size=256, force=True)
    if "PixelData" not in header:  # pydicom returns what there is of a file that was cut short
        raise EOFError
    count = int(header.get("NumberOfFrames") or 1)
    require_within_limits((count, header.Rows, header.Columns), path)
    shared = [group for item in header.get("SharedFunctionalGroupsSequence", ()) for group in _groups(item)]
    own = [_groups(item) for item in header.get("PerFrameFunctionalGroupsSequence", ())] or [[]] * count
    return [Frame(path, index, header, (*groups, *shared)) for index, groups in zip(range(count), own, strict=True)]


def _groups(item: "Dataset") -> list["Dataset"]:
    """Without the private ones, which may repeat standard attributes with other values."""
    elements = (item[tag] for tag in item.keys() if not tag.is_private)  # noqa: SIM118 (iterating would parse them)
    return [element.value[0] for element in elements if element.VR == "SQ" and element.value]
