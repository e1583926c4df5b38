"""What each `$name` stands for in one case and variant, or in the summary."""

import re
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from marpipe.core.errors import MarpipeError, suggest
from marpipe.core.files import user_path
from marpipe.core.results import Outcome
from marpipe.io.footprint import matches
from marpipe.pipeline.annotations import field_of, signature_of
from marpipe.pipeline.arguments import bind
from marpipe.pipeline.catalog import find_stage
from marpipe.pipeline.edits import RESERVED, Definitions
from marpipe.pipeline.entries import Entry
from marpipe.pipeline.graph import RUN, InRunFolder, Reference, Step

_REFERENCE = re.compile(r"\$(\w+)((?:\.\w+)*)")
_PLACEHOLDER = re.compile(r"\$(?:\$|(\w+)|\{(\w+)\})")

# Stands in for whatever was reported as a problem, and fits everywhere, so that one mistake gives one message.
BROKEN = Reference("broken")


class Scope:
    """Resolves names on demand, so that `steps` ends up with each step after those that it needs."""

    def __init__(self, definitions: Definitions, case: str, variant: str, folder: Path, *, find_inputs: bool) -> None:
        self.definitions, self.case, self.variant, self.find_inputs = definitions, case, variant, find_inputs
        self.built_in = {"case": case, "variant": variant, "out": InRunFolder(folder, is_folder=True), "run": RUN}
        self.file_names: dict[str, str] = {}
        self.resolved: dict[str, Entry] = {}
        self.steps: dict[str, Step] = {}
        self._open: list[str] = []

    def lookup(self, name: str, user: Entry) -> Entry:
        """The value of a name, with references to steps as `Reference`."""
        if name in self.built_in:
            return user.holding(self.built_in[name])
        if name not in self.definitions:
            raise MarpipeError(f"${name} is not a parameter or a step. {suggest(name, self.known_names())}")
        if name in self._open:
            cycle = " -> ".join([*self._open[self._open.index(name) :], name])
            raise MarpipeError(f"These refer to each other in a cycle: {cycle}. Remove one of the references.")
        if name not in self.resolved:
            self._open.append(name)
            entry = self.definitions[name]
            self.resolved[name] = self._step(name, entry) if entry.is_step else self._resolve(entry)
            self._open.pop()
        return self.resolved[name]

    def known_names(self) -> list[str]:
        return [*self.definitions, *RESERVED]

    def values(self, names: Sequence[str]) -> dict[str, Any]:
        """The plain values of these names."""
        return {name: self.lookup(name, self.definitions[name]).plain() for name in names}

    def follow(self, name: str, fields: Sequence[str], user: Entry) -> Entry | None:
        """What `$name.field` stands for. None where the name is a plain value, so that the dots are just text."""
        found = self.lookup(name, user)
        if isinstance(found.value, Reference):
            return user.holding(reduce(field_of, fields, found.value))
        return None if fields else found

    def _step(self, name: str, entry: Entry) -> Entry:
        given = {key: self._resolve(item) for key, item in entry.value.items()}
        stage = given.pop("stage")
        try:
            function = find_stage(str(stage.plain()))
        except MarpipeError as error:
            stage.report(str(error))
            return entry.holding(BROKEN)
        step = self.steps[name] = bind(function, entry, given, find_inputs=self.find_inputs)
        return entry.holding(Reference(step.key, annotation=signature_of(function).return_annotation))

    def _resolve(self, entry: Entry) -> Entry:
        if isinstance(entry.value, list):
            return entry.holding([self._resolve(item) for item in entry.value])
        if isinstance(entry.value, dict):
            return entry.holding({key: self._resolve(item) for key, item in entry.value.items()})
        if not isinstance(entry.value, str) or entry.is_override:  # the caller's text is taken as it is
            return entry
        try:
            whole = _REFERENCE.fullmatch(entry.value)
            return (whole and self.follow(whole[1], whole[2].split(".")[1:], entry)) or self._interpolated(entry)
        except MarpipeError as error:
            entry.report(str(error))
            return entry.holding(BROKEN)

    def _interpolated(self, entry: Entry) -> Entry:
        """Text with parameters in it. It is null if one of them is, and counts as written where its start was."""
        origin, in_run_folder, values = entry, False, {"$$": "$"}
        for match in _PLACEHOLDER.finditer(entry.value):
            if name := match[1] or match[2]:
                found = self.lookup(name, entry)
                if found.value is None or found.value is BROKEN:
                    return entry.holding(found.value)
                if isinstance(found.value, InRunFolder) and not match.start():
                    in_run_folder, values[match[0]] = True, str(found.value.path)
                elif isinstance(found.value, Reference | InRunFolder | list | dict):
                    raise MarpipeError(
                        f"${name} cannot be part of text: only a single value can, or $out at its start."
                    )
                else:
                    origin, values[match[0]] = origin if match.start() else found, str(found.value)
        text = _PLACEHOLDER.sub(lambda match: values[match[0]], entry.value)
        # Files that are named after the input, as in `results/$case.mat`, are found under that name too.
        after_input = _PLACEHOLDER.sub(lambda it: self.file_names.get(it[1] or it[2], values[it[0]]), entry.value)
        if after_input != text and not in_run_folder and matches(origin.document.path.parent / user_path(after_input)):
            text = after_input
        if in_run_folder and ".." in Path(text).parts:
            raise MarpipeError(f"'{entry.value}' leads out of the run's folder. Write such a path without $out.")
        return origin.holding(InRunFolder(Path(text)) if in_run_folder else text)


class SummaryScope(Scope):
    """Here a step of the branches stands for its outcomes in all the branches that have it."""

    def __init__(
        self,
        definitions: Definitions,
        branches: Sequence[tuple[Scope, dict[str, Any]]],
        step_names: set[str],
        *,
        find_inputs: bool,
    ) -> None:
        super().__init__(definitions, "", "", Path(), find_inputs=find_inputs)
        self.branches, self.step_names = branches, step_names

    def known_names(self) -> list[str]:
        return [*super().known_names(), *self.step_names]

    def follow(self, name: str, fields: Sequence[str], user: Entry) -> Entry | None:
        if name in self.definitions or name not in self.step_names:
            return super().follow(name, fields, user)
        outcomes = []
        for scope, parameters in self.branches:
            found = scope.follow(name, fields, user) if name in scope.definitions else None
            if found and found.value is not None:
                outcomes.append(user.holding(Outcome(scope.case, scope.variant, found.plain(), parameters)))
        return user.holding(outcomes)
