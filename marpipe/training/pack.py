"""A pack: metal-free limbs and scans, prepared once, in one compact file that NumPy alone reads."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from marpipe.core.data import AIR_HU, Projections, Volume
from marpipe.core.errors import MarpipeError, naming
from marpipe.core.files import atomic_path, locked_file, require_writable, user_path
from marpipe.core.geometry import Geometry
from marpipe.core.progress import announce, track
from marpipe.io.footprint import files_read, require_inputs_kept
from marpipe.io.projections import SCAN_SUFFIXES, holds_projections, read_projections
from marpipe.io.volumes import read_volume
from marpipe.simulate.limb import split_limbs
from marpipe.simulate.limb_joint import find_joint_slice

FORMAT = 1
HU_STEP = 16  # one byte spans air to dense bone, and the rounding (4.6 HU) is below a CT's own noise


@dataclass(frozen=True)
class Entry:
    """One limb or scan, named after its file. `joint_mm` is the height of a limb's knee joint, where it has one."""

    name: str
    data: Volume | Projections
    joint_mm: float | None = None


def make_pack(
    sources: Sequence[str | Path] | str | Path, out: str | Path, *, keep_names: bool = False, overwrite: bool = False
) -> Path:
    """Prepare metal-free CTs, or scans that `write_projections` wrote, for training.

    A source is such a file, or a folder of such files and of DICOM folders. Unless `keep_names` is set, the pack only
    numbers the files. Their names, which recipes go by, are written beside it to `OUT.names.json`: keep that private.
    """
    out, paths = user_path(out), [*map(user_path, [sources] if isinstance(sources, str | Path) else sources)]
    read = (file for path in paths for member in _members(path) for file in files_read([member]))
    require_inputs_kept(read, [out, _key_file(out)])
    for path in [out] if keep_names else [out, _key_file(out)]:
        require_writable(path, overwrite)
    with locked_file(out), atomic_path(out, overwrite=overwrite) as scratch:
        entries = prepare(paths)
        if keep_names:
            _save(entries, scratch, numbered=False)
        else:
            neutral = {name: f"file-{n}" for n, name in enumerate(dict.fromkeys(entry.name for entry in entries), 1)}
            _save([replace(entry, name=neutral[entry.name]) for entry in entries], scratch, numbered=True)
            key = {"sha256": _sha256(scratch), "names": {number: name for name, number in neutral.items()}}
            _key_file(scratch).write_text(json.dumps(key, indent=2) + "\n", encoding="utf-8")
    announce(f"Packed {len(entries)} limbs or scans into {out} ({out.stat().st_size / 1e6:.1f} MB).")
    if not keep_names:
        announce(f"The files' names are in {_key_file(out)}. Keep it beside the pack, and do not share it.")
    return out


def prepare(sources: Sequence[Path]) -> list[Entry]:
    """Read each source, and cut each CT down to its limbs."""
    entries = []
    for path in track([path for source in sources for path in _members(source)], "Preparing"):
        name = path.name[: -len(_suffix(path)) or None]
        if holds_projections(path):
            entries.append(Entry(name, read_projections(path)))
            continue
        volume = read_volume(path)
        with naming(path):
            limbs = [Volume(limb.hu, limb.spacing_mm) for limb in split_limbs(volume)]
        for limb in limbs:
            joint = find_joint_slice(limb)
            entries.append(Entry(name, limb, None if joint is None else float(limb.grid.axes_mm()[0][joint])))
    return entries


def read_pack(path: Path) -> list[Entry]:
    """The entries, under their files' names where the pack or the key beside it has them."""
    try:
        with np.load(path) as arrays:
            index = json.loads(arrays["index"].item())
            if index["format"] > FORMAT:
                raise MarpipeError(f"{path} is a pack from a newer marpipe. Upgrade marpipe, or pack the data again.")
            entries = [_entry(arrays, number, **fields) for number, fields in enumerate(index["entries"])]
            return _with_names(entries, path) if index.get("numbered") else entries
    except FileNotFoundError:
        raise MarpipeError(f"There is no {path}. Make it with `marpipe pack FOLDER --out {path}`.") from None
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error):
        raise MarpipeError(f"{path} is damaged or is no pack. Make one with `marpipe pack`.") from None


def _save(entries: Sequence[Entry], path: Path, *, numbered: bool) -> None:
    arrays, index = {}, []
    for number, entry in enumerate(entries):
        if isinstance(data := entry.data, Volume):
            arrays[f"hu{number}"] = ((data.numpy() - AIR_HU) / HU_STEP).round().clip(0, 255).astype(np.uint8)
            index.append({"name": entry.name, "spacing_mm": data.spacing_mm, "joint_mm": entry.joint_mm})
        else:
            arrays |= {f"values{number}": data.numpy(), f"vectors{number}": data.geometry.vectors}
            index.append({"name": entry.name, "water_per_mm": data.water_per_mm})
    header = json.dumps({"format": FORMAT, "numbered": numbered, "entries": index})
    with path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, index=header, **arrays)


def _with_names(entries: list[Entry], path: Path) -> list[Entry]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        key = json.loads(_key_file(path).read_bytes())
        if key["sha256"] == _sha256(path):  # another pack's key would mix up the patients
            return [replace(entry, name=key["names"][entry.name]) for entry in entries]
    announce(
        f"Warning: {_key_file(path)} is missing or is another pack's. Each file now counts as one patient, and a "
        "recipe's names and patterns match none of them."
    )
    return entries


def _key_file(pack: Path) -> Path:
    return pack.with_name(f"{pack.name}.names.json")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _entry(
    arrays: np.lib.npyio.NpzFile,
    number: int,
    name: str,
    spacing_mm: Sequence[float] | None = None,
    joint_mm: float | None = None,
    water_per_mm: float = 0,
) -> Entry:
    if spacing_mm:
        return Entry(name, Volume(arrays[f"hu{number}"] * np.float32(HU_STEP) + AIR_HU, spacing_mm), joint_mm)
    values = arrays[f"values{number}"]
    geometry = Geometry(arrays[f"vectors{number}"], rows=values.shape[1], columns=values.shape[2])
    return Entry(name, Projections(values, geometry, water_per_mm=water_per_mm))


def _members(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    found = [path for path in sorted(source.iterdir()) if path.name[0] != "." and (path.is_dir() or _suffix(path))]
    return found or [source]  # a folder with neither is itself a DICOM series


def _suffix(path: Path) -> str:
    return next((suffix for suffix in SCAN_SUFFIXES if path.name.lower().endswith(suffix)), "")
