"""From a pipeline file to a checked plan."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any

from marpipe.core.errors import MarpipeError, suggest
from marpipe.io.yaml_file import Document, find_yaml
from marpipe.pipeline.axes import MAX_COMBINATIONS, Choice, case_choices, require_few, sweep_choices, variant_choices
from marpipe.pipeline.edits import edited
from marpipe.pipeline.entries import DEVICE_KINDS, Entry
from marpipe.pipeline.graph import DEFAULT_NAME, Branch, InRunFolder, Plan, Reference, leaves
from marpipe.pipeline.names import Names
from marpipe.pipeline.plugins import load_plugins
from marpipe.pipeline.scope import Scope, SummaryScope
from marpipe.pipeline.source import Source, read_source


def check(
    pipeline: str | Path,
    parameters: Mapping[str, Any] | None = None,
    *,
    cases: Any = None,
    plugins: Sequence[str | Path] = (),
) -> Plan:
    """Raise all of a pipeline's problems, on any device, without reading data. Returns its plan for a CPU."""
    load_plugins(plugins)
    plans, problems = [], []
    for device_kind in DEVICE_KINDS:
        try:
            plans.append(make_plan(pipeline, parameters or {}, None, device_kind, cases, find_inputs=False))
        except MarpipeError as error:
            problems += str(error).splitlines()
    if problems:
        raise MarpipeError("\n".join(dict.fromkeys(problems)))
    return plans[0]


def make_plan(
    pipeline: str | Path,
    parameters: Mapping[str, Any],
    variants: Sequence[str] | None,
    device_kind: str,
    cases: Any = None,
    *,
    find_inputs: bool,
    keep_names: bool = False,
) -> Plan:
    """What running the pipeline would do, or one error that lists every problem."""
    path = find_yaml(pipeline, "pipelines", "pipeline")
    source = read_source(path, device_kind)
    if cases:
        source.documents.append(document := Document(Path("--cases")))
        source.cases = Entry.of(cases, document, device_kind).listed()
    _override(source, parameters, device_kind)
    names = Names(source, keep=keep_names)
    all_cases, points = case_choices(source, names, find_inputs=find_inputs), sweep_choices(source, names)
    branches = _branch_scopes(source, all_cases, variants, points, find_inputs)
    scopes = [(scope, _settings(scope, source)) for scope in branches]
    edits = [choice.edit for choices in all_cases + variant_choices(source, None) for choice in choices]
    step_names = set(source.steps).union(*edits)
    summary = SummaryScope(source.parameters | source.summary, scopes, step_names, find_inputs=find_inputs)
    summary.values(list(source.summary))
    for name, entry in source.parameters.items():
        replaced = name not in summary.resolved and all(scope.definitions[name] is not entry for scope, _ in scopes)
        if entry.is_override and replaced:
            entry.report("Every case or variant sets this parameter itself, so this would change nothing.")
    base = Scope(source.parameters | source.steps, DEFAULT_NAME, DEFAULT_NAME, Path(), find_inputs=False)
    base_parameters = _settings(base, source)
    if problems := source.problems():
        raise MarpipeError("\n".join(problems))
    everything = [scope for scope, _ in scopes] + [summary]
    return Plan(
        name=path.stem,
        description=source.description,
        parameters=base_parameters,
        steps={step.key: step for scope in reversed(everything) for step in scope.steps.values()},
        branches=[Branch(scope.case, scope.variant, settings, _keys(scope)) for scope, settings in scopes],
        summary=_keys(summary),
        documents=tuple(document.path for document in source.documents),
        names=names.files,
    )


def _override(source: Source, parameters: Mapping[str, Any], device_kind: str) -> None:
    """Put the caller's values in place of the file's defaults, or of its lists where a parameter has one."""
    document = Document(Path("--set"), overridden={(name,): name for name in parameters})
    source.documents.append(document)
    for name, value in parameters.items():
        entry = Entry.of(value, document, device_kind, (name,))
        if name not in source.parameters:
            entry.report(f"The pipeline has no parameter '{name}'. {suggest(name, source.parameters)}")
        elif name in source.sweep:
            source.sweep[name] = entry
        elif table := next((table.value for table in source.cases if _has_values(table, name)), None):
            is_pattern = isinstance(table[name].value, str) and isinstance(value, str | Path)
            table[name] = entry if is_pattern else entry.holding(entry.listed())
        else:
            source.parameters[name] = entry


def _branch_scopes(
    source: Source,
    cases: list[tuple[Choice, ...]],
    variants: Sequence[str] | None,
    points: list[tuple[Choice, ...]],
    find_inputs: bool,
) -> Iterator[Scope]:
    def resolved(case: Sequence[Choice], variant: Sequence[Choice]) -> Scope:
        choices = [*case, *variant]
        definitions = reduce(edited, (choice.edit for choice in choices), source.parameters | source.steps)
        folder = Path(*(choice.name for choice in choices))
        scope = Scope(definitions, _name(case), _name(variant), folder, find_inputs=find_inputs)
        scope.file_names = {"case": _file_name(case), "variant": _file_name(variant)}
        scope.values([name for name, entry in definitions.items() if entry.is_step or name not in source.parameters])
        return scope

    chosen, unused = variant_choices(source, variants), set(source.sweep) & set(source.parameters)
    require_few([len(cases), len(chosen), len(points)], MAX_COMBINATIONS, "combinations of case, variant and sweep")
    for case, variant in product(cases, chosen):
        first = resolved(case, variant + points[0])
        if not source.sweep:
            yield first
            continue
        # A sweep multiplies a variant only by the parameters that its steps use and that it does not set itself.
        used = first.resolved.keys() - {name for own in variant for name in own.edit}
        unused -= used
        swept = [tuple(choice for choice in point if used & choice.edit.keys()) for point in points]
        for point in {_name(point): point for point in swept}.values():
            yield resolved(case, variant + point)
    for name in () if variants else unused:
        source.sweep[name].report(f"No step uses ${name}, so sweeping it would change nothing.")


def _settings(scope: Scope, source: Source) -> dict[str, Any]:
    """The parameters that have plain values in this scope."""
    values = scope.values(list(source.parameters))
    deferred = Reference | InRunFolder
    return {name: value for name, value in values.items() if not any(isinstance(x, deferred) for x in leaves(value))}


def _keys(scope: Scope) -> dict[str, str]:
    return {name: step.key for name, step in scope.steps.items()}


def _name(choices: Sequence[Choice]) -> str:
    return "/".join(choice.name for choice in choices) or DEFAULT_NAME


def _file_name(choices: Sequence[Choice]) -> str:
    return "/".join(choice.file_name or choice.name for choice in choices) or DEFAULT_NAME


def _has_values(table: Entry, parameter: str) -> bool:
    """Whether a table of cases gives a list or a pattern for the parameter."""
    entry = table.value.get(parameter) if isinstance(table.value, dict) else None
    return entry is not None and isinstance(entry.value, list | str)
