import psutil
import pytest
import torch

import marpipe as mp
from marpipe.cli import app


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces these limits")
@pytest.mark.parametrize(("limit", "usage"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_volume_beyond_ulimit_is_refused_with_its_size(scanner, exact_scan, limit, usage):
    scan, fdk, process, kind = exact_scan(scanner()), mp.fdk, psutil.Process(), getattr(psutil, limit)
    with mp.use_device("cpu"):
        fdk(scan, shape=(1, 1, 1))  # starts the threads and loads the kernels
        before = process.rlimit(kind)
        process.rlimit(kind, (getattr(process.memory_info(), usage) + 500_000_000, before[1]))
        try:
            with pytest.raises(mp.MarpipeError, match=r"needs about 0\.9 GB of memory, but 0\.5 GB is free"):
                fdk(scan, shape=(600, 600, 600))
        finally:
            process.rlimit(kind, before)


@pytest.mark.parametrize("allocate", [lambda: bytearray(2**60), lambda: torch.empty(2**58)])
def test_an_allocation_that_fails_later_gets_a_message(monkeypatch, capsys, allocate):
    monkeypatch.setattr(app, "app", lambda **_: allocate())
    with pytest.raises(SystemExit, match="2"):
        app.main()
    assert capsys.readouterr().err.startswith("The memory ran out.")


def test_another_runtime_error_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr(app, "app", lambda **_: torch.zeros(2) + torch.zeros(3))
    with pytest.raises(RuntimeError, match="size of tensor"):
        app.main()
