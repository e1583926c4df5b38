"""The shape of the package."""

import ast
import re
from pathlib import Path

import marpipe
from marpipe.pipeline.catalog import all_stages

PACKAGE = Path(marpipe.__file__).parent
ORDER = ["core", "filters", "physics", "io", "operators", "reconstruction", "preprocess", "models", "metal"]
ORDER += ["inpaint", "correction", "simulate", "evaluate", "training", "pipeline", "cli", "__main__"]
TREES = {
    file.relative_to(PACKAGE): ast.parse(file.read_bytes())
    for file in PACKAGE.rglob("*.py")
    if file != PACKAGE / "__init__.py"
}


def layer(name):
    """The package itself gives every public name, so it ranks with the pipeline, which looks stages up there."""
    return ORDER.index(name or "pipeline")


def imported_modules(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield node.module


def test_imports_run_one_way():
    backwards = [
        f"{file} imports {module}"
        for file, tree in TREES.items()
        for module in imported_modules(tree)
        if (match := re.match(r"marpipe\b\.?(\w*)", module)) and layer(match[1]) > layer(file.with_suffix("").parts[0])
    ]
    assert not backwards


def test_every_stage_is_exported_and_described():
    defined = {
        node.name
        for tree in TREES.values()
        for node in tree.body
        if isinstance(node, ast.FunctionDef) and "stage" in map(ast.unparse, node.decorator_list)
    }
    assert defined <= set(marpipe.__all__)
    assert not [name for name in defined if not all_stages()[name].__doc__]


def test_the_runner_knows_no_stage_by_name():
    nodes = [node for file, tree in TREES.items() if file.parts[0] == "pipeline" for node in ast.walk(tree)]
    written = {node.value for node in nodes if isinstance(node, ast.Constant)}
    imported = {node.name for node in nodes if isinstance(node, ast.alias)}
    assert not (written | imported) & all_stages().keys()
