"""Starting a user's pipeline from a shipped one."""

import json
from pathlib import Path

from marpipe.core.files import atomic_path, user_path
from marpipe.io.footprint import require_inputs_kept
from marpipe.io.yaml_file import find_yaml
from marpipe.pipeline.schema import pipeline_schema


def start_pipeline(path: Path, source: str, *, overwrite: bool = False) -> Path:
    """Copy a pipeline to `path`, with a schema beside it that its first line points editors to."""
    path = user_path(path)
    original = find_yaml(source, "pipelines", "pipeline")
    require_inputs_kept([original], [path])
    text = original.read_text(encoding="utf-8")
    with atomic_path(path, overwrite=overwrite) as scratch:
        schema = scratch.with_suffix(".schema.json")
        schema.write_text(schema_text(), encoding="utf-8")
        scratch.write_text(f"# yaml-language-server: $schema={schema.name}\n{text}", encoding="utf-8")
    return path


def schema_text() -> str:
    return json.dumps(pipeline_schema(), indent=1) + "\n"
