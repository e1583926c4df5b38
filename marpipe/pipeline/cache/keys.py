"""A step's cache key: a hash of its code, its settings, its files' content and the keys of the steps before it."""

import functools
import hashlib
import io
import json
import platform
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel

from marpipe.core.catalog import is_shipped, method_named
from marpipe.io.footprint import files_behind
from marpipe.pipeline.annotations import writes_files
from marpipe.pipeline.cache.code import marpipe_hash, stage_hash
from marpipe.pipeline.cache.codec import NotStorableError, Packed
from marpipe.pipeline.cache.inputs import Stamp, hash_files, named_paths
from marpipe.pipeline.catalog import find_stage
from marpipe.pipeline.graph import Plan, Reference, Step, map_leaves

_LIBRARIES = ("marpipe", "torch", "triton", "numba", "numpy", "scipy", "scikit-image", "xraydb")
_READERS = ("simpleitk", "tifffile", "imagecodecs", "h5py", "trimesh")
_ENGINES = ("astra-toolbox", "pytigre")


@dataclass(frozen=True)
class Origins:
    """What a plan's results depend on. `code` has marpipe's hash and each outside stage's, and `reads` is by step."""

    code: dict[str, str | None]
    hashes: dict[Path, str]
    reads: dict[str, dict[Path, Stamp]]

    @classmethod
    def of(cls, plan: Plan) -> "Origins":
        functions = {step.stage: find_stage(step.stage) for step in plan.steps.values()}
        outside = {name: stage_hash(function) for name, function in functions.items() if not is_shipped(function)}
        paths = {key: named_paths(step) for key, step in plan.steps.items() if not writes_files(functions[step.stage])}
        unique = {path for named in paths.values() for path in named}
        stamps = {path: {file: Stamp.of(file) for file in files_behind(path)} for path in unique}
        reads = {key: dict(item for path in named for item in stamps[path].items()) for key, named in paths.items()}
        hashes = hash_files(sorted(file for files in stamps.values() for file in files))
        return cls({"marpipe": marpipe_hash()} | outside, hashes, reads)


def environment(device: torch.device) -> dict[str, str]:
    """The kind of device and the versions of what computes."""
    return {"device": device.type} | _versions()


@functools.cache
def _versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _LIBRARIES + _READERS + _ENGINES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def step_keys(plan: Plan, origins: Origins) -> dict[str, str]:
    """The cache key of each step of the branches that can have one."""
    keys: dict[str, str] = {}
    for key in dict.fromkeys(key for branch in plan.branches for key in branch.steps.values()):
        step = plan.steps[key]
        code = origins.code.get(step.stage, "shipped")
        if code and _is_repeatable(step) and all(reference.key in keys for reference in step.references):
            files = [(str(file), origins.hashes[file]) for file in origins.reads.get(key, ())]
            with suppress(NotStorableError):
                arguments = Packed(map_leaves(lambda leaf: _plain(leaf, keys), step.arguments))
                keys[key] = digest(step.stage, origins.code["marpipe"], code, files, _content(arguments))
    return keys


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:40]


def _is_repeatable(step: Step) -> bool:
    """Whether all that the step does is in its result, or in files that it writes into the run's folder."""
    method = step.arguments.get("method")
    if isinstance(method, str) and (named := method_named(method)) and not is_shipped(named):
        return False  # the key does not hold a plugin's code that the step only names
    if not writes_files(find_stage(step.stage)):
        return not step.places_in_run_folder
    return bool(step.places_in_run_folder) and step.writes_only_in_run_folder and "overwrite" in step.arguments


def _plain(leaf: Any, keys: dict[str, str]) -> Any:
    if isinstance(leaf, Reference):
        return Reference(keys[leaf.key], leaf.fields, None)
    if isinstance(leaf, Enum):
        return leaf.value
    return leaf.model_dump() if isinstance(leaf, BaseModel) else leaf


def _content(arguments: Packed) -> str:
    if not arguments.arrays:
        return arguments.document
    arguments.write(stream := io.BytesIO())
    return hashlib.sha256(stream.getbuffer()).hexdigest()
