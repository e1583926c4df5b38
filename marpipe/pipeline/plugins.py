"""Other people's stages, from files that the user names."""

import importlib
import sys
from collections.abc import Sequence
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path

from marpipe.core.catalog import adding_stages
from marpipe.core.errors import MarpipeError
from marpipe.core.files import user_path
from marpipe.core.stage import STAGES
from marpipe.pipeline.cache.code import local_files

# What the last plugin files brought into this process.
_files: set[Path] = set()
_folders: list[str] = []


def load_plugins(files: str | Path | Sequence[str | Path]) -> list[Path]:
    """Run these Python files in place of earlier ones, so that stages are as last saved. Returns their full paths."""
    named = [files] if isinstance(files, str | Path) else files
    paths = list(dict.fromkeys(user_path(file).resolve() for file in named))
    for path in paths:
        if path.suffix != ".py" or not path.is_file():
            raise MarpipeError(f"{path} is no Python file. Give --plugin the .py file that defines your stages.")
    if paths:
        unload_plugins(*paths)
    for path in paths:
        _files.update(own := local_files(path))
        with adding_stages(str(path)):
            _run(path)
        if not _modules_from(own) & {function.__module__ for function in STAGES.values()}:
            raise MarpipeError(f"{path} defines no stage. Put @marpipe.stage above the function.")
    return paths


def unload_plugins(*also: Path) -> None:
    """Forget the plugin files, what they imported from their folders, and their stages."""
    modules = _modules_from(_files.union(*map(local_files, also))) - {"__main__"}
    for name in modules:
        del sys.modules[name]
    for name in [name for name, function in STAGES.items() if function.__module__ in modules]:
        del STAGES[name]
    sys.path[:] = [folder for folder in sys.path if folder not in _folders]
    _files.clear()
    _folders.clear()
    importlib.invalidate_caches()


def _modules_from(files: set[Path]) -> set[str]:
    names = set(map(str, files))
    # Through __dict__, since a lazy module takes getattr for an import.
    return {name for name, item in sys.modules.copy().items() if getattr(item, "__dict__", {}).get("__file__") in names}


def _run(path: Path) -> None:
    if path.stem in _modules_from({path}):  # another plugin imported it
        return
    if str(path.parent) not in sys.path:
        _folders.append(str(path.parent))
        sys.path.append(str(path.parent))  # last, so that the files beside it never hide a library
    found = path.stem.isidentifier() and find_spec(path.stem)
    if found and found.origin and Path(found.origin).resolve() != path:
        raise MarpipeError(f"Python already has a module called '{path.stem}'. Rename the file.")
    spec = spec_from_file_location(path.stem, path)
    assert spec
    module = sys.modules[path.stem] = module_from_spec(spec)
    # Not through the loader, whose stored bytecode misses an edit that keeps the size and the second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
