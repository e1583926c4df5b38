"""The files behind a path that is read or written, and the one check that no output replaces an input."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from marpipe.core.errors import MarpipeError
from marpipe.core.files import LOCK_SUFFIX, user_path
from marpipe.io.containers import suffix_by_content
from marpipe.io.dicom.writer import SLICE_PATTERN
from marpipe.io.projections import SCAN_SUFFIXES, WITH_SIDECAR
from marpipe.io.scanners.find import is_scanner_file
from marpipe.io.scanners.nikon import angle_tables
from marpipe.io.stacks.folder import choose_series
from marpipe.io.stacks.hdf5_links import linked_files
from marpipe.io.stacks.raw import Layout
from marpipe.io.text_headers import DETACHED_SUFFIXES

_HEADERS = (".mhd", ".mha", ".nhdr", ".nrrd", ".yaml", ".yml", ".json")
_DOCUMENT_SUFFIXES = (".json", ".html", ".yaml", ".yml", ".txt", ".csv", ".png", ".svg", ".pdf")
_WRITTEN_SUFFIXES = (*SCAN_SUFFIXES, *_DOCUMENT_SUFFIXES, ".raw", ".dcm", ".mat")
_HEADER_BYTES = 2**21
_SIDECARS = ("{name}.json", "{stem}.json", "{stem}.img", "{stem}.hdr", "{stem}.mtl")
_WORD_PHRASE_AND_VALUE = (r"""[^\s:=,{}\[\]"']+""", r"""[^\r\n:=,{}\[\]"'#]+""", r"[:=](.+)")


def require_inputs_kept(read: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Refuse outputs that would replace one of the files, under any name or link, whatever `overwrite` says."""
    existing = {_identity(file): file for path in outputs for file in files_written(path) if file.is_file()}
    for file in read if existing else ():
        if file.is_file() and (output := existing.get(_identity(file))):
            raise MarpipeError(f"Writing {output} would replace an input, which is never done. Choose another name.")


def files_written(path: Path, *, is_scan: bool = True) -> list[Path]:
    """An output with its data file or sidecar, or with the DICOM slices that it holds now."""
    if path.suffix in DETACHED_SUFFIXES:
        return [path, path.with_suffix(".raw")]
    if is_scan and path.name.endswith(WITH_SIDECAR):
        return [path, path.with_name(f"{path.name}.json")]
    return [path, *path.glob(SLICE_PATTERN)]


def files_read(paths: Collection[Path]) -> Iterator[Path]:
    """What marpipe's own readers read of these paths. Of a folder or a pattern, that is the one series in it."""
    for path in paths:
        if path.is_file():
            yield from files_behind(path)
            continue
        # A pattern may pick flat fields from the views' folder.
        others = [file for other in paths if other != path for file in matches(other)]
        yield from _with_companions(list(_series(path, others)))


def matches(path: Path) -> list[Path]:
    """The path if it exists, else what it matches as a pattern."""
    return [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207


def files_behind(path: Path) -> list[Path]:
    """What any reader may read of a path: a folder's files, a pattern's, sidecars, and the data of a header."""
    return _with_companions(matches(path))


def files_below(folder: Path) -> Iterator[Path]:
    """The files at any depth, without locks and what Python and version control leave there."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if name not in ("__pycache__", ".git")]
        files = (Path(parent, name) for name in names if not name.endswith(LOCK_SUFFIX))
        yield from filter(Path.is_file, files)


def _identity(file: Path) -> object:
    stat = file.stat()
    return (stat.st_dev, stat.st_ino) if stat.st_ino else file.resolve()  # some network disks number no files


def _series(path: Path, skip: Collection[Path]) -> set[Path]:
    """The raw options are not known here, so whatever may be raw counts too. Where no series is found, all does."""
    files = list(filter(Path.is_file, path.iterdir() if path.is_dir() else matches(path)))
    chosen: set[Path] = set()
    for layout in (Layout(), Layout(raw_shape=(1, 1))):
        with suppress(MarpipeError):
            chosen.update(choose_series(path, files, layout, skip).files)
    others = {file for file in files if not file.name.lower().endswith(_WRITTEN_SUFFIXES)}
    return (chosen or set(files)) | others


def _with_companions(waiting: list[Path]) -> list[Path]:
    found: set[Path] = set()
    while waiting:
        if (item := waiting.pop()).is_dir():
            found.update(files_below(item))
        elif item.is_file() and item not in found:
            found.add(item)
            waiting += _companions(item)
    return sorted(found)


def _companions(file: Path) -> Iterator[Path]:
    named = [file.with_name(name.format(name=file.name, stem=file.stem)) for name in _SIDECARS]
    suffix = suffix_by_content(file) or file.suffix.lower()
    if suffix == ".h5":
        named += [link.resolve() for link in linked_files(file)]
    elif suffix in _HEADERS and file.stat().st_size < _HEADER_BYTES:
        text = file.read_text(encoding="utf-8", errors="surrogateescape").partition("\0")[0]
        for word in {word.strip(" \t\"'") for regex in _WORD_PHRASE_AND_VALUE for word in re.findall(regex, text)}:
            if re.search(r"\.[A-Za-z]", word):
                # A header may number its files, as in slice%03d.raw.
                pattern = re.sub(r"%\d*d", "*", glob.escape(str(file.parent / user_path(word))))
                named += [Path(match).resolve() for match in glob.glob(pattern)]  # noqa: PTH207
    elif is_scanner_file(file):
        named += angle_tables(file)
    return filter(os.path.isfile, named)  # Path's own raises on a name that is too long
