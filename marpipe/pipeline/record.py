"""`run.json`: all that a run did and depended on, from which it can be run again."""

import json
import platform
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from marpipe.core.errors import MarpipeError
from marpipe.core.files import atomic_path, user_path
from marpipe.core.progress import announce
from marpipe.core.stage import check_argument
from marpipe.pipeline.arguments import is_deferred
from marpipe.pipeline.cache.code import weight_hashes
from marpipe.pipeline.cache.keys import Origins
from marpipe.pipeline.catalog import find_stage
from marpipe.pipeline.graph import RUN, Branch, Plan, Step, as_json, from_json

RECORD = "run.json"
FORMAT = 1


def new_record(plan: Plan, origins: Origins, device: str) -> dict[str, Any]:
    """The record of a run that has not finished."""
    seeds = {key: _seeds(step.arguments) for key, step in plan.steps.items()}
    return {
        "format": FORMAT,
        "name": plan.name,
        "description": plan.description,
        "finished": False,
        "failures": {},
        "device": device,
        "machines": [],
        "code": origins.code,
        "weights": weight_hashes(),
        "inputs": {str(file): digest for file, digest in origins.hashes.items()},
        "names": plan.names,
        "parameters": as_json(plan.parameters),
        "seeds": {key: found for key, found in seeds.items() if found},
        "pipeline": resolved(plan),
    }


def write_record(folder: Path, record: dict[str, Any]) -> None:
    with atomic_path(folder / RECORD, overwrite=True) as scratch:
        scratch.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def describe_machine(device: torch.device, environment: dict[str, str]) -> dict[str, str]:
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    return environment | {"hardware": hardware, "system": f"{platform.system()} {platform.release()}"}


def resolved(plan: Plan) -> dict[str, Any]:
    """Every step with all its arguments, and the branches and the summary that use them."""
    return {
        "branches": [as_json(vars(branch)) for branch in plan.branches],
        "summary": plan.summary,
        "steps": {key: {"stage": step.stage} | step.as_json for key, step in plan.steps.items()},
    }


def find_record(source: str | Path) -> Path | None:
    """The record that `source` names, by itself or by its run's folder."""
    path = user_path(source)
    if path.is_dir() and len(Path(source).parts) + str(source).endswith("/") > 1:  # `demo` alone is the pipeline
        path /= RECORD
    return path if path.name == RECORD and path.is_file() else None


def read_record(path: Path) -> tuple[Plan, dict[str, Any]]:
    """The plan that a record holds, and the record."""
    try:
        record = json.loads(path.read_bytes())
        if record["format"] > FORMAT:
            raise MarpipeError(
                f"It has the format {record['format']}, and this marpipe reads {FORMAT}. Upgrade marpipe."
            )
        pipeline = record["pipeline"]
        steps = {key: _step(stored, str(path)) for key, stored in pipeline["steps"].items()}
        branches = [Branch(**from_json(branch)) for branch in pipeline["branches"]]
        named = {
            key for names in [pipeline["summary"], *(branch.steps for branch in branches)] for key in names.values()
        }
        referred = {reference.key for step in steps.values() for reference in step.references} - {RUN.key}
        if not branches or not named | referred <= steps.keys() or {"inputs", "weights", "code"} - record.keys():
            raise LookupError
        parameters = from_json(record["parameters"])
        plan = Plan(Path(record["name"]).name, record["description"], parameters, steps, branches, pipeline["summary"])
        return replace(plan, names=dict(record.get("names", {}))), record
    except MarpipeError as error:
        raise MarpipeError(f"{path} cannot be run. {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise MarpipeError(f"{path} is damaged, or is no record of a run. Run the pipeline's YAML file.") from None


def compare_records(old: dict[str, Any], new: dict[str, Any]) -> None:
    """Refuse to repeat a run on other inputs, and say what else has changed since."""
    if changed := _differing(old["inputs"], new["inputs"]):
        raise MarpipeError(
            f"{len(changed)} input file(s) are not as recorded, first {changed[0]}. "
            "Put them back, or run the pipeline's YAML file on what is there now."
        )
    changed = _differing(old["code"], new["code"]) + _differing(old["weights"], new["weights"])
    if changed := changed + ["the device"] * (old["device"] != new["device"]):
        announce(f"Changed since the recorded run, so that results may differ: {', '.join(changed)}.")


def _differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))


def _seeds(arguments: dict[str, Any]) -> dict[str, int]:
    return {name: value for name, value in arguments.items() if "seed" in name and isinstance(value, int)}


def _step(stored: dict[str, Any], place: str) -> Step:
    arguments = from_json(stored)
    function = find_stage(arguments.pop("stage"))
    checked = {
        name: value if is_deferred(value) else check_argument(function, name, value)
        for name, value in arguments.items()
    }
    return Step(function.__name__, checked, place)
