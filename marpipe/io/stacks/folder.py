"""The files of one series among whatever else a folder holds, in the order of their views."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.io.dicom.views import view_tags
from marpipe.io.images import require_readable
from marpipe.io.limits import sized
from marpipe.io.scanners.find import scanner_views
from marpipe.io.stacks.formats import format_named, format_of, open_file
from marpipe.io.stacks.images import Images, reading
from marpipe.io.stacks.raw import RAW_SUFFIXES, Layout

_NUMBER = re.compile(r"(?:(?<![a-z\d])-)?\d+(?:\.\d+)?")  # a hyphen after a word or a number is no sign
_FIELD_NAME = re.compile(r"flat|dark|white|bright|(?<![a-z])(air|gain|ref|ff|df)(?![a-z])|^(io|di)#$")


class _Tags(NamedTuple):
    series: str
    instance: str
    number: str


class _Name(NamedTuple):
    """What the files of one series share."""

    kind: str
    pattern: str
    odd_suffix: str | None  # one that names no format


class Series(NamedTuple):
    """Files in their order, the numbers that give it, and the count of other images beside them."""

    files: list[Path]
    numbers: np.ndarray
    ignored: int


def choose_series(path: Path, files: list[Path], layout: Layout, skip: Collection[Path] = ()) -> Series:
    """The one series among the files of a folder or a pattern, leaving out those in `skip`."""
    skipped = {file.resolve() for file in skip}
    files = scanner_views(path) or files
    files = [file for file in files if file.is_file() and file.name[0] != "." and file.resolve() not in skipped]
    series: dict[_Name, list[Path]] = defaultdict(list)
    tags: dict[Path, _Tags] = {}
    for file, kind in _kinds(sorted(files), layout).items():
        if kind == "DICOM":
            with reading(file):
                tags[file] = _Tags(*view_tags(file))
            series[_Name(kind, tags[file].series, None)].append(file)
        else:
            suffix = None if format_named(file.name) else _NUMBER.sub("#", file.suffix.lower())
            series[_Name(kind, _NUMBER.sub("#", _stem(file)), suffix)].append(file)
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
    if odd := next((part for part in parts if part.values != parts[0].values), None):
        raise MarpipeError(
            f"{odd.path} and {parts[0].path} say different things of their values. "
            "Keep only the views of one scan in the folder."
        )
    left_out = (f"{ignored} other image file(s) beside the views were left out.",) if ignored else ()
    return replace(
        parts[0],
        path=path,
        shape=(sum(map(len, parts)), *usual),
        load=partial(chain, *parts),
        notes=parts[0].notes + left_out,
        gap=_gap(ordered, numbers),
        any_order=parts[0].any_order and len(parts) == 1,
    )


def _kinds(files: list[Path], layout: Layout) -> dict[Path, str]:
    """The format of each image. A raw file of the wrong size is kept, for its reader to refuse by name."""
    for file in files:
        require_readable(file)
    kinds = {file: kind for file in files if (kind := format_of(file, layout))}
    if not layout.raw_shape:
        return kinds
    fitting = {file.suffix.lower() for file, kind in kinds.items() if kind == "raw"}
    for file in files:
        if file.suffix.lower() in fitting or (file not in kinds and file.suffix.lower() in RAW_SUFFIXES):
            kinds[file] = "raw"
    return dict(sorted(kinds.items())) or dict.fromkeys(files, "raw")


def _stem(file: Path) -> str:
    return re.sub(r"(\.nii)?\.[a-z]\w*$", "", file.name.lower())


def _only_series(series: dict[_Name, list[Path]], path: Path) -> tuple[str, list[Path]]:
    """Flat and dark fields are known by their names, and a lone picture beside a series is a preview."""
    series = {name: files for name, files in series.items() if not _FIELD_NAME.search(name.pattern)} or series
    groups = [(name, files) for name, files in series.items() if len(files) > 1]
    if not groups:  # each file is named in a way of its own
        alike: dict[_Name, list[Path]] = defaultdict(list)
        for name, files in series.items():
            alike[name._replace(pattern="")] += files
        groups = list(alike.items())
    groups = [(name, files) for name, files in groups if not _may_be_stray(name)] or groups
    if len(groups) > 1:
        listed = "; ".join(f"{len(files)} file(s) such as {files[0].name}" for _, files in groups[:5])
        raise MarpipeError(
            f"{path} holds {len(groups)} series ({listed}). Give a folder that holds only one, "
            "or pick its files with a pattern in quotes, such as 'scan/view_*.tif'."
        )
    return groups[0][0].kind, groups[0][1]


def _may_be_stray(name: _Name) -> bool:
    """Such as a backup copy under another suffix, or a MATLAB file of settings."""
    return name.kind == "MATLAB" or (name.kind != "raw" and name.odd_suffix is not None)


def _by_instance(files: list[Path], tags: dict[Path, _Tags]) -> tuple[list[Path], np.ndarray] | None:
    """DICOM's own order, in which a second copy of a file counts once."""
    files = list({tags[file]: file for file in files}.values())
    numbered = {int(text): file for file in files if (text := tags[file].number).isdecimal()}
    if len(numbered) < max(len(files), 2):
        return None
    return [numbered[number] for number in sorted(numbered)], np.array(sorted(numbered))


def _by_name(files: list[Path]) -> tuple[list[Path], np.ndarray]:
    """By the numbers in the names, which may be angles with a sign and a fraction, or too long for a float."""
    keys = {file: [Decimal(number) for number in _NUMBER.findall(_stem(file))] for file in files}
    if all(len(key) == 1 for key in keys.values()) and len({int(key[0]) for key in keys.values()}) == 1:
        keys = {file: [Decimal(part) for part in re.findall(r"\d+", _stem(file))] for file in files}  # run.index
    if all(key and key[0] <= 0 for key in keys.values()):  # a dash before every number is only a dash
        keys = {file: [-key[0], *key[1:]] for file, key in keys.items()}
    files = sorted(files, key=lambda file: (_NUMBER.sub("#", _stem(file)), keys[file]))
    columns = zip(*(keys[file] for file in files), strict=False)
    counting = [column for column in columns if len(set(column)) > 1] or [(Decimal(0),)]
    return files, np.array([float(number - counting[-1][0]) for number in counting[-1]])


def _gap(files: list[Path], numbers: np.ndarray) -> str:
    steps = np.diff(numbers)
    if len(steps) < 2 or not 0 < 1.5 * steps.min() < steps.max():
        return ""
    before, after = files[steps.argmax() :][:2]
    return f"The numbers skip from {before.name} to {after.name}."
