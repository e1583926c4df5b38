"""A pipeline file's sections, merged with those of the file that it extends."""

from dataclasses import dataclass, field
from pathlib import Path

from marpipe.core.errors import MarpipeError, suggest
from marpipe.io.yaml_file import Document, find_yaml, read_yaml
from marpipe.pipeline.edits import STEP_EXAMPLE, Definitions, check_name, edited
from marpipe.pipeline.entries import Entry

FORMAT = 1
SECTIONS = ("format", "extends", "description", "parameters", "steps", "cases", "variants", "sweep", "summary")


@dataclass
class Source:
    """What the user wrote. `documents` collect the problems."""

    documents: list[Document] = field(default_factory=list)
    description: str = ""
    parameters: Definitions = field(default_factory=dict)
    steps: Definitions = field(default_factory=dict)
    cases: list[Entry] = field(default_factory=list)
    variants: Definitions = field(default_factory=dict)
    sweep: Definitions = field(default_factory=dict)
    summary: Definitions = field(default_factory=dict)

    def problems(self) -> list[str]:
        """One message for each cause, whose first sentence names it. The remedy may differ between branches."""
        messages = [message for document in self.documents for _, message in sorted(document.problems)]
        return list({message.partition(". ")[0]: message for message in messages}.values())


def read_source(path: Path, device_kind: str, extended_by: tuple[Path, ...] = ()) -> Source:
    """Read a pipeline file, with each value that depends on the device chosen."""
    document = read_yaml(path)
    root = Entry.of(document.data, document, device_kind)
    written = root.mapping("steps: ...")
    if "format" in written and written["format"].value != FORMAT:
        raise MarpipeError(
            f"{written['format'].place}: This marpipe reads pipelines of the format {FORMAT}, "
            f"not {written['format'].plain()}. Upgrade marpipe."
        )
    for name in written.keys() - SECTIONS:
        remedy = "A file never loads code: use --plugin FILE." if "plugin" in name else suggest(name, SECTIONS)
        written[name].report(f"Unknown section '{name}'. {remedy}")
    section = dict.fromkeys(SECTIONS, root.holding(None)) | written

    source = _parent(written["extends"], device_kind, (*extended_by, path)) if "extends" in written else Source()
    source.documents.append(document)
    source.description = str(section["description"].plain() or source.description).strip()
    source.parameters |= section["parameters"].mapping("seed: 0")
    source.steps = edited(source.steps, section["steps"].mapping(STEP_EXAMPLE))
    source.summary = edited(source.summary, section["summary"].mapping(STEP_EXAMPLE))
    variants = source.variants | section["variants"].mapping("name: {step: {setting: value}}")
    source.variants = {name: entry for name, entry in variants.items() if entry.value is not False}
    if "cases" in written:
        source.cases = written["cases"].listed()
    if "sweep" in written:
        source.sweep = written["sweep"].mapping("parameter: [1, 2, 3]")
    if not source.steps:
        section["steps"].report(f"A pipeline needs `steps`, each as `{STEP_EXAMPLE}`.")
    _check_names(source)
    return source


def _parent(extends: Entry, device_kind: str, chain: tuple[Path, ...]) -> Source:
    beside = chain[-1].parent / str(extends.plain())
    try:
        path = find_yaml(beside if beside.is_file() else str(extends.plain()), "pipelines", "pipeline")
    except MarpipeError as error:
        raise MarpipeError(f"{extends.place}: {error}") from None
    if any(path.samefile(child) for child in chain):
        raise MarpipeError(f"{extends.place}: {path} would extend itself. Remove one `extends`.")
    return read_source(path, device_kind, chain)


def _check_names(source: Source) -> None:
    seen: set[str] = set()
    for definitions in (source.parameters, source.steps, source.summary):
        for name, entry in definitions.items():
            check_name(name, entry)
            if name in seen:
                entry.report(
                    f"'{name}' is defined twice. Parameters, steps and summary steps each need their own name."
                )
        seen |= definitions.keys()
