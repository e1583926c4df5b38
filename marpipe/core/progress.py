"""Progress and announcements, on standard error: bars in a terminal, and a line now and then in a log."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from operator import length_hint
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

QUIET_SECONDS = 0.5
BAR_SECONDS = 0.1
LOG_SECONDS = 15.0

console = Console(stderr=True)
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    TaskProgressColumn(),
    TimeRemainingColumn(),
    console=console,
    transient=True,
    redirect_stdout=bool(sys.stdout and sys.stdout.isatty()),  # piped results must not end up on standard error
)
_last_logged = 0.0


def track[T](items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield the items, showing how far the loop is once it has proved long. Loops may nest."""
    total = total or length_hint(items) or None
    started = monotonic()
    due, bar = started + QUIET_SECONDS, None
    with ExitStack() as shown:
        for done, item in enumerate(items):
            if (now := monotonic()) >= due:
                due = now + BAR_SECONDS
                if console.is_terminal:
                    bar = shown.enter_context(_bar(description, total)) if bar is None else bar
                    _bars.update(bar, completed=done)
                elif done and now - max(started, _last_logged) >= LOG_SECONDS:
                    _log(description, done, total, now - started)
            yield item


@contextmanager
def working(description: str) -> Iterator[None]:
    """Show, in a terminal, that the block is running."""
    with _bar(description, None) if console.is_terminal else ExitStack():
        yield


def announce(message: str) -> None:
    """Tell the user something now, such as how long a step will take."""
    console.print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def _bar(description: str, total: int | None) -> Iterator[TaskID]:
    bar = _bars.add_task(description, total=total)
    _bars.start()
    try:
        yield bar
    finally:
        _bars.remove_task(bar)
        if not _bars.tasks:
            _bars.stop()


def _log(description: str, done: int, total: int | None, seconds: float) -> None:
    global _last_logged
    _last_logged = monotonic()
    rest = f" of {total}, about {timedelta(seconds=round(seconds * (total - done) / done))} left" if total else " done"
    announce(f"{description}: {done}{rest}")
