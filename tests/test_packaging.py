"""What marpipe imports is what it declares, for pip and for conda alike."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
CONDA_NAMES = {"matplotlib": "matplotlib-base", "torch": "pytorch"}
# Each comes with a library that is declared, or is an engine that users install themselves.
INDIRECT = {"cloudpickle", "dask", "pydantic_core", "triton", "astra", "tigre"}


def names(requirements):
    return {canonicalize_name(Requirement(text).name) for text in requirements}


def imported_packages():
    for file in (ROOT / "marpipe").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield (node.module if isinstance(node, ast.ImportFrom) else node.names[0].name).partition(".")[0]


def test_every_imported_library_is_declared():
    declared, owners = (
        names(PROJECT["dependencies"] + PROJECT["optional-dependencies"]["cluster"]),
        packages_distributions(),
    )
    outside = set(imported_packages()) - sys.stdlib_module_names - INDIRECT - {"marpipe"}
    assert not {package for package in outside if not names(owners.get(package, ())) & declared}


def test_conda_supplies_every_dependency_so_that_pip_adds_none():
    listed = yaml.safe_load((ROOT / "environment.yml").read_bytes())["dependencies"]
    extras = PROJECT["optional-dependencies"]
    needed = {
        CONDA_NAMES.get(name, name) for name in names(PROJECT["dependencies"] + extras["astra"] + extras["cluster"])
    }
    assert needed <= names(item for item in listed if isinstance(item, str))


def test_every_dependency_has_a_tested_version_within_its_range():
    lines = (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()
    pinned = dict(line.split("==") for line in lines if not line.startswith("#"))
    for requirement in map(Requirement, PROJECT["dependencies"]):
        assert pinned[requirement.name] in requirement.specifier
