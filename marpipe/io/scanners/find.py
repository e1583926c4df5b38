"""Finding a scanner's own file, and what it says of the views beside it."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from marpipe.core.errors import MarpipeError, naming
from marpipe.core.files import user_path
from marpipe.core.geometry import Geometry
from marpipe.io.scanners import nikon, phoenix, skyscan
from marpipe.io.scanners.settings import Settings
from marpipe.io.scanners.turntable import Turntable
from marpipe.io.stacks.images import Images, Values

_START_BYTES = 2**16


@dataclass(frozen=True)
class _Maker:
    mark: bytes  # a section, and a key where other programs have that section too
    read: Callable[[Settings, int | None, int | None], Turntable]
    air: tuple[str, str]  # the section and the key
    prefix: tuple[str, str] | None = None  # of the views' names, if not the file's own


_MAKERS = {
    ".xtekct": _Maker(rb"\[XTekCT\]", nikon.read_nikon, (nikon.SECTION, "WhiteLevel"), (nikon.SECTION, "Name")),
    ".pca": _Maker(rb"\[Geometry\].*\sF[OD]D\W", phoenix.read_phoenix, ("Image", "FreeRay")),
    ".log": _Maker(
        rb"\[Acquisition\].*Object to Source",
        skyscan.read_skyscan,
        (skyscan.SECTION, "Reference Intensity"),
        (skyscan.SECTION, "Filename Prefix"),
    ),
}


def is_scanner_file(path: Path) -> bool:
    """Whether this is Nikon's, phoenix's or SkyScan's file of settings, under any name."""
    return _maker_of(path) is not None


def scanner_files(folder: Path) -> list[Path]:
    """Those in a folder, without the copies that the makers' reconstruction programs add."""
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    files = [file for file in files if file.suffix.lower() in _MAKERS and file.name[0] != "." and _maker_of(file)]
    copies = {file.with_stem(file.stem + ending) for file in files for ending in ("_rec", "_recon")}
    return [file for file in files if file not in copies]


def uses_scanner_file(scan: Path, geometry: object) -> bool:
    """Whether the geometry comes from a scanner's own file. Those often lack the axis's place, so it is fitted."""
    if geometry is None:
        return bool(scanner_files(user_path(scan)))
    return isinstance(geometry, str | Path) and is_scanner_file(user_path(geometry))


def read_scanner_file(path: Path, images: Images | None, given: dict[str, Any]) -> Geometry:
    """The poses, with one for a last view that repeats the first. `given` replaces the detector's shape or pixel."""
    maker = _maker_of(path)
    assert maker
    rows, columns = images.shape[1:] if images else (None, None)
    turntable = maker.read(Settings(path), given.get("rows", rows), given.get("columns", columns))
    turntable = replace(turntable, **{key: given[key] for key in ("rows", "columns") if key in given})
    if "pixel_mm" in given:
        turntable = replace(turntable, pixel_mm=tuple(np.broadcast_to(given["pixel_mm"], 2)))
    views = turntable.views
    if images and turntable.fewest_views <= len(images) <= views + 1:
        if images.gap:  # the repeated view would make up the count
            raise MarpipeError(f"{images.path} lacks a view. {images.gap} Find the missing file.")
        views = len(images)
    with naming(path):
        return turntable.geometry(views)


def scanner_defaults(images: Images, values: Values | None, air: Any) -> tuple[Values | None, Any]:
    """What the user left out: a scanner's views are counts, and its file or else they hold the open beam's level."""
    if (values or images.values) not in (None, "counts") or not (found := _only_file(images.path)):
        return values, air
    if air is None and not images.flat:
        path, maker = found
        air = Settings(path).number(*maker.air, 0) or "auto"
    return "counts", air


def scanner_views(folder: Path) -> list[Path]:
    """The views that a folder's one scanner file names. A fault in that file is left for its reader to name."""
    with suppress(MarpipeError):
        if found := _only_file(folder):
            path, maker = found
            settings = Settings(path)
            prefix = (maker.prefix and settings.text(*maker.prefix)) or path.stem
            name = re.compile(re.escape(prefix) + r"[-_ ]?\d+\.tiff?", re.IGNORECASE)
            inner = folder / PureWindowsPath(settings.text(nikon.SECTION, "InputFolderName")).name
            files = inner.iterdir() if inner.name != ".." and inner.is_dir() else folder.iterdir()
            return [file for file in files if name.fullmatch(file.name)]
    return []


def _only_file(folder: Path) -> tuple[Path, _Maker] | None:
    files = scanner_files(folder)
    return (files[0], maker) if len(files) == 1 and (maker := _maker_of(files[0])) else None


def _maker_of(path: Path) -> _Maker | None:
    """By its lines, or else by a suffix that no other program uses."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(_START_BYTES)
        marked = (maker for maker in _MAKERS.values() if re.search(maker.mark, start, re.I | re.S))
        return next(marked, None if path.suffix.lower() == ".log" else _MAKERS.get(path.suffix.lower()))
    return None
