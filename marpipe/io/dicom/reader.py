"""A CT series in Hounsfield units, with the place of each slice."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.core.source import Slices, SourceImage
from marpipe.io.dicom.files import Frame
from marpipe.io.dicom.pixels import declared_padding, stored_frames
from marpipe.io.dicom.stacks import Stack, choose_stack
from marpipe.io.hounsfield import fill_padding
from marpipe.io.limits import require_loadable
from marpipe.io.slices import evenly_spaced
from marpipe.io.stacks.images import reading

_WIDE_GAP = 1.75  # times the usual step


def read_dicom(path: Path, series: str | None) -> tuple[np.ndarray, Slices]:
    """The slices as they are stored, from a folder or from one file. Padding is air."""
    stack = choose_stack(path, series)
    first, frames = stack[0], [one.frame for one in stack]
    slices = Slices(
        np.array([one.origin_mm for one in stack]),
        first.orientation,
        (float(first.pixel_mm[0]), float(first.pixel_mm[1])),
        (first.frame.header.Rows, first.frame.header.Columns),
        tuple(one.thickness_mm for one in stack),
        tuple(SourceImage(one.path.absolute(), one.instance_uid, one.index) for one in frames),
    )
    _check_layout(stack, slices)
    if len(stack) > 1:
        _check_positions(stack, slices)
    require_loadable((len(stack), *slices.shape), path)
    hu, padding = _pixels(frames, slices.shape)
    fill_padding(hu, path, padding)
    return hu, slices


def _check_layout(stack: Stack, slices: Slices) -> None:
    for one in stack:
        shape = one.frame.header.Rows, one.frame.header.Columns
        if shape != slices.shape or np.abs(one.pixel_mm / slices.pixel_mm - 1).max() > 1e-3:
            raise MarpipeError(
                f"{_name(one.frame)} differs from {_name(stack[0].frame)} in size or pixel spacing. "
                "Keep only the slices of one stack in the folder."
            )


def _check_positions(stack: Stack, slices: Slices) -> None:
    offsets_mm = slices.origins_mm - slices.origins_mm[0]
    heights_mm = offsets_mm @ stack[0].normal
    gaps_mm = np.diff(heights_mm)
    if gaps_mm.min() <= stack[0].resolution_mm:
        first, second = (_name(one.frame) for one in stack[gaps_mm.argmin() :][:2])
        raise MarpipeError(f"{first} and {second} lie at the same position. Keep only one phase or acquisition.")
    if np.abs(offsets_mm - np.outer(heights_mm / heights_mm[-1], offsets_mm[-1])).max() > min(slices.pixel_mm) / 2:
        raise MarpipeError(
            f"The slices from {_name(stack[0].frame)} on do not lie along one line. Keep only those of one stack."
        )
    if not evenly_spaced(slices):
        _check_gaps(stack, gaps_mm)


def _check_gaps(stack: Stack, gaps_mm: np.ndarray) -> None:
    """The step may change with the thickness, or for a run of slices. Any other wide gap is a lost file."""
    thickness_mm = np.array([one.thickness_mm for one in stack])
    alike = thickness_mm[:-1] == thickness_mm[1:]
    for index in np.flatnonzero(alike):
        usual_mm = np.quantile(gaps_mm[alike & (thickness_mm[:-1] == thickness_mm[index])], 0.5, method="lower")
        below, above = stack[index].frame, stack[index + 1].frame
        is_run = np.isclose(gaps_mm[max(index - 1, 0) : index + 2], gaps_mm[index], rtol=0.05).sum() > 1
        if gaps_mm[index] > _WIDE_GAP * usual_mm and not (is_run and _follow(below, above)):
            raise MarpipeError(
                f"Slices are missing between {_name(below)} and {_name(above)}: they are {gaps_mm[index]:.3g} mm "
                f"apart and the others {usual_mm:.3g} mm. Copy the whole series again."
            )


def _follow(first: Frame, second: Frame) -> bool:
    """Whether no file can be missing between the two."""
    with reading(first.path):
        numbers = [int(frame.get("InstanceNumber", 0)) for frame in (first, second)]
    return first.path == second.path or abs(numbers[0] - numbers[1]) == 1


def _name(frame: Frame) -> str:
    return f"frame {frame.index + 1} of {frame.path}" if "NumberOfFrames" in frame.header else str(frame.path)


def _pixels(frames: list[Frame], shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    from pydicom.pixels import apply_modality_lut

    hu, padding = np.empty((len(frames), *shape), np.float32), np.empty((len(frames), *shape), bool)
    places: dict[Path, dict[int, int]] = defaultdict(dict)
    for place, frame in enumerate(frames):
        places[frame.path][frame.index] = place
    for path, place_of in places.items():
        with reading(path):
            planes = list(stored_frames(path))
            for index, place in place_of.items():
                frame, stored = frames[place], planes[index].reshape(shape)
                has_table = frame.get("ModalityLUTSequence")
                hu[place] = apply_modality_lut(stored, frame.header) if has_table else frame.rescaled(stored)
                padding[place] = declared_padding(frame, stored, hu[place])
    return hu, padding
