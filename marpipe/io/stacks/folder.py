"""The files of one series among whatever else a folder holds, in the order of their views."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.io.dicom import INSTANCE, SERIES, tag
from marpipe.io.images import require_readable
from marpipe.io.limits import sized
from marpipe.io.stacks.formats import RAW_SUFFIXES, Layout, format_of, open_file
from marpipe.io.stacks.images import Images, reading
from marpipe.io.stacks.itk import required_header

_NUMBER = re.compile(r"(?:(?<![a-z\d])-)?\d+(?:\.\d+)?")  # a hyphen after a word or a number is no sign
_FIELD_NAME = re.compile(r"flat|dark|white|bright|(?<![a-z])(air|gain|ref|ff|df)(?![a-z])")
_INSTANCE_NUMBER = "0020|0013"


class _Tags(NamedTuple):
    series: str
    instance: str
    number: str


class Series(NamedTuple):
    """Files in their order, the numbers that give it, and the count of other images beside them."""

    files: list[Path]
    numbers: np.ndarray
    ignored: int


def choose_series(path: Path, files: list[Path], layout: Layout, skip: Collection[Path] = ()) -> Series:
    """The one series among the files of a folder or a pattern, leaving out those in `skip`."""
    skipped = {file.resolve() for file in skip}
    files = [file for file in files if file.is_file() and file.name[0] != "." and file.resolve() not in skipped]
    series: dict[tuple[str, str], list[Path]] = defaultdict(list)
    tags: dict[Path, _Tags] = {}
    for file in sorted(files):
        require_readable(file)
        if (kind := format_of(file) or _raw_kind(file, layout)) == "DICOM":
            tags[file] = _dicom_tags(file)
        if kind:
            series[kind, tags[file].series if file in tags else _NUMBER.sub("#", _stem(file))].append(file)
    if not series:
        raise MarpipeError(
            f"{path} holds no images. Give the folder that holds the views' files themselves, as TIFF, PNG or DICOM. "
            "Raw files need --raw-shape and --raw-type."
        )
    kind, chosen = _only_series(series, path)
    ordered, numbers = (_by_instance(chosen, tags) if kind == "DICOM" else None) or _by_name(chosen)
    return Series(ordered, numbers, sum(map(len, series.values())) - len(chosen))


def open_series(path: Path, files: list[Path], layout: Layout, skip: Collection[Path] = ()) -> Images:
    """The images of `choose_series`."""
    ordered, numbers, ignored = choose_series(path, files, layout, skip)
    parts = [open_file(file, layout) for file in ordered]
    usual = Counter(part.shape[1:] for part in parts).most_common(1)[0][0]
    if odd := next((part for part in parts if part.shape[1:] != usual), None):
        raise MarpipeError(
            f"{odd.path} has {sized(odd.shape[1:])} pixels, but the other images have {sized(usual)}. "
            "Keep only the views of one scan in the folder."
        )
    return replace(
        parts[0],
        path=path,
        shape=(sum(map(len, parts)), *usual),
        load=partial(chain, *parts),
        notes=(f"{ignored} other image file(s) beside the views were left out.",) if ignored else (),
        gap=_gap(ordered, numbers),
    )


def _raw_kind(file: Path, layout: Layout) -> str | None:
    return "raw" if layout.raw_shape and (file.suffix.lower() in RAW_SUFFIXES or not file.suffix) else None


def _stem(file: Path) -> str:
    return re.sub(r"(\.nii)?\.[a-z]\w*$", "", file.name.lower())


def _dicom_tags(file: Path) -> _Tags:
    with reading(file):
        header = required_header(file)
        return _Tags(*(tag(header, key) for key in (SERIES, INSTANCE, _INSTANCE_NUMBER)))


def _only_series(series: dict[tuple[str, str], list[Path]], path: Path) -> tuple[str, list[Path]]:
    """Flat and dark fields are known by their names, and a lone picture beside a series is a preview."""
    series = {key: files for key, files in series.items() if not _FIELD_NAME.search(key[1])} or series
    groups = [(kind, files) for (kind, _), files in series.items() if len(files) > 1]
    if not groups:  # each file is named in a way of its own
        kinds = dict.fromkeys(kind for kind, _ in series)
        groups = [(kind, [files[0] for key, files in series.items() if key[0] == kind]) for kind in kinds]
    if len(groups) > 1:
        listed = "; ".join(f"{len(files)} file(s) such as {files[0].name}" for _, files in groups[:5])
        raise MarpipeError(
            f"{path} holds {len(groups)} series ({listed}). Give a folder that holds only one, "
            "or pick its files with a pattern in quotes, such as 'scan/view_*.tif'."
        )
    return groups[0]


def _by_instance(files: list[Path], tags: dict[Path, _Tags]) -> tuple[list[Path], np.ndarray] | None:
    """DICOM's own order, in which a second copy of a file counts once."""
    files = list({tags[file]: file for file in files}.values())
    numbered = {int(text): file for file in files if (text := tags[file].number).isdecimal()}
    if len(numbered) < max(len(files), 2):
        return None
    return [numbered[number] for number in sorted(numbered)], np.array(sorted(numbered))


def _by_name(files: list[Path]) -> tuple[list[Path], np.ndarray]:
    """By the numbers in the names, which may be angles with a sign and a fraction."""
    keys = {file: [float(number) for number in _NUMBER.findall(_stem(file))] for file in files}
    if all(len(key) == 1 for key in keys.values()) and len({int(key[0]) for key in keys.values()}) == 1:
        keys = {file: [int(part) for part in re.findall(r"\d+", _stem(file))] for file in files}  # run.index
    if all(key and key[0] <= 0 for key in keys.values()):  # a dash before every number is only a dash
        keys = {file: [-key[0], *key[1:]] for file, key in keys.items()}
    files = sorted(files, key=lambda file: (_NUMBER.sub("#", _stem(file)), keys[file]))
    return files, np.array([keys[file][-1] if keys[file] else 0 for file in files])


def _gap(files: list[Path], numbers: np.ndarray) -> str:
    steps = np.diff(numbers)
    if len(steps) < 2 or not 0 < 1.5 * steps.min() < steps.max():
        return ""
    before, after = files[steps.argmax() :][:2]
    return f"The numbers skip from {before.name} to {after.name}."
