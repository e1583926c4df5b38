"""The CT volumes among whatever a PACS or a disc exports, and the choice of one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress, pairwise
from pathlib import Path

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.io.dicom.files import Frame, read_frames, storage_class
from marpipe.io.footprint import files_below
from marpipe.io.images import IMAGE_SUFFIXES, require_readable
from marpipe.io.stacks.images import reading

# CT, Enhanced CT, Legacy Converted Enhanced CT, X-Ray 3D Angiographic and X-Ray 3D Craniofacial.
_VOLUME_CLASSES = ("5.1.4.1.1.2", "5.1.4.1.1.2.1", "5.1.4.1.1.2.2", "5.1.4.1.1.13.1.1", "5.1.4.1.1.13.1.2")
_CAPTURE_CLASSES = ("5.1.4.1.1.7", "5.1.4.1.1.7.3")
_MODALITIES = ("CT", "XA", "RF", "DX", "OT", "")
_NO_SLICES = {"LOCALIZER", "SCREEN SAVE"}
_UNPLACED = "does not say where its slice lies: it lacks a valid position, orientation or pixel spacing"
_PHASE_ORDER = ("DimensionIndexValues", "TemporalPositionIndex", "AcquisitionNumber", "InstanceNumber")


@dataclass(frozen=True, repr=False, eq=False)
class Slice:
    """A frame with its place in the patient."""

    frame: Frame
    origin_mm: np.ndarray
    orientation: np.ndarray
    pixel_mm: np.ndarray
    thickness_mm: float  # 0 where the file does not say

    @property
    def normal(self) -> np.ndarray:
        return (normal := np.cross(*self.orientation)) / np.linalg.norm(normal)

    @property
    def resolution_mm(self) -> float:
        """Positions closer than this are the same. They are decimal text, often rounded to 0.01 mm."""
        return min(0.02, float(self.pixel_mm.min()) / 10)


Stack = list[Slice]


def choose_stack(path: Path, series: str | None) -> Stack:
    """The slices of one volume in a file, or in or below a folder, in their order along the normal."""
    frames = _ct_frames(path)
    by_series = defaultdict(list)
    for frame in frames:
        by_series[frame.header.get("SeriesInstanceUID")].append(frame)
    stacks = [phase for part in by_series.values() for stack in _parallel(_placed(part)) for phase in _phases(stack)]
    if not stacks:
        raise MarpipeError(f"{frames[0].path} {_UNPLACED}. It may be a projection or a screen capture: give a CT.")
    # A lone picture beside a volume is a scout, a reformat's key or a bolus tracker's.
    named = _named([stack for stack in stacks if len(stack) > 1] or stacks)
    chosen = [stack for name, stack in named.items() if series in (None, name, stack[0].frame.get("SeriesInstanceUID"))]
    if len(chosen) == 1:
        return chosen[0]
    problem = f"holds {len(named)} series" if chosen else f"holds no CT series '{series}'"
    choices = " or ".join(f"number {name}" for name in named)
    listed = "".join(f"\n  {name}: {_described(stack)}" for name, stack in named.items())
    raise MarpipeError(f"{path} {problem}. With --series (series=), choose {choices}.{listed}")


def _ct_frames(path: Path) -> list[Frame]:
    frames: dict[object, Frame] = {}
    others = set()
    for file in _files(path):
        for frame in _frames(file):
            with reading(file):
                if (modality := frame.get("Modality", "")) not in _MODALITIES:
                    others.add(str(modality))
                elif _is_slice(frame):
                    # A second copy of a file counts once. Some exporters give all slices one UID.
                    frames[frame.instance_uid, frame.index, str(frame.get("ImagePositionPatient"))] = frame
    if not frames:
        found = f"only {', '.join(sorted(others))} images" if others else "no DICOM slices of a CT"
        raise MarpipeError(f"{path} holds {found}. Give the folder of a CT series, or a NIfTI, NRRD or MetaImage file.")
    return list(frames.values())


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    visible = (file for file in files_below(path) if not any(part[0] == "." for part in file.relative_to(path).parts))
    return sorted(file for file in visible if not file.name.lower().endswith(IMAGE_SUFFIXES))


def _frames(path: Path) -> list[Frame]:
    """None of a report, an index or a note. A broken slice is refused, since at a stack's end nothing would show it."""
    require_readable(path)
    kind = storage_class(path)
    was_a_slice = kind in ("", *_VOLUME_CLASSES) or (not path.stat().st_size and re.search(r"\d$", path.name))
    try:
        with reading(path):
            return read_frames(path) if was_a_slice or kind else []
    except MarpipeError:
        if was_a_slice:
            raise
        return []


def _is_slice(frame: Frame) -> bool:
    kinds = {*frame.get("ImageType", ()), *frame.get("FrameType", ())}
    return not kinds & _NO_SLICES and frame.get("SamplesPerPixel", 1) == 1


def _placed(series: list[Frame]) -> Stack:
    """A series in which no frame has a position holds screen captures."""
    slices = []
    for frame in series:
        with reading(frame.path):
            slices.append(_slice(frame))
    for frame, placed in zip(series, slices, strict=True):
        if not placed and any(slices) and storage_class(frame.path) not in _CAPTURE_CLASSES:
            raise MarpipeError(f"{frame.path} {_UNPLACED}. Export the original CT series.")
    return [placed for placed in slices if placed]


def _slice(frame: Frame) -> Slice | None:
    origin_mm, orientation = frame.numbers("ImagePositionPatient"), frame.numbers("ImageOrientationPatient")
    pixel_mm, thickness_mm = frame.numbers("PixelSpacing"), abs(float(frame.get("SliceThickness", 0)))
    if not (origin_mm.size and orientation.size and pixel_mm.size):
        return None
    origin_mm, orientation, pixel_mm = origin_mm.reshape(3), orientation.reshape(2, 3), pixel_mm.reshape(2)
    finite = np.isfinite([*origin_mm, *pixel_mm, thickness_mm]).all()
    if not (finite and pixel_mm.min() > 0 and np.abs(orientation @ orientation.T - np.eye(2)).max() < 0.02):
        return None  # screen captures may hold zeros here
    if frame.index and "PerFrameFunctionalGroupsSequence" not in frame.header:  # only the first frame has a position
        origin_mm += frame.index * float(frame.get("SpacingBetweenSlices", thickness_mm)) * np.cross(*orientation)
    return Slice(frame, origin_mm, orientation, pixel_mm, thickness_mm)


def _parallel(slices: Stack) -> Iterator[Stack]:
    while slices:
        alike = np.abs([other.orientation - slices[0].orientation for other in slices]).max(axis=(1, 2)) < 1e-3
        normal = slices[0].normal
        yield sorted(compress(slices, alike), key=lambda one: one.origin_mm @ normal)
        slices = list(compress(slices, ~alike))


def _phases(stack: Stack) -> Iterable[Stack]:
    """Where every position occurs equally often, the series is that many volumes: phases, energies or kernels."""
    heights_mm = np.array([one.origin_mm for one in stack]) @ stack[0].normal
    places = np.split(np.array(stack), np.flatnonzero(np.diff(heights_mm) > stack[0].resolution_mm) + 1)
    if len({len(place) for place in places}) > 1 or len(places[0]) == 1:
        return [stack]
    ordered = [sorted(place, key=_phase_order) for place in places]
    if any(_phase_order(first) == _phase_order(second) for place in ordered for first, second in pairwise(place)):
        return [stack]  # nothing says which slices belong together
    return map(list, zip(*ordered, strict=True))


def _phase_order(one: Slice) -> list[list[float]]:
    with reading(one.frame.path):
        return [*(one.frame.numbers(keyword).tolist() for keyword in _PHASE_ORDER), [one.frame.index]]


def _named(stacks: list[Stack]) -> dict[str, Stack]:
    """By Series Number, with -1, -2 and so on where volumes share one."""
    by_number = defaultdict(list)
    for stack in stacks:
        with reading(stack[0].frame.path):
            by_number[str(stack[0].frame.get("SeriesNumber", 0))].append(stack)
    return {
        f"{number}-{count}" if len(by_number[number]) > 1 else number: stack
        for number in sorted(by_number, key=lambda number: number.zfill(12))
        for count, stack in enumerate(by_number[number], 1)
    }


def _described(stack: Stack) -> str:
    """Without the series' description, which is free text and may name the patient."""
    first, frame = stack[0], stack[0].frame
    plane = ("sagittal", "coronal", "axial")[np.abs(first.normal).argmax()]
    with reading(frame.path):
        facts = [
            f"{len(stack)} {plane} slice(s) of {frame.header.Rows} x {frame.header.Columns}",
            first.thickness_mm and f"{first.thickness_mm:.3g} mm thick",
            (kernel := frame.get("ConvolutionKernel")) and f"kernel {kernel}",
            "DERIVED" in frame.get("ImageType", ()) and "derived",
            f"such as {frame.path}",
        ]
    return ", ".join(str(fact) for fact in facts if fact)
