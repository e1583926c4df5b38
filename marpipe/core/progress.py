"""Progress bars and announcements, on standard error."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import track as rich_track

T = TypeVar("T")

console = Console(stderr=True)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield the items, showing how far the loop is."""
    yield from rich_track(items, description, total, console=console, transient=True, disable=not console.is_terminal)


def announce(message: str) -> None:
    """Tell the user something now, such as how long a step will take."""
    console.print(message, markup=False, highlight=False)
