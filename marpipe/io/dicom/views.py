"""Projections in DICOM: XA, Enhanced XA, and any other grey image."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.io.dicom.files import Frame, read_frames
from marpipe.io.dicom.pixels import stored_frames
from marpipe.io.stacks.images import Images


def open_dicom(path: Path) -> Images:
    """One frame or many, each with its rescale, inside a `reading` block."""
    frames = read_frames(path)
    first = frames[0]
    if len({_meaning(frame) for frame in frames}) > 1:
        raise MarpipeError(f"The frames of {path} differ in their Pixel Intensity Relationship. Export linear images.")
    # These two are on the detector. Pixel Spacing may be scaled to the patient.
    pitches = [*first.numbers("ImagerPixelSpacing")] or [*first.numbers("ImagePlanePixelSpacing")]
    return Images(
        path,
        (len(frames), first.header.Rows, first.header.Columns),
        partial(_views, path),
        values=_meaning(first),
        pixel_mm=(float(pitches[0]), float(pitches[-1])) if pitches else None,
    )


def view_tags(path: Path) -> tuple[str, str, str]:
    """The series' UID, the instance's UID and its number, inside a `reading` block."""
    header = read_frames(path)[0].header
    number = header.get("InstanceNumber")
    return header.get("SeriesInstanceUID", ""), header.get("SOPInstanceUID", ""), "" if number is None else str(number)


def _meaning(frame: Frame) -> Literal["counts", "logarithms", "processed", "inverted"] | None:
    """Only values that rise in proportion to the intensity are counts (PS3.3 C.8.7.1.1.2 and C.8.19.6.4)."""
    relationship = frame.get("PixelIntensityRelationship")
    if relationship not in ("LIN", None):
        return "logarithms" if relationship == "LOG" else "processed"
    if frame.get("PixelIntensityRelationshipSign", 1) < 0:
        return "inverted"
    return "counts" if relationship else None


def _views(path: Path) -> Iterator[np.ndarray]:
    return map(Frame.rescaled, read_frames(path), stored_frames(path))
