"""Other programs' geometry files, each read into matrices or vectors."""

import re
import struct
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.io.number_table import Lines, parse_table, read_array, read_lines, require_small
from marpipe.io.stacks.images import reading


@dataclass(frozen=True)
class Poses:
    """Twelve numbers a view, what they mean, and what the file says of its detector."""

    numbers: np.ndarray
    kind: Literal["vectors", "matrices to pixels", "matrices to mm"]
    rows: int | None = None
    columns: int | None = None
    pixel_mm: tuple[float, float] | None = None


def read_poses(path: Path) -> Poses:
    """CONRAD's or RTK's XML, KCT's binary matrices, a projection table, or bare numbers as text, NPY or MATLAB."""
    if (array := read_array(path, _holds_poses)) is not None:
        return _identified(array, path)
    require_small(path)
    stored = path.read_bytes()
    if path.suffix.lower() == ".xml" or re.match(rb"\W*<(\?xml|!DOCTYPE|RTK)", stored):
        return _read_xml(stored, path)
    if stored.startswith(struct.pack("<2H", 3, 4)):
        with reading(path):
            numbers = np.frombuffer(stored, "<f8", offset=6).reshape(*struct.unpack_from("<H", stored, 4), 3, 4)
    else:
        lines = read_lines(path)
        numbers = (_projection_table if any(line[0] == "@" for _, line in lines) else parse_table)(lines, path)
    return _identified(numbers, path)


def _holds_poses(shape: tuple[int, ...]) -> bool:
    return shape[1:] in ((12,), (3, 4)) or shape[:-1] == (3, 4)


def _projection_table(lines: Lines, path: Path) -> np.ndarray:
    """Each view is `@ number`, a line of angles and the matrix. The count of views comes before the first."""
    starts = [index for index, (_, line) in enumerate(lines) if line[0] == "@"]
    for start, end in pairwise([*starts, len(lines)]):
        if end - start != 5:
            raise MarpipeError(
                f"{path}:{lines[start][0]}: A view needs a line of angles and three of its matrix, but this one has "
                f"{end - start - 1} lines. Copy the whole file again."
            )
    counts = [int(line) for _, line in lines[: starts[0]] if re.fullmatch(r"\d{1,9}", line)]
    if counts and counts[0] != len(starts):
        raise MarpipeError(f"{path} announces {counts[0]} views but holds {len(starts)}. Copy the whole file again.")
    return parse_table([line for start in starts for line in lines[start + 2 : start + 5]], path)


def _identified(numbers: np.ndarray, path: Path) -> Poses:
    """A line of 12 numbers can be read in two ways, but in only one of them does it describe a detector."""
    if numbers.ndim == 3 and numbers.shape[:2] == (3, 4) and numbers.shape[1:] != (3, 4):  # MATLAB's order
        numbers = np.moveaxis(numbers, 2, 0)
    if numbers.shape[1:] not in ((12,), (4,), (3, 4)) or numbers.size % 12 or not numbers.size:
        raise MarpipeError(
            f"{path} holds numbers in the shape {numbers.shape}. Each view needs a line of 12 (ASTRA's vectors, or a "
            "3 x 4 matrix row by row) or three lines of 4, and no index. Is the file cut short?"
        )
    views = numbers.reshape(-1, 12)
    if (bad := ~np.isfinite(views).all(axis=1)).any():
        raise MarpipeError(f"{path}: View {bad.argmax()} holds NaN or infinity. Repair or remove it.")
    source, center, across, up = np.split(views, 4, axis=1)
    if numbers.shape[1:] == (12,) and np.mean(forms_pixels(across, up, center - source)) >= 0.5:
        return Poses(views, "vectors")
    return Poses(views, "matrices to pixels")


def forms_pixels(across: np.ndarray, up: np.ndarray, beam: np.ndarray) -> np.ndarray:
    """For each view, whether two steps are nearly perpendicular, of like length, and far shorter than the beam."""
    width, height, length = np.linalg.norm([across, up, beam], axis=2)
    square = np.abs((across * up).sum(axis=1)) < 0.2 * width * height
    return square & (width < 20 * height) & (height < 20 * width) & (10 * np.maximum(width, height) < length)


def _read_xml(stored: bytes, path: Path) -> Poses:
    try:
        root = ElementTree.fromstring(stored.lstrip(b" \t\r\n"))  # expat refuses entity bombs
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise MarpipeError(f"{path} is damaged or cut short, and no valid XML ({error}). Export it again.") from None
    if root.tag == "RTKThreeDCircularGeometry":
        return _rtk(root, path)
    if (trajectory := root.find(".//void[@property='projectionMatrices']/..")) is not None:
        return _conrad(trajectory, path)
    raise MarpipeError(f"{path} is neither RTK's geometry nor CONRAD's settings with matrices. Is it the right file?")


def _rtk(root: ElementTree.Element, path: Path) -> Poses:
    if any(_numbers(tag.text, 1, "The detector's radius", path)[0] for tag in root.iter("RadiusCylindricalDetector")):
        raise MarpipeError(f"{path} describes a curved detector. Resample its images to a flat one first.")
    return Poses(_matrices([view.findtext("Matrix") for view in root.iter("Projection")], path), "matrices to mm")


def _conrad(trajectory: ElementTree.Element, path: Path) -> Poses:
    def setting(name: str) -> float:
        """Java leaves out a value that is still its default of 0."""
        return _numbers(trajectory.findtext(f"void[@property='{name}']/*", "0"), 1, name, path)[0]

    views = trajectory.findall("void[@property='projectionMatrices']/array/void")
    matrices = _matrices([view.findtext("object/void[@property='PMatrixSerialization']/*") for view in views], path)
    rows, columns = int(setting("detectorHeight")), int(setting("detectorWidth"))
    pixel_mm = setting("pixelDimensionY"), setting("pixelDimensionX")
    return Poses(matrices, "matrices to pixels", rows or None, columns or None, pixel_mm if all(pixel_mm) else None)


def _matrices(texts: list[str | None], path: Path) -> np.ndarray:
    if not texts:
        raise MarpipeError(f"{path} holds no views. Export it again, with its matrices.")
    return np.array([_numbers(text, 12, f"The matrix of view {view}", path) for view, text in enumerate(texts)])


def _numbers(text: str | None, count: int, what: str, path: Path) -> np.ndarray:
    try:
        return np.asarray_chkfinite(re.findall(r"[^\s;\[\]]+", text or ""), dtype=np.float64).reshape(count)
    except ValueError:
        raise MarpipeError(f"{path}: {what} is not {count} number(s) with decimal points. Export it again.") from None
