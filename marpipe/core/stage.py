"""A stage is a plain, typed function: data before `*`, settings after it."""

import functools
import inspect
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, get_type_hints

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from marpipe.core.errors import MarpipeError, suggest
from marpipe.core.files import user_path
from marpipe.core.gradients import call_guarded

Seed = Annotated[int, Field(ge=0, lt=2**63)]

STAGES: dict[str, Callable[..., Any]] = {}
DEFINED_NS: dict[str, int] = {}  # when each was loaded: a source file that changed later is not the code that runs


def stage[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make a function a pipeline step of the same name, and check its arguments against its annotations."""
    shipped = function.__module__.startswith("marpipe.")
    # Whichever of the two was loaded last would answer to the name in pipelines.
    if function.__name__ in sys.modules["marpipe"].__all__ and not shipped:
        raise MarpipeError(f"The stage's name '{function.__name__}' is taken by marpipe. Rename the function.")
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        if unknown := next((name for name in kwargs if name not in signature.parameters), None):
            raise MarpipeError(
                f"{function.__name__} has no setting '{unknown}'. {suggest(unknown, signature.parameters)}"
            )
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise MarpipeError(f"{function.__name__}: {error}. Settings are passed by name.") from None
        arguments = {name: check_argument(function, name, value) for name, value in given.items()}
        return call_guarded(function, arguments) if shipped else function(**arguments)  # type: ignore[call-arg]

    STAGES[function.__name__], DEFINED_NS[function.__name__] = checked, time.time_ns()
    return checked


def argument_adapter(function: Callable[..., Any], name: str) -> TypeAdapter[Any]:
    """What validates a tuple that holds this one argument."""
    return _adapters(inspect.unwrap(function))[name]


def check_argument(function: Callable[..., Any], name: str, value: Any) -> Any:
    """The value converted to the type that the function declares for it. A path may start with `~`."""
    adapter = argument_adapter(function, name)
    try:
        (value,) = adapter.validate_python((value.item() if isinstance(value, np.generic) else value,))
    except ValidationError as error:
        reasons = dict.fromkeys(problem["msg"].removeprefix("Input should ") for problem in error.errors())
        shown = repr(value) if isinstance(value, str | float | int | list | tuple | None) else type(value).__name__
        raise MarpipeError(f"{function.__name__}: '{name}' should {' or '.join(reasons)}, not {shown:.80}.") from None
    return user_path(value) if isinstance(value, Path) else value


@functools.cache
def _adapters(function: Callable[..., Any]) -> dict[str, TypeAdapter[Any]]:
    hints = get_type_hints(function, include_extras=True)
    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
    # Pydantic refuses a config for a bare dataclass, but takes it for a tuple that holds one.
    held: dict[str, Any] = {
        name: GenericAlias(tuple, hints.get(name, Any)) for name in inspect.signature(function).parameters
    }
    return {name: TypeAdapter(annotation, config=config) for name, annotation in held.items()}
