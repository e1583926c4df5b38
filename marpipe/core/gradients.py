"""Which stages carry a gradient, and the refusal of those that would drop one."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, get_args, get_type_hints

import torch

from marpipe.core.data import Projections, Volume
from marpipe.core.errors import MarpipeError

_DIFFERENTIABLE: set[Callable[..., Any]] = set()


def differentiable[F: Callable[..., Any]](function: F) -> F:
    """Below `@stage`, promise that the result carries the whole gradient of the data."""
    _DIFFERENTIABLE.add(function)
    return function


def call_guarded[R](function: Callable[..., R], arguments: dict[str, Any]) -> R:
    """Call one of marpipe's stages. Nobody expects a gradient from a trace, a score or a file, so those just run."""
    if function in _DIFFERENTIABLE or not wants_gradient(arguments):
        return function(**arguments)
    if _holds_data(get_type_hints(function).get("return")):
        refuse_gradient(function.__name__, arguments)
    with torch.no_grad():
        return function(**arguments)


def refuse_gradient(subject: str, data: object) -> None:
    """Raise if any of the data wants a gradient."""
    if wants_gradient(data):
        raise MarpipeError(
            f"{subject} carries no gradient, but was given a tensor that requires one. "
            "Detach the tensor, or make the call under torch.no_grad()."
        )


def wants_gradient(data: object) -> bool:
    """Whether autograd is recording, and follows a tensor in these data or containers."""
    match data:
        case torch.Tensor():
            return data.requires_grad and torch.is_grad_enabled()
        case Projections(values=tensor) | Volume(hu=tensor):
            return wants_gradient(tensor)
        case dict():
            return any(map(wants_gradient, data.values()))
        case list() | tuple():
            return any(map(wants_gradient, data))
    return is_dataclass(data) and any(wants_gradient(getattr(data, field.name, None)) for field in fields(data))


def _holds_data(hint: Any) -> bool:
    parts = [field.type for field in fields(hint)] if is_dataclass(hint) else get_args(hint)
    return hint in (Projections, Volume) or any(map(_holds_data, parts))
