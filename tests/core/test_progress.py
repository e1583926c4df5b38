import pytest

from marpipe.core import progress
from marpipe.core.progress import track


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    monkeypatch.setattr(progress, "_last_logged", 0.0)
    return now


def be_terminal(monkeypatch, answer):
    monkeypatch.setattr(type(progress.console), "is_terminal", answer)


@pytest.mark.parametrize("terminal", [True, False])
def test_a_short_loop_shows_nothing(clock, monkeypatch, capsys, terminal):
    be_terminal(monkeypatch, terminal)
    assert list(track(iter("abc"), "Letters")) == ["a", "b", "c"]
    assert capsys.readouterr() == ("", "")


def test_a_log_gets_a_line_now_and_then(clock, monkeypatch, capsys):
    be_terminal(monkeypatch, False)
    for _ in track(range(40), "Views"):
        clock[0] += 1
    assert capsys.readouterr() == ("", "Views: 15 of 40, about 0:00:25 left\nViews: 30 of 40, about 0:00:10 left\n")


def test_bars_nest_and_leave_with_their_loops(clock, monkeypatch):
    be_terminal(monkeypatch, True)
    for scan in track(range(2), "Scans"):
        for view in track(range(9), "Views"):
            clock[0] += 1
            if (scan, view) == (1, 3):
                shown = [(task.description, task.completed) for task in progress._bars.tasks]
                break
    assert shown == [("Scans", 1), ("Views", 3)]
    assert not progress._bars.live.is_started
