"""The error that users see."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class MarpipeError(Exception):
    """Base of every error that a user can cause. The message names the cause and the remedy."""


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Put a file's name before the message of a `MarpipeError` in the block."""
    try:
        yield
    except MarpipeError as error:
        raise MarpipeError(f"{subject}: {error}") from None


def suggest(name: str, known: Iterable[str]) -> str:
    """The remedy for a mistyped name: the nearest known one, or all of them."""
    choices = sorted(known)
    if nearest := get_close_matches(name, choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."
