"""How a case, a variant or an extending file changes the parameters and steps beneath it."""

from collections.abc import Collection

from marpipe.core.errors import MarpipeError, suggest
from marpipe.pipeline.annotations import signature_of
from marpipe.pipeline.catalog import find_stage
from marpipe.pipeline.entries import Entry

Definitions = dict[str, Entry]

RESERVED = ("case", "out", "run", "variant")
STEP_EXAMPLE = "name: {stage: ..., setting: value}"


def edited(definitions: Definitions, edit: Definitions) -> Definitions:
    """A mapping changes a step's arguments, or adds a step if it names a stage. Any other value replaces the old."""
    result = dict(definitions)
    for name, entry in edit.items():
        if name in definitions:
            patches = definitions[name].is_step and isinstance(entry.value, dict)
            result[name] = _patched(definitions[name], entry) if patches else entry
        elif entry.is_step or (not definitions and str(entry.value).startswith("$")):
            # Only a first file may name a bare reference: in an edit, a new name for one is likely a typing slip.
            check_name(name, entry)
            result[name] = entry
        elif not definitions:
            entry.report(f"The step '{name}' names no `stage`. Write it as `{STEP_EXAMPLE}`.")
        else:
            entry.report(f"'{name}' is not a parameter or a step, and names no `stage`. {suggest(name, definitions)}")
    return result


def check_name(name: str, entry: Entry) -> None:
    """Report a parameter or step that `$name` could not refer to."""
    if name in RESERVED:
        entry.report(f"The name '{name}' is taken by the built-in ${name}. Choose another.")
    elif not name.isidentifier():
        entry.report(f"'{name}' cannot be a name. Use letters, digits and underscores, and begin with a letter.")


def _patched(step: Entry, patch: Entry) -> Entry:
    if not patch.is_step:
        return step.holding(step.value | patch.value)
    # A new stage inherits what it can take. Arguments that neither stage takes stay, so that they are reported.
    left_behind = set(_argument_names(step)) - set(_argument_names(patch))
    return patch.holding({name: entry for name, entry in step.value.items() if name not in left_behind} | patch.value)


def _argument_names(step: Entry) -> Collection[str]:
    try:
        return signature_of(find_stage(str(step.value["stage"].value))).parameters
    except MarpipeError as error:
        step.value["stage"].report(str(error))
        return ()
