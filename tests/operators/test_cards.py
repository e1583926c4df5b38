import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import marpipe as mp
from marpipe.core import device


def test_every_kernel_compiles_from_volta_to_hopper():
    pytest.importorskip("triton")
    capabilities = "70", "75", "80", "90"
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), *capabilities]
    done = subprocess.run(
        command, env=os.environ | {"TRITON_INTERPRET": "0"}, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr[-3000:]
    names = "_pack", "trace_rays", "_backproject", "_solve"
    assert set(done.stdout.splitlines()) >= {f"{number} {name}" for number in capabilities for name in names}


def test_without_triton_the_work_runs_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(device, "_has_triton", lambda: False)
    with mp.use_device("auto") as chosen:
        assert chosen.type == "cpu"
    with pytest.raises(mp.MarpipeError, match="needs Triton"), mp.use_device("cuda"):
        pass
